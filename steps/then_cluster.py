"""Defines the Then steps about the API, the control plane, the nodes and the order of events."""

from kube_rehearsal import Finding, InputError, Rehearsal, Result

from .phrases import (
    DURATION,
    EVERY_CHANGE,
    GROUP,
    NAMES,
    VERSION,
    in_seconds,
    is_called,
    is_on,
    judged,
    phrase,
    refused,
    require,
    require_despite_stall,
    require_despite_unseen,
    unanswerable,
)


@phrase(
    "Then",
    rf"the API was (?:available throughout|down for (?P<bound>at most|at least) {DURATION})",
    "the API was available throughout",
    "the API was down for at most 1 minute",
    "the API was down for at least 10 seconds",
)
def api_was(
    rehearsal: Rehearsal, expected_findings: set[Finding], bound: str | None, seconds: float | None
) -> None:
    """Checks real requests to the control plane's address, on new and on reused connections."""
    result = judged(rehearsal)
    api, unknown = result.api, result.unknown_seconds
    if api is None or not api.judged:
        raise unanswerable(
            result, "this cluster's control plane is managed, so its availability is not judged"
        )
    seen = f"{api.failed} of {api.probes} requests failed, over {in_seconds(api.down_seconds)}"
    seen += "".join(f"; {error}: {number}" for error, number in api.errors.items())
    require(api.probes, "no request was made")
    require_despite = require_despite_unseen if result.watch else require_despite_stall
    if seconds is None:
        require(not api.failed, seen)
        require_despite(False, unknown)
    elif bound == "at most":
        require(not api.still_down, "the API is still down")
        require(api.down_seconds <= seconds, seen)
        expected_findings.update(each for each in result.findings if each.effect == "api-outage")
        require_despite(api.down_seconds + unknown <= seconds, unknown)
    else:
        require(api.failed and api.down_seconds >= seconds, seen)


@phrase(
    "Then",
    rf"the upgrade took (?P<bound>at most|at least) {DURATION}",
    "the upgrade took at most 10 minutes",
    "the upgrade took at least 4 minutes",
)
def upgrade_took(rehearsal: Rehearsal, bound: str, seconds: float) -> None:
    """Measures from the first change until the cluster has settled, on the rehearsal clock."""
    result = judged(rehearsal)
    took, unseen = result.duration_seconds, _unseen_at_its_ends(result)
    margin = seconds - took if bound == "at most" else took - seconds
    require(margin >= -unseen, f"it took {in_seconds(took)}")
    require_despite_unseen(margin >= unseen, unseen)


def _unseen_at_its_ends(result: Result) -> float:
    """Return by how much the duration may be wrong, if a watch missed the moment of its start or its end."""
    if not (watch := result.watch) or watch.upgrade_began is None:
        return 0
    ends = (watch.upgrade_began, watch.upgrade_began + result.duration_seconds)
    return sum(
        gap.seconds for gap in watch.unseen if any(-1 <= at - gap.at <= gap.seconds + 1 for at in ends)
    )


@phrase("Then", rf"the control plane is on {VERSION}", "the control plane is on 1.34")
def control_plane_is_on(rehearsal: Rehearsal, version: str) -> None:
    """Checks the version that the API server of each control-plane node reports."""
    for node, running in rehearsal.control_plane().items():
        require(is_on(running, version), f"{node} is on {running}")


@phrase(
    "Then",
    rf"(?:every node|the node group {GROUP}) is on {VERSION}",
    "every node is on 1.34",
    'the node group "canary" is on 1.34',
)
def nodes_are_on(rehearsal: Rehearsal, group: str | None, version: str) -> None:
    """The nodes have that kubelet, are ready and are not cordoned."""
    nodes = [node for node in rehearsal.nodes() if group in (None, node.group)]
    require(nodes, f'no node is in the group "{group}"' if group else "the cluster has no nodes")
    for node in nodes:
        require(is_on(node.version, version), f"{node.name} is on {node.version}")
        require(node.ready and not node.cordoned, f"{node.name} is out of service")


@phrase("Then", rf"the nodes are {NAMES}", 'the nodes are "workers-1", "workers-2" and "workers-3"')
def nodes_are(rehearsal: Rehearsal, names: list[str]) -> None:
    """These nodes exist, and no others."""
    actual = [node.name for node in rehearsal.nodes()]
    require(sorted(actual) == sorted(names), f"the nodes are {', '.join(actual)}")


@phrase(
    "Then",
    rf"upgrading the (?P<part>control plane|nodes) to {VERSION} is refused(?:, naming {NAMES})?",
    'upgrading the control plane to 1.35 is refused, naming "skip a minor"',
    "upgrading the nodes to 1.34 is refused",
)
def is_refused(rehearsal: Rehearsal, part: str, version: str, names: list[str]) -> None:
    """Tries the upgrade, which must be refused before it changes anything."""
    with refused(names, otherwise="the upgrade went ahead"):
        (rehearsal.upgrade_nodes if part == "nodes" else rehearsal.upgrade_control_plane)(version)


@phrase("Then", "these happened in order:?", "these happened in order:")
def happened_in_order(rehearsal: Rehearsal, datatable: list[list[str]] | None = None) -> None:
    """Takes a table with rows such as | blue-1 | cordoned |, and no header. Other events may lie between.
    A node is added, cordoned, blocked, not ready, upgraded, ready, uncordoned or removed. A workload is
    evicted, forced out, down or up. "member 1" is down, up or removed. A volume is detached or attached.
    A machine or a host is dead, cut off, lost or back. A node is fenced, a host reset, and a guest started
    or stopped."""
    if not datatable or any(len(row) != 2 for row in datatable):
        raise InputError("this step needs a table of two columns, with rows such as | blue-1 | cordoned |")
    events = rehearsal.story()
    if rehearsal.result().watch:
        # What happened unseen is not recorded in its true order, and some words are for a rehearsal only.
        judged(rehearsal, EVERY_CHANGE)
        for subject, what in datatable:
            judged(rehearsal, "etcd" if subject.startswith("member ") else "")
            rehearsal.story(what)
    remaining, previous = iter(events), "the start"
    for subject, what in datatable:
        about = [each for each in events if is_called(each.subject, subject)]
        if len(namesakes := sorted({each.subject for each in about})) > 1:
            raise InputError(f'"{subject}" is the name of more than one thing: {", ".join(namesakes)}')
        found = any(each in about and each.what == what for each in remaining)
        actual = ", ".join(f"{each.what} at {round(each.at, 1):g} s" for each in about) or "nothing"
        require(found, f"{subject} was not {what} after {previous}; the history has {actual} for it")
        previous = f"{subject} was {what}"
