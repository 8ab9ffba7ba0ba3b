"""Models the high-availability stack of Proxmox, on whose hosts the nodes run as virtual machines (guests).

A host that has lost quorum and runs an HA guest is reset by its watchdog. Once its lock has expired, the HA
manager restarts its HA guests on other hosts. machines.py is told whenever a guest goes down or comes up.
"""

import math
from dataclasses import dataclass

from kube_rehearsal.engines.base import Engine
from kube_rehearsal.model.clock import Procedure, Until
from kube_rehearsal.model.cluster import HostLayout
from kube_rehearsal.model.events import GuestChanged, HostChanged, HostReset
from kube_rehearsal.model.failures import Failure
from kube_rehearsal.procedures.failures.machines import MachineFailures

_MODELLED = (
    "The hosts and their HA manager: a model acted by Proxmox's rules, with HA guests on shared storage, "
    "and the manager's master on a host that keeps its quorum."
)


@dataclass
class GuestState:
    host: str
    # Whether the HA manager restarts it on another host.
    managed: bool
    # The time at which it finishes, or finished, booting on its host. None means that it is off.
    up_at: float | None = -math.inf
    # The failure that was last passed on to its node.
    failure: Failure | None = None


class Hosts:
    def __init__(self, engine: Engine, machines: MachineFailures, layout: HostLayout) -> None:
        self._engine, self._machines = engine, machines
        self.failures: dict[str, Failure | None] = dict.fromkeys(layout.hosts)
        self.guests = {each.name: GuestState(each.host, each.managed) for each in layout.guests}
        self.has_quorum_device = layout.quorum_device
        self._without_quorum_since: dict[str, float] = {}
        # Guests that were restarted elsewhere while still running, each with the host that runs the old copy.
        self._duplicates: set[tuple[str, str]] = set()
        self._has_changed = self._has_begun = False

    def change(self, host: str, failure: Failure | None) -> Procedure[None]:
        """Fails a host, or brings it back if `failure` is None."""
        if not self._has_begun:
            self._has_begun = True
            self._engine.history.remark(_MODELLED)
            for name, guest in self.guests.items():
                self._record(name, guest.host, running=True, initial=True)
        self.failures[host] = failure
        self._engine.history.record(HostChanged(self._now, host, failure))
        if failure in (Failure.DEAD, Failure.LOST):
            self._power_off(host)
        yield from self._act()
        self._has_changed = True

    def follow(self) -> Procedure[None]:
        """Runs for the rest of the rehearsal, and acts whenever a watchdog, a lock or a boot is due."""
        while True:
            self._has_changed = False
            yield Until(lambda: self._has_changed, self._next_deadline())
            yield from self._act()

    @property
    def _now(self) -> float:
        return self._engine.clock.now

    def _act(self) -> Procedure[None]:
        quorate = self._quorate()
        self._without_quorum_since = {
            host: self._without_quorum_since.get(host, self._now)
            for host in self.failures
            if host not in quorate
        }
        for host, failure in self.failures.items():
            if self._reset_at(host) <= self._now:
                self._engine.history.record(HostReset(self._now, host, failure is Failure.CUT_OFF))
                self._power_off(host)
        for name, guest in self.guests.items():
            if self._recovery_at(guest) <= self._now:
                if guest.up_at is not None:
                    self._duplicates.add((name, guest.host))
                guest.host, guest.up_at = min(sorted(quorate), key=self._managed_guests_on), None
            # A host starts no guest while it has no quorum.
            if guest.up_at is None and guest.host in quorate:
                guest.up_at = self._now + self._engine.timings.guest_boot
                self._record(name, guest.host, running=True)
        yield from self._update_nodes()

    def _update_nodes(self) -> Procedure[None]:
        """Fails or revives the nodes whose guests have changed state."""
        changed: dict[Failure | None, list[str]] = {}
        for name, guest in self.guests.items():
            if (failure := self._failure_of(guest)) is not guest.failure:
                guest.failure = failure
                changed.setdefault(failure, []).append(name)
        for failure, names in changed.items():
            yield from self._machines.fail(names, failure) if failure else self._machines.revive(names)

    def _failure_of(self, guest: GuestState) -> Failure | None:
        host = self.failures[guest.host]
        if host is Failure.LOST and not guest.managed:
            return Failure.LOST
        return Failure.DEAD if guest.up_at is None or guest.up_at > self._now else host

    def _quorate(self) -> list[str]:
        """Returns the hosts that have quorum: the healthy ones, if they hold a majority of the votes.

        A quorum device has one vote. A cluster's only host, with no such device, has quorum even while it is
        cut off.
        """
        together = [host for host, failure in self.failures.items() if failure is None]
        if list(self.failures.values()) == [Failure.CUT_OFF] and not self.has_quorum_device:
            return list(self.failures)
        votes = len(together) + self.has_quorum_device
        return together if 2 * votes > len(self.failures) + self.has_quorum_device else []

    def _reset_at(self, host: str) -> float:
        """Returns when the host's watchdog resets it, or infinity if it has quorum or runs no HA guest."""
        is_armed = any(host == where for _, where in self._duplicates) or any(
            each.host == host and each.managed and each.up_at is not None for each in self.guests.values()
        )
        since = self._without_quorum_since.get(host, math.inf)
        return since + self._engine.timings.host_watchdog if is_armed else math.inf

    def _recovery_at(self, guest: GuestState) -> float:
        """Returns when the HA manager restarts the guest on another host, or infinity if it will not."""
        since = self._without_quorum_since.get(guest.host, math.inf)
        return since + self._engine.timings.host_lock if guest.managed and self._quorate() else math.inf

    def _next_deadline(self) -> float:
        guests = self.guests.values()
        boots = (each.up_at for each in guests if each.up_at is not None and each.failure is Failure.DEAD)
        deadlines = [*map(self._reset_at, self.failures), *map(self._recovery_at, guests), *boots]
        return min(deadlines, default=math.inf)

    def _managed_guests_on(self, host: str) -> int:
        return sum(each.host == host and each.managed for each in self.guests.values())

    def _power_off(self, host: str) -> None:
        for name, guest in self.guests.items():
            if (name, host) in self._duplicates or (guest.host == host and guest.up_at is not None):
                self._record(name, host, running=False)
            self._duplicates.discard((name, host))
            if guest.host == host:
                guest.up_at = None

    def _record(self, guest: str, host: str, *, running: bool, initial: bool = False) -> None:
        self._engine.history.record(GuestChanged(self._now, guest, host, running, from_the_start=initial))
