"""Reports the containers that a 1.31 kubelet restarts when it replaces an older one under running pods.

That happens where nodes are upgraded without a drain, as on Talos, RKE2 and k3s.
"""

from collections.abc import Iterator, Sequence

from kube_rehearsal.engines.base import Engine
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import NodesAreReal
from kube_rehearsal.model.objects import kubelet_version_of, name_of, node_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing
from kube_rehearsal.model.workloads import workload_of

_RESTARTING_KUBELET = 31


def restart_warnings(nodes: Sequence[KubeObject], target: Version) -> Iterator[Remark]:
    if any(_restarts_containers(node, target) for node in nodes):
        yield remark(
            "kubelet-restarts-containers",
            "A 1.31 kubelet restarts the containers of an older one, with no drain and whatever their "
            "budgets. Only --engine kind shows what that costs.",
        )


def note_container_restarts(engine: Engine, nodes: Sequence[KubeObject], target: Version) -> None:
    """Reports each workload that must stay up, if these nodes' new kubelets restart all of its ready pods.

    The modelled kubelet restarts no container. On kind the history shows the real restarts, so this is
    skipped.
    """
    state = engine.state
    names = {name_of(node) for node in nodes if _restarts_containers(node, target)}
    if not names or engine.history.of(NodesAreReal):
        return
    ready = [(workload_of(state, pod), node_of(pod)) for pod in state.all("Pod") if state.is_ready(pod)]
    elsewhere = {workload for workload, host in ready if host not in names}
    for workload in sorted({workload for workload, _ in ready} - elsewhere):
        if workload.must_stay_up:
            hosts = sorted({host for each, host in ready if each == workload})
            engine.history.remark(
                remark(
                    "containers-restart",
                    f"All of its ready pods are on {listing(hosts)}, where the 1.{_RESTARTING_KUBELET} "
                    "kubelet restarts the containers of the older one, with no drain.",
                    workload.reported_as,
                    "Spread its pods over more nodes than are upgraded at once. If it has only one, "
                    "plan a window.",
                )
            )


def _restarts_containers(node: KubeObject, target: Version) -> bool:
    return Version.parse(kubelet_version_of(node)).minor < _RESTARTING_KUBELET <= target.minor
