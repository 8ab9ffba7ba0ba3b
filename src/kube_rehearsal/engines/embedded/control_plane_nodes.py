"""Upgrades, replaces, fails and revives the control-plane nodes, and records each change in the history.

control_plane.py starts and stops the processes. This module puts those steps in a safe order, waits on the
rehearsal clock, and probes the API around each step, so that every outage is seen.
"""

from collections.abc import Sequence

from kube_rehearsal.binaries.control_plane import ControlPlaneBinaries
from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane, LocalControlPlaneNode
from kube_rehearsal.engines.embedded.load_balancer import ApiProber
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.kube.informer_cache import WATCHED
from kube_rehearsal.model.clock import Procedure, Sleep
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import ControlPlaneNodeChanged, EtcdChanged, QuorumChanged


class ControlPlaneLifecycle:
    def __init__(self, context: ModelContext, control_plane: LocalControlPlane, prober: ApiProber) -> None:
        self._context, self._control_plane, self._prober = context, control_plane, prober
        self.have_quorum = True

    def open(self) -> None:
        """Waits for the API servers that have been launched, and puts them in service."""
        for node in self._control_plane.nodes:
            self._put_in_service(node)
        # The informer's watches can move to the standby API server only if its cache began before them.
        self._control_plane.await_watch_cache(self._control_plane.standby, dict.fromkeys(WATCHED, 1))
        self._record_etcd()

    def upgrade(self, name: str, binaries: ControlPlaneBinaries) -> Procedure[None]:
        node = self._control_plane.node_named(name)
        self._halt(node, for_good=False)
        node.is_being_upgraded = True
        try:
            yield Sleep(self._context.timings.api_restart)
        finally:
            node.is_being_upgraded = False
        if not node.etcd.is_down:
            node.binaries = binaries
            self._launch_the_missing()

    def replace(self, name: str, binaries: ControlPlaneBinaries, *, surge: bool) -> Procedure[None]:
        """Replaces a node, in etcd too. With `surge`, the new one joins before the old one leaves."""
        old = self._control_plane.node_named(name)
        if not surge:
            if len(self._control_plane.nodes) == 1:
                raise InputError(
                    "the only control-plane node cannot leave before its replacement has joined, since "
                    "etcd's data would go with it. Allow a surge of 1."
                )
            self.remove(old)
        if (yield from self.join(name, binaries)) and surge:
            self.remove(old)

    def fail(self, names: Sequence[str]) -> None:
        """Kills the processes of these control-plane nodes, and records whether etcd still has quorum.

        That also models a node that is cut off, since the others cannot reach it and it can serve nothing
        alone. If quorum is lost, the remaining API servers are stopped too.
        """
        control_plane, etcd = self._control_plane, self._control_plane.etcd
        dying = [each for each in map(control_plane.node_named, names) if not each.etcd.is_down]
        left = [each for each in control_plane.nodes if not each.etcd.is_down and each not in dying]
        control_plane.stop_standby()
        self._prober.probe()
        # An election takes wall time, and a verdict must not depend on whether a probe happened to hit it.
        with self._prober.held():
            if 2 * len(left) > len(control_plane.nodes):
                control_plane.move_leadership_from(*dying)
                self._follow_the_leader()
            elif left and self.have_quorum:
                etcd.transfer_leadership(left[0].etcd)
            for node in dying:
                self._record(node, up=False)
                self._stop_serving(node)
                etcd.stop(node.etcd)
            self._check_quorum()
            # Without quorum, the other API servers are not ready, and would hold each request for a minute.
            for node in () if self.have_quorum else left:
                self._stop_serving(node)
        self._prober.probe()

    def revive(self, names: Sequence[str]) -> None:
        for node in map(self._control_plane.node_named, names):
            self._control_plane.etcd.restart(node.etcd)
        self._check_quorum()
        if self.have_quorum:
            self._launch_the_missing()

    def join(self, like: str, binaries: ControlPlaneBinaries) -> Procedure[bool]:
        """Boots a new control-plane node in the zone of `like`, and returns whether it could join etcd."""
        yield Sleep(self._context.timings.node_boot)
        # Real etcd adds no member while one is down. Its own check is off here, as that uses wall time.
        if any(each.etcd.is_down for each in self._control_plane.nodes):
            return False
        self._control_plane.add_node(like, binaries)
        self._record_etcd()
        self._launch_the_missing()
        return True

    def _launch_the_missing(self) -> None:
        """Starts each API server that is not running, unless its node has failed or is being upgraded.

        If the leader's is among them, it starts the controllers too.
        """
        control_plane = self._control_plane
        able = [each for each in control_plane.nodes if not (each.etcd.is_down or each.is_being_upgraded)]
        missing = [each for each in able if each.api_server is None]
        if control_plane.leader.etcd.is_down:
            control_plane.set_leader(min(able, key=lambda each: each.binaries.version.minor))
        for node in missing:
            control_plane.launch(node)
        for node in missing:
            self._put_in_service(node)
        self._prober.probe()
        if control_plane.leader in missing:
            self._follow_the_leader()
            self._context.informer.client.forget_connections()
            # Controllers list from the watch cache, and would replace any pods that it still lacks.
            control_plane.await_watch_cache(control_plane.leader, self._context.informer.last_changes)
            control_plane.start_controllers()

    def _check_quorum(self) -> None:
        """Asks etcd whether it has quorum, and records the answer."""
        nodes = self._control_plane.nodes
        self.have_quorum = self._control_plane.etcd.has_quorum()
        voters, down = (each.name for each in nodes), (each.name for each in nodes if each.etcd.is_down)
        event = QuorumChanged(self._context.clock.now, self.have_quorum, tuple(voters), tuple(down))
        self._context.history.record(event)

    def _put_in_service(self, node: LocalControlPlaneNode) -> None:
        self._control_plane.put_in_service(node)
        self._record(node, up=True)

    def _stop_serving(self, node: LocalControlPlaneNode) -> None:
        self._control_plane.take_out_of_service(node)
        self._control_plane.halt(node)

    def _halt(self, node: LocalControlPlaneNode, *, for_good: bool) -> None:
        self._prober.probe()
        self._record(node, up=False, gone=for_good)
        self._control_plane.take_out_of_service(node)
        # This probe lets connections finish that were being opened as the node left the load balancer.
        self._prober.probe()
        self._control_plane.halt(node)
        self._prober.probe()

    def remove(self, node: LocalControlPlaneNode) -> None:
        """Stops the node, and removes it from etcd."""
        # etcd may fail a read that is under way as its leader or its quorum changes.
        with self._prober.held():
            self._control_plane.move_leadership_from(node)
        self._follow_the_leader()
        self._halt(node, for_good=True)
        with self._prober.held():
            self._control_plane.remove_node(node)
        self._record_etcd()
        self._prober.probe()

    def _follow_the_leader(self) -> None:
        self._context.informer.client.turn_to(f"https://127.0.0.1:{self._control_plane.leader.port}")

    def _record(self, node: LocalControlPlaneNode, *, up: bool, gone: bool = False) -> None:
        version = self._control_plane.version_of(node) if up else f"v{node.binaries.version}"
        event = ControlPlaneNodeChanged(self._context.clock.now, node.name, version, up, gone)
        self._context.history.record(event)

    def _record_etcd(self) -> None:
        self._context.history.record(EtcdChanged(self._context.clock.now, self._control_plane.etcd_voters()))
