"""A model of any controller that is not running: once one of its pods is gone, it makes another like it."""

import copy
from collections.abc import Callable

from kube_rehearsal.engines.shared.model import Model, World
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    controller_of,
    is_controlled_by,
    is_finished,
    is_mirror,
    is_terminating,
    key_of,
    name_of,
    namespace_of,
    uid_of,
)


class AbsentControllers(Model):
    def __init__(self, world: World, explain_refusal: Callable[[KubeObject, ApiError], None]) -> None:
        super().__init__(world)
        self._explain_refusal = explain_refusal
        self._owed: dict[str, KubeObject] = {}
        self._done: set[str] = set()

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Pod" and new is not None and is_finished(new) and not is_terminating(new):
            self._done.add(uid_of(new))
        if kind == "Pod" and old is not None and new is None and self.is_ours(old):
            self._owed[key_of(old)] = old
        if kind in ("Pod", "ResourceQuota"):
            for key in self._owed:
                self.revisit(key)

    def reconcile(self, key: str) -> None:
        gone = self._owed.get(key)
        if gone is None:
            return
        owner = controller_of(gone) or {}
        self.world.admit(
            f"The controller of {owner['kind']} {namespace_of(gone)}/{owner['name']} did not run; a model "
            "replaced each of its pods once it was gone."
        )
        replacement = _replacement_for(gone)
        try:
            # A dry run meets the webhooks' stand-ins, which let the rehearsal's own writes through.
            self.world.mirror.client.create(replacement, dry_run=True)
            self.world.mirror.create(replacement)
        except ApiError as refusal:
            self._explain_refusal(gone, refusal)
        else:
            del self._owed[key]

    def is_ours(self, pod: KubeObject) -> bool:
        done = uid_of(pod) in self._done
        tied_to_node = is_mirror(pod) or is_controlled_by(pod, "DaemonSet")
        return controller_of(pod) is not None and self.state.owner(pod) is None and not (done or tied_to_node)


def _replacement_for(pod: KubeObject) -> KubeObject:
    kept = ("labels", "annotations", "ownerReferences")
    metadata = {key: value for key, value in pod["metadata"].items() if key in kept}
    spec = copy.deepcopy(pod["spec"])
    spec.pop("nodeName", None)
    identity = {"name": name_of(pod), "namespace": namespace_of(pod)}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {**metadata, **identity}, "spec": spec}
