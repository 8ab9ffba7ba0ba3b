"""A chart's objects for a copy on disk, without the values that may not be written out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from kube_rehearsal.documents.archives import Entry
from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.rendering.helm import render_chart
from kube_rehearsal.inputs.scrub import scrubbed
from kube_rehearsal.inputs.selection import to_load
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.inputs.value_variants import SuppliedValue, values_in, with_values
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

_LEFT_OUT = "left-out"
# The copy must be rehearsed as the chart was, and its objects must still be told apart.
_KEPT_KEYS = ("apiVersion", "kind", "name", "namespace", "image", "imageName")


def render_without_secrets(
    chart: Entry, supplied: Supplied, hidden: Sequence[SuppliedValue], version: Version
) -> list[Document]:
    """Secrets lose their data. Any text that is made from a `hidden` value goes too, unless it is loaded."""
    documents, _ = render_chart(chart, supplied, version, Progress())
    bodies = [each.value for each in documents]
    for body in bodies:
        if body.get("kind") == "Secret":
            body.pop("data", None)
            body.pop("stringData", None)
    loaded = set(_texts([scrubbed(each.body) for each in to_load(list(map(Manifest, bodies)))]))
    texts = set(_texts(bodies)) - loaded
    stand_ins: dict[str, str] = {}
    for value in (each for each in hidden if each.is_for_helm and each.text and not each.is_switch):
        for text in _made_from(value, texts, chart, supplied, version):
            so_far = stand_ins.get(text, text)
            stand_ins[text] = so_far.replace(value.text, _LEFT_OUT) if value.text in so_far else _LEFT_OUT
    _replace(bodies, stand_ins)
    return documents


def _made_from(
    value: SuppliedValue, texts: set[str], chart: Entry, supplied: Supplied, version: Version
) -> set[str]:
    """Another value shows them in any encoding. If the chart refuses that one, the texts are searched."""
    others = [each.with_every_word_changed() if each == value else each for each in values_in(supplied)]
    with suppress(InputError):
        documents, _ = render_chart(chart, with_values(supplied, others), version, Progress())
        return texts - set(_texts([each.value for each in documents]))
    return {each for each in texts if value.text in each}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _replace(holder: dict[Any, Any] | list[Any], stand_ins: dict[str, str]) -> None:
    for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
        if isinstance(value, dict | list):
            _replace(value, stand_ins)
        elif isinstance(value, str) and key not in _KEPT_KEYS:
            holder[key] = stand_ins.get(value, value)
