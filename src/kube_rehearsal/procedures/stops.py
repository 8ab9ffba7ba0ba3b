"""The ways in which an operation comes to a stop that no pod is to blame for."""

from collections.abc import Sequence

from kube_rehearsal.engines.base import Engine
from kube_rehearsal.model.clock import Procedure, Until
from kube_rehearsal.model.cluster import without_zone
from kube_rehearsal.model.events import ControlPlaneNodeChanged
from kube_rehearsal.model.failure_events import Stopped
from kube_rehearsal.model.result import API_SERVER, ETCD, Ending
from kube_rehearsal.model.wording import listing
from kube_rehearsal.procedures.tasks import HaltedError


class StoppedError(HaltedError):
    def __init__(self, place: str, subject: str, cause: str, fix: str, ending: Ending) -> None:
        super().__init__(cause)
        self._facts = (place, subject, cause, fix, ending)

    def record(self, engine: Engine) -> Stopped:
        event = Stopped(engine.clock.now, *self._facts)
        engine.history.record(event)
        return event


def members_down(engine: Engine) -> list[str]:
    latest = {event.member: event for event in engine.history.of(ControlPlaneNodeChanged)}
    return [name for name in engine.members() if not latest[name].up]


def require_all_members(engine: Engine, turn: str, *, waits: bool) -> Procedure[None]:
    """With one more out, etcd could lose its quorum. Cluster API waits, and the other tools refuse."""
    if waits and members_down(engine):
        yield Until(lambda: not members_down(engine))
    if down := members_down(engine):
        raise StoppedError(
            without_zone(turn),
            ETCD,
            f"The upgrade {'waits' if waits else 'refuses to go on'} at {without_zone(turn)}, because "
            f"{listing(map(without_zone, down))} of the control plane {_is(down)} down.",
            "Bring it back, or remove it from etcd and add a new one. Then resume the upgrade.",
            Ending.STALLED if waits else Ending.FAILED,
        )


def require_alive(engine: Engine, node: str) -> None:
    if node in engine.state.failures:
        raise StoppedError(
            node,
            f"node/{node}",
            f"The node {node} is down, so it cannot be upgraded.",
            "Bring it back, or delete it and add a new one. Then resume the upgrade.",
            Ending.FAILED,
        )


def never_ready(nodes: Sequence[str], sequel: str, ending: Ending) -> StoppedError:
    return StoppedError(
        nodes[0],
        f"node/{nodes[0]}",
        f"{listing(nodes)} {_is(nodes)} added but never ready. {sequel}",
        "Find out why the machine does not join, and resume. A surge keeps the old node until then.",
        ending,
    )


def api_lost() -> StoppedError:
    return StoppedError(
        "the loss of the API",
        API_SERVER,
        "The API is lost while the upgrade is under way.",
        "Restore etcd's quorum, and resume the upgrade.",
        Ending.FAILED,
    )


def _is(names: Sequence[str]) -> str:
    return "is" if len(names) == 1 else "are"
