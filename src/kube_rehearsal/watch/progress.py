"""Says from a watch's history so far whether the upgrade is over, is at rest, or has come to a halt."""

from kube_rehearsal.checks.analysis.availability import AvailabilityTracker
from kube_rehearsal.checks.analysis.versions import NodeRoll, is_on, is_upgradable, parsed
from kube_rehearsal.history.log import History
from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.events import ControlPlaneNodeChanged, NodeChanged, Note, RequestOutcome, Unseen
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.workloads import Workload
from kube_rehearsal.watch.waiting_pods import WaitingPods

_HALTED_SECONDS = 60
# Once all nodes are on the target, the watch goes on until they have not changed for this long. A provider
# may still drain its surge nodes, or add the last one, so it waits longer if their number is another.
_QUIET_SECONDS = 5
_QUIET_SECONDS_WITH_OTHER_NODES = 300
# After this long, a node that is still cordoned or a workload that is not back is taken to stay so.
_LONGEST_QUIET_SECONDS = 600


class UpgradeProgress:
    def __init__(self, clock: Clock, history: History, waiting: WaitingPods) -> None:
        self._clock, self._history, self._waiting = clock, history, waiting
        self._tracker, self._roll, self._taken = AvailabilityTracker(0), NodeRoll(), 0
        # It is as of the last question that was asked here.
        self.by_workload = self._tracker.by_workload
        # When a node or the API server last changed, as far as is known.
        self._changed_at = 0.0

    def is_over(self, api_version: str, target: Version) -> bool:
        quiet, nodes = self._quiet_seconds(), self._roll.nodes.values()
        if quiet < _QUIET_SECONDS or not is_on(api_version, target) or self._roll.behind(target):
            return False
        return quiet >= _LONGEST_QUIET_SECONDS or (
            (len(nodes) == len(self._roll.first) or quiet >= _QUIET_SECONDS_WITH_OTHER_NODES)
            and all(each.ready and not each.cordoned for each in nodes)
            and not self._short_workloads()
        )

    def has_nodes_left(self, target: Version) -> bool:
        self._quiet_seconds()
        return bool(self._roll.behind(target.any_patch()))

    def is_at_rest(self, target: Version) -> bool:
        quiet, short = self._quiet_seconds(), self._short_workloads()
        has_just_changed = quiet < _QUIET_SECONDS and self._changed_at
        is_draining = any(self._roll.nodes[name].cordoned for name in self._roll.behind(target.any_patch()))
        if is_draining or has_just_changed:
            return False
        # A pod that fits no node may only be waiting for one that is still booting.
        in_service = sum(each.ready for each in self._roll.nodes.values())
        awaits_a_node = in_service < len(self._roll.first) and quiet < _QUIET_SECONDS_WITH_OTHER_NODES
        return not short or (short <= self._waiting.stuck_workloads() and not awaits_a_node)

    def halted_nodes(self, api_version: str) -> list[NodeChanged]:
        """Returns the nodes on another minor version than the API server, if none has changed for a while."""
        api = parsed(api_version)
        if self._quiet_seconds() < _HALTED_SECONDS or api is None:
            return []
        return [each for each in self._roll.nodes.values() if not is_on(each.version, api.any_patch())]

    def _short_workloads(self) -> set[Workload]:
        """Returns the workloads with fewer ready pods than before, or with a replacement still starting."""
        starting = self._waiting.starting_workloads()
        return {each for each in starting if each.kind == "DaemonSet"} | {
            name
            for name, each in self.by_workload.items()
            if each.is_stranded or each.is_down or (name in starting and each.has_lost_pods)
        }

    def _quiet_seconds(self) -> float:
        """Reads the new events, and returns for how long no node and no API server has changed."""
        events = self._history.since(self._taken)
        for position, event in enumerate(events, self._taken):
            self._roll.take(event)
            if not isinstance(event, (Note, RequestOutcome)):
                self._tracker.take(position, event)
            if isinstance(event, Unseen):
                self._changed_at = max(self._changed_at, event.at + event.seconds)
            # Fargate has a node for each pod, so those come and go at any time.
            elif isinstance(event, ControlPlaneNodeChanged) or (
                isinstance(event, NodeChanged) and is_upgradable(event)
            ):
                self._changed_at = max(self._changed_at, event.at)
        self._taken += len(events)
        return self._clock.now - self._changed_at
