"""Does to a changed custom resource's dumped workloads what its operator would do.

The operator's model makes its objects from the resource as it was and as it is, and the difference between
the two is carried over to the real ones. If no model can do that, it is an open question.
"""

from collections.abc import Sequence

from kube_rehearsal.inputs.prepare.applied import identity
from kube_rehearsal.inputs.prepare.custom_resources import operands_of
from kube_rehearsal.inputs.sources.change.cluster import ChangedCluster, Identity, title_of, with_field
from kube_rehearsal.inputs.sources.change.merging import disagree
from kube_rehearsal.inputs.sources.change.templates import (
    SCHEDULING_FIELDS,
    carried,
    comparable,
    differ,
    disruption_fields,
    remade,
)
from kube_rehearsal.inputs.sources.change.workloads import (
    expect,
    replace_pod,
    replicas_of,
    settle,
    settle_replica_sets,
    template_of,
)
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.objects import (
    CLAIM,
    CONTROLLERS,
    PDB,
    api_group,
    claims_of,
    dig,
    is_active,
    labels_of,
    name_of,
    namespaced_key,
)
from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.operators import CUSTOM_RESOURCES

# A snapshot keeps these of any resource that owns a workload, so it shows that one was not set.
_ALWAYS_SHOWN = (
    *(("affinity", each) for each in ("nodeAffinity", "podAffinity", "podAntiAffinity")),
    *((each,) for each in ("nodeSelector", "tolerations", "topologySpreadConstraints")),
    *(("resources", each) for each in ("requests", "limits")),
)
_COUNTS = (
    "replicas",
    "instances",
    "numberOfInstances",
    "count",
    "shards",
    "enablePDB",
    "podDisruptionBudget",
)


def settle_operands(
    cluster: ChangedCluster, old: Manifest, new: Manifest, bodies: tuple[Sequence[KubeObject], ...]
) -> bool:
    """Bring what a custom resource owns in line with its new body, and return whether that changed anything.

    `bodies` are all objects before the change and after it.
    """
    owned = cluster.owned_by(new.body)
    declared = CUSTOM_RESOURCES.get((api_group(new.body), new.kind))
    if not (declared and declared.expand):
        return bool(owned) and _ask_about(cluster, old.body, new.body)
    if not any(each["kind"] in ("Pod", *CONTROLLERS) for each in owned):
        return False
    before, after = (
        {identity(each): each for each in operands_of(resource, others)}
        for resource, others in zip((old, new), bodies, strict=True)
    )
    if declared.like == "Deployment":
        return any(_settle_like_a_deployment(cluster, old.body, new.body, each) for each in after.values())
    _settle_pods(cluster, new, before, after)
    for key in (key for key in before | after if key[1] not in ("Pod", CLAIM)):
        live = cluster.get(key)
        if key not in after:
            if live and live in owned:
                cluster.remove(live)
        elif key not in before:
            if not live:
                cluster.add(Manifest(after[key], new.source))
        elif live:
            _carry_over(cluster, before[key], after[key], live)
    return bool(list(map(_rehearsed, before.values())) != list(map(_rehearsed, after.values())))


def _rehearsed(made: KubeObject) -> KubeObject:
    """Return the fields of a model's object that are carried over. The dump shows the rest better."""
    if made["kind"] == "Pod":
        return disruption_fields(made)
    if made["kind"] in CONTROLLERS:
        return {"replicas": replicas_of(made), "template": disruption_fields(template_of(made))}
    return made["spec"] if made["kind"] == PDB else {}


def _carry_over(cluster: ChangedCluster, before: KubeObject, after: KubeObject, live: KubeObject) -> None:
    old, new = _rehearsed(before), _rehearsed(after)
    if old == new:
        return
    body = with_field(live, ("spec",), carried(old, new, live["spec"]))
    cluster.put(with_field(body, ("status",), None) if live["kind"] == PDB else body)
    if live["kind"] in CONTROLLERS:
        if dig(body, "spec", "updateStrategy", "type") == "OnDelete":
            # An operator that chooses this strategy replaces the pods itself.
            live, body = (with_field(each, ("spec", "updateStrategy"), None) for each in (live, body))
        settle(cluster, live, body)


