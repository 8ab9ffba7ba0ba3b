"""When Kubernetes removed its old APIs. docs/removed-apis.md names the sources.

A server that does not serve an API cannot tell whether it is gone or only switched off. This table can.
"""

_FLOW = "FlowSchema PriorityLevelConfiguration"
_REMOVALS = (
    (16, "apps/v1beta1", "Deployment ReplicaSet StatefulSet"),
    (16, "apps/v1beta2", "DaemonSet Deployment ReplicaSet StatefulSet"),
    (16, "extensions/v1beta1", "DaemonSet Deployment NetworkPolicy PodSecurityPolicy ReplicaSet"),
    (20, "settings.k8s.io/v1alpha1", "PodPreset"),
    (21, "batch/v2alpha1", "CronJob"),
    (22, "admissionregistration.k8s.io/v1beta1", "MutatingWebhookConfiguration"),
    (22, "admissionregistration.k8s.io/v1beta1", "ValidatingWebhookConfiguration"),
    (22, "apiextensions.k8s.io/v1beta1", "CustomResourceDefinition"),
    (22, "apiregistration.k8s.io/v1beta1", "APIService"),
    (22, "authentication.k8s.io/v1beta1", "TokenReview"),
    (22, "authorization.k8s.io/v1beta1", "LocalSubjectAccessReview SubjectAccessReview"),
    (22, "authorization.k8s.io/v1beta1", "SelfSubjectAccessReview SelfSubjectRulesReview"),
    (22, "certificates.k8s.io/v1beta1", "CertificateSigningRequest"),
    (22, "coordination.k8s.io/v1beta1", "Lease"),
    (22, "extensions/v1beta1", "Ingress"),
    (22, "networking.k8s.io/v1beta1", "Ingress IngressClass"),
    (22, "rbac.authorization.k8s.io/v1beta1", "ClusterRole ClusterRoleBinding Role RoleBinding"),
    (22, "scheduling.k8s.io/v1beta1", "PriorityClass"),
    (22, "storage.k8s.io/v1beta1", "CSIDriver CSINode StorageClass VolumeAttachment"),
    (23, "rbac.authorization.k8s.io/v1alpha1", "ClusterRole ClusterRoleBinding Role RoleBinding"),
    (23, "scheduling.k8s.io/v1alpha1", "PriorityClass"),
    (25, "autoscaling/v2beta1", "HorizontalPodAutoscaler"),
    (25, "batch/v1beta1", "CronJob"),
    (25, "discovery.k8s.io/v1beta1", "EndpointSlice"),
    (25, "events.k8s.io/v1beta1", "Event"),
    (25, "node.k8s.io/v1beta1", "RuntimeClass"),
    (25, "policy/v1beta1", "PodDisruptionBudget PodSecurityPolicy"),
    (26, "autoscaling/v2beta2", "HorizontalPodAutoscaler"),
    (26, "flowcontrol.apiserver.k8s.io/v1beta1", _FLOW),
    (27, "storage.k8s.io/v1beta1", "CSIStorageCapacity"),
    (29, "flowcontrol.apiserver.k8s.io/v1beta2", _FLOW),
    (32, "flowcontrol.apiserver.k8s.io/v1beta3", _FLOW),
    (33, "authentication.k8s.io/v1beta1", "SelfSubjectReview"),
    (34, "admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicy"),
    (34, "admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicyBinding"),
)
# The first minor without it, by API version and kind.
REMOVED_IN = {(version, kind): minor for minor, version, kinds in _REMOVALS for kind in kinds.split()}

_SELECTOR = "It needs a spec.selector there."
_WEBHOOKS = "There failurePolicy defaults to Fail, not Ignore, and sideEffects must be stated."
# By kind: what a change of apiVersion alone gets wrong.
PITFALLS = {
    **dict.fromkeys(("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"), _SELECTOR),
    **dict.fromkeys(("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"), _WEBHOOKS),
    "CustomResourceDefinition": "Each of its versions needs a structural schema there.",
    "Ingress": "Backends are written differently there, and each path needs a pathType.",
    "PodDisruptionBudget": "There an empty selector selects every pod of the namespace, not none.",
    "PodSecurityPolicy": "Pod Security Admission takes its place.",
}
