"""Estimates how long the nodes of a real upgrade will still take, and how it keeps up with its rehearsal.

Nodes are matched by how many are left, and not by name. So it also works if the real order is another, the
cluster has grown, or the watch began in the middle of the upgrade.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from kube_rehearsal.model.prediction import Prediction
from kube_rehearsal.model.wording import duration

# A smaller difference from the rehearsal is not worth a number.
_ON_PACE_SECONDS = 10


@dataclass(frozen=True)
class Progress:
    # It is negative when the upgrade is ahead. It is None without a rehearsal of the same nodes that
    # finished, and before the first drain.
    seconds_behind: float | None = None
    # None while nothing tells. It does not shrink while a node is overdue.
    seconds_left: float | None = None

    @property
    def against_rehearsal(self) -> str:
        """Gives a phrase such as "2 min behind the rehearsal", or "" if there is nothing to compare."""
        if self.seconds_behind is None:
            return ""
        if abs(self.seconds_behind) < _ON_PACE_SECONDS:
            return "on pace with the rehearsal"
        side = "behind" if self.seconds_behind > 0 else "ahead of"
        return f"{_roughly(abs(self.seconds_behind))} {side} the rehearsal"

    @property
    def time_left(self) -> str:
        """Gives a phrase such as "about 12 min left", or "" if that is not known or no node is left."""
        return f"about {_roughly(self.seconds_left)} left" if self.seconds_left else ""


def progress_against(
    prediction: Prediction | None,
    *,
    now: float,
    first_drain_at: float | None,
    done_at: Sequence[float],
    nodes_left: int,
    is_control_plane_done: bool = True,
) -> Progress:
    """Say how far behind the rehearsal the upgrade is, and how long it will still take.

    All times are on the watch's clock. `done_at` has, in order, when each old node was removed or was back in
    service on its new version, and leaves out those that were done before the watch. `nodes_left` counts the
    old nodes that are not done, with those under way. It takes the same short time for any number of nodes.
    """
    rehearsed = prediction.nodes_done_after if prediction and prediction.has_all_nodes else ()
    if first_drain_at is None:
        if not (prediction and rehearsed and nodes_left):
            return Progress()
        lead = 0 if is_control_plane_done else prediction.seconds_to_first_drain
        return Progress(None, lead + _still_to_go(rehearsed, nodes_left))

    whole, rest = _still_to_go(rehearsed, nodes_left + len(done_at)), _still_to_go(rehearsed, nodes_left)
    after_the_next = _still_to_go(rehearsed, max(nodes_left - 1, 0))
    last = max(done_at[-1], first_drain_at) if done_at else first_drain_at
    behind = last - first_drain_at - (whole - rest)
    if nodes_left:
        behind = max(behind, now - first_drain_at - (whole - after_the_next))
    if whole > rest and last > first_drain_at:
        pace = (last - first_drain_at) / (whole - rest)
    elif rehearsed:
        pace = 1
    else:
        return Progress()
    # The node that is overdue has not finished, so some of its time is always left.
    least = (after_the_next + (rest - after_the_next) / 10) * pace
    left = max(rest * pace - (now - last), least, 1) if nodes_left else 0
    return Progress(behind if rehearsed else None, left)


def _still_to_go(done_after: Sequence[float], nodes_left: int) -> float:
    """Return how long the rehearsal took for its last so many nodes. Without one, each node takes 1."""
    if not done_after:
        return nodes_left
    if nodes_left >= len(done_after):
        return done_after[-1] * nodes_left / len(done_after)
    return done_after[-1] - done_after[-1 - nodes_left]


def _roughly(seconds: float) -> str:
    step = 60 if seconds >= 120 else 5
    return duration(max(1, round(seconds / step)) * step)
