"""Finds the ConfigMaps, Secrets and keys that a pod names, and that the cluster no longer has.

A running pod has read them already, so nothing shows that they are gone until it is replaced. Only a dump or
a snapshot that lists a kind can show that one is missing.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.needs import containers_of
from kube_rehearsal.model.objects import annotations_of, dig, namespaced_key, uid_of
from kube_rehearsal.model.outcomes import Reason

NAMED_KINDS = ("ConfigMap", "Secret")
# Controllers put these into every namespace, and put them back when they are deleted.
_ALWAYS_THERE = ("kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert")
_DATA = ("data", "binaryData", "stringData")
_KINDS_BY_FIELD = {
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), "ConfigMap"),
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef"), "Secret"),
    **dict.fromkeys(("nodePublishSecretRef", "nodeStageSecretRef"), "Secret"),
}


@dataclass(frozen=True)
class _Reference:
    kind: str
    name: str
    keys: tuple[str, ...]
    # A PersistentVolume states this. A pod refers to its own namespace.
    namespace: str | None


class ConfigMapsAndSecrets:
    def __init__(
        self,
        originals: Sequence[KubeObject],
        listed: Collection[tuple[str, str]],
        applied: Collection[tuple[str, str]] = (),
    ) -> None:
        """`listed` has each kind and namespace of which the input has every object. "" is all namespaces.

        `applied` has the kinds and keys of the objects that a step has applied with all their keys.
        """
        self._applied = applied
        self._listed = listed
        named = [each for each in originals if each["kind"] in NAMED_KINDS and each["apiVersion"] == "v1"]
        self._objects = {(each["kind"], namespaced_key(each)): each for each in named}
        # People strip the data from a dump before they share it, and it then shows no keys.
        self._with_keys = {each["kind"] for each in named if uid_of(each) and keys_of(each)}

    def lacking_for_pod(self, spec: KubeObject, namespace: str) -> Reason | None:
        """Says which ConfigMap, Secret or key the pod cannot start without, if one is missing."""
        return self._first_lacking(_sources_of(spec), namespace)

    def lacking_for_volume(self, spec: KubeObject) -> Reason | None:
        """Says which Secret a PersistentVolume cannot be mounted without, if one is missing."""
        namespace = dig(spec, "claimRef", "namespace", default="")
        return self._first_lacking(list(filter(_is_mapping, spec.values())), namespace)

    def is_gone(self, kind: str, namespace: str, name: str) -> bool:
        is_listed = (kind, namespace) in self._listed or (kind, "") in self._listed
        return is_listed and (kind, f"{namespace}/{name}") not in self._objects and name not in _ALWAYS_THERE

    def _first_lacking(self, sources: Sequence[KubeObject], own_namespace: str) -> Reason | None:
        for reference in (each for source in sources for each in _references_in(source)):
            namespace = reference.namespace or own_namespace
            named = f"{reference.kind} {namespace}/{reference.name}"
            if self.is_gone(reference.kind, namespace, reference.name):
                return Reason(
                    f"it needs {named}, which the cluster no longer has",
                    f"Restore {named}, or roll out a pod template that does not need it.",
                )
            found = self._objects.get((reference.kind, f"{namespace}/{reference.name}"))
            keys = [key for key in reference.keys if found and self._lacks_key(found, key)]
            if keys:
                return Reason(
                    f"it needs the key {keys[0]}, which {named} does not have",
                    f"Add {keys[0]} to {named}, or roll out a pod template that does not need it.",
                )
        return None

    def _lacks_key(self, body: KubeObject, key: str) -> bool:
        shows_keys = body["kind"] in self._with_keys and annotations.NAME_ONLY not in annotations_of(body)
        is_applied = (body["kind"], namespaced_key(body)) in self._applied
        return (is_applied or (bool(uid_of(body)) and shows_keys)) and key not in keys_of(body)


def namespaces_listed_in(items: Sequence[KubeObject]) -> Iterator[tuple[str, str]]:
    """Yield each kind and namespace of which one dumped list has every ConfigMap or Secret.

    kubectl lists all of a command's kinds in the same namespaces, so the pods in the list count too. A list
    of one kind whose items all share a label or a type was probably selected by that, as Helm's releases are.
    """
    pods = [each for each in items if each.get("kind") == "Pod"]
    for kind in NAMED_KINDS:
        named = [each for each in items if each.get("kind") == kind and each.get("apiVersion") == "v1"]
        is_only_helms = all(str(each.get("type")).startswith("helm.sh/") for each in named)
        # Every namespace has this ConfigMap, so a list without it was chosen by name.
        has_witness = kind != "ConfigMap" or any(dig(it, "metadata", "name") in _ALWAYS_THERE for it in named)
        if named and not is_only_helms and (pods or (has_witness and not _look_selected(named))):
            yield from ((kind, str(dig(each, "metadata", "namespace"))) for each in (*named, *pods))


def _look_selected(items: Sequence[KubeObject]) -> bool:
    def traits(body: KubeObject) -> set[str]:
        labels = dig(body, "metadata", "labels")
        special_type = {str(body.get("type"))} - {"None", "Opaque"}
        return special_type | set(map(str, labels.items() if isinstance(labels, dict) else ()))

    return bool(set.intersection(*map(traits, items)))


def mounted_volumes(spec: KubeObject) -> list[KubeObject]:
    """Return the pod's volumes that some container mounts. The kubelet sets up no others."""
    mounted = {
        mount.get("name")
        for each in containers_of(spec)
        for field in ("volumeMounts", "volumeDevices")
        for mount in each.get(field) or ()
    }
    return [each for each in spec.get("volumes") or () if each.get("name") in mounted]


