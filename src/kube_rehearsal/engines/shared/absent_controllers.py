"""A model of any controller that is not running: once one of its pods is gone, it makes another like it."""

import copy
from collections import defaultdict
from collections.abc import Callable
from zlib import crc32

from kube_rehearsal.engines.shared.model import Model, ModelContext
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    annotations_of,
    controller_of,
    is_controlled_by,
    is_cordoned,
    is_finished,
    is_mirror,
    is_terminating,
    key_of,
    name_of,
    namespace_of,
    node_of,
    uid_of,
)
from kube_rehearsal.model.wording import listing


class AbsentControllers(Model):
    def __init__(
        self, context: ModelContext, explain_refusal: Callable[[KubeObject, ApiError], None]
    ) -> None:
        super().__init__(context)
        self._explain_refusal = explain_refusal
        self._owed: dict[str, KubeObject] = {}
        self._done: set[str] = set()
        self._owners: defaultdict[str, set[str]] = defaultdict(set)

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Pod" and new is not None and is_finished(new) and not is_terminating(new):
            self._done.add(uid_of(new))
        if kind == "Pod" and old is not None and _has_just_left(old, new) and self.is_ours(old):
            self._owed[key_of(old)] = old
        if kind in ("Pod", "ResourceQuota", "Node"):
            for key in self._owed:
                self.revisit(key)

    def reconcile(self, key: str) -> None:
        gone = self._owed.get(key)
        if gone is None:
            return
        if _is_per_node(gone) and not self._is_in_service(node_of(gone)):
            return
        self._admit_standing_in_for(gone)
        replacement = _replacement_for(gone)
        try:
            # A dry run meets the webhooks' stand-ins, which let the rehearsal's own writes through.
            self.context.informer.client.create(replacement, dry_run=True)
            self.context.informer.create(replacement)
        except ApiError as refusal:
            self._explain_refusal(gone, refusal)
        else:
            del self._owed[key]

    def _admit_standing_in_for(self, pod: KubeObject) -> None:
        """One sentence for each kind of owner, however many of it there are."""
        owner = controller_of(pod) or {}
        owners = self._owners[owner["kind"]]

        def sentence() -> str:
            return (
                f"The controller of {owner['kind']} {listing(sorted(owners))} did not run; a model replaced "
                f"each of its pods once it was {'told to go' if _is_replaced_at_once(pod) else 'gone'}."
            )

        so_far = sentence() if owners else ""
        owners.add(f"{namespace_of(pod)}/{owner['name']}")
        self.context.history.remark(sentence(), replaces=so_far)

    def _is_in_service(self, node: str) -> bool:
        return self.state.is_alive(node) and not is_cordoned(self.state.get("Node", node) or {})

    def is_ours(self, pod: KubeObject) -> bool:
        done = uid_of(pod) in self._done
        tied_to_node = is_mirror(pod) or is_controlled_by(pod, "DaemonSet")
        return controller_of(pod) is not None and self.state.owner(pod) is None and not (done or tied_to_node)


def _is_per_node(pod: KubeObject) -> bool:
    return annotations.PER_NODE in annotations_of(pod)


def _is_replaced_at_once(pod: KubeObject) -> bool:
    return any(is_controlled_by(pod, kind) for kind in ("ReplicaSet", "ReplicationController"))


def _has_just_left(old: KubeObject, new: KubeObject | None) -> bool:
    if _is_replaced_at_once(old):
        return not is_terminating(old) and (new is None or is_terminating(new))
    return new is None


def _replacement_for(pod: KubeObject) -> KubeObject:
    kept = ("labels", "annotations", "ownerReferences")
    metadata = {key: value for key, value in pod["metadata"].items() if key in kept}
    spec = copy.deepcopy(pod["spec"])
    spec.pop("schedulerName", None)
    if not _is_per_node(pod):
        spec.pop("nodeName", None)
    # The old one may still be there, and hang on a dead node for ever.
    stem = name_of(pod).rpartition("-")[0] or name_of(pod)
    name = f"{stem}-{crc32(name_of(pod).encode()):x}" if _is_replaced_at_once(pod) else name_of(pod)
    identity = {"name": name, "namespace": namespace_of(pod)}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {**metadata, **identity}, "spec": spec}
