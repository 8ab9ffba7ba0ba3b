"""Records what each version of the control plane serves, whichever procedure brought it there."""

from collections.abc import Callable

from kube_rehearsal.history.log import History
from kube_rehearsal.kube.client import Client
from kube_rehearsal.kube.discovery import served_kinds
from kube_rehearsal.model.api_events import ApisServed, ServedKind
from kube_rehearsal.model.clock import Clock, Procedure, Until
from kube_rehearsal.model.version import Version

# Every version has them, and the embedded engine switches them off to save time.
_EVENTS = tuple(ServedKind(each, "Event", "events", True) for each in ("v1", "events.k8s.io/v1"))


def survey(
    client: Client, history: History, clock: Clock, minors_up: Callable[[], set[int]]
) -> Procedure[None]:
    """While members differ, any of them may answer, so it waits until they agree."""
    asked: set[int] = set()

    def is_due() -> bool:
        minors = minors_up()
        return len(minors) == 1 and not minors <= asked

    while True:
        if (yield Until(is_due)) and len(minors := minors_up()) == 1:
            asked |= minors
            history.record(
                ApisServed(
                    clock.now, Version(minors.pop()), tuple(dict.fromkeys((*served_kinds(client), *_EVENTS)))
                )
            )
