"""The HA model by itself. Its effect on a cluster is in the feature "fencing"."""

from types import SimpleNamespace

import pytest

from kube_rehearsal.checks.findings.split_brain import doubled_vms
from kube_rehearsal.history.log import History
from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.cluster import Guest, HostLayout
from kube_rehearsal.model.events import HostReset
from kube_rehearsal.model.failures import Failure
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.procedures.failures.hosts import Hosts
from kube_rehearsal.procedures.runner import Runner


class Lab:
    """A guest is named by its host's letter, in capitals if it is HA-managed, and a number."""

    def __init__(self, hosts, guests, *, device=False, **timings):
        self.clock, self.history, self.timings = Clock(), History(), Timings(**timings)
        self.remarks, self.api_is_lost, self.told = [], False, []
        machines = SimpleNamespace(fail=self._tell, revive=self._tell)
        tenants = tuple(Guest(name, name[0].lower(), name[0].isupper()) for name in guests.split())
        self.hosts, self.runner = (
            Hosts(self, machines, HostLayout(tuple(hosts), tenants, device)),
            Runner(self),
        )
        self.runner.stand_by(self.hosts.follow())

    def settle(self, *, final):
        pass

    def _tell(self, names, failure="back"):
        self.told += [(self.clock.now, name, failure) for name in names]
        yield from ()

    def change(self, host, failure, then_wait=None):
        self.runner.run(self.hosts.change(host, failure))
        timer = then_wait and self.clock.after(then_wait)
        self.runner.run_until(lambda: bool(timer) and self.clock.now >= timer.due)
        return self

    @property
    def resets(self):
        return [(each.at, each.host) for each in self.history.of(HostReset)]


def test_an_isolated_host_kills_all_its_guests_and_only_the_managed_one_returns():
    lab = Lab("ab", "A1 a2 b1", device=True).change("a", Failure.CUT_OFF)
    assert lab.told == [
        (0, "A1", "cut off"),
        (0, "a2", "cut off"),
        (60, "A1", "dead"),
        (60, "a2", "dead"),
        (150, "A1", "back"),
    ]
    assert (lab.hosts.guests["A1"].host, list(doubled_vms(list(lab.history)))) == ("b", [])
    assert lab.change("a", None).told[-1] == (180, "a2", "back")


@pytest.mark.parametrize(("failure", "resets"), [(Failure.CUT_OFF, "ab"), (Failure.DEAD, "b")])
def test_with_two_votes_the_survivor_resets_too_and_nothing_is_recovered(failure, resets):
    lab = Lab("ab", "A1 B1").change("a", failure)
    assert lab.resets == [(60, host) for host in resets]
    assert [each.up_at for each in lab.hosts.guests.values()] == [None, None]


def test_a_host_that_is_back_before_its_watchdog_fires_does_not_reset():
    lab = Lab("abc", "A1").change("a", Failure.CUT_OFF, then_wait=59).change("a", None)
    assert (lab.resets, lab.told[-1], lab.hosts.guests["A1"].host) == ([], (59, "A1", "back"), "a")


def test_guests_are_recovered_onto_the_hosts_with_the_fewest_and_only_unmanaged_ones_lose_their_disks():
    lab = Lab("abc", "A1 A2 A3 a4 B1").change("a", Failure.LOST)
    assert [lab.hosts.guests[name].host for name in ("A1", "A2", "A3")] == ["c", "b", "c"]
    assert [name for _, name, failure in lab.told if failure == "lost"] == ["a4"]


@pytest.mark.parametrize(("lock", "overlap"), [(20, "40 s"), (59, "1 s"), (60, None)])
def test_a_guest_runs_twice_for_as_long_as_the_lock_is_shorter_than_the_watchdog(lock, overlap):
    lab = Lab("ab", "A1", device=True, host_lock=lock).change("a", Failure.CUT_OFF)
    causes = [each.cause for each in doubled_vms(list(lab.history))]
    assert [f"at once for {overlap}," in each for each in causes] == ([True] if overlap else [])


def test_a_sole_host_has_its_own_quorum():
    assert Lab("a", "A1").change("a", Failure.CUT_OFF).resets == []
