"""Who would take a change back, and where it has to be made to last."""

from collections.abc import Iterator

from kube_rehearsal.fixes.changes import ProposedFix, Ref
from kube_rehearsal.fixes.replicas import autoscalers_of
from kube_rehearsal.fixes.scene import Scene
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.objects import annotations_of, controller_of, labels_of
from kube_rehearsal.operators import OPERATORS

RENDERED = " (rendered)"


def taken_back_by(scene: Scene, remedy: ProposedFix) -> tuple[str, ...]:
    told = [
        sentence
        for ref in remedy.targets
        if ref in scene.objects
        for sentence in _keepers(ref, scene.objects[ref])
    ]
    for edit in remedy.edits:
        if edit.path == ("spec", "replicas") and not edit.follows:
            told += (
                f"{ref} sets the replicas of {edit.target}: keep its minimum at {edit.value} or more."
                for ref, _ in autoscalers_of(scene, edit.target)
            )
    shrinkable = {each.name for each in scene.new_groups if each.settings.get("min-size") != each.size}
    told += (
        f"An autoscaler may shrink the node group {each.group} again, down to its minimum."
        for each in remedy.groups
        if (each.size or each.zones) and (scene.description.autoscalers or each.group in shrinkable)
    )
    return tuple(dict.fromkeys(told))


def _keepers(ref: Ref, manifest: Manifest) -> Iterator[str]:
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
