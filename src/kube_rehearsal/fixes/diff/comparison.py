"""Compares the objects that changed files give with those that passed rehearsal.

Only what bears on a rehearsal counts, so a chart may make up another password or checksum. A new
PodDisruptionBudget may have any name, if it selects the same pods and lets as many of them go.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.fixes.changes import Addition, Edit, Ref, ref_of
from kube_rehearsal.fixes.diff.file_changes import apply_edits, value_at
from kube_rehearsal.fixes.propose.facts import pod_labels
from kube_rehearsal.inputs.gitops.deployers import deployer_kind
from kube_rehearsal.inputs.prepare.field_copies import plain_copy
from kube_rehearsal.inputs.prepare.pod_autoscalers import started_at_minimum
from kube_rehearsal.inputs.prepare.scrub import scrubbed
from kube_rehearsal.inputs.sources.object_patches import changed_fields
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.objects import KINDS, PDB, dig, pod_spec_of
from kube_rehearsal.model.selectors import selects

# A chart may fill these at random, or add them for a second replica's leader election.
_WITHOUT_BEARING = ("Secret", "ConfigMap", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
Bodies = Mapping[Ref, KubeObject]
# An object and a field of it. The path is empty if the whole object is missing, or should not be there.
Difference = tuple[Ref, FieldPath]


def bodies_of(values: Iterable[KubeObject]) -> Bodies:
    """Index objects as a rehearsal starts them: a workload has at least the minimum of its autoscaler."""
    manifests = started_at_minimum([Manifest(each) for each in values if dig(each, "metadata", "name")])
    return {ref_of(each.body): each.body for each in manifests}


class Goal:
    """Holds the objects that must come out: those of `before`, with some edits and additions."""

    def __init__(self, before: Bodies, edits: Sequence[Edit], additions: Sequence[Addition]) -> None:
        self._edits = edits
        self._added = [ref_of(each.body) for each in additions]
        wanted = {**before, **{ref_of(each.body): each.body for each in additions}}
        for ref in wanted.keys() & {each.target for each in edits}:
            wanted[ref] = plain_copy(wanted[ref])
            apply_edits(wanted[ref], [each for each in edits if each.target == ref])
        self._before, self.wanted = before, bodies_of(wanted.values())

    def differences(self, found: Bodies) -> set[Difference]:
        found, differences = dict(found), set[Difference]()
        for ref in (each for each in self._added if each.kind == PDB):
            new = (each for each in found if each.kind == PDB and each not in self._before)
            selected = self._selected(self.wanted[ref])
            alike = next((each for each in new if self._selected(found[each]) == selected), None)
            # One with another rule is merely not right yet, so it does not count twice.
            if alike and self._rule(found.pop(alike)) == self._rule(self.wanted[ref]):
                found[ref] = self.wanted[ref]
        for ref in self.wanted.keys() | found.keys():
            wanted, body = self.wanted.get(ref), found.get(ref)
            if wanted == body or ref.kind in _WITHOUT_BEARING or _follows_its_owner(wanted or body or {}):
                continue
            # A chart may give a Job a random name.
            if ref.kind == "Job" and None in (wanted, body):
                continue
            if wanted is None or body is None or (ref in self._added and ref.kind == PDB):
                differences.add((ref, ()))
            else:
                differences.update(
                    (ref, path) for path, _ in changed_fields(_bearing(wanted), _bearing(body))
                )
        for edit in (each for each in self._edits if each.target not in self._added):
            values = [value_at(each.get(edit.target), edit.path) for each in (self.wanted, found)]
            if values[0] != values[1]:
                differences.add((edit.target, edit.path))
        return differences

    def _selected(self, pdb: KubeObject) -> set[Ref]:
        namespace, selector = ref_of(pdb).namespace, dig(pdb, "spec", "selector")
        # A dump's pods and ReplicaSets only repeat their controller.
        return {
            ref
            for ref, body in self.wanted.items()
            if ref.namespace == namespace
            and not dig(body, "metadata", "ownerReferences")
            and pod_labels(body)
            and selects(selector, pod_labels(body))
        }

    def _rule(self, pdb: KubeObject) -> object:
        """Return how many of its pods a budget keeps ready, and its other fields."""
        spec = {key: each for key, each in dig(pdb, "spec", default={}).items() if each is not None}
        selected = (self.wanted[each] for each in self._selected(pdb) if each.kind not in ("Job", "CronJob"))
        pods = sum(dig(each, "spec", "replicas", default=1) for each in selected)
        least, most = (_amount(spec.pop(key, None), pods) for key in ("minAvailable", "maxUnavailable"))
        spec.pop("selector", None)
        return (
            pdb["apiVersion"],
            {least, None if most is None else pods - most} - {None},
            None in (least, most),
            spec,
        )


def _follows_its_owner(body: KubeObject) -> bool:
    """Tell whether it is a dump's pod or ReplicaSet, which changes with the manifest of its owner."""
    return bool(dig(body, "metadata", "ownerReferences")) and body["kind"] in ("Pod", "ReplicaSet")


def _amount(stated: Any, pods: int) -> int | None:
    if isinstance(stated, str) and stated.removesuffix("%").isdecimal():
        return math.ceil(int(stated[:-1]) * pods / 100) if stated.endswith("%") else None
    return stated if isinstance(stated, int) else None


def _bearing(body: KubeObject) -> Any:
    """Return what of an object bears on a rehearsal. A deployer's fields show in the objects it gives."""
    if deployer_kind(body):
        return None
    if body["kind"] not in KINDS or KINDS[body["kind"]].api_version != body["apiVersion"]:
        return body["apiVersion"], body.get("spec")
    copy = scrubbed(body)
    copy["metadata"]["annotations"].pop(annotations.EXPECTED_READY, None)
    # The scrubbed image has a digest of the whole template, with its checksums and passwords.
    for key in ("containers", "initContainers"):
        pairs = zip(*(dig(pod_spec_of(each), key, default=()) for each in (copy, body)), strict=False)
        for container, original in pairs:
            container["image"] = original.get("image")
    return copy
