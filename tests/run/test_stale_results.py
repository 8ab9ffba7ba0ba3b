"""Results of another run never pass for this one's. Nothing here starts a cluster."""

import json
import os
from dataclasses import replace

import pytest
from cli.command import Project

from kube_rehearsal import InputError
from kube_rehearsal.history.record import RunFacts
from kube_rehearsal.inputs.sources.files import STANDARD_INPUT
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.rules import GatePolicy, Policy, WorkloadRule
from kube_rehearsal.run.driver import clusters_of
from kube_rehearsal.run.merge import Merger
from kube_rehearsal.run.one_cluster import prepare_cluster
from kube_rehearsal.run.parallel import fingerprints
from kube_rehearsal.run.parallel.shards import read_note, shard_note
from kube_rehearsal.run.records import broken_off, fleet_record
from kube_rehearsal.run.records import record_of as joined
from kube_rehearsal.run.settings_file import read_settings
from kube_rehearsal.run.spec import RunSpec
from kube_rehearsal.run.store.claiming import claimed_for_a_run
from kube_rehearsal.run.store.results_folder import ResultsFolder
from support.records import calm, part_of, record_of

SETTINGS = """[upgrade]
to = "next"
orders = 2
paths = ["manifests"]

[[workload]]
match = "web"
min-ready = 2
"""
FLEET = '[[cluster]]\nname = "a"\n[[cluster]]\nname = "b"\n'


def shard(folder, index, manifest="kind: Node", to="1.31"):
    """As a job in a checkout of its own leaves it."""
    project = Project(folder / str(index))
    project.write("manifests/cluster.yaml", manifest)
    project.write("manifests/.git/state.json", str(index))
    options = read_settings(project.write("rehearsal.toml", SETTINGS))
    part = part_of(calm(), seed=index - 1)
    part = replace(part, result=replace(part.result, upgrade={"from": "1.30", "to": to}))
    ResultsFolder(project.out).save_record(joined([part]))
    options = replace(options, shard=f"{index}/2")
    shard_note(options, {"": options}).save(project.out)
    return project.out


def test_shards_from_two_checkouts_merge(tmp_path):
    merged = Merger([shard(tmp_path, 1), shard(tmp_path, 2)], tmp_path / "out").upgrade().clusters[""]
    assert [(each.seed, each.verdict) for each in merged.result.orders] == [(0, "safe"), (1, "safe")]


@pytest.mark.parametrize(
    ("other", "told"),
    [({"manifest": "kind: Pod"}, "on other files"), ({"to": "1.32"}, "1.30 to 1.31 and 1.30 to 1.32")],
)
def test_shards_of_different_inputs_do_not(tmp_path, other, told):
    with pytest.raises(InputError, match=told):
        Merger([shard(tmp_path, 1), shard(tmp_path, 2, **other)], tmp_path / "out").upgrade()


def test_what_is_on_standard_input_counts_as_a_file(monkeypatch):
    monkeypatch.setattr(fingerprints, "standard_input", iter([b"one", b"one", b"other"]).__next__)
    first, same, other = (fingerprints.of_files([STANDARD_INPUT]) for _ in range(3))
    assert first == same != other


def test_a_shard_refuses_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "dump.json")
    ran = Project(tmp_path).rehearse("upgrade", "dump.json", "--to", "1.31", "--shard", "1/2")
    assert (ran.returncode, "dump.json: a pipe cannot be compared" in ran.stderr) == (2, True)


@pytest.mark.parametrize(
    ("change", "plan", "told"),
    [
        ({"shard": {"index": 1, "count": 0}}, {}, "there is no shard 1/0"),
        ({}, {"units": []}, "no work"),
        ({}, {"units": [{"cluster": "", "seeds": []}]}, "no seed"),
        ({}, {"units": [{"cluster": "../up", "seeds": [0]}]}, "impossible name"),
        ({"refused": ["a"]}, {}, "not in its plan"),
    ],
)
def test_a_note_that_no_shard_wrote(tmp_path, change, plan, told):
    file = shard(tmp_path, 1) / "shard.json"
    note = json.loads(file.read_text())
    file.write_text(json.dumps(note | change | {"plan": note["plan"] | plan}))
    with pytest.raises(InputError, match=f"shard.json: .*{told}"):
        read_note(file)


def test_a_refused_fleet_leaves_no_clusters_verdict_and_nothing_else_goes(tmp_path):
    project = Project(tmp_path)
    project.write("rehearsal.toml", f"{SETTINGS}{FLEET}typo = 1")
    (own := ResultsFolder(project.out / "clusters/a")).save(record_of(calm()))
    notes = project.write("reports/out/clusters/mine/summary.md", "Not a result.")
    assert project.rehearse("upgrade").returncode == 2
    assert [each.exists() for each in (own.result, own.history, own.previous, notes)] == [False] * 2 + [
        True
    ] * 2


def test_a_night_that_never_got_going_does_not_cost_a_cluster_its_baseline(tmp_path):
    options = read_settings(Project(tmp_path).write("rehearsal.toml", SETTINGS + FLEET))
    for record in (record_of(calm()), joined([broken_off(0, "its dump is missing")])):
        with claimed_for_a_run(tmp_path / "out/clusters/a") as outputs:
            outputs.save(record)
    with claimed_for_a_run(tmp_path / "out"):
        stated = RunSpec.of(baseline=tmp_path / "out", out=tmp_path / "out")
        prepared = prepare_cluster(clusters_of(stated.over(options))["a"], Progress())
    assert prepared.gate.baseline.verdict == "safe"


def test_the_report_of_a_fleet_that_broke_off_points_to_its_clusters(tmp_path):
    ResultsFolder(tmp_path / "clusters/a").save_record(record_of(calm()))
    with pytest.raises(InputError, match=r"one cluster under clusters/: a"):
        ResultsFolder(tmp_path).stored()


@pytest.mark.parametrize(("pattern", "outcome"), [("typo", "failed"), ("web", "passed")])
def test_a_shared_floor_that_no_cluster_checked_fails_a_strict_fleet(pattern, outcome):
    terms = GatePolicy(Policy((WorkloadRule(pattern, min_ready=1, is_shared=True),)), None, strict=True)
    part = part_of(calm())
    record = joined([replace(part, result=replace(part.result, warnings=()))], RunFacts(gate=terms))
    fleet = fleet_record(dict.fromkeys("ab", record), (), is_whole=True)
    assert fleet.outcome == outcome


def test_with_a_cluster_named_on_the_command_line_no_entry_is_shared(tmp_path):
    options = read_settings(Project(tmp_path).write("rehearsal.toml", SETTINGS + FLEET))
    assert [each.is_shared for each in RunSpec.of(paths=(tmp_path,)).over(options).policy.rules] == [False]


@pytest.mark.parametrize(
    ("flags", "is_cleared"), [([], True), (["--out", "other"], False), (["--no-config"], False)]
)
def test_a_malformed_flag_clears_the_folder_that_the_file_names(tmp_path, flags, is_cleared):
    project = Project(tmp_path)
    project.write("rehearsal.toml", '[upgrade]\nout = "own"')
    (own := ResultsFolder(tmp_path / "own")).save(record_of(calm()))
    assert project.rehearse("upgrade", "--timing", "pod-start=20s", *flags).returncode == 2
    assert own.result.exists() != is_cleared
