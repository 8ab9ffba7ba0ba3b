"""Describes Strimzi, which runs Kafka's brokers as pods under a StrimziPodSet.

A drain gets past a strict PodDisruptionBudget over the brokers only with Strimzi's Drain Cleaner. That
webhook sees the refused eviction and asks the operator to restart the pod, as the `Restart` model does.
"""

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import controller_of, dig, labels_of, name_of
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour
from kube_rehearsal.operators.declaration import CustomResource, Operator
from kube_rehearsal.operators.input_objects import InputObjects

# The operator restarts a marked pod at its next periodic reconciliation.
_RECONCILIATION_SECONDS = 120
_CLEANER = r"(.*-)?drain-cleaner"


def _recognize(pdb: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    in_a_pod_set = dig(controller_of(pods[0]), "kind") == "StrimziPodSet"
    if labels_of(pods[0]).get("strimzi.io/kind", "Kafka" if in_a_pod_set else "") != "Kafka":
        return None
    if not _has_drain_cleaner(objects):
        return OperatorBehaviour(
            "Strimzi",
            DrainBehaviour.NEVER,
            "Strimzi moves such a pod only when its Drain Cleaner asks, and the input shows none",
            "Install Strimzi's Drain Cleaner, or run 3 brokers under maxUnavailable: 1.",
        )
    cleaners = objects.workloads_matching(_CLEANER)
    known = OperatorBehaviour(
        "Strimzi",
        DrainBehaviour.RESTART,
        "Strimzi restarts a pod only while it and its Drain Cleaner are up and the other pods are ready",
        "Keep the operator, the Drain Cleaner and the brokers ready, and allow the drain more time.",
        _RECONCILIATION_SECONDS,
        needs=[cleaners] if cleaners else [],
    )
    return objects.needing_operator(known, r"strimzi-(cluster|kafka)-operator.*")


def _has_drain_cleaner(objects: InputObjects) -> bool:
    configurations = objects.resources("admissionregistration.k8s.io", "ValidatingWebhookConfiguration")
    if not configurations:
        return bool(objects.workloads_matching(_CLEANER))
    return any(
        "pods/eviction" in (rule.get("resources") or ())
        and any(word in f"{name_of(each)} {webhook['name']}" for word in ("strimzi", "drain-cleaner"))
        for each in configurations
        for webhook in each.get("webhooks") or ()
        for rule in webhook.get("rules") or ()
    )


OPERATOR = Operator(
    resources=[
        CustomResource("kafka.strimzi.io", "Kafka", runs_pods=True, plural="kafkas"),
        CustomResource("kafka.strimzi.io", "KafkaNodePool", plural="kafkanodepools"),
        CustomResource(
            "core.strimzi.io", "StrimziPodSet", like="StatefulSet", has_scale=False, plural="strimzipodsets"
        ),
    ],
    role_labels={
        "strimzi.io/cluster": ("strimzi.io/name", "strimzi.io/broker-role", "strimzi.io/controller-role")
    },
    member_labels=("strimzi.io/pod-name",),
    recognize=_recognize,
)
