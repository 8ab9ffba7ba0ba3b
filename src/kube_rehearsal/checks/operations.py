"""How the operations went, and what they needed."""

from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.analysis.availability import since_began
from kube_rehearsal.model.events import DrainBegan, Event, Held, MachineOrdered, NodeChanged, OperationChanged
from kube_rehearsal.model.result import Ending, Hold, OperationState, OperationSummary

_SHORT_OF_THE_END = (OperationState.INTERRUPTED, OperationState.ROLLED_BACK)


def operations(events: Sequence[Event]) -> Iterator[OperationSummary]:
    """One for each run: an operation that was resumed appears again."""
    started = 0.0
    for event in events:
        if isinstance(event, OperationChanged) and event.state is OperationState.RUNNING:
            started = event.at
        elif isinstance(event, OperationChanged):
            yield OperationSummary(event.what, event.state, event.at - started)


def unfinished(runs: Sequence[OperationSummary]) -> Iterator[str]:
    for what, state in {each.what: each.state for each in runs}.items():
        if state in _SHORT_OF_THE_END:
            yield f"{what} was {state}, so it was not tried to its end"


def holds(events: Sequence[Event]) -> list[Hold]:
    found = (
        Hold(each.workload.reported_as, each.node, each.ending, _wait_of(each))
        for each in events
        if isinstance(each, Held)
    )
    return list(dict.fromkeys(found))


def extra_nodes(events: Sequence[Event]) -> int:
    machines: set[str] = set()
    first, before, most = len(events) - len(since_began(events)), 0, 0
    for position, event in enumerate(events):
        if (isinstance(event, NodeChanged) and event.gone) or (
            isinstance(event, MachineOrdered) and event.withdrawn
        ):
            machines.discard(event.node)
        elif isinstance(event, NodeChanged | MachineOrdered):
            machines.add(event.node)
        before = len(machines) if position <= first else before
        most = max(most, len(machines) - before)
    return most


def most_nodes_out(events: Sequence[Event]) -> int:
    out: set[str] = set()
    most = 0
    for event in events:
        if isinstance(event, DrainBegan):
            out.add(event.node)
        elif isinstance(event, NodeChanged) and (event.gone or not event.cordoned):
            out.discard(event.node)
        most = max(most, len(out))
    return most


def _wait_of(event: Held) -> float | None:
    return None if event.ending is Ending.STALLED else event.waited
