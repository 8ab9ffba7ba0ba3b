"""Lists each workload's pods: those of a dump, and those that its controller has yet to create."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    dig,
    is_active,
    key_of,
    name_of,
    namespace_of,
    pods_at_once,
)
from kube_rehearsal.model.placement import mismatches
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of

# The pods of these kinds of workload belong to their node, and so are no reason to keep it.
_PER_NODE = ("DaemonSet", "StaticPod", "NodeAgent")


class Workloads:
    """Holds the workloads of a cluster, by the name that findings give them."""

    def __init__(self, state: ClusterState) -> None:
        self.state = state
        # A pod that is yet to be created has no status, and no node unless its controller chooses one.
        self.pods: dict[str, list[KubeObject]] = defaultdict(list)
        # Its pods, and one for each of its templates, which may have no replicas now or differ from the pods.
        self.samples: dict[str, list[KubeObject]] = defaultdict(list)
        # An operator's resource may own several workloads. This maps each, and the owner, to the owner.
        self.names: dict[str, str] = {}
        self.kinds: dict[str, set[str]] = defaultdict(set)
        present: Counter[int] = Counter()
        for pod in state.all("Pod"):
            self.pods[self._noted(pod)].append(pod)
            present[id(state.lineage(pod)[-1])] += is_active(pod)
        for body in (each for kind in CONTROLLERS for each in state.all(kind)):
            name = self._noted(body)
            if dig(body, "spec", "template", "spec"):
                self.samples[name].append(_pod_from(body, 0))
                if state.owner(body) is None:
                    self.pods[name] += _pods_to_come(state, body, present[id(body)])
        for name, pods in self.pods.items():
            self.samples[name] += pods

    def name_of(self, body: KubeObject) -> str:
        return workload_of(self.state, body).reported_as

    def is_per_node(self, name: str) -> bool:
        return self.kinds[name].issubset(_PER_NODE)

    def stays_on_its_node(self, pod: KubeObject) -> bool:
        return workload_of(self.state, pod).kind in _PER_NODE

    def priority_of(self, pod: KubeObject) -> int:
        """Returns the pod's priority. One that was never admitted has only the name of its class, or none."""
        if "priority" in pod["spec"]:
            return int(pod["spec"]["priority"])
        return int(self._class_of(pod).get("value", 0))

    def preempts(self, pod: KubeObject) -> bool:
        return "Never" not in (each.get("preemptionPolicy") for each in (pod["spec"], self._class_of(pod)))

    def _class_of(self, pod: KubeObject) -> KubeObject:
        if name := pod["spec"].get("priorityClassName"):
            is_built_in = name in ("system-cluster-critical", "system-node-critical")
            return self.state.get("PriorityClass", name) or {"value": 2_000_000_000 * is_built_in}
        return next((each for each in self.state.all("PriorityClass") if each.get("globalDefault")), {})

    def _noted(self, body: KubeObject) -> str:
        workload = workload_of(self.state, body)
        self.names.setdefault(workload.key, workload.reported_as)
        self.names[workload.reported_as] = workload.reported_as
        self.kinds[workload.reported_as].add(workload.kind)
        return workload.reported_as


def on_node(pod: KubeObject, node: str) -> KubeObject:
    return {**pod, "spec": {**pod["spec"], "nodeName": node}}


def pods_of(pods: Mapping[str, Sequence[KubeObject]], names: Sequence[str]) -> list[KubeObject]:
    return [pod for name in names for pod in pods.get(name, ())]


def _pods_to_come(state: ClusterState, controller: KubeObject, present: int) -> Iterator[KubeObject]:
    spec = controller["spec"]
    if controller["kind"] == "DaemonSet":
        for number, node in enumerate(() if present else state.all("Node")):
            if not any(mismatches(spec["template"]["spec"], node)):
                yield on_node(_pod_from(controller, number), name_of(node))
        return
    for number in range(present, pods_at_once(controller)):
        yield _pod_from(controller, number)


def _pod_from(controller: KubeObject, number: int) -> KubeObject:
    template, name = controller["spec"]["template"], f"{name_of(controller)}-{number}"
    claims = [
        {"name": name_of(each), "persistentVolumeClaim": {"claimName": f"{name_of(each)}-{name}"}}
        for each in controller["spec"].get("volumeClaimTemplates") or ()
    ]
    owner = {key: controller[key] for key in ("apiVersion", "kind")}
    metadata = {
        **(template.get("metadata") or {}),
        # No real pod can have this name.
        "name": f"{name}:{controller['kind']}",
        "namespace": namespace_of(controller),
        "ownerReferences": [
            {**owner, "name": name_of(controller), "uid": key_of(controller), "controller": True}
        ],
    }
    spec = {**template["spec"], "volumes": [*(template["spec"].get("volumes") or ()), *claims]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
