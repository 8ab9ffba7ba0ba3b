"""Cordons and taints nodes as a provider does, and takes those marks off again.

The difference matters. A pod may tolerate a taint but not a cordon, and most operators read only a cordon.
"""

from dataclasses import asdict, dataclass
from functools import partial

from kube_rehearsal.engines.base import Engine
from kube_rehearsal.engines.shared.writes import refusal_of, try_patch
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.model.cluster import KubeObject, Taint
from kube_rehearsal.model.objects import is_cordoned, taints_of
from kube_rehearsal.model.outcomes import Reason

_CONFLICT = 409


@dataclass(frozen=True)
class NodeMarks:
    """Says whether a node is cordoned, and which taint it gets. It may be both, or neither."""

    cordons: bool = True
    taint: Taint | None = None

    @property
    def participle(self) -> str:
        return "cordoned" if self.cordons else "tainted"

    def are_on(self, node: KubeObject) -> bool:
        return (self.cordons and is_cordoned(node)) or self._has_taint(node)

    def put_on(self, engine: Engine, name: str) -> Reason | None:
        """Tries once to mark the node, and returns why admission refused that, if it did."""
        return self._write(engine, name, wanted=True, skips_dry_run=False)

    def take_off(self, engine: Engine, name: str, *, skips_dry_run: bool = False) -> Reason | None:
        return self._write(engine, name, wanted=False, skips_dry_run=skips_dry_run)

    def _write(self, engine: Engine, name: str, *, wanted: bool, skips_dry_run: bool) -> Reason | None:
        while (node := engine.state.get("Node", name)) and (changes := self._changes(node, wanted=wanted)):
            try:
                if skips_dry_run:
                    return refusal_of(engine, partial(engine.informer.patch, node, changes))
                return try_patch(engine, node, changes)
            except ApiError as error:
                if error.status != _CONFLICT:
                    raise
                # A controller has changed the node, and its taints must not be overwritten.
                engine.informer.wait_for(engine.informer.client.get("Node", name))
        return None

    def _changes(self, node: KubeObject, *, wanted: bool) -> KubeObject:
        spec: KubeObject = {}
        if self.cordons and is_cordoned(node) != wanted:
            spec["unschedulable"] = wanted or None
        if self.taint is None or self._has_taint(node) == wanted:
            return {"spec": spec} if spec else {}
        others = [each for each in taints_of(node) if each.get("key") != self.taint.key]
        spec["taints"] = [*others, *([asdict(self.taint)] if wanted else [])]
        return {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": spec}

    def _has_taint(self, node: KubeObject) -> bool:
        return self.taint is not None and any(each.get("key") == self.taint.key for each in taints_of(node))
