"""Checks a proposed fix for the problems that a rehearsal would not show.

`broken_rule` rejects a fix that hides a finding or does other harm, such as one that deletes a workload or
takes away its PodDisruptionBudget. `what_would_undo` names the operators, autoscalers and deployment tools
that would revert a fix in the real cluster.
"""

from collections.abc import Iterator, Mapping, Sequence

from kube_rehearsal.fixes.changes import RENDERED, Objects, ProposedFix, Ref, changed_objects, ref_of
from kube_rehearsal.fixes.propose.facts import ClusterFacts, pod_labels
from kube_rehearsal.fixes.propose.replicas import autoscalers_of
from kube_rehearsal.inputs.prepare.pod_autoscalers import REPLICA_BOUNDS
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.known_images import ImageFacts
from kube_rehearsal.model.objects import PDB, annotations_of, controller_of, dig, labels_of, pod_spec_of
from kube_rehearsal.model.selectors import Rule, selects
from kube_rehearsal.model.wording import listing
from kube_rehearsal.operators import DEPLOYMENT_LIKE, OPERATORS

_REPLICA_FIELDS = ("replicas", *(field for bounds in REPLICA_BOUNDS.values() for field in bounds))
# An operator's `instances` may be raised even for a database, since the operator sets up their replication.
_COUNT_FIELDS = (*_REPLICA_FIELDS, "instances")
# A fix may change only these settings. Any other would force pods out, or hide a finding by waiting.
_ALLOWED_SETTINGS = ("strategy", "max-surge", "max-unavailable", "minimal")


def broken_rule(
    objects: Objects, images: Mapping[Ref, ImageFacts], fixes: Sequence[ProposedFix]
) -> str | None:
    """Check the fixes as one set, and return the first harm found, such as "would delete ...", or None.

    `images` has what is known about the image of each controller.
    """
    return next(_broken_rules(objects, images, fixes), None)


def _broken_rules(
    objects: Objects, images: Mapping[Ref, ImageFacts], fixes: Sequence[ProposedFix]
) -> Iterator[str]:
    for setting in (each for fix in fixes for each in fix.settings):
        if setting.name not in _ALLOWED_SETTINGS:
            yield f"would accept a finding by setting {setting.name}"
    changed = changed_objects(objects, fixes)
    for ref, after in changed.items():
        if ref in objects:
            yield from _object_rules(ref, objects[ref].body, after)
            yield from _image_rules(ref, objects[ref].body, after, images)
    yield from (f"would leave {ref} with no PodDisruptionBudget" for ref in _uncovered(objects, changed))


def _object_rules(ref: Ref, before: KubeObject, after: KubeObject) -> Iterator[str]:
    if ref_of(after) != ref or (pod_spec_of(before) and not pod_spec_of(after)):
        yield f"would delete {ref}"
    if dig(after, "metadata", "deletionTimestamp") != dig(before, "metadata", "deletionTimestamp"):
        yield f"would delete {ref}"
    for field in _COUNT_FIELDS:
        old, new = (dig(each, "spec", field, default=1) for each in (before, after))
        if isinstance(old, int) and new < old:
            yield f"would lower {field} of {ref}"
    if _our_annotations(before) != _our_annotations(after):
        yield f"would accept a finding by an annotation on {ref}"


def _image_rules(
    ref: Ref, before: KubeObject, after: KubeObject, images: Mapping[Ref, ImageFacts]
) -> Iterator[str]:
    """Yield a phrase for each way in which a change would harm the real program, which no rehearsal runs.

    One is another replica of a program that must run once or needs a majority. The other is a changed pod
    template where replacing the pods loses their data.
    """
    is_raised = any(
        dig(after, "spec", field, default=1) > old
        for field in _REPLICA_FIELDS
        if isinstance(old := dig(before, "spec", field, default=1), int)
    )
    # An autoscaler acts on its target, and a ReplicaSet stands for its owner.
    other = dig(before, "spec", "scaleTargetRef") or controller_of(before) or {}
    kind = dig(other, "kind", default="Deployment")
    above = Ref(DEPLOYMENT_LIKE.get(kind, ""), kind, ref.namespace, dig(other, "name", default=""))
    for each in (each for each in (ref, above) if each in images):
        image = images[each]
        if is_raised and (image.needs_majority or not image.may_run_twice):
            yield f"would start another copy of {image.program or 'a program that must run once'} in {each}"
        if image.data and dig(before, "spec", "template") != dig(after, "spec", "template"):
            yield f"would replace the pods of {each}, and so lose the data on {listing(image.data)}"


def _our_annotations(body: KubeObject) -> list[dict[str, str]]:
    """Return kube-rehearsal's annotations on an object and on its pod template, which a fix must not change.

    They decide what counts as a finding. The start time is left out, because a fix may copy it to a
    controller.
    """
    return [
        {
            key: value
            for key, value in annotations_of(each).items()
            if key.startswith(annotations.PREFIX) and key != annotations.START_SECONDS
        }
        for each in (body, dig(body, "spec", "template", default={}))
    ]


