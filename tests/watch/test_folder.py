"""The options of `rehearse watch` are checked before any cluster is called, and no watch is ever lost."""

import json
import socket

import pytest
from watch.scripted import STARTED, ScriptedCluster

from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.history.record import RehearsalRecord, RunFacts
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.rules import GatePolicy, Policy, WorkloadRule
from kube_rehearsal.run.records import record_of
from kube_rehearsal.run.settings_file import read_settings
from kube_rehearsal.run.spec import RunSpec
from kube_rehearsal.run.store.claiming import claimed_for_a_run
from kube_rehearsal.run.store.journal import Heading, kept_in
from kube_rehearsal.run.store.results_folder import ResultsFolder
from kube_rehearsal.run.watching import watch, with_settings_of
from kube_rehearsal.snapshot.client import SnapshotError
from support.objects import node, placed

UPGRADE = {"from": "1.30", "to": "1.31", "engine": "live"}


def with_an_outage():
    cluster = ScriptedCluster(node("n1"), *placed("mailer", ["n1"]))
    cluster.cordon("n1")
    cluster.evict("mailer-0")
    cluster.wait(5)
    return cluster


def leave_a_journal(folder, cluster, facts=None):
    with kept_in(folder, Heading(0, UPGRADE, (), STARTED, facts or RunFacts()), cluster.history.since):
        pass


def leave_results(folder, cluster):
    cluster.end()
    events = list(cluster.history)
    ResultsFolder(folder).save(
        record_of([RehearsalRecord("", (), judge(events), events, {}, *[STARTED] * 3)])
    )


def found_in(folder):
    record = ResultsFolder(folder).stored().clusters[""]
    return record.command, [each.workload for each in record.result.findings]


@pytest.mark.parametrize("leave", [leave_a_journal, leave_results])
def test_the_next_command_in_its_folder_keeps_a_watch(tmp_path, leave):
    for _ in range(2):
        leave(tmp_path, with_an_outage())
        with claimed_for_a_run(tmp_path) as folder:
            assert not folder.result.exists()
    kept = sorted((tmp_path / "earlier").iterdir())
    assert [each.name for each in kept] == ["2027-01-15T08-00-00Z", "2027-01-15T08-00-00Z-1"]
    assert list(map(found_in, kept)) == [("watch", ["shop/mailer"])] * 2


def test_a_killed_watch_is_still_judged_by_its_gate(tmp_path):
    policy = Policy((WorkloadRule("shop/mailer", tier=1),))
    leave_a_journal(tmp_path, with_an_outage(), RunFacts(gate=GatePolicy(policy, None, False)))
    [mailer] = ResultsFolder(tmp_path).stored().clusters[""].result.workloads
    assert mailer.tier == 1


@pytest.fixture
def refusing(tmp_path):
    """A kubeconfig whose server is a port of our own on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        cluster = {"name": "c", "cluster": {"server": f"https://127.0.0.1:{reserved.getsockname()[1]}"}}
        config = {"clusters": [cluster], "contexts": [{"name": "prod", "context": {"cluster": "c"}}]}
        (file := tmp_path / "kubeconfig").write_text(json.dumps(config))
        yield file


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"watch_for": "soon"}, InputError, "--for takes a duration"),
        ({"until": "latest"}, InputError, "is not a Kubernetes version"),
        ({"context": "stage"}, InputError, 'there is no context "stage"'),
        ({"settings": {"drain-timeot": "1h"}}, InputError, "drain-timeout"),
        ({"provider": "eks2"}, InputError, "provider"),
        ({"expect": "absent"}, InputError, "there is no such folder"),
        ({"expect": "watched"}, InputError, "needs the --out of `rehearse upgrade`"),
        ({"expect": "out"}, InputError, "would replace the rehearsal"),
        ({}, SnapshotError, "no connection to 127.0.0.1"),
    ],
)
def test_bad_options_are_refused(tmp_path, monkeypatch, refusing, options, error, message):
    monkeypatch.chdir(tmp_path)
    leave_results(tmp_path / "watched", with_an_outage())
    spec = RunSpec.of("watch", **{"kubeconfig": refusing, "context": "prod", "out": "out", **options})
    with pytest.raises(error, match=message):
        watch(spec, Progress(), display=None)


def test_a_watch_does_not_write_where_the_rehearsal_does():
    assert RunSpec.of("watch").out != RunSpec.of("upgrade").out


def test_a_fleets_settings_are_those_of_the_watched_cluster(tmp_path):
    (file := tmp_path / "rehearsal.toml").write_text(
        '[upgrade]\nto = "1.34"\n[[cluster]]\nname = "a"\ncontext = "stage"\n'
        '[[cluster]]\nname = "b"\ncontext = "prod"\nprovider = "eks"\nset = {drain-timeout = "1h"}\n'
    )
    spec = with_settings_of(RunSpec.of("watch", context="prod"), read_settings(file))
    assert (spec.name_in_baseline, spec.provider, list(spec.settings)) == ("b", "eks", ["drain-timeout"])
