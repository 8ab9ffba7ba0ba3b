"""Reads common fields of Kubernetes objects, which are plain dicts throughout the project."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from kube_rehearsal.model.cluster import KubeObject

ZONE_LABEL = "topology.kubernetes.io/zone"
ZONE_ID_LABEL = "topology.k8s.aws/zone-id"
BETA_ZONE_LABEL = "failure-domain.beta.kubernetes.io/zone"
HOSTNAME_LABEL = "kubernetes.io/hostname"
DISRUPTED_TAINT = "karpenter.sh/disrupted"
GROUP_LABEL = "kube-rehearsal/group"
OWN_NAMESPACE = "kube-rehearsal"
HARD_AFFINITY = "requiredDuringSchedulingIgnoredDuringExecution"
MODELLED_DRIVER = "disk.kube-rehearsal.invalid"
DEFAULT_SCHEDULER = "default-scheduler"
# A key of our own in an object's metadata, which never reaches the API server.
SERVED_NAME = "servedName"
JOB_FINALIZER = "batch.kubernetes.io/job-tracking"
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
_VIRTUAL_LABELS = {"eks.amazonaws.com/compute-type": "fargate", "type": "virtual-kubelet"}
CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
# `isinstance` is many times as fast for dict as for Mapping, so dict comes first.
_MAPPINGS = (dict, Mapping)


def dig(value: Any, *path: str, default: Any = None) -> Any:
    for step in path:
        value = value.get(step) if isinstance(value, _MAPPINGS) else None
    return default if value is None else value


def listed(value: Any, *path: str) -> list[Any]:
    """Return the list at `path`, or an empty list if something else or nothing is there."""
    found = dig(value, *path)
    return found if isinstance(found, list) else []


def deep_merge(base: Any, override: Any) -> Any:
    """Merge mappings key by key. Any other value of `override`, a list too, replaces that of `base`."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: deep_merge(base.get(key), each) for key, each in override.items()}
    return override


def name_of(body: KubeObject) -> str:
    return str(body["metadata"]["name"])


def served_name_of(body: KubeObject) -> str:
    """Gives the object's name in the API server.

    It differs from `name_of` only for a pod that kube/pod_names.py has renamed.
    """
    return str(body["metadata"].get(SERVED_NAME) or name_of(body))


def namespace_of(body: KubeObject) -> str:
    return str(body["metadata"].get("namespace", ""))


def key_of(body: KubeObject) -> str:
    """Gives namespace/name, or the name alone for an object that has no namespace."""
    return beside(body, name_of(body))


def beside(body: KubeObject, name: str) -> str:
    """Gives the key that an object called `name` would have in the namespace of `body`."""
    namespace = namespace_of(body)
    return f"{namespace}/{name}" if namespace else name


def uid_of(body: KubeObject) -> str:
    return str(body["metadata"].get("uid", ""))


def labels_of(body: KubeObject) -> dict[str, str]:
    return body.get("metadata", {}).get("labels") or {}


def annotations_of(body: KubeObject) -> dict[str, str]:
    return body.get("metadata", {}).get("annotations") or {}


def namespaced_key(body: KubeObject, name: str | None = None) -> str:
    """Gives namespace/name, and takes the namespace to be "default" if the object states none.

    With `name`, it gives the key of another object in the same namespace.
    """
    return f"{dig(body, 'metadata', 'namespace') or 'default'}/{name or name_of(body)}"


def api_group(body: KubeObject) -> str:
    return str(body.get("apiVersion", "")).rpartition("/")[0]


def controller_of(body: KubeObject) -> KubeObject | None:
    owners: list[KubeObject] = body["metadata"].get("ownerReferences") or []
    return next((owner for owner in owners if owner.get("controller")), None)


def condition_of(body: KubeObject, kind: str) -> KubeObject:
    conditions: list[KubeObject] = dig(body, "status", "conditions", default=[])
    return next((each for each in conditions if each.get("type") == kind), {})


def has_condition(body: KubeObject, kind: str) -> bool:
    return condition_of(body, kind).get("status") == "True"


def is_terminating(body: KubeObject) -> bool:
    return "deletionTimestamp" in body["metadata"]


def is_finished(pod: KubeObject) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def is_active(pod: KubeObject) -> bool:
    return not is_finished(pod) and not is_terminating(pod)


