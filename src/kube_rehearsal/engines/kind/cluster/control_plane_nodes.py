"""Turns changes to control-plane nodes into procedures, and records them in the history.

control_plane.py does the work, in background tasks. This module tracks whether the API can be used meanwhile.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from kube_rehearsal.engines.kind.cluster.control_plane import KubeadmControlPlane, etcd_voters
from kube_rehearsal.engines.kind.host.background import BackgroundTasks, Task
from kube_rehearsal.engines.kind.images.node_images import NodeRelease
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.model.clock import Procedure, lasting
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.events import ControlPlaneNodeChanged, EtcdChanged, QuorumChanged
from kube_rehearsal.model.version import Version


class KindControlPlaneNodes:
    """Upgrades, adds, removes and fails control-plane nodes, by their names in the history: "member 1"."""

    def __init__(
        self,
        context: ModelContext,
        tasks: BackgroundTasks,
        control_plane: KubeadmControlPlane,
        names: list[str],
    ) -> None:
        self._context, self._tasks, self._control_plane = context, tasks, control_plane
        self.machines = dict(zip(names, control_plane.machines, strict=True))
        self.have_quorum = True
        self._last_number = len(names)
        self._changes_under_way = 0

    @property
    def are_steady(self) -> bool:
        """Whether etcd has its quorum, and no control-plane node is being changed."""
        return self.have_quorum and not self._changes_under_way

    def record_start(self) -> None:
        for name in self.machines:
            self._record(name, up=True)
        self._record_etcd()

    def versions(self) -> dict[str, Version]:
        # A node that is being removed is no longer in `releases`.
        releases = self._control_plane.releases
        return {name: releases.get(each, each.release).version for name, each in self.machines.items()}

    def upgrade(self, name: str, release: NodeRelease) -> Procedure[None]:
        return self._while_out(name, partial(self._control_plane.upgrade, self.machines[name], release))

    def upgrade_kubelets(self) -> Procedure[bool]:
        """Brings each kubelet to the version of its node's API server, and returns whether any was behind."""
        releases = self._control_plane.releases
        due = {name: each for name, each in self.machines.items() if each.release != releases[each]}
        for name, each in due.items():
            yield from self._while_out(
                name, partial(self._control_plane.upgrade_kubelet, each, releases[each])
            )
        return bool(due)

    def add(self, like: str) -> Procedure[None]:
        """Boots and joins a new node. Its name is `like` with the next unused number."""
        self._last_number += 1
        name, control_plane = re.sub(r"\d+", str(self._last_number), like, count=1), self._control_plane
        machine = control_plane.new_machine(self._last_number - 1)
        booting = self._tasks.do(partial(control_plane.boot, machine))
        yield from lasting(self._context.timings.node_boot, self._context.clock, booting)
        with self._unsteady():
            yield from self._tasks.do(partial(control_plane.join, machine))
        self.machines[name] = machine
        self._record(name, up=True)
        self._record_etcd()

    def remove(self, name: str) -> Procedure[None]:
        with self._unsteady():
            yield from self._tasks.do(partial(self._control_plane.remove, self.machines[name]))
        self._record(name, up=False, gone=True)
        del self.machines[name]
        self._record_etcd()

    def fail(self, names: Sequence[str], *, cut_off: bool) -> Procedure[None]:
        for name in names:
            self._record(name, up=False)
        machines = [self.machines[name] for name in names]
        with self._unsteady():
            yield from self._tasks.do(
                *(partial(self._control_plane.fail, each, cut_off) for each in machines)
            )
            yield from self._try_quorum()

    def revive(self, names: Sequence[str]) -> Procedure[None]:
        with self._unsteady():
            yield from self._tasks.do(*(self.machines[name].bring_back for name in names))
            yield from self._try_quorum()
        for name, machine in self.machines.items() if self.have_quorum else ():
            if machine.is_reachable() and name in self._recorded_as_down():
                self._record(name, up=True)

    def _try_quorum(self) -> Procedure[None]:
        answers: list[bool] = []
        yield from self._tasks.do(lambda: answers.append(self._control_plane.await_quorum()))
        self.have_quorum = answers[0]
        down = (name for name, each in self.machines.items() if not each.is_reachable())
        self._context.history.record(
            QuorumChanged(self._context.clock.now, self.have_quorum, tuple(self.machines), tuple(down))
        )

    def _while_out(self, name: str, task: Task) -> Procedure[None]:
        """Runs the task in the background, with the node recorded as down until it ends.

        An `EngineError` is ignored if the node has failed meanwhile, and the node then stays down.
        """
        self._record(name, up=False)
        try:
            with self._unsteady():
                yield from self._tasks.do(task)
        except EngineError:
            if self.machines[name].is_reachable():
                raise
        else:
            self._record(name, up=True)

    @contextmanager
    def _unsteady(self) -> Iterator[None]:
        self._changes_under_way += 1
        try:
            yield
        finally:
            self._changes_under_way -= 1
            self._context.informer.client.forget_connections()

    def _recorded_as_down(self) -> list[str]:
        latest = {event.member: event for event in self._context.history.of(ControlPlaneNodeChanged)}
        return [name for name, event in latest.items() if not event.up]

    def _record(self, name: str, *, up: bool, gone: bool = False) -> None:
        machine = self.machines[name]
        known = self._control_plane.releases.get(machine, machine.release).version
        version = self._control_plane.version_of(machine) if up else f"v{known}"
        self._context.history.record(
            ControlPlaneNodeChanged(self._context.clock.now, name, version, up, gone)
        )

    def _record_etcd(self) -> None:
        voters = etcd_voters(self._control_plane.any_machine)
        names = tuple(name for name, each in self.machines.items() if each.container in voters)
        self._context.history.record(EtcdChanged(self._context.clock.now, names))
