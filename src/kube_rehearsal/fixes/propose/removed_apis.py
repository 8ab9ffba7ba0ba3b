"""Proposes a new apiVersion for a manifest whose API version the upgrade removes.

That is done only where the new version has the same fields and defaults. Any other manifest has to be
rewritten by hand.
"""

from collections.abc import Iterator

from kube_rehearsal.fixes.changes import Edit, ProposedFix
from kube_rehearsal.fixes.propose.facts import ClusterFacts
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import OWN_GROUPS, ApisServed
from kube_rehearsal.model.objects import PDB, dig, uid_of

# For each API version, these kinds mean the same in its successor, going by Kubernetes' migration guide.
_SAME_FIELDS = {
    "admissionregistration.k8s.io/v1beta1": "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    "apiregistration.k8s.io/v1beta1": "APIService",
    "apps/v1beta2": "DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling/v2beta2": "HorizontalPodAutoscaler",
    "batch/v1beta1": "CronJob",
    "coordination.k8s.io/v1beta1": "Lease",
    "extensions/v1beta1": "NetworkPolicy",
    "flowcontrol.apiserver.k8s.io/v1beta1": "FlowSchema",
    "flowcontrol.apiserver.k8s.io/v1beta2": "FlowSchema",
    "flowcontrol.apiserver.k8s.io/v1beta3": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io/v1beta1": "IngressClass",
    "node.k8s.io/v1beta1": "RuntimeClass",
    "policy/v1beta1": PDB,
    "rbac.authorization.k8s.io/v1beta1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "scheduling.k8s.io/v1beta1": "PriorityClass",
    "storage.k8s.io/v1beta1": "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment",
}


def convert_api_version(cluster: ClusterFacts, subject: str) -> Iterator[list[ProposedFix | str]]:
    """Yield a fix, or why there is none, for each manifest named `subject` whose apiVersion is removed.

    `subject` is the name in the finding, as NAMESPACE/NAME or KIND/NAME. Objects from a dump are skipped.
    """
    last = max(cluster.served, key=lambda each: each.version.minor, default=None)
    found = False
    for ref, manifest in cluster.objects.items():
        body, old = manifest.body, str(manifest.body["apiVersion"])
        if not last or subject not in (ref.key, f"{ref.kind.lower()}/{ref.name}") or uid_of(body):
            continue
        served = _served_versions(last, old, ref.kind)
        if old in served or old.rpartition("/")[0] not in OWN_GROUPS:
            continue
        found = True
        if not served:
            yield [f"No API replaces {ref.kind}, and no fix deletes an object."]
        elif not _means_the_same(body):
            yield [
                f"{ref.kind} has other fields or defaults in {served[0]}, so it has to be rewritten by hand."
            ]
        else:
            edit = Edit(ref, ("apiVersion",), served[0])
            assumed = f"Whatever applies {ref.kind} {ref.name} does so from this manifest."
            yield [ProposedFix(f"Write {ref.kind} {ref.name} in {served[0]}.", (edit,), assumes=(assumed,))]
    if not found:
        yield [
            "The old API is in a Helm release or in the file that was last applied, which the input lacks."
        ]


def _served_versions(served: ApisServed, old: str, kind: str) -> list[str]:
    group = old.rpartition("/")[0]
    return [
        each.api_version
        for each in served.kinds
        if each.kind == kind and group in ("extensions", each.api_version.rpartition("/")[0])
    ]


def _means_the_same(body: KubeObject) -> bool:
    # An empty selector matched no pod in policy/v1beta1, but matches all in v1. And 0 concurrency shares used
    # to mean the default of 30.
    has_empty_selector = body["kind"] == PDB and not any(dig(body, "spec", "selector", default={}).values())
    is_zero = dig(body, "spec", "limited", "nominalConcurrencyShares") == 0
    return body["kind"] in _SAME_FIELDS.get(body["apiVersion"], "").split() and not (
        has_empty_selector or is_zero
    )
