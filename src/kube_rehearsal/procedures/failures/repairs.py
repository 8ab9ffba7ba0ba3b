"""The steps of the runbook for a node that is gone for good."""

from kube_rehearsal.engines.base import Engine
from kube_rehearsal.model.clock import Procedure, Until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import VolumeLost
from kube_rehearsal.model.failures import OUT_OF_SERVICE, is_fenced
from kube_rehearsal.model.kinds import CLAIM
from kube_rehearsal.model.objects import dig, has_condition, is_active, is_terminating, taints_of


def fence(engine: Engine, name: str, *, fenced: bool) -> Procedure[None]:
    while (node := engine.state.get("Node", name)) and is_fenced(node) != fenced:
        others = [each for each in taints_of(node) if each["key"] != OUT_OF_SERVICE["key"]]
        unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
        taints = [*others, OUT_OF_SERVICE] if fenced else others
        engine.informer.patch(node, {"metadata": unchanged, "spec": {"taints": taints}})
    yield from ()


def delete_node(engine: Engine, name: str) -> Procedure[None]:
    if node := engine.state.get("Node", name):
        engine.informer.delete(node)
    yield from ()


def delete_node_once_noticed(engine: Engine, name: str) -> Procedure[None]:
    """As a cloud controller does, when a node that is not ready has no machine behind it."""
    yield Until(lambda: not has_condition(engine.state.get("Node", name) or {}, "Ready"))
    yield from delete_node(engine, name)


def claims_lost_with(engine: Engine, node: str) -> list[KubeObject]:
    lost = (each for each in engine.history.of(VolumeLost) if node in each.nodes)
    claims = ((each.volume, engine.state.get(CLAIM, each.claim)) for each in lost)
    still_bound = (claim for volume, claim in claims if claim and dig(claim, "spec", "volumeName") == volume)
    return list({id(claim): claim for claim in still_bound}.values())


def delete_claims(engine: Engine, node: str) -> Procedure[None]:
    """Once the node's pods have been collected, which is when an operator sees their successors Pending."""
    if engine.state.get("Node", node) is None:
        yield Until(lambda: not engine.state.pods_on(node))
    for claim in claims_lost_with(engine, node):
        engine.informer.delete(claim)


def delete_pending_pods(engine: Engine) -> Procedure[None]:
    state = engine.state
    yield Until(lambda: not any(map(is_terminating, state.all(CLAIM))))
    for pod in filter(is_active, state.pods_on("")):
        engine.informer.delete(pod)
