"""What happens to the control plane's members: they are upgraded, replaced, lost and brought back."""

from collections.abc import Sequence

from kube_rehearsal.binaries.control_plane import ControlPlanePrograms
from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane, Member
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.kube.informer_cache import MIRRORED
from kube_rehearsal.kube.prober import Prober
from kube_rehearsal.model.clock import Procedure, Sleep
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import ControlPlaneNodeChanged, EtcdChanged
from kube_rehearsal.model.failure_events import QuorumChanged


class Members:
    def __init__(self, context: ModelContext, control_plane: LocalControlPlane, prober: Prober) -> None:
        self._context, self._control_plane, self._prober = context, control_plane, prober
        self.have_quorum = True

    def open(self) -> None:
        for member in self._control_plane.members:
            self._put_in_service(member)
        # The mirror's watches can move to that cache only if it began before them.
        self._control_plane.await_watch_cache(self._control_plane.understudy, dict.fromkeys(MIRRORED, 1))
        self._record_etcd()

    def upgrade(self, name: str, programs: ControlPlanePrograms) -> Procedure[None]:
        member = self._control_plane.member(name)
        self._halt(member, for_good=False)
        member.is_being_upgraded = True
        try:
            yield Sleep(self._context.timings.api_restart)
        finally:
            member.is_being_upgraded = False
        if not member.etcd.is_down:
            member.programs = programs
            self._launch_the_missing()

    def replace(self, name: str, programs: ControlPlanePrograms, *, surge: bool) -> Procedure[None]:
        old = self._control_plane.member(name)
        if not surge:
            if len(self._control_plane.members) == 1:
                raise InputError(
                    "an only control-plane member cannot leave before its replacement has joined, since "
                    "etcd's data would go with it. Allow a surge of 1."
                )
            self._retire(old)
        if (yield from self._join(name, programs)) and surge:
            self._retire(old)

    def add(self, like: str, programs: ControlPlanePrograms) -> Procedure[None]:
        yield from self._join(like, programs)

    def expel(self, name: str) -> None:
        self._retire(self._control_plane.member(name))

    def fail(self, names: Sequence[str]) -> None:
        """To the others, a member that is cut off is as good as dead, and by itself it can serve nothing."""
        control_plane, etcd = self._control_plane, self._control_plane.etcd
        dying = [each for each in map(control_plane.member, names) if not each.etcd.is_down]
        left = [each for each in control_plane.members if not each.etcd.is_down and each not in dying]
        control_plane.dismiss_understudy()
        self._prober.probe()
        # An election takes wall time, and a verdict must not depend on whether a probe happened to hit it.
        with self._prober.held():
            if 2 * len(left) > len(control_plane.members):
                control_plane.relieve(*dying)
                self._follow_the_leader()
            elif left and self.have_quorum:
                etcd.lead_from(left[0].etcd)
            for member in dying:
                self._record(member, up=False)
                self._stop_serving(member)
                etcd.stop(member.etcd)
            self._try_quorum()
            # Their readiness checks fail now. Left running, they would hold each request for a minute.
            for member in () if self.have_quorum else left:
                self._stop_serving(member)
        self._prober.probe()

    def revive(self, names: Sequence[str]) -> None:
        for member in map(self._control_plane.member, names):
            self._control_plane.etcd.restart(member.etcd)
        self._try_quorum()
        if self.have_quorum:
            self._launch_the_missing()

    def _join(self, like: str, programs: ControlPlanePrograms) -> Procedure[bool]:
        yield Sleep(self._context.timings.node_boot)
        # etcd admits no one while it misses a member. Its own check is off, as that waits on wall time.
        if any(each.etcd.is_down for each in self._control_plane.members):
            return False
        self._control_plane.enlist(like, programs)
        self._record_etcd()
        self._launch_the_missing()
        return True

    def _launch_the_missing(self) -> None:
        control_plane = self._control_plane
        able = [each for each in control_plane.members if not (each.etcd.is_down or each.is_being_upgraded)]
        missing = [each for each in able if each.api_server is None]
        if control_plane.leader.etcd.is_down:
            control_plane.appoint(min(able, key=lambda each: each.programs.version.minor))
        for member in missing:
            control_plane.launch(member)
        for member in missing:
            self._put_in_service(member)
        self._prober.probe()
        if control_plane.leader in missing:
            self._follow_the_leader()
            self._context.informer.client.forget_connections()
            # Controllers list from it, and would make up for the pods that it lacks.
            control_plane.await_watch_cache(control_plane.leader, self._context.informer.last_changes)
            control_plane.start_controllers()

    def _try_quorum(self) -> None:
        members = self._control_plane.members
        self.have_quorum = self._control_plane.etcd.has_quorum()
        voters, down = (each.name for each in members), (each.name for each in members if each.etcd.is_down)
        self._context.history.record(
            QuorumChanged(self._context.clock.now, self.have_quorum, tuple(voters), tuple(down))
        )

    def _put_in_service(self, member: Member) -> None:
        self._control_plane.put_in_service(member)
        self._record(member, up=True)

    def _stop_serving(self, member: Member) -> None:
        self._control_plane.take_out_of_service(member)
        self._control_plane.halt(member)

    def _halt(self, member: Member, *, for_good: bool) -> None:
        self._prober.probe()
        self._record(member, up=False, gone=for_good)
        self._control_plane.take_out_of_service(member)
        # Connections that were being made when it left the balancer get to finish.
        self._prober.probe()
        self._control_plane.halt(member)
        self._prober.probe()

    def _retire(self, member: Member) -> None:
        # etcd may fail a read that is under way as its leader or its quorum changes.
        with self._prober.held():
            self._control_plane.relieve(member)
        self._follow_the_leader()
        self._halt(member, for_good=True)
        with self._prober.held():
            self._control_plane.dismiss(member)
        self._record_etcd()
        self._prober.probe()

    def _follow_the_leader(self) -> None:
        self._context.informer.client.turn_to(f"https://127.0.0.1:{self._control_plane.leader.port}")

    def _record(self, member: Member, *, up: bool, gone: bool = False) -> None:
        version = self._control_plane.version_of(member) if up else f"v{member.programs.version}"
        self._context.history.record(
            ControlPlaneNodeChanged(self._context.clock.now, member.name, version, up, gone)
        )

    def _record_etcd(self) -> None:
        self._context.history.record(EtcdChanged(self._context.clock.now, self._control_plane.etcd_voters()))
