"""Reads the Secrets and ConfigMaps in which Helm stores its releases.

Only the API version, kind and name of each object in a release are kept, for the check of removed APIs. The
release's values, chart and manifest are dropped, since they may hold secrets.
"""

import base64
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from kube_rehearsal.model.cluster import KubeObject, ReleasedObject
from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.objects import dig, labels_of, name_of, namespace_of
from kube_rehearsal.model.wording import listing

SECRET_TYPE = "helm.sh/release.v1"
_PREFIX = "sh.helm.release.v1."
_GZIP = b"\x1f\x8b\x08"
_MAX_BYTES = 256 * 2**20
# This loader reads every scalar as text and allows repeated keys, which the output of charts needs.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_DECODING_ERRORS = (LookupError, TypeError, ValueError, AttributeError, RecursionError, zlib.error)
_SEPARATOR = re.compile(r"^---(?=\s|$)", re.MULTILINE)
_IDENTITY = (r"^apiVersion", r"^kind", r"^metadata:.*\n(?:[ \t#].*\n|\n)*?[ \t]+name")


@dataclass(frozen=True)
class HelmRevision:
    # As namespace/name.
    release: str
    number: int
    status: str
    # None if the release cannot be decoded.
    objects: tuple[ReleasedObject, ...] | None
    source: Source | None = None


def is_revision(value: Any) -> bool:
    """Return whether the object is one in which Helm stores a revision of a release."""
    kind, name = dig(value, "kind"), dig(value, "metadata", "name")
    return dig(value, "apiVersion") == "v1" and (
        (kind == "Secret" and dig(value, "type") == SECRET_TYPE)
        or (kind in ("Secret", "ConfigMap") and str(name).startswith(_PREFIX))
    )


def revision_in(body: KubeObject, source: Source | None = None) -> HelmRevision:
    name, _, number = name_of(body).removeprefix(_PREFIX).rpartition(".v")
    labels = labels_of(body)
    release = f"{namespace_of(body) or 'default'}/{labels.get('name') or name or name_of(body)}"
    status, objects = labels.get("status"), None
    try:
        stored = _decoded(body)
        status = status or dig(stored, "info", "status")
        documents = map(_document, _SEPARATOR.split(stored.get("manifest", "")))
        objects = tuple(each for document in documents for each in _objects(release, document, source))
    except _DECODING_ERRORS:
        pass
    order = int(number) if number.isdecimal() else 0
    return HelmRevision(release, order, str(status or "deployed"), objects, source)


class HelmReleases:
    """Keeps each release's revision that `helm upgrade` builds on: the deployed one, or else the last."""

    def __init__(self) -> None:
        self._current: dict[str, HelmRevision] = {}

    def add(self, revision: HelmRevision) -> None:
        current = self._current.get(revision.release, revision)
        self._current[revision.release] = max(
            revision, current, key=lambda each: (each.status == "deployed", each.number)
        )

    def objects(self) -> list[ReleasedObject]:
        return [each for revision in self._installed() for each in revision.objects or ()]

    def notes(self) -> Iterator[str]:
        """Yield a line for the result's "not rehearsed" list if some releases cannot be decoded."""
        if unreadable := [each for each in self._installed() if each.objects is None]:
            names = listing(
                each.release + (f" ({each.source})" if each.source else "") for each in unreadable
            )
            yield f"Removed APIs in the Helm releases {names}, whose data is missing, redacted or cut off."

    def _installed(self) -> list[HelmRevision]:
        return [each for each in self._current.values() if each.status != "uninstalled"]


def _decoded(body: KubeObject) -> Any:
    text = dig(body, "stringData", "release")
    if text is None:
        text = body["data"]["release"]
        # Helm encodes the release, and a Secret encodes that again.
        text = base64.b64decode(text) if body["kind"] == "Secret" else text
    data = base64.b64decode(text)
    if data.startswith(_GZIP):
        data = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data, _MAX_BYTES)
    return json.loads(data)


def _document(text: str) -> object:
    try:
        return yaml.load(text, _LOADER)
    except yaml.YAMLError:
        # Helm accepts YAML that PyYAML does not, such as an anchor that is defined twice.
        found = (re.search(rf"""{key}:[ \t]*["']?([^\s"']+)""", text, re.MULTILINE) for key in _IDENTITY)
        api_version, kind, name = (each and each[1] for each in found)
        if not (api_version and kind):
            raise ValueError("it is no object") from None
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name or "unnamed"}}


def _objects(release: str, document: object, source: Source | None) -> Iterator[ReleasedObject]:
    items = dig(document, "items") if str(dig(document, "kind")).endswith("List") else None
    for body in items if isinstance(items, list) else [document]:
        fields = dig(body, "apiVersion"), dig(body, "kind"), dig(body, "metadata", "name")
        if all(isinstance(each, str) and each for each in fields):
            yield ReleasedObject(release, *fields, source)
