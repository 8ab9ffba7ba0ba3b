"""Each workload's pod, read from objects whose shape nothing may have checked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, is_finished, namespaced_key, repository_and_tag

Index = Mapping[tuple[str, str], KubeObject]


@dataclass(frozen=True)
class Template:
    kind: str
    key: str
    # The key of its topmost owner.
    workload: str
    labels: Mapping[str, str]
    spec: KubeObject
    body: KubeObject

    @property
    def containers(self) -> list[KubeObject]:
        return mappings(self.spec.get("containers"))

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]


def mappings(value: Any) -> list[KubeObject]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def index_of(objects: Sequence[KubeObject]) -> Index:
    return {(each["kind"], namespaced_key(each)): each for each in objects}


def owners(body: KubeObject, index: Index) -> list[tuple[str, str]]:
    """The kind and key of each, nearest first. The last may be one that the input lacks."""
    chain: list[tuple[str, str]] = []
    while found := [
        each for each in mappings(dig(body, "metadata", "ownerReferences")) if each.get("controller")
    ]:
        link = (str(found[0].get("kind")), namespaced_key(body, str(found[0].get("name"))))
        if link in chain or link[0] == "Node":
            break
        chain.append(link)
        body = index.get(link, {})
    return chain


def workload_key(body: KubeObject, index: Index) -> str:
    chain = owners(body, index)
    return chain[-1][1] if chain else namespaced_key(body)


def templates(objects: Sequence[KubeObject]) -> list[Template]:
    """A pod or a ReplicaSet counts only where no owner shows its template."""
    index = index_of(objects)
    return [
        Template(
            body["kind"],
            namespaced_key(body),
            workload_key(body, index),
            labels if isinstance(labels := dig(pod, "metadata", "labels"), dict) else {},
            pod["spec"],
            body,
        )
        for body in objects
        if (pod := _pod_of(body))
        and dig(body, "spec", "replicas") != 0
        and not is_finished(body)
        and not any(_pod_of(index.get(link, {})) for link in owners(body, index))
    ]


def images(template: Template) -> Iterator[tuple[KubeObject, str, str]]:
    """Each container, with its image's repository and tag."""
    for container in (*template.containers, *mappings(template.spec.get("initContainers"))):
        yield container, *repository_and_tag(str(container.get("image") or ""))


def _pod_of(body: KubeObject) -> KubeObject | None:
    pod: KubeObject | None = body if body.get("kind") == "Pod" else dig(body, "spec", "template")
    return pod if mappings(dig(pod, "spec", "containers")) else None
