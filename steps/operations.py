"""Defines the steps that wait for, interrupt, resume or roll back an upgrade, and claims about its cost."""

from kube_rehearsal import Rehearsal, WorkloadView

from .phrases import (
    DURATION,
    EVERY_CHANGE,
    ITS,
    NAMES,
    NUMBER,
    WORKLOAD,
    Selection,
    check_each,
    in_seconds,
    is_one_name,
    judged,
    phrase,
    refused,
    require,
    require_despite_lost_pods,
)

_ENDINGS = {
    "failed": ("failed",),
    "quarantined the node": ("quarantined",),
    "forced it out": ("deleted", "terminated"),
}
# A real clock is never exact.
_LEEWAY = 0.1


@phrase("When", rf"{DURATION} pass(?:es)?", "10 minutes pass")
def time_passes(rehearsal: Rehearsal, seconds: float) -> None:
    """Lets time pass on the rehearsal clock, while any upgrade that was started goes on."""
    rehearsal.wait(seconds)


@phrase(
    "When",
    rf"the upgrade is paused(?: for {DURATION})?",
    "the upgrade is paused for 30 minutes",
    "the upgrade is paused",
)
def is_paused(rehearsal: Rehearsal, seconds: float | None) -> None:
    """A running upgrade finishes the nodes that it has begun with, and stops. After the time, it goes on
    while the next steps run. With no time, it counts as interrupted until `the upgrade is resumed`, and a
    scenario that ends that way must claim so.
    """
    rehearsal.pause(seconds)


@phrase("When", "the client disconnects")
def client_disconnects(rehearsal: Rehearsal) -> None:
    """A provider's operation goes on. One that kubectl or talosctl drives is interrupted."""
    rehearsal.disconnect()


@phrase(
    "When",
    "the upgrade is (?P<how>resumed|rolled back)",
    "the upgrade is resumed",
    "the upgrade is rolled back",
)
def is_resumed_or_rolled_back(rehearsal: Rehearsal, how: str) -> None:
    """Resumes an upgrade that was paused or interrupted, or that failed or stalled. A blue-green upgrade can
    be rolled back while the blue nodes exist.
    """
    (rehearsal.resume if how == "resumed" else rehearsal.roll_back)()


@phrase(
    "Then",
    'the operation (?:is still (?P<now>running)|ends as "(?P<end>[^"]+)")',
    "the operation is still running",
    'the operation ends as "done"',
)
def operation_is(rehearsal: Rehearsal, now: str | None, end: str | None) -> None:
    """Checks the latest operation, which ends as done, failed, stalled, interrupted or rolled back."""
    if end:
        rehearsal.wait()
    require(rehearsal.operation() == (now or end), f"it is {rehearsal.operation()}")


@phrase(
    "When",
    'the (?:(?P<plane>control plane) is|nodes are|node group "(?P<group>[^"]+)" is) rolled back',
    "the control plane is rolled back",
    "the nodes are rolled back",
    'the node group "workers" is rolled back',
)
def goes_back_a_minor(rehearsal: Rehearsal, plane: str | None, group: str | None) -> None:
    """Goes back one minor version, where the provider offers that. The nodes have to go first."""
    if plane:
        rehearsal.roll_back_control_plane()
    else:
        rehearsal.roll_back_nodes(group=group)


@phrase(
    "Then",
    rf"rolling (?:the (?P<part>control plane|nodes) )?back is refused(?:, naming {NAMES})?",
    'rolling back is refused, naming "deleted"',
    'rolling the control plane back is refused, naming "etcd"',
)
def rolling_back_is_refused(rehearsal: Rehearsal, part: str | None, names: list[str]) -> None:
    """Tries to roll back the latest upgrade, the control plane or the nodes, which must be refused."""
    ways = {"control plane": rehearsal.roll_back_control_plane, "nodes": rehearsal.roll_back_nodes}
    with refused(names, otherwise=f"the {part or 'upgrade'} was rolled back"):
        ways.get(part or "", rehearsal.roll_back)()


@phrase(
    "Then",
    rf"{WORKLOAD} held {ITS} nodes? (?:for ever|for about {DURATION}, and then the provider "
    rf"(?P<ending>{'|'.join(_ENDINGS)}))",
    '"orders" held its node for ever',
    '"orders" held its node for about 15 minutes, and then the provider failed',
    '"orders" held its node for about 30 minutes, and then the provider quarantined the node',
    '"orders" held its node for about 5 minutes, and then the provider forced it out',
)
def held_its_node(
    rehearsal: Rehearsal, workload: Selection, seconds: float | None, ending: str | None
) -> None:
    """Checks how the first drain that it held up ended. "About" is within a tenth, or a second."""
    result = judged(rehearsal, "drains")

    def check(seen: WorkloadView) -> None:
        name = seen.reported_as
        holds = [each for each in result.holds if each.workload == name]
        require(holds, f"{name} held no node up")
        first, waited = holds[0], holds[0].after_seconds
        held = f"it held {first.node} " + ("for ever" if waited is None else f"for {in_seconds(waited)}")
        if seconds is None or waited is None:
            require(seconds is waited, held)
        else:
            require(first.ending in _ENDINGS[str(ending)], f"{held}, and the drain ended as {first.ending}")
            require(abs(waited - seconds) <= max(1, seconds * _LEEWAY), held)

    check_each(rehearsal, workload, check)


@phrase(
    "Then",
    rf"the upgrade needed (?P<bound>at most )?{NUMBER} extra nodes?",
    "the upgrade needed 2 extra nodes",
    "the upgrade needed at most 6 extra nodes",
)
def needed_extra_nodes(rehearsal: Rehearsal, bound: str | None, number: int) -> None:
    """Counts the most machines at one time beyond those at the start, including any that were booting."""
    needed = judged(rehearsal, "machines").extra_nodes
    require(needed <= number if bound else needed == number, f"it needed {needed}")


@phrase(
    "Then",
    rf"the pods of {WORKLOAD} were moved (?P<bound>at most )?{NUMBER} times?",
    'the pods of "web" were moved 3 times',
    'the pods of "database" were moved at most 2 times',
)
def were_moved(rehearsal: Rehearsal, workload: Selection, bound: str | None, number: int) -> None:
    """Counts each time that one of them was evicted or forced off a node."""
    result = judged(rehearsal)

    def check(seen: WorkloadView) -> None:
        moves = next(each.moves for each in result.workloads if each.workload == seen.name)
        require_despite_lost_pods(moves > number, seen)
        require(
            moves <= number if bound else moves == number,
            f"they were moved {moves} times" + ("" if is_one_name(workload) else f" for {seen.name}"),
        )

    check_each(rehearsal, workload, check)


@phrase(
    "Then",
    rf"(?P<bound>at most )?{NUMBER} nodes? (?:was|were) drained at once",
    "2 nodes were drained at once",
    "at most 1 node was drained at once",
)
def drained_at_once(rehearsal: Rehearsal, bound: str | None, number: int) -> None:
    """Counts the most nodes at one time that were between the start of their drain and their return or
    removal.
    """
    most = judged(rehearsal, EVERY_CHANGE).most_nodes_out
    require(most <= number if bound else most == number, f"{most} were")