def _settle_like_a_deployment(
    cluster: ChangedCluster, old: KubeObject, new: KubeObject, made: KubeObject
) -> bool:
    """A snapshot has only part of such a resource's template, so that of its ReplicaSet stands in."""
    sets = [each for each in cluster.owned_by(new, "ReplicaSet") if replicas_of(each)]
    sets = sets or cluster.owned_by(new, "ReplicaSet")
    if not sets:
        return False
    alike = [each for each in sets if not differ(template_of(each), template_of(made))]
    before = with_field(old, ("spec", "template"), template_of(max(alike or sets, key=replicas_of)))
    # It is promoted in the end, so its pause does not hold the new template back.
    after = {**new, "spec": {"replicas": replicas_of(made), "template": template_of(made)}}
    settle_replica_sets(cluster, with_field(before, ("spec", "paused"), None), after)
    return not alike or replicas_of(old) != replicas_of(made)


def _settle_pods(
    cluster: ChangedCluster,
    resource: Manifest,
    before: dict[Identity, KubeObject],
    after: dict[Identity, KubeObject],
) -> None:
    """Settle the pods that an operator runs itself. The model's last pod is a replica, if there is any."""
    old, new = ([each for each in some.values() if each["kind"] == "Pod"] for some in (before, after))
    pods = list(filter(is_active, cluster.owned_by(resource.body, "Pod")))
    if not (old and pods):
        return
    if len(new) != len(old):
        cluster.forget_budget_statuses(pods)
    if len(new) < len(old):
        primary = labels_of(old[0]).items() - labels_of(old[-1]).items()
        pods.sort(
            key=lambda pod: (primary.isdisjoint(labels_of(pod).items()), len(name_of(pod)), name_of(pod))
        )
        for pod in pods[len(new) :]:
            for each in filter(None, (pod, *(cluster.get(("", CLAIM, key)) for key in claims_of(pod)))):
                cluster.remove(each)
        del pods[len(new) :]
    if not pods:
        return
    pods = [replace_pod(cluster, pod, remade(pod, _rehearsed(old[0]), _rehearsed(new[0]))) for pod in pods]
    unused = [each for each in reversed(new) if not cluster.get(identity(each))]
    for pod in unused[: max(0, len(new) - len(pods))] if len(new) > len(old) else ():
        claims = (after[key] for claim in claims_of(pod) if not cluster.get(key := ("", CLAIM, claim)))
        for each in (*claims, with_field(pod, ("metadata", "labels"), labels_of(new[-1]))):
            cluster.add(Manifest(each, resource.source))
    expect(cluster, pods[0], pods, len(new), has_more=len(new) > len(old))


def _ask_about(cluster: ChangedCluster, old: KubeObject, new: KubeObject) -> bool:
    """Return whether the resource's pods may now be more, fewer or elsewhere, and ask about it if so."""
    before, after = (comparable(each.get("spec")) for each in (old, new))
    declared = CUSTOM_RESOURCES.get((api_group(new), new["kind"]))
    # A field that only the dump has may be a default of the CustomResourceDefinition.
    added = [
        path[0]
        for holder in (() if declared and declared.kept_fields else ((), ("template", "spec")))
        for path in _ALWAYS_SHOWN
        if dig(after, *holder, *path) and dig(old, "spec", *holder, *path) is None
    ]
    fields = sorted({*added, *_differing(before, after)})
    if fields:
        cluster.remarks.append(
            remark(
                "change-not-applied",
                f"The repository changes {', '.join(fields)} of {title_of(old)}. No model does what its "
                "operator would do then, so its pods were rehearsed as they are in the dump.",
                namespaced_key(old),
                "Apply that change first, and take the snapshot again.",
            )
        )
    return bool(fields)


def _differing(one: object, other: object) -> set[str]:
    """Return the fields, at any depth, that bear on pods and differ between two specs."""
    if isinstance(one, list) and isinstance(other, list):
        return set().union(*map(_differing, one, other))
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return set()
    shared = one.keys() & other.keys()
    own = {key for key in shared & {*SCHEDULING_FIELDS, *_COUNTS} if disagree(one[key], other[key])}
    return own.union(*(_differing(one[key], other[key]) for key in shared - own))
