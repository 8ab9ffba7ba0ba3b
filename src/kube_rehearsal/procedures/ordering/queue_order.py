"""Puts the pods that wait for the scheduler into an unlucky order.

Controllers race to make them, so any order can occur. The scheduler favours the emptiest node, and which one
that is changes with each pod. So a pod's turn decides its node, as much as a tie does.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import is_cordoned, name_of, uid_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.procedures.ordering.scores import Host, Pod

# The work grows with the product of these.
_MOST_WAITING, _MOST_STEERED, _MOST_RIVALS = 120, 8, 12


def steered(
    state: ClusterState,
    pods: Sequence[KubeObject],
    bad_nodes: Mapping[str, Collection[str]],
    preferred_nodes: Callable[[KubeObject], Sequence[str]],
) -> list[KubeObject]:
    """The pods keep their order, but each one goes early if it would then land on a node that is bad for it.

    `bad_nodes` is by a pod's uid.
    """
    usable = {
        name_of(it): it for it in state.all("Node") if state.is_alive(name_of(it)) and not is_cordoned(it)
    }
    reachable = ((uid, usable.keys() & set(nodes)) for uid, nodes in bad_nodes.items())
    bad_nodes = dict(islice(((uid, nodes) for uid, nodes in reachable if nodes), _MOST_STEERED))
    if not bad_nodes or not 1 < len(pods) <= _MOST_WAITING:
        return list(pods)
    # Only the emptiest nodes can take a pod from a bad one.
    emptiest = sorted(usable, key=lambda name: len(state.pods_on(name)))[:_MOST_RIVALS]
    names = {*emptiest, *(name for nodes in bad_nodes.values() for name in sorted(nodes)[:_MOST_RIVALS])}
    hosts = {name: Host.of(state, usable[name]) for name in names}
    ranked = {
        uid_of(pod): [name for name in dict.fromkeys(preferred_nodes(pod)) if name in hosts] for pod in pods
    }

    def landing(pod: Pod) -> str | None:
        fitting = (
            name for name in ranked[uid_of(pod.body)] if hosts[name].has_room(pod) and hosts[name].suits(pod)
        )
        return max(fitting, key=lambda name: hosts[name].score_with_spread(pod), default=None)

    waiting, ordered = [Pod.of(state, each) for each in pods], []
    while waiting:
        aimed = (each for each in waiting if uid_of(each.body) in bad_nodes)
        pod = next((each for each in aimed if landing(each) in bad_nodes[uid_of(each.body)]), waiting[0])
        if node := landing(pod):
            hosts[node].add(pod)
        waiting = [each for each in waiting if each is not pod]
        ordered.append(pod.body)
    return ordered