def required_by(spec: KubeObject) -> set[tuple[str, str]]:
    """Return the kind and name of each ConfigMap and Secret that a pod needs, pull secrets included."""
    pull_secrets = (dig(each, "name") for each in spec.get("imagePullSecrets") or ())
    named = {(each.kind, each.name) for source in _sources_of(spec) for each in _references_in(source)}
    return named | {("Secret", str(name)) for name in pull_secrets if name}


def _sources_of(spec: KubeObject) -> list[KubeObject]:
    sources = [source for each in containers_of(spec) for source in _environment_sources(each)]
    for volume in mounted_volumes(spec):
        sources += [volume, *filter(_is_mapping, volume.values())]
        sources += filter(_is_mapping, dig(volume, "projected", "sources", default=[]))
    return sources


def _environment_sources(container: KubeObject) -> Iterator[KubeObject]:
    variables = (dig(each, "valueFrom") for each in _mappings(container.get("env")))
    yield from filter(_is_mapping, (*variables, *_mappings(container.get("envFrom"))))


def _references_in(source: KubeObject) -> Iterator[_Reference]:
    """Yield what the fields of a volume, a volume source or an environment source require."""
    for field, kind in _KINDS_BY_FIELD.items():
        named = source.get(field)
        if isinstance(named, dict) and not named.get("optional"):
            keys = (each.get("key") for each in (named, *_mappings(named.get("items"))))
            if name := named.get("name") or named.get("secretName"):
                yield _Reference(kind, str(name), tuple(map(str, filter(None, keys))), named.get("namespace"))
    if name := "shareName" in source and source.get("secretName"):
        yield _Reference("Secret", str(name), (), source.get("secretNamespace"))


def keys_of(body: KubeObject) -> set[str]:
    return {str(key) for field in _DATA if _is_mapping(body.get(field)) for key in body[field]}


def _is_mapping(value: object) -> bool:
    return isinstance(value, dict)


def _mappings(value: object) -> list[KubeObject]:
    return list(filter(_is_mapping, value)) if isinstance(value, list) else []
