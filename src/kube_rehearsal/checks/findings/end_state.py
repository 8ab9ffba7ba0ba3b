"""Checks how a watched upgrade left the cluster: on the target, in service, and with its workloads back.

A check that fails rules out `safe`. It is a finding only once all else is over, since until then the node or
the workload may yet come back.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from kube_rehearsal.checks.analysis import Analysis
from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.time import before_began
from kube_rehearsal.checks.analysis.versions import is_on
from kube_rehearsal.checks.analysis.watched import WatchedUpgrade
from kube_rehearsal.model.events import NodeChanged, PodChanged
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.watching import EndCheck
from kube_rehearsal.model.wording import duration, listing

# No node takes longer than this to boot, or to be removed once an autoscaler has tainted it.
_LONGEST_STEP_SECONDS = 600


def end_checks(analysis: Analysis, watch: WatchedUpgrade) -> tuple[EndCheck, ...]:
    def check(claim: str, exceptions: Iterable[str]) -> EndCheck:
        names = tuple(exceptions)
        return EndCheck(claim, not names if watch.was_end_seen else None, names)

    target, out = watch.target or "the target version", _out_of_service(watch)
    api = [] if is_on(watch.api_version, watch.target) else [watch.api_version or "an unknown version"]
    done = "is on" if not watch.began_on_target else "has been replaced or restarted, and is on"
    return (
        check(f"The API server is on {target}", api),
        check(f"Every node {done} {target}", watch.behind),
        check("No node is cordoned", (each.node for each in out if each.cordoned)),
        check("Every node is ready", (each.node for each in out if not each.ready)),
        check("Every workload is back", _not_back(analysis, watch)),
    )


def left_behind(analysis: Analysis, watch: WatchedUpgrade) -> Iterator[Remark]:
    """Report the nodes that a finished upgrade left out of service, and all that was still unfinished."""
    if not watch.saw_upgrade:
        why = "no node and no API server changed its version"
        if watch.began_on_target and watch.roll.renewed:
            were = "was" if len(watch.behind) == 1 else "were"
            why = f"no version changed, and {listing(watch.behind, 4)} {were} neither replaced nor restarted"
        yield remark("unfinished", f"the watch saw no upgrade, as {why}")
        return
    if not watch.was_end_seen:
        return
    if not watch.is_finished:
        late = [] if is_on(watch.api_version, watch.target) else ["the API server"]
        names = listing([*late, *watch.behind], 4)
        done = (
            "been replaced or restarted" if watch.began_on_target and not late else f"reached {watch.target}"
        )
        yield remark("unfinished", f"the watch ended before {names} had {done}")
        return
    waiting = []
    for node in _out_of_service(watch):
        is_stale = watch.end - watch.changed_at[node.node] >= _LONGEST_STEP_SECONDS
        if is_stale or (analysis.settled and not (node.only_tainted or _is_booting(node, watch))):
            yield _node_not_back(node, watch)
        else:
            waiting.append(node.node)
    reported = {it.workload.reported_as for it in analysis.workloads if analysis.is_stranded(it)}
    waiting += (each for each in _not_back(analysis, watch) if each not in reported and not analysis.settled)
    if waiting:
        were = "was" if len(waiting) == 1 else "were"
        yield remark("unfinished", f"the watch ended before {listing(waiting, 4)} {were} back in service")


def _node_not_back(node: NodeChanged, watch: WatchedUpgrade) -> Remark:
    state = listing([*["cordoned"] * node.cordoned, *["not ready"] * (not node.ready)])
    since = watch.changed_at[node.node]
    how_long = f"for {duration(watch.end - since)}" if since else "since before the watch began"
    fix = (
        f"If nobody needs it cordoned, run kubectl uncordon {node.node}."
        if node.ready
        else f"Look at kubectl describe node {node.node} and at its kubelet's log, or replace the node."
    )
    cause = f"It was left {state} on {node.version}, and had been out of service {how_long}."
    return remark("node-not-back", cause, f"node/{node.node}", fix)


def _is_booting(node: NodeChanged, watch: WatchedUpgrade) -> bool:
    return not node.cordoned and watch.logs[node.node].joined == watch.changed_at[node.node]


def _out_of_service(watch: WatchedUpgrade) -> list[NodeChanged]:
    """Return the nodes that are cordoned or not ready, but for any that an autoscaler adds or removes."""

    def is_being_scaled(node: NodeChanged) -> bool:
        since = watch.changed_at[node.node]
        is_after = watch.span is not None and since > watch.span[1] and not watch.behind
        is_recent = watch.end - since < _LONGEST_STEP_SECONDS
        return is_after and is_recent and (node.cordoned or _is_booting(node, watch))

    out = (node for _, node in sorted(watch.nodes.items()) if node.cordoned or not node.ready)
    return [each for each in out if not is_being_scaled(each)]


def _not_back(analysis: Analysis, watch: WatchedUpgrade) -> list[str]:
    at_first = {each.uid: each for each in before_began(analysis.events) if isinstance(each, PodChanged)}
    failing = Counter(each.workload for each in at_first.values() if not each.ready)
    # The workloads that ran on a node which is still there, or which has been replaced.
    needed = {each.workload for each in at_first.values() if not watch.was_scaled_away(each.node)}
    last = watch.span[1] if watch.span else 0
    nodes = {name for name, it in watch.nodes.items() if it.ready and (watch.logs[name].joined or 0) <= last}

    def is_short(avail: Availability) -> bool:
        if avail.workload.kind == "DaemonSet" and avail.before and avail.desired != 0:
            waiting = sum(not each.ready and each.node in nodes for each in avail.pods.values())
            has_no_pod = all(each.node not in watch.nodes for each in avail.pods.values())
            return waiting > failing[avail.workload] or (has_no_pod and avail.workload in needed)
        # After a scale-up, the pods that have never been ready are not missing.
        has_fewer = avail.is_stranded and avail.ready < avail.peak_ready
        awaits_a_replacement = avail.has_lost_pods and avail.moves > 0 and not analysis.settled
        return avail.is_down or has_fewer or awaits_a_replacement or analysis.is_stranded(avail)

    return list(dict.fromkeys(each.workload.reported_as for each in analysis.workloads if is_short(each)))
