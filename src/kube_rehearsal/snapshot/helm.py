"""The kinds, names and API versions in a Helm release. Its values, chart and manifest are not kept."""

import base64
import json
import zlib
from collections.abc import Iterator

import yaml

from kube_rehearsal.model.cluster import KubeObject, ReleasedObject
from kube_rehearsal.model.objects import dig, labels_of, name_of, namespace_of

# `helm upgrade` builds on the deployed revision. Each Secret may be a megabyte, so pages are short.
QUERY: dict[str, str | int] = {
    "labelSelector": "owner=helm,status=deployed",
    "fieldSelector": "type=helm.sh/release.v1",
    "limit": 20,
}
_GZIP = b"\x1f\x8b\x08"
_MOST_BYTES = 256 * 2**20
# It takes every scalar for text and lets a key repeat, as charts' output needs.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def release_in(secret: KubeObject) -> tuple[str, list[ReleasedObject] | None]:
    """The release as namespace/name, and its objects, or None if they cannot be decoded."""
    release = f"{namespace_of(secret)}/{labels_of(secret).get('name', name_of(secret))}"
    try:
        # Helm encodes the release, and the API server encodes that again.
        data = base64.b64decode(base64.b64decode(secret["data"]["release"]))
        if data.startswith(_GZIP):
            data = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data, _MOST_BYTES)
        documents = yaml.load_all(json.loads(data).get("manifest", ""), _LOADER)
        return release, [each for document in documents for each in _objects(release, document)]
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, zlib.error, yaml.YAMLError):
        return release, None


def _objects(release: str, document: object) -> Iterator[ReleasedObject]:
    items = dig(document, "items") if str(dig(document, "kind")).endswith("List") else None
    for body in items if isinstance(items, list) else [document]:
        fields = dig(body, "apiVersion"), dig(body, "kind"), dig(body, "metadata", "name")
        if all(isinstance(each, str) and each for each in fields):
            yield ReleasedObject(release, *fields)
