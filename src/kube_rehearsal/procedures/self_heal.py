"""A model of Argo CD with self-heal: it takes back a replica count that was changed by hand."""

from kube_rehearsal.engines.base import Engine
from kube_rehearsal.model.clock import Procedure, Sleep, Until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import key_of
from kube_rehearsal.procedures.scaling_down import mark_first_to_go

# The first step of its back-off.
_SELF_HEAL_SECONDS = 2


def self_heal(engine: Engine, in_git: KubeObject, *, ignore_replicas: bool) -> Procedure[None]:
    replicas = in_git["spec"]["replicas"]

    def has_drifted() -> bool:
        live = engine.informer.current(in_git)
        return live is not None and live["spec"]["replicas"] != replicas and not ignore_replicas

    while True:
        yield Until(has_drifted)
        yield Sleep(_SELF_HEAL_SECONDS)
        mark_first_to_go(engine, in_git)
        engine.informer.patch(in_git, {"spec": {"replicas": replicas}})
        engine.history.remark(f"Argo CD itself: a model set {key_of(in_git)} back to its replica count.")
