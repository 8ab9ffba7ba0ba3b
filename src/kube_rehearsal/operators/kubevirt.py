"""Describes KubeVirt, which runs each VirtualMachineInstance in a virt-launcher pod.

Its webhook denies the pod's eviction with the status 429, depending on the machine's `evictionStrategy` and
its LiveMigratable condition. For a live migration, the model then starts a target pod on another node, and
removes the source once that is ready. Before 1.6, each such machine also has a PodDisruptionBudget.

Checked against kubevirt/kubevirt v1.9.0 and v1.4.0: pod-eviction-admitter.go in pkg/virt-api, and
drain/evacuation, drain/disruptionbudget and migration in pkg/virt-controller/watch. It is assumed that a
migration succeeds once its target pod has a node, whatever that node's CPU.
"""

from collections import Counter
from dataclasses import dataclass, replace

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    HARD_AFFINITY,
    HOSTNAME_LABEL,
    annotations_of,
    api_group,
    beside,
    condition_of,
    controller_of,
    dig,
    is_active,
    key_of,
    labels_of,
    namespaced_key,
    node_of,
    uid_of,
)
from kube_rehearsal.model.operators import Denial, DrainBehaviour, OperatorBehaviour, Trigger, operated
from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.model.quantities import pod_requests
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.operators.declaration import CustomResource, Operator
from kube_rehearsal.operators.input_objects import InputObjects
from kube_rehearsal.operators.models import ClusterAccess, WebhookModel
from kube_rehearsal.operators.pods import copy_to_schedule, next_name

_GROUP, _NAME, _INSTANCE = "kubevirt.io", "KubeVirt", "VirtualMachineInstance"
_CREATED_BY = "kubevirt.io/created-by"
_WEBHOOK = "virt-launcher-eviction-interceptor.kubevirt.io"
# The settings that limit how many migrations run at once, with their defaults.
_PER_NODE, _PER_CLUSTER = "parallelOutboundMigrationsPerNode", "parallelMigrationsPerCluster"
_LIMITS = {_PER_NODE: 2, _PER_CLUSTER: 5}
# These are assumed: the target pod starts, and the machine's memory is copied at about 1 Gbit/s.
_START_SECONDS, _SECONDS_PER_GIB = 30, 8


@dataclass(frozen=True)
class _Migration:
    """`source` is the pod as it was when the migration began, and `target` is the other pod's key."""

    source: KubeObject
    target: str


class _KubeVirtModel(WebhookModel):
    """Migrates a machine whose eviction was refused.

    `known.facts` has the two `_LIMITS`. It may also have a `question` and its `answer`, if the machine is
    only assumed to migrate, or `shuts_down`, if the user states that an external controller does that.
    """

    conduct = "kubevirt"

    def __init__(self, cluster: ClusterAccess) -> None:
        super().__init__(cluster)
        # By the uid of the source pod.
        self._migrations: dict[str, _Migration] = {}

    def follow(self) -> None:
        for uid, migration in list(self._migrations.items()):
            source = self.state.get("Pod", key_of(migration.source))
            target = self.state.get("Pod", migration.target)
            if target is None or not is_active(target):
                del self._migrations[uid]
            elif source is None or uid_of(source) != uid or not self.state.is_ready(source):
                del self._migrations[uid]
                self.cluster.delete(target)
            elif self.state.is_ready(target):
                del self._migrations[uid]
                self._hand_over(source, target)

    def move(self, pod: KubeObject, known: OperatorBehaviour) -> None:
        if known.facts.get("shuts_down"):
            self.cluster.delete(pod)
            return
        if "question" in known.facts:
            workload = workload_of(self.state, pod).reported_as
            self.cluster.disclose(
                remark("vm-eviction", known.facts["question"], workload, known.facts["answer"])
            )
        if uid_of(pod) in self._migrations or not self.state.is_ready(pod) or self._has_to_queue(pod, known):
            return
        target = _target_pod(pod)
        if self.state.get("Pod", key_of(target)) is None and self.cluster.try_to_create(target):
            self._migrations[uid_of(pod)] = _Migration(pod, key_of(target))
            self.cluster.disclose(
                f"KubeVirt did not run; a model migrated virtual machines, taking {_START_SECONDS} s and "
                f"{_SECONDS_PER_GIB} s for each GiB of memory, unless their start-seconds say otherwise."
            )

    def _has_to_queue(self, pod: KubeObject, known: OperatorBehaviour) -> bool:
        # A target pod that fits no node does not hold up the others, since KubeVirt gives up on it in time.
        targets = ((each, self.state.get("Pod", each.target)) for each in self._migrations.values())
        running = Counter(
            node_of(each.source) for each, target in targets if target and not _fits_no_node(target)
        )
        return bool(
            running[node_of(pod)] >= known.facts[_PER_NODE] or running.total() >= known.facts[_PER_CLUSTER]
        )

    def _hand_over(self, source: KubeObject, target: KubeObject) -> None:
        """Make the target the machine's pod, which is then restarted as the source would have been."""
        inherited = (annotations.NOT_REPLACED, annotations.START_SECONDS)
        noted = {key: annotations_of(source).get(key) for key in inherited}
        self.cluster.patch(target, {"metadata": {"annotations": noted}})
        self.cluster.patch(source, {"metadata": {"annotations": {annotations.NOT_REPLACED: "true"}}})
        self.cluster.delete(source)


