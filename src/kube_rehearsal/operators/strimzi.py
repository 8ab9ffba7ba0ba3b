"""Describes Strimzi, which runs Kafka's brokers as pods under a StrimziPodSet.

Strimzi's Drain Cleaner is a webhook that sees a broker's eviction, and asks the operator to restart the pod.
As shipped, it denies the eviction with the status 500, after which kubectl gives up and other drains retry.
In its legacy mode it leaves the refusal to a strict PodDisruptionBudget, for which `Restart` is the model.

Checked against strimzi/drain-cleaner 1.6.0: ValidatingWebhook.java, README.md and install/kubernetes. The
operator's own source was not read. It is assumed to restart one pod at a time, once the others are ready.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from kube_rehearsal.model.clock import Timer
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    controller_of,
    dig,
    is_active,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from kube_rehearsal.model.operators import Denial, DrainBehaviour, OperatorBehaviour, Trigger
from kube_rehearsal.model.selectors import selects
from kube_rehearsal.model.wording import duration
from kube_rehearsal.operators.declaration import CustomResource, Operator
from kube_rehearsal.operators.input_objects import InputObjects, allows_no_eviction
from kube_rehearsal.operators.models import ClusterAccess, WebhookModel

# The operator restarts a marked pod at its next periodic reconciliation.
_RECONCILIATION_SECONDS = 120
_NAME, _CLEANER, _OPERATOR = "Strimzi", r"(.*-)?drain-cleaner", r"strimzi-(cluster|kafka)-operator.*"
_WEBHOOK = "strimzi-drain-cleaner.strimzi.io"


class _DrainCleanerModel(WebhookModel):
    """Restarts a pod whose eviction the Drain Cleaner denied.

    `known.facts["size"]` is the number of brokers, controllers and ZooKeeper pods in its Kafka cluster.
    """

    conduct = "drain-cleaner"

    def __init__(self, cluster: ClusterAccess) -> None:
        super().__init__(cluster)
        self._timers: dict[str, Timer] = {}

    def move(self, pod: KubeObject, known: OperatorBehaviour) -> None:
        if uid_of(pod) not in self._timers:
            self._timers[uid_of(pod)] = self.cluster.revisit_after(known.seconds, self.conduct)
        others = _members(self.state.in_namespace("Pod", namespace_of(pod)), pod)
        ready = sum(self.state.is_ready(each) for each in others if uid_of(each) != uid_of(pod))
        if self._timers[uid_of(pod)].due <= self.cluster.clock.now and ready >= known.facts["size"] - 1:
            self.cluster.disclose(
                "Strimzi did not run; a model restarted the pods whose eviction the Drain Cleaner denied, "
                f"one at a time, taking {duration(known.seconds)}."
            )
            self.cluster.delete(pod)


def _program_of(pod: KubeObject) -> str:
    """Return "kafka" or "zookeeper" for a pod that the Drain Cleaner can act on, and "" for any other."""
    labels = labels_of(pod)
    found = re.fullmatch(r".+-(kafka|zookeeper)", labels.get("strimzi.io/name", ""))
    return found[1] if found and labels.get("strimzi.io/kind") == "Kafka" else ""


def _members(pods: list[KubeObject], pod: KubeObject) -> list[KubeObject]:
    """Return those of the pods that are Kafka's or ZooKeeper's in the same cluster as `pod`."""
    cluster = labels_of(pod).get("strimzi.io/cluster")
    return [it for it in pods if _program_of(it) and labels_of(it).get("strimzi.io/cluster") == cluster]


class _DrainCleaner:
    """Reads from the input whether there is a Drain Cleaner, and how it is set up."""

    def __init__(self, objects: InputObjects) -> None:
        self._objects = objects
        self.workloads = objects.workloads_matching(_CLEANER)
        originals = objects.originals_matching(_CLEANER)
        self._pods = [each if each["kind"] == "Pod" else each["spec"]["template"] for each in originals]
        self._settings = {name for each in self._pods for name in objects.settings_of(each)}

    def watches(self, pod: KubeObject) -> bool:
        program, namespace = _program_of(pod), namespace_of(pod)
        if not program or f"leaves-{program}" in self._settings:
            return False
        if not all(each in ("", "*") or namespace in re.split(r"[, ]+", each) for each in self._namespaces()):
            return False
        configurations = self._objects.resources(
            "admissionregistration.k8s.io", "ValidatingWebhookConfiguration"
        )
        if not configurations:
            return bool(self.workloads)
        labels = labels_of(self._objects.state.get("Namespace", namespace) or {})
        return any(
            "pods/eviction" in (rule.get("resources") or ())
            and any(word in f"{name_of(each)} {webhook['name']}" for word in ("strimzi", "drain-cleaner"))
            and selects(
                webhook.get("namespaceSelector") or {}, {**labels, "kubernetes.io/metadata.name": namespace}
            )
            for each in configurations
            for webhook in each.get("webhooks") or ()
            for rule in webhook.get("rules") or ()
        )

    def denies(self, pod: KubeObject) -> bool:
        """Return whether it denies the pod's eviction, which it can do from release 1.1 on."""
        if not self._pods:
            # Only the legacy mode calls for a budget that allows no eviction.
            budgets = self._objects.state.budgets_of(pod)
            return not any(allows_no_eviction(it, len(self._objects.pods_under(it))) for it in budgets)
        return "allows-evictions" not in self._settings and not self._objects.is_older_than(_CLEANER, (1, 1))

    def _namespaces(self) -> Iterator[str]:
        for pod in self._pods:
            for container in dig(pod, "spec", "containers", default=[]):
                for each in container.get("env") or ():
                    if each.get("name") == "STRIMZI_DRAIN_NAMESPACES":
                        yield str(each.get("value") or "").strip()


