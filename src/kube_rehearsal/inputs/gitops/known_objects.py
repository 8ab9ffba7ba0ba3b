"""Keeps the objects that Flux looks up by name: its sources, ConfigMaps and Secrets."""

import base64
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.gitops.deployers import Identity, identity_of
from kube_rehearsal.inputs.sources.other_files import SOPS_PREFIX
from kube_rehearsal.inputs.sources.rendering.sandbox import SecretFilter
from kube_rehearsal.model.annotations import NAME_ONLY
from kube_rehearsal.model.objects import dig, listed

# A kind, a namespace and a name.
Key = tuple[str, str, str]
# A controller makes a Secret from each of these, with values that no repository has.
_MAKE_SECRETS = ("ExternalSecret", "SealedSecret", "OnePasswordItem", "VaultStaticSecret")
_LOOKED_UP = ("ConfigMap", "Secret", "CustomResourceDefinition", *_MAKE_SECRETS)
_SOURCE_GROUPS = ("source.toolkit.fluxcd.io", "source.extensions.fluxcd.io")


class NotSeenYetError(Exception):
    """An object that a deployer needs may yet come out of another deployer."""

    def __init__(self, key: Key) -> None:
        self.key = key


@dataclass(frozen=True)
class Data:
    """The content of a ConfigMap or a Secret."""

    # The value of a key is None if it is encrypted. With no mapping, not even the keys are known.
    values: dict[str, str | None] | None
    holder: Document | None = None


def is_looked_up(value: Any) -> bool:
    return identity_of(value)[1] in _LOOKED_UP or is_source(value)


def is_source(value: Any) -> bool:
    return identity_of(value)[0] in _SOURCE_GROUPS


class KnownObjects:
    def __init__(self) -> None:
        self._objects: dict[Key, list[Document]] = defaultdict(list)
        # The versions and kinds of the CustomResourceDefinitions so far, as a chart asks for them.
        self.api_versions: dict[str, None] = {}
        # While this is set, an object that is not known is waited for.
        self.is_patient = True
        # Those that were asked for, and were neither known nor waited for.
        self.missed: set[Key] = set()
        # The variables that each rendered object uses and that are not known.
        self.unknown_variables: dict[Identity, set[str]] = {}
        # The values that went into a rendering, and that no message may quote.
        self.secrets = SecretFilter()

    def __contains__(self, key: Key) -> bool:
        return bool(self._objects.get(key))

    def add(self, document: Document) -> None:
        if not is_looked_up(value := document.value):
            return
        _, kind, namespace, name = identity_of(value)
        if kind == "CustomResourceDefinition":
            self.api_versions |= dict.fromkeys(_served_by(value))
        elif kind == "ArtifactGenerator":
            for artifact in listed(value, "spec", "artifacts"):
                self._objects["ExternalArtifact", namespace, str(dig(artifact, "name"))].append(document)
        elif kind in _MAKE_SECRETS:
            made = dig(value, "spec", "target", "name") or dig(value, "spec", "destination", "name")
            self._objects["Secret", namespace, str(made or name)].append(document)
        else:
            self._objects[kind, namespace, name].append(document)

    def get(self, key: Key) -> Document | None:
        """Return an object. One of the repository goes before a dumped one."""
        return min(self._all(key), key=_is_dumped, default=None)

    def data(self, key: Key) -> Data | None:
        """Return what a ConfigMap or a Secret holds, or None if nothing shows that it exists."""
        found = [_data_of(each) for each in sorted(self._all(key), key=_is_dumped)]
        return min(
            found, key=lambda it: (it.values is None, None in (it.values or {}).values()), default=None
        )

    def objects_at(self, key: Key) -> list[Document]:
        return self._objects.get(key, [])

    def _all(self, key: Key) -> list[Document]:
        if key not in self:
            if self.is_patient:
                raise NotSeenYetError(key)
            self.missed.add(key)
        return self.objects_at(key)


def _is_dumped(document: Document) -> bool:
    return bool(dig(document.value, "metadata", "uid"))


def _served_by(definition: Any) -> Iterator[str]:
    for version in listed(definition, "spec", "versions"):
        served = f"{dig(definition, 'spec', 'group')}/{dig(version, 'name')}"
        yield from (served, f"{served}/{dig(definition, 'spec', 'names', 'kind')}")


def _data_of(document: Document) -> Data:
    value = document.value
    if value["kind"] in _MAKE_SECRETS or dig(value, "metadata", "annotations", NAME_ONLY) is not None:
        return Data(None)
    values: dict[str, str | None] = {}
    for field in ("data", "stringData"):
        for key, stated in value[field].items() if isinstance(value.get(field), dict) else ():
            text = "" if stated is None else str(stated)
            if (value["kind"], field) == ("Secret", "data") and SOPS_PREFIX not in text:
                try:
                    text = base64.b64decode(text).decode()
                except ValueError:
                    text = SOPS_PREFIX
            values[key] = None if SOPS_PREFIX in text else text
    return Data(values, document)
