"""Renders a chart into objects that are safe to write to disk, for the copy of the inputs that --fix writes.

To find what a secret --helm-set value ends up in, the chart is rendered again with that value changed. Every
string that differs was made from the value, whatever encoding the template applied.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from kube_rehearsal.documents.archives import Entry
from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.prepare.scrub import scrubbed
from kube_rehearsal.inputs.prepare.selection import to_load
from kube_rehearsal.inputs.sources.rendering.helm import render_release, source_from_flags
from kube_rehearsal.inputs.sources.rendering.source_types import RenderSettings
from kube_rehearsal.inputs.values.supplied import Supplied, SuppliedValue, values_in, with_values
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.version import Version

_LEFT_OUT = "left-out"
# These are never replaced: the copy must rehearse like the chart, and its objects must stay distinct.
_KEPT_KEYS = ("apiVersion", "kind", "name", "namespace", "image", "imageName")


def render_without_secrets(
    chart: Entry, supplied: Supplied, hidden: Sequence[SuppliedValue], version: Version
) -> list[Document]:
    """Return the chart's objects without the data of Secrets, and without the `hidden` values.

    In a string made from such a value, "left-out" replaces the value or the whole string. The string stays if
    the rehearsal loads it into the cluster, or if its key is in `_KEPT_KEYS`, such as `name` or `image`.
    Numbers and the keys of mappings count as strings. Values that are true, false or null stay.
    """
    documents = _render(chart, supplied, version)
    bodies = [each.value for each in documents]
    for body in bodies:
        if body.get("kind") == "Secret":
            body.pop("data", None)
            body.pop("stringData", None)
    loaded = set(_texts([scrubbed(each.body) for each in to_load(list(map(Manifest, bodies)))]))
    texts = set(_texts(bodies)) - loaded
    replacements: dict[str, str] = {}
    for value in (each for each in hidden if each.is_for_helm and each.text and not each.is_switch):
        for text in _made_from(value, texts, chart, supplied, version):
            so_far = replacements.get(text, text)
            replacements[text] = so_far.replace(value.text, _LEFT_OUT) if value.text in so_far else _LEFT_OUT
    _replace(bodies, replacements)
    return documents


def _render(chart: Entry, supplied: Supplied, version: Version) -> list[Document]:
    settings = RenderSettings(supplied.allow_remote, version, supplied.local_sources)
    return render_release(source_from_flags(chart, supplied), settings)[0]


def _made_from(
    value: SuppliedValue, texts: set[str], chart: Entry, supplied: Supplied, version: Version
) -> set[str]:
    """Return those of `texts` that disappear when the chart is rendered with `value` changed.

    If the chart rejects the changed value, return those that contain the value literally.
    """
    others = [each.with_every_word_changed() if each == value else each for each in values_in(supplied)]
    with suppress(InputError):
        documents = _render(chart, with_values(supplied, others), version)
        return texts - set(_texts([each.value for each in documents]))
    return {each for each in texts if value.text in each}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(each)
    elif type(value) in (str, int, float):
        yield str(value)


def _replace(holder: dict[Any, Any] | list[Any], replacements: dict[str, str]) -> None:
    for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
        if isinstance(value, dict | list):
            _replace(value, replacements)
        elif key not in _KEPT_KEYS:
            holder[key] = replacements.get(str(value), value)
        if isinstance(holder, dict) and key in replacements:
            holder[replacements[key]] = holder.pop(key)