def is_healthy(pod: KubeObject) -> bool:
    """Tells whether the pod is Ready and not terminating. That stays true for a while if its node dies."""
    return has_condition(pod, "Ready") and not is_terminating(pod)


def container_statuses(pod: KubeObject) -> list[KubeObject]:
    return [*listed(pod, "status", "initContainerStatuses"), *listed(pod, "status", "containerStatuses")]


def why_not_ready(pod: KubeObject) -> str:
    """Names each container that is not ready with the kubelet's reason, as in "web: CrashLoopBackOff"."""
    unready = [each for each in container_statuses(pod) if not each.get("ready")]
    reasons = (
        f"{each['name']}: {dig(each, 'state', 'waiting', 'reason', default='not ready')}" for each in unready
    )
    return ", ".join(reasons) or "no container was started"


def foreign_finalizers(pod: KubeObject) -> list[str]:
    """Gives the pod's finalizers that no built-in controller removes."""
    own = (JOB_FINALIZER, "foregroundDeletion", "orphan")
    return [each for each in pod["metadata"].get("finalizers") or () if each not in own]


def is_mirror(pod: KubeObject) -> bool:
    return MIRROR_ANNOTATION in annotations_of(pod)


def is_controlled_by(pod: KubeObject, kind: str) -> bool:
    owner = controller_of(pod)
    return owner is not None and owner["kind"] == kind and is_built_in(owner)


def is_built_in(reference: KubeObject) -> bool:
    """Tells whether an ownerReference is to a built-in kind, and not an operator's of the same name.

    An operator's StatefulSet, DaemonSet or Job is in an API group with a dot.
    """
    return "." not in api_group(reference)


def is_custom_owned(body: KubeObject) -> bool:
    """Tells whether the object's controller is an operator's resource."""
    owner = controller_of(body)
    return owner is not None and not is_built_in(owner)


def node_of(pod: KubeObject) -> str:
    return str(pod["spec"].get("nodeName", ""))


def pod_spec_of(body: KubeObject) -> KubeObject | None:
    """Gives the spec of a Pod, or else the object's spec.template.spec, or None if it has none."""
    spec: KubeObject | None = (
        body.get("spec") if body["kind"] == "Pod" else dig(body, "spec", "template", "spec")
    )
    return spec


def pods_at_once(body: KubeObject) -> int:
    """Return how many pods a controller other than a DaemonSet runs at a time. A bare pod counts as one."""
    if body["kind"] != "Job":
        return int(dig(body, "spec", "replicas", default=1))
    parallelism = 0 if dig(body, "spec", "suspend") else dig(body, "spec", "parallelism", default=1)
    return int(min(parallelism, dig(body, "spec", "completions", default=parallelism)))


def repository_and_tag(image: str) -> tuple[str, str]:
    path, slash, last = image.partition("@")[0].rpartition("/")
    name, _, tag = last.partition(":")
    return path + slash + name, tag


def claims_of(pod: KubeObject) -> list[str]:
    """Gives the namespace/name of each claim that the pod uses, with those of its ephemeral volumes."""
    claims = []
    for volume in pod["spec"].get("volumes") or ():
        if "persistentVolumeClaim" in volume:
            claims.append(beside(pod, volume["persistentVolumeClaim"].get("claimName", "")))
        elif "ephemeral" in volume:
            claims.append(beside(pod, f"{served_name_of(pod)}-{volume['name']}"))
    return claims


def priority_of(pod: KubeObject) -> int:
    return int(pod["spec"].get("priority", 0))


def daemons_node(pod: KubeObject) -> str:
    """Gives the node that the pod's node affinity names in matchFields, or an empty string.

    That is how a DaemonSet ties each of its pods to one node.
    """
    terms = dig(pod, "spec", "affinity", "nodeAffinity", HARD_AFFINITY, "nodeSelectorTerms", default=[])
    named = (name for term in terms for field in term.get("matchFields") or () for name in field["values"])
    return next(named, "")


def shows_whole_cluster(objects: Iterable[KubeObject]) -> bool:
    """Return whether the objects include a dumped pod of kube-system.

    Such a dump is taken to cover every namespace, so that what it lacks is really absent from the cluster.
    """
    return any(
        each["kind"] == "Pod" and namespace_of(each) == "kube-system" and uid_of(each) for each in objects
    )


def is_cordoned(node: KubeObject) -> bool:
    return bool(dig(node, "spec", "unschedulable"))


