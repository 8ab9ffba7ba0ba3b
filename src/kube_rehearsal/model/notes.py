"""The events that are not changes in the cluster: what was rehearsed, what was assumed, what the input shows.

With these, a history holds everything that its result says.
"""

from dataclasses import dataclass

from kube_rehearsal.model.events import Note
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.result import GroupSummary


@dataclass(frozen=True)
class Described(Note):
    """Adds to what the result says was rehearsed. A later value replaces an earlier one of its key."""

    # The keys are "from", "to", "engine", "provider", "strategy" and "loss".
    upgrade: dict[str, str]
    groups: tuple[GroupSummary, ...] = ()


@dataclass(frozen=True)
class ControlPlaneIsSelfManaged(Note):
    """No cloud runs the control plane, so an outage of the API is a finding."""


@dataclass(frozen=True)
class Remarked(Note):
    """A finding, an open question, a warning or an assumption that a reader of inputs or a model reported."""

    remark: Remark
    # An earlier assumption that this one brings up to date.
    replaces: str = ""


@dataclass(frozen=True)
class InputChecked(Note):
    """What the rules on removed APIs, add-ons and new nodes found, given the upgrade up to now.

    A scenario may ask for its result and then go on, so only the last of these counts.
    """

    remarks: tuple[Remark, ...]
    # The node groups that have had a node removed or upgraded.
    replaced_groups: tuple[str, ...]