def _annotate(objects: InputObjects) -> None:
    """Note on each pod whose eviction the Drain Cleaner would deny, or on its StatefulSet, that it does."""
    pods = [pod for pod in objects.state.all("Pod") if _program_of(pod) and is_active(pod)]
    if not pods:
        return
    cleaner = _DrainCleaner(objects)
    for pod in pods:
        if not (cleaner.watches(pod) and cleaner.denies(pod)):
            continue
        members = _members([each for each in pods if namespace_of(each) == namespace_of(pod)], pod)
        known = OperatorBehaviour(
            _NAME,
            _DrainCleanerModel.conduct,
            "Strimzi's Drain Cleaner answers with the status 500, which kubectl does not retry, and leaves "
            "the pod to the operator, which restarts it once the other pods are ready",
            "Keep trying the drain until Strimzi has moved the pod. Or set STRIMZI_DENY_EVICTION to false on "
            "the Drain Cleaner, and maxUnavailable: 0 on the Kafka resource's budgets.",
            _RECONCILIATION_SECONDS,
            facts={"size": len(members)},
            trigger=Trigger.EVICTION,
            denial=Denial(_WEBHOOK, 500, cleaner.workloads),
        )
        noted = objects.needing_operator(known, _OPERATOR).as_annotation()
        objects.state.lineage(pod)[-1]["metadata"]["annotations"] |= noted


def _recognize(pdb: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    in_a_pod_set = dig(controller_of(pods[0]), "kind") == "StrimziPodSet"
    if "strimzi.io/kind" not in labels_of(pods[0]) and not in_a_pod_set:
        return None
    unchanging = OperatorBehaviour(_NAME, DrainBehaviour.NEVER)
    if not _program_of(pods[0]):
        return unchanging
    cleaner = _DrainCleaner(objects)
    if not cleaner.watches(pods[0]):
        return replace(
            unchanging,
            holds="Strimzi moves such a pod only when a Drain Cleaner asks, and none in the input watches it",
            fix="Install Strimzi's Drain Cleaner, or run 3 brokers under maxUnavailable: 1.",
        )
    known = OperatorBehaviour(
        _NAME,
        # If the Drain Cleaner denies evictions, its own model restarts the pods.
        DrainBehaviour.NEVER if cleaner.denies(pods[0]) else DrainBehaviour.RESTART,
        "Strimzi restarts a pod only while it and its Drain Cleaner are up and the other pods are ready",
        "Keep the operator, the Drain Cleaner and the brokers ready, and allow the drain more time.",
        _RECONCILIATION_SECONDS,
        needs=[cleaner.workloads] if cleaner.workloads else [],
        trigger=Trigger.EVICTION if allows_no_eviction(pdb, len(pods)) else Trigger.NONE,
    )
    return objects.needing_operator(known, _OPERATOR)


OPERATOR = Operator(
    name=_NAME,
    resources=[
        CustomResource(
            "kafka.strimzi.io",
            "Kafka",
            runs_pods=True,
            plural="kafkas",
            kept_fields=tuple(
                f"spec.{part}.{field}"
                for part in ("kafka", "zookeeper")
                for field in ("replicas", "template.podDisruptionBudget.maxUnavailable")
            ),
        ),
        CustomResource("kafka.strimzi.io", "KafkaNodePool", plural="kafkanodepools"),
        CustomResource(
            "core.strimzi.io", "StrimziPodSet", like="StatefulSet", has_scale=False, plural="strimzipodsets"
        ),
    ],
    role_labels={
        "strimzi.io/cluster": ("strimzi.io/name", "strimzi.io/broker-role", "strimzi.io/controller-role")
    },
    member_labels=("strimzi.io/pod-name",),
    annotate=_annotate,
    recognize=_recognize,
    webhook_model=_DrainCleanerModel,
)