def _uncovered(objects: Objects, changed: Mapping[Ref, KubeObject]) -> Iterator[Ref]:
    """Yield the objects whose pods had a PodDisruptionBudget before the changes, and have none after them.

    Workloads that are scaled to zero count too.
    """
    before = {ref: objects[ref].body for ref in changed if ref in objects}
    moved = [
        ref
        for ref, body in before.items()
        if ref.kind == PDB and _effective_selector(body) != _effective_selector(changed[ref])
    ]
    relabelled = [ref for ref, body in before.items() if pod_labels(body) != pod_labels(changed[ref])]
    for namespace in sorted({ref.namespace for ref in (*moved, *relabelled)}):
        old = {ref: each.body for ref, each in objects.items() if ref.namespace == namespace}
        new = old | {ref: body for ref, body in changed.items() if ref.namespace == namespace}
        lost = [
            _effective_selector(old[ref]) for ref in old if ref in moved or (relabelled and ref.kind == PDB)
        ]
        kept = [_effective_selector(body) for ref, body in new.items() if ref.kind == PDB]
        for ref in old:
            has_pods = pod_spec_of(old[ref]) or ref.kind == "CronJob"
            if has_pods and _is_under(lost, old[ref]) and not _is_under(kept, new[ref]):
                yield ref


def _effective_selector(pdb: KubeObject) -> Rule | None:
    """Return a budget's selector, or None if the budget lets every pod go."""
    spec = dig(pdb, "spec", default={})
    has_minimum = spec.get("minAvailable") not in (None, 0, "0%")
    has_maximum = spec.get("maxUnavailable") not in (None, "100%")
    return spec.get("selector") if has_minimum or has_maximum else None


def _is_under(selectors: Sequence[Rule | None], body: KubeObject) -> bool:
    return any(selects(each, pod_labels(body)) for each in selectors)


def what_would_undo(cluster: ClusterFacts, fix: ProposedFix, *, is_in_diff: bool = False) -> tuple[str, ...]:
    """Return a sentence for each thing that would undo the fix, with where to make the change so it lasts.

    A fix that `is_in_diff` is made where the object comes from, so whatever deploys that does not undo it.
    """
    sentences = [
        sentence
        for ref in fix.targets
        if ref in cluster.objects and not is_in_diff
        for sentence in _managers(ref, cluster.objects[ref])
    ]
    for edit in fix.edits:
        if edit.path == ("spec", "replicas") and not edit.follows:
            sentences += (
                f"{ref} sets the replicas of {edit.target}: keep its minimum at {edit.value} or more."
                for ref, _ in autoscalers_of(cluster, edit.target)
            )
    shrinkable = {each.name for each in cluster.new_groups if each.settings.get("min-size") != each.size}
    sentences += (
        f"An autoscaler may shrink the node group {each.group} again, down to its minimum."
        for each in fix.groups
        if (each.size or each.zones) and (cluster.description.autoscalers or each.group in shrinkable)
    )
    on_aws = {each.name for each in (*cluster.new_groups, *cluster.description.groups) if each.cloud == "aws"}
    sentences += (
        f"If the node group {each.group} exists already, scale it in AWS too: Terraform's EKS module, and "
        "any resource with ignore_changes on it, ignores a new desired_size."
        for each in fix.groups
        if (each.size or each.zones) and each.group in on_aws
    )
    return tuple(dict.fromkeys(sentences))


def _managers(ref: Ref, manifest: Manifest) -> Iterator[str]:
    """Yield a sentence for each operator or deployment tool that would undo a patch of the object."""
    body, labels, notes = manifest.body, labels_of(manifest.body), annotations_of(manifest.body)
    if owner := controller_of(body):
        yield (
            f"The operator of {owner['kind']} {owner['name']} owns {ref}, and would undo a patch at once: "
            "make the change in that resource."
        )
    for overrides in (each.overrides_patch for each in OPERATORS if each.overrides_patch):
        yield from overrides(body, str(ref))
    file = manifest.source.file if manifest.source else ""
    release = notes.get("meta.helm.sh/release-name")
    if file.endswith(RENDERED):
        yield (
            f"{ref} is rendered from {file.removesuffix(RENDERED)}, and the next deployment would undo a "
            "patch: make the change there or in its values, or add the patches as a Kustomize component."
        )
    elif release or labels.get("app.kubernetes.io/managed-by") == "Helm":
        named = f" of the release {release}" if release else ""
        yield f"The next Helm upgrade{named} would undo a patch of {ref}: change the chart or its values."
    if (
        labels.get("addonmanager.kubernetes.io/mode") == "Reconcile"
        or "eks.amazonaws.com/component" in labels
    ):
        yield f"The provider manages {ref} as an add-on, and may undo a patch: use the add-on's settings."
