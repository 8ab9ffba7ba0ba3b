"""Finds the cluster autoscaler among the input's workloads, and the sizes that it keeps groups between."""

import re
from collections.abc import Collection, Iterable

from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.objects import dig, is_built_in, labels_of, name_of
from kube_rehearsal.model.settings import Value

# Charts put a release and a cloud before the name. What has more after it is an operator or a placeholder.
_NAME = re.compile(r"(^|-)cluster-autoscaler$")
_IMAGE = re.compile(r"(^|/)cluster-autoscaler(-amd64|-arm64)?([:@][^/]*)?$")
_APP_LABELS = ("app", "k8s-app", "app.kubernetes.io/name")
_NODES_FLAG = re.compile(r"""--nodes[= ]["']?([0-9]{1,6}):([0-9]{1,6}):([^\s"':]+(?:://[^\s"']+)?)""")
_EKS_SCALING_GROUP = re.compile(r"eks-(.+)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def find_autoscalers(manifests: Iterable[Manifest]) -> list[KubeObject]:
    """Those that run: one that is scaled to zero adds no node."""
    return [
        each.body
        for each in manifests
        if each.kind == "Deployment"
        and is_built_in(each.body)
        and dig(each.body, "spec", "replicas", default=1)
        and _is_autoscaler(each.body)
    ]


def size_limits(autoscalers: Iterable[KubeObject], groups: Collection[str]) -> dict[str, dict[str, Value]]:
    """A group that has a scaling group in each zone gets their sum."""
    by_scaling_group = {
        name: (int(least), int(most))
        for autoscaler in autoscalers
        for container in _containers(autoscaler)
        for least, most, name in _NODES_FLAG.findall(_command_line(container))
    }
    sums: dict[str, tuple[int, int]] = {}
    for name, (least, most) in by_scaling_group.items():
        if least <= most and (group := _group_named_by(name, groups)):
            least_so_far, most_so_far = sums.get(group, (0, 0))
            sums[group] = least_so_far + least, most_so_far + most
    return {group: {"min-size": least, "max-size": most} for group, (least, most) in sums.items()}


def _is_autoscaler(deployment: KubeObject) -> bool:
    names = (name_of(deployment), *(labels_of(deployment).get(key, "") for key in _APP_LABELS))
    images = (each.get("image", "") for each in _containers(deployment))
    return any(map(_NAME.search, names)) or any(map(_IMAGE.search, images))


def _containers(deployment: KubeObject) -> list[KubeObject]:
    return list(dig(deployment, "spec", "template", "spec", "containers", default=[]))


def _command_line(container: KubeObject) -> str:
    return " ".join((*container.get("command", ()), *container.get("args", ())))


def _group_named_by(scaling_group: str, groups: Collection[str]) -> str | None:
    name = scaling_group.rpartition("/")[2]
    if name not in groups and (match := _EKS_SCALING_GROUP.fullmatch(name)):
        # Exactly, or web would get the sizes of a web-large that has no nodes at present.
        return match[1] if match[1] in groups else None
    contained = (each for each in sorted(groups) if re.search(rf"(^|[-_.]){re.escape(each)}($|[-_.])", name))
    return max(contained, key=len, default=None)