def _fits_no_node(pod: KubeObject) -> bool:
    return condition_of(pod, "PodScheduled").get("status") == "False"


def _target_pod(source: KubeObject) -> KubeObject:
    """Build a migration's target pod. It becomes ready when the migration ends."""
    target = copy_to_schedule(source, next_name(source))
    seconds = _START_SECONDS + _SECONDS_PER_GIB * pod_requests(source["spec"]).get("memory", 0) / 2**30
    noted = target["metadata"]["annotations"]
    noted.setdefault(annotations.START_SECONDS, str(round(seconds)))
    noted[annotations.NOT_REPLACED] = "true"
    selector = {"matchLabels": {_CREATED_BY: labels_of(source)[_CREATED_BY]}}
    term = {"labelSelector": selector, "topologyKey": HOSTNAME_LABEL}
    terms = (
        target["spec"]
        .setdefault("affinity", {})
        .setdefault("podAntiAffinity", {})
        .setdefault(HARD_AFFINITY, [])
    )
    if term not in terms:
        terms.append(term)
    return target


def _annotate(objects: InputObjects) -> None:
    """Note on each virt-launcher pod what its eviction leads to, and whether its machine is started again."""
    settings = next(
        (dig(each, "spec", "configuration") for each in objects.resources(_GROUP, "KubeVirt")), None
    )
    for pod in filter(is_active, objects.state.all("Pod")):
        owner, noted = controller_of(pod) or {}, pod["metadata"]["annotations"]
        if labels_of(pod).get(_GROUP) == "hotplug-disk":
            # Such a pod attaches a disk to one launcher, and a migration's target gets its own.
            noted[annotations.PER_NODE] = "hp-volume"
        elif (api_group(owner), owner.get("kind")) == (_GROUP, _INSTANCE):
            instance = objects.resource(_GROUP, _INSTANCE, beside(pod, owner["name"]))
            if instance and not _is_restarted(instance, objects):
                noted[annotations.NOT_REPLACED] = "true"
            if known := _behaviour(pod, instance, settings, objects):
                labels = pod["metadata"].setdefault("labels", {})
                labels.setdefault(_CREATED_BY, owner.get("uid") or owner["name"][:63].rstrip("-."))
                noted |= known.as_annotation()


