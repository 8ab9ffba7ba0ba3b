"""Sets up the node order, the scheduler's ties and the replica counts that a seed stands for.

It runs just before the first drain. It also records which workloads another order might harm, from which the
search chooses the next seed.
"""

from dataclasses import replace

from kube_rehearsal.api.minimums import scale_to_minimum
from kube_rehearsal.api.plan import Plan
from kube_rehearsal.api.session import Session
from kube_rehearsal.inputs.pod_autoscalers import above_minimum
from kube_rehearsal.model.luck_events import AtRisk, OrderChosen, Risk
from kube_rehearsal.model.objects import is_virtual, name_of, zone_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.procedures.cluster import outdated, unit_of
from kube_rehearsal.procedures.ordering.node_orders import BadLuck, Group, NodeOrders, Pattern
from kube_rehearsal.procedures.ordering.plans import Plans
from kube_rehearsal.procedures.ordering.risks import Aim, Risks
from kube_rehearsal.procedures.rollouts import rollout_of

_AT_ITS_MINIMUM = "its autoscaler has shrunk it to its minimum"


def play_the_seed(session: Session, upgrade: Plan, *, is_an_apply: bool = False) -> None:
    """An apply changes its groups side by side, and may replace nodes that have the version already."""
    engine, luck, state = session.engine, session.node_groups.luck, session.engine.state
    groups = [_group(state, upgrade, name, takes_all=is_an_apply) for name in upgrade.settings]
    if not any(each.zones for each in groups):
        return
    orders = NodeOrders(groups, side_by_side=is_an_apply)
    minimums = {workload_of(state, body): it.replicas for body, it in above_minimum(state, session.originals)}
    aims = Risks(state, engine.timings, orders).aims(minimums, session.node_groups.replicas.unguarded())
    plans = Plans(orders, aims)
    plan = plans.of(luck.seed)
    if plan.at_minimum:
        scale_to_minimum(session, by_seed=True)
    engine.history.record(OrderChosen(engine.clock.now, plan.what, plans.lucky_seeds))
    for aim in plans.aims:
        engine.history.record(_event(engine.clock.now, aim, plans, orders))
    at_risk = (each.workload for each in aims if each.workload and each.risk is not Risk.MOVED_AGAIN)
    luck.follow(plan, frozenset(at_risk))


def _group(state: ClusterState, upgrade: Plan, name: str, *, takes_all: bool) -> Group:
    settings, scope = upgrade.settings[name], upgrade.scope
    nodes = [node for node in state.all("Node") if unit_of(node) == name and not is_virtual(node)]
    due = nodes if takes_all or scope.image_only else outdated(nodes, scope.versions[-1])
    return Group(
        rollout_of(settings.provider).pace(settings, nodes), {name_of(it): zone_of(it) for it in due}
    )


def _event(at: float, aim: Aim, plans: Plans, orders: NodeOrders) -> AtRisk:
    clause = " and ".join(filter(None, [_AT_ITS_MINIMUM if aim.at_minimum else "", aim.luck.clause]))
    event = AtRisk(
        at, aim.workload, aim.risk, clause, plans.seeds_for(aim), not_avoided_by=plans.lucky_seeds_with(aim)
    )
    if aim.risk not in (Risk.BACK_TO_BACK, Risk.SAVED_BY_A_HOLD):
        return event
    nodes = aim.luck.nodes
    [turns_apart] = orders.nearest(BadLuck(Pattern.TOGETHER, nodes))
    return replace(event, turns_apart=turns_apart, nodes=nodes)
