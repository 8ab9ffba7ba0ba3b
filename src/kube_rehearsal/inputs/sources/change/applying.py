"""Applies manifests to a dump. Each replaces its namesake or is added, and what is dropped is pruned."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.prepare.applied import identity
from kube_rehearsal.inputs.prepare.pod_autoscalers import REPLICA_BOUNDS, autoscaler_minimums
from kube_rehearsal.inputs.prepare.references import required_by
from kube_rehearsal.inputs.prepare.selection import converted
from kube_rehearsal.inputs.sources.change.cluster import ChangedCluster, Identity, title_of, with_field
from kube_rehearsal.inputs.sources.change.merging import is_changed, merged
from kube_rehearsal.inputs.sources.change.namespace_labels import dropped_labels, selected_labels
from kube_rehearsal.inputs.sources.change.operands import settle_operands
from kube_rehearsal.inputs.sources.change.placement import place
from kube_rehearsal.inputs.sources.change.pruning import prune
from kube_rehearsal.inputs.sources.change.templates import comparable, differ, disruption_fields, remade
from kube_rehearsal.inputs.sources.change.unstated_namespaces import namespace_questions
from kube_rehearsal.inputs.sources.change.workloads import replace_pod, replicas_of, settle, template_of
from kube_rehearsal.inputs.sources.rendering.source_types import HelmSource, Rendering
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest, ReleasedObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    KINDS,
    annotations_of,
    api_group,
    controller_of,
    dig,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
    pod_spec_of,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.wording import count, listing
from kube_rehearsal.operators import OPERATORS

_REPLICAS = ("spec", "replicas")
_MOST_NAMED = 12
# The API server adds labels with these endings to a Job's template.
_JOB_LABELS = ("controller-uid", "job-name")
# These make a pod's first placement, and a manifest that no longer states them has dropped them.
_OF_BARE_PODS = ("affinity", "nodeSelector", "topologySpreadConstraints", "terminationGracePeriodSeconds")


def apply_change(
    dumped: Sequence[Manifest],
    stated: Sequence[Manifest],
    renderings: Sequence[Rendering],
    templates: Sequence[tuple[KubeObject, KubeObject]] = (),
) -> tuple[list[Manifest], list[Remark]]:
    """Return the objects of the cluster once the change has settled, and remarks on what was done.

    `templates` are the dumped and the stated bodies that `replace_templates` has paired, for the count.
    """
    change = _Change(dumped, stated)
    removed = prune(change.cluster, {*change.stated, *_rendered(renderings)}, renderings)
    change.apply()
    changed = [
        *change.changed,
        *(title_of(old) for old, new in templates if is_changed(old, merged(old, new))),
    ]
    # A dump that has lost its uids in part is no change, and neither are the Nodes that go with a dump.
    files = {each.source.file for each in dumped if each.source}
    added = [it for it in change.added if it.kind != "Node" and not (it.source and it.source.file in files)]
    replaced = len(change.stated) - len(change.added) + len(templates)
    remarks = [*change.cluster.remarks, *namespace_questions(dumped, added)]
    adds_to_a_cluster = any(each.kind in KINDS and KINDS[each.kind].namespaced for each in added)
    if replaced or removed or (adds_to_a_cluster and any(each.kind == "Pod" for each in dumped)):
        added.sort(key=lambda each: each.kind not in KINDS)
        remarks.insert(0, _note(replaced, sorted(changed), [title_of(each.body) for each in added], removed))
    return change.cluster.manifests(), remarks


def replace_templates(
    documents: Sequence[Document],
) -> tuple[list[Document], list[tuple[KubeObject, KubeObject]]]:
    """Drop each dumped NodePool, or other template of nodes, that a manifest replaces. Its status stays.

    Return the documents that remain, and the dumped and the stated body of each one that was replaced.
    """

    def key(document: Document) -> tuple[str, ...]:
        body, is_namespaced = document.value, "cluster.x-k8s.io" in api_group(document.value)
        namespace = dig(body, "metadata", "namespace", default="default") if is_namespaced else ""
        return tuple(map(str, (api_group(body), body.get("kind"), namespace, dig(body, "metadata", "name"))))

    dumped = {key(each): each.value for each in documents if dig(each.value, "metadata", "uid")}
    stated = {key(each): each.value for each in documents if not dig(each.value, "metadata", "uid")}
    remaining = []
    for each in documents:
        if key(each) not in dumped or key(each) not in stated:
            remaining.append(each)
        elif not dig(each.value, "metadata", "uid"):
            status = dumped[key(each)].get("status")
            remaining.append(replace(each, value=with_field(each.value, ("status",), status)))
    return remaining, [(dumped[each], stated[each]) for each in sorted(dumped.keys() & stated.keys())]


def upgraded_releases(
    released: Sequence[ReleasedObject], renderings: Sequence[Rendering]
) -> tuple[ReleasedObject, ...]:
    """Return what Helm has stored of its releases once those that were rendered in full are upgraded."""
    stored = {each.release for each in released}
    upgraded: dict[str, list[ReleasedObject]] = {}
    for each in renderings:
        deployer = each.deployer.value if each.deployer else None
        # Argo CD only renders a chart, and leaves what Helm has stored alone.
        runs_helm = deployer is None or deployer["kind"] == "HelmRelease"
        if isinstance(each.source, HelmSource) and runs_helm and not each.is_partial:
            namespace = each.source.namespace
            if deployer:
                namespace = dig(deployer, "spec", "storageNamespace") or namespace_of(deployer)
            if (release := f"{namespace or 'default'}/{each.source.release}") in stored:
                upgraded[release] = [
                    ReleasedObject(release, it.value["apiVersion"], it.value["kind"], name, it.source())
                    for it in each.documents
                    if (name := dig(it.value, "metadata", "name"))
                ]
    kept = (each for each in released if each.release not in upgraded)
    return tuple(dict.fromkeys((*kept, *(each for objects in upgraded.values() for each in objects))))


def _rendered(renderings: Sequence[Rendering]) -> Iterator[Identity]:
    for body in (document.value for each in renderings for document in each.documents):
        if isinstance(dig(body, "metadata", "name"), str) and isinstance(body.get("kind"), str):
            yield identity(body)


def _note(replaced: int, changed: Sequence[str], added: Sequence[str], removed: Sequence[str]) -> str:
    note = (
        f"The manifests were applied to the dump by a model: {count(replaced, 'object')} replaced, "
        f"{len(added)} added and {len(removed)} removed."
    )
    for verb, names in (("Changed", changed), ("Added", added), ("Removed", removed)):
        note += f" {verb}: {listing(names, _MOST_NAMED)}." if names else ""
    return note


class _Change:
    def __init__(self, dumped: Sequence[Manifest], stated: Sequence[Manifest]) -> None:
        self.cluster = ChangedCluster(dumped)
        self.added: list[Manifest] = []
        self.changed: set[str] = set()
        self._dumped = {identity(each.body): each for each in dumped}
        for adjust in (each.adjust for each in OPERATORS if each.adjust):
            stated = [
                new if identity(new.body) in self._dumped else old
                for old, new in zip(stated, adjust(stated), strict=True)
            ]
        self.stated: dict[Identity, Manifest] = {}
        for each in sorted(map(self._scoped, stated), key=lambda each: identity(each.body)):
            first = self.stated.setdefault(identity(each.body), each)
            if first.body != each.body:
                cause = f"{each.kind} {name_of(each.body)} is also at {first.source}, and the two differ"
                raise InputError(f"{cause}; keep one", each.source)

    def _scoped(self, manifest: Manifest) -> Manifest:
        """Drop the namespace that a tool has put on a cluster-wide object, as the API server does."""
        bare = with_field(manifest.body, ("metadata", "namespace"), None)
        namesake = self._dumped.get(identity(bare))
        is_namespaced = not identity(bare)[0] and manifest.kind in KINDS and KINDS[manifest.kind].namespaced
        if namesake and not namespace_of(namesake.body) and not is_namespaced:
            return replace(manifest, body=bare)
        return manifest

    def apply(self) -> None:
        replaced = []
        for key, each in self.stated.items():
            old = self._dumped.get(key)
            if old is None:
                self.added.append(each)
                self.cluster.add(each)
            elif annotations.NAME_ONLY in annotations_of(old.body):
                self.cluster.add(each)
            elif self._must_be_recreated(old.body, converted(each).body):
                self.cluster.remove(old.body)
                self.cluster.add(each)
                self.changed.add(title_of(old.body))
            else:
                self.cluster.add(
                    replace(each, body=_merged(self._relabelled(old.body, each.body), each.body))
                )
                replaced.append(key)
        for key in dict.fromkeys((*replaced, *self._autoscale())):
            self._settle(key)
        self._settle_custom_resources()
        place(self.cluster)

    @cached_property
    def _selected_labels(self) -> set[str]:
        return selected_labels([each.body for each in (*self._dumped.values(), *self.stated.values())])

    def _relabelled(self, old: KubeObject, new: KubeObject) -> KubeObject:
        if identity(old)[:2] != ("", "Namespace"):
            return old
        dropped, questions = dropped_labels(old, new, self._selected_labels)
        self.cluster.remarks += questions
        kept = {key: value for key, value in labels_of(old).items() if key not in dropped}
        return with_field(old, ("metadata", "labels"), kept or None)

    def _must_be_recreated(self, old: KubeObject, new: KubeObject) -> bool:
        """Return whether the manifest changes what is immutable in a workload, and warn if it does."""
        if identity(new)[0] or new["kind"] not in CONTROLLERS or new["kind"] == "ReplicationController":
            return False
        if new["kind"] == "Job":
            fields = ["template"] if differ(_job_template(old), _job_template(new)) else []
        else:
            fields = [
                field
                for field in ("selector", "volumeClaimTemplates")
                if _immutable(old, field) != _immutable(new, field)
            ]
        if fields:
            self.cluster.remarks.append(
                remark(
                    "recreated",
                    f"Kubernetes refuses to change the {fields[0]} of a {new['kind']}, so {title_of(old)} "
                    "was rehearsed as if it had been deleted and created again.",
                    namespaced_key(old),
                )
            )
        return bool(fields)

    def _autoscale(self) -> Iterator[Identity]:
        """Give each autoscaled workload its dumped replicas, within the bounds of a changed autoscaler."""
        manifests = self.cluster.manifests()
        autoscalers = [each for each in manifests if (api_group(each.body), each.kind) in REPLICA_BOUNDS]
        targets = {(key[1], key[2]): key for key in self._dumped} if autoscalers else {}
        # KEDA's ScaledObject decides, and not the HorizontalPodAutoscaler that it owns.
        for each in sorted(autoscalers, key=lambda it: (bool(controller_of(it.body)), identity(it.body))):
            for target, minimum in autoscaler_minimums([each]).items():
                if (key := targets.pop(target, None)) and (body := self.cluster.get(key)):
                    replicas = self._scaled_by(each, minimum.replicas, self._dumped[key].body, body)
                    if replicas != replicas_of(body):
                        self.cluster.put(with_field(body, _REPLICAS, replicas))
                    if replicas != replicas_of(self._dumped[key].body):
                        yield key

    def _scaled_by(self, autoscaler: Manifest, least: int, old: KubeObject, new: KubeObject) -> int:
        bounds = REPLICA_BOUNDS[api_group(autoscaler.body), autoscaler.kind]
        replicas, before = replicas_of(old), self._dumped.get(identity(autoscaler.body))
        if not replicas:
            # A HorizontalPodAutoscaler leaves 0 replicas alone, and only KEDA scales to and from 0.
            if autoscaler.kind == "HorizontalPodAutoscaler":
                return replicas_of(new) and max(least, replicas_of(new))
            return least if dig(autoscaler.body, "spec", bounds[0]) else 0
        limits = [[dig(it.body, "spec", field) for field in bounds] for it in (before, autoscaler) if it]
        if before and limits[0] == limits[1]:
            return replicas
        most = limits[-1][1]
        return max(least, min(replicas, most) if type(most) is int else replicas)

    def _settle(self, key: Identity) -> None:
        old, new = self._dumped[key].body, self.cluster.get(key)
        if new is None:
            return
        if is_changed(old, new):
            self.changed.add(title_of(old))
        if key[0] or new["kind"] not in ("Pod", *CONTROLLERS):
            return
        if new["kind"] == "Pod":
            replace_pod(self.cluster, old, new)
            if key in self.cluster.to_place and dig(new, "spec", "restartPolicy") in (None, "Always"):
                self.cluster.to_start[key] = [key], 1
        else:
            settle(self.cluster, old, new)
        self._trust_new_references(old, new)

    def _settle_custom_resources(self) -> None:
        bodies = tuple(
            [each.body for each in some] for some in (self._dumped.values(), self.cluster.manifests())
        )
        for new in self.cluster.manifests():
            key = identity(new.body)
            if not key[0] or (old := self._dumped.get(key)) is None:
                continue
            # An Argo Rollout may take its template from a Deployment.
            name = dig(new.body, "spec", "workloadRef", "name")
            refers = name and ("", "Deployment", namespaced_key(new.body, str(name))) in self.stated
            if (refers or new.body is not old.body) and settle_operands(self.cluster, old, new, bodies):
                self.changed.add(title_of(new.body))

    def _trust_new_references(self, old: KubeObject, new: KubeObject) -> None:
        """Take the ConfigMaps and Secrets that only the new template names to exist, as for any manifest.

        An operator may make them, and a snapshot has no name that nothing referred to.
        """
        before, after = (required_by(pod_spec_of(each) or {}) for each in (old, new))
        for kind, name in sorted(after - before):
            metadata = {
                "name": name,
                "namespace": namespace_of(old),
                "annotations": {annotations.NAME_ONLY: "true"},
            }
            body = {"apiVersion": "v1", "kind": kind, "metadata": metadata}
            if not self.cluster.get(identity(body)):
                self.cluster.add(Manifest(body))


def _merged(old: KubeObject, stated: KubeObject) -> KubeObject:
    body = merged(old, stated)
    if identity(body)[:2] == ("", "Job"):
        return with_field(body, ("spec", "template"), template_of(old))
    if identity(body)[:2] == ("", "Pod"):
        # A bare pod is deleted and created again. What admission added to the first, it adds to the second.
        own = disruption_fields(old)
        before = {"spec": {key: value for key, value in own["spec"].items() if key in _OF_BARE_PODS}}
        before["metadata"] = {"annotations": own["metadata"]["annotations"]}
        return remade({**body, "spec": old["spec"]}, before, stated)
    return body


def _job_template(job: KubeObject) -> KubeObject:
    template = template_of(job)
    labels = {key: value for key, value in labels_of(template).items() if not key.endswith(_JOB_LABELS)}
    return with_field(template, ("metadata", "labels"), labels)


def _immutable(body: KubeObject, field: str) -> object:
    value = dig(body, "spec", field)
    if field == "selector":
        return comparable(value)
    # A claim that exists is not touched by a change to its template, so only the names count.
    return [dig(each, "metadata", "name") for each in value or ()]