def is_cordoned_or_disrupted(node: KubeObject) -> bool:
    """Return whether the node is cordoned, or has the taint that Karpenter sets in place of a cordon."""
    return is_cordoned(node) or any(each.get("key") == DISRUPTED_TAINT for each in taints_of(node))


def taints_of(node: KubeObject) -> list[KubeObject]:
    return list(dig(node, "spec", "taints", default=[]))


def zone_of(node: KubeObject) -> str:
    labels = labels_of(node)
    return labels.get(ZONE_LABEL) or labels.get(BETA_ZONE_LABEL, "")


def kubelet_version_of(node: KubeObject) -> str:
    return str(dig(node, "status", "nodeInfo", "kubeletVersion", default=""))


def is_control_plane(node: KubeObject) -> bool:
    return any(label in labels_of(node) for label in CONTROL_PLANE_LABELS)


def is_virtual(node: KubeObject) -> bool:
    """Tells whether the node belongs to Fargate or a virtual kubelet, and so to no group of machines."""
    return any(labels_of(node).get(key) == value for key, value in _VIRTUAL_LABELS.items())


@dataclass(frozen=True)
class Kind:
    api_version: str
    plural: str
    namespaced: bool = True


KINDS = {
    "Namespace": Kind("v1", "namespaces", namespaced=False),
    "PriorityClass": Kind("scheduling.k8s.io/v1", "priorityclasses", namespaced=False),
    "RuntimeClass": Kind("node.k8s.io/v1", "runtimeclasses", namespaced=False),
    "StorageClass": Kind("storage.k8s.io/v1", "storageclasses", namespaced=False),
    "ServiceAccount": Kind("v1", "serviceaccounts"),
    "Node": Kind("v1", "nodes", namespaced=False),
    "PersistentVolumeClaim": Kind("v1", "persistentvolumeclaims"),
    "PersistentVolume": Kind("v1", "persistentvolumes", namespaced=False),
    "Service": Kind("v1", "services"),
    "Deployment": Kind("apps/v1", "deployments"),
    "ReplicaSet": Kind("apps/v1", "replicasets"),
    "ReplicationController": Kind("v1", "replicationcontrollers"),
    "StatefulSet": Kind("apps/v1", "statefulsets"),
    "DaemonSet": Kind("apps/v1", "daemonsets"),
    "Job": Kind("batch/v1", "jobs"),
    "Pod": Kind("v1", "pods"),
    "PodDisruptionBudget": Kind("policy/v1", "poddisruptionbudgets"),
    "LimitRange": Kind("v1", "limitranges"),
    "ResourceQuota": Kind("v1", "resourcequotas"),
    "MutatingWebhookConfiguration": Kind(
        "admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", namespaced=False
    ),
    "ValidatingWebhookConfiguration": Kind(
        "admissionregistration.k8s.io/v1", "validatingwebhookconfigurations", namespaced=False
    ),
}
# In these, storage and device drivers tell the scheduler what each node can take. They are loaded apart from
# `KINDS`, and only on the embedded engine. model/devices.py has the versions of resource.k8s.io.
DRIVER_KINDS = {
    "CSIDriver": Kind("storage.k8s.io/v1", "csidrivers", namespaced=False),
    "CSINode": Kind("storage.k8s.io/v1", "csinodes", namespaced=False),
    "CSIStorageCapacity": Kind("storage.k8s.io/v1", "csistoragecapacities"),
    "VolumeAttachment": Kind("storage.k8s.io/v1", "volumeattachments", namespaced=False),
    "DeviceClass": Kind("resource.k8s.io/v1", "deviceclasses", namespaced=False),
    "ResourceSlice": Kind("resource.k8s.io/v1", "resourceslices", namespaced=False),
    "ResourceClaimTemplate": Kind("resource.k8s.io/v1", "resourceclaimtemplates"),
    "ResourceClaim": Kind("resource.k8s.io/v1", "resourceclaims"),
}
CONTROLLERS = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job")
WEBHOOKS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")

PDB = "PodDisruptionBudget"
CLAIM = "PersistentVolumeClaim"
VOLUME = "PersistentVolume"


def epoch_seconds(timestamp: object) -> float | None:
    """Parses a timestamp such as 2026-12-01T00:00:00Z, and returns None for anything else."""
    try:
        return datetime.fromisoformat(str(timestamp)).timestamp()
    except ValueError:
        return None