def _behaviour(
    pod: KubeObject, instance: KubeObject | None, settings: object, objects: InputObjects
) -> OperatorBehaviour | None:
    """Return what KubeVirt does about the pod's eviction, or None if it lets the pod be evicted."""
    limits = {name: dig(settings, "migrations", name) for name in _LIMITS}
    migrates = OperatorBehaviour(
        _NAME,
        _KubeVirtModel.conduct,
        "KubeVirt holds it until the virtual machine has migrated to a second pod on another node",
        "Keep virt-controller up, leave room for that pod, and allow the drain time for the migrations.",
        facts={name: it if isinstance(it, int) else _LIMITS[name] for name, it in limits.items()},
        trigger=Trigger.EVICTION,
        denial=Denial(_WEBHOOK, 429, _webhook_backends(objects)),
    )

    def in_doubt(question: str, answer: str) -> OperatorBehaviour:
        return replace(migrates, facts={**migrates.facts, "question": question, "answer": answer})

    def held(holds: str, fix: str) -> OperatorBehaviour:
        return replace(migrates, conduct=DrainBehaviour.NEVER, trigger=Trigger.NONE, holds=holds, fix=fix)

    add_it = "Add a snapshot of the cluster, or `kubectl get vm,vmi,kubevirt -A -o yaml`, to the paths."
    if instance is None:
        return in_doubt(f"The input lacks its {_INSTANCE}, which says whether it is migrated.", add_it)
    # KubeVirt writes the cluster's default into each new instance, so that one only matters for old ones.
    strategy = dig(instance, "spec", "evictionStrategy") or dig(settings, "evictionStrategy") or "None"
    condition = _migratable_condition(instance)
    if strategy == "None":
        return None
    if strategy not in ("LiveMigrate", "LiveMigrateIfPossible"):
        stated = annotations_of(instance).get(annotations.LETS_GO)
        if stated == DrainBehaviour.RESTART:
            return replace(migrates, facts={"shuts_down": True})
        if stated == DrainBehaviour.NEVER:
            return held(
                "KubeVirt leaves the virtual machine to an external controller, and none acts on it",
                "Shut the machine down before the drain, or give it another evictionStrategy.",
            )
        return in_doubt(
            "Its evictionStrategy leaves it to an external controller, and the drain waits until that acts.",
            f"Annotate the {_INSTANCE} with {annotations.LETS_GO}: restart if a controller replaces the "
            "machine, or never if none does.",
        )
    if not condition:
        return in_doubt(f"Its {_INSTANCE} has no LiveMigratable condition in the input.", add_it)
    if condition.get("status") == "True":
        return objects.needing_operator(migrates, "virt-controller")
    if strategy == "LiveMigrateIfPossible":
        return None
    reason = str(condition.get("reason", ""))
    return held(
        "The virtual machine has evictionStrategy: LiveMigrate, but KubeVirt cannot migrate it"
        + (f" ({reason})" if reason.isalnum() else ""),
        "Make it migratable, as with ReadWriteMany disks and masquerade networking. Or shut it down for the "
        "upgrade, or set evictionStrategy: LiveMigrateIfPossible and accept an outage.",
    )


def _migratable_condition(instance: KubeObject) -> KubeObject:
    conditions = dig(instance, "status", "conditions")
    found = (
        (each for each in conditions if dig(each, "type") == "LiveMigratable")
        if isinstance(conditions, list)
        else iter(())
    )
    return next(found, {})


def _webhook_backends(objects: InputObjects) -> list[str]:
    """Return the workloads of virt-api, if the input has the webhook that says what happens without them."""
    configurations = objects.state.all("ValidatingWebhookConfiguration")
    is_loaded = any(
        it.get("name") == _WEBHOOK for each in configurations for it in each.get("webhooks") or ()
    )
    return objects.workloads_matching("virt-api") if is_loaded else []


def _is_restarted(instance: KubeObject, objects: InputObjects) -> bool:
    """Return whether something starts the machine again after its pod was evicted."""
    if (owner := controller_of(instance)) is None:
        return False
    machine = objects.resource(_GROUP, "VirtualMachine", namespaced_key(instance, owner["name"]))
    return dig(machine, "spec", "runStrategy") not in ("Manual", "Once")


def _is_stopped(machine: KubeObject) -> bool:
    status = dig(machine, "status", "printableStatus")
    return dig(machine, "spec", "runStrategy") == "Halted" or status in ("Stopped", "Provisioning")


def _recognize(pdb: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    """Give a machine's PodDisruptionBudget the words of its webhook. It lasts through a migration."""
    if not objects.is_owned_by(pdb, _GROUP):
        return None
    known = operated(pods[0]) or OperatorBehaviour(_NAME, DrainBehaviour.NEVER)
    return replace(known, conduct=DrainBehaviour.NEVER, facts={}, denial=None)


OPERATOR = Operator(
    name=_NAME,
    resources=[
        CustomResource(
            _GROUP,
            "KubeVirt",
            plural="kubevirts",
            kept_fields=(
                "spec.configuration.evictionStrategy",
                *(f"spec.configuration.migrations.{name}" for name in _LIMITS),
            ),
        ),
        CustomResource(
            _GROUP,
            "VirtualMachine",
            runs_pods=True,
            is_stopped=_is_stopped,
            plural="virtualmachines",
            kept_fields=("spec.running", "spec.runStrategy", "status.printableStatus"),
        ),
        CustomResource(
            _GROUP,
            _INSTANCE,
            takes_lets_go=True,
            plural="virtualmachineinstances",
            kept_fields=(
                "spec.evictionStrategy",
                *(f"status.conditions.{name}" for name in ("type", "status", "reason")),
            ),
        ),
        CustomResource(_GROUP, f"{_INSTANCE}ReplicaSet", plural="virtualmachineinstancereplicasets"),
    ],
    annotate=_annotate,
    recognize=_recognize,
    webhook_model=_KubeVirtModel,
)
