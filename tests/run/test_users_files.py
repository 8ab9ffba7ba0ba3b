"""A command removes or overwrites only what it wrote and the user has not changed."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from cli.command import GIVEN, HOLDS, Project, feature
from report.decided import everything

from kube_rehearsal import InputError, rehearse_upgrade
from kube_rehearsal.files.output_folder import CHECKSUMS
from kube_rehearsal.files.recognition import is_archive_of_images, is_recognised
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.report.fleet import FleetRecord
from kube_rehearsal.run.store.claiming import Extras, claimed_for_a_run
from kube_rehearsal.run.store.results_folder import ResultsFolder
from support.records import calm, record_of

# Written by the first release, which kept no checksums.
FIRST_RELEASE = Path(__file__).parents[1] / "released/ee04d7d"
USERS_OWN = {
    "summary.md": "## Plan: DRAFT\n\n**Ours.**\n",
    "report.html": "<!DOCTYPE html><html></html>",
    "junit.xml": '<?xml version="1.0"?><testsuites><testsuite name="pytest"/></testsuites>',
    "result.json": '{"verdict": "guilty"}',
    "previous-result.json": "[]",
    "timeline.svg": "<svg></svg>",
    "history.jsonl.gz": "not even gzip",
    "fleet.json": '{"ships": 3}',
    "shard.json": "3",
    "allure-history.jsonl": '{"uuid": "a", "timestamp": 1, "testResults": {}}\n',
    "journal/2024.jsonl": '{"dear": "diary"}\n',
    "allure-results/mine-result.json": '{"labels": [{"name": "framework", "value": "pytest"}]}',
    "upgrade.feature": (FIRST_RELEASE / "last-night/upgrade.feature").read_text(),
}
# The child kills itself before the given step that changes a name in the file system.
KILLED = """
import os, shutil, sys
from pathlib import Path
from kube_rehearsal.run.store.claiming import Extras, claimed_for_a_run
from kube_rehearsal.run.store.results_folder import ResultsFolder

def count_down(event, _arguments):
    global left
    if event in ("os.rename", "os.remove") and (left := left - 1) < 0:
        os._exit(9)

first, record = Path(sys.argv[1]), ResultsFolder(Path(sys.argv[2])).stored().clusters[""]
for step in range(1000):
    folder = first.with_name(f"killed-{step}")
    shutil.copytree(first, folder)
    if not (child := os.fork()):
        left = step
        sys.addaudithook(count_down)
        with claimed_for_a_run(folder, {folder: Extras("upgrade")}) as outputs:
            outputs.save(record)
        os._exit(0)
    if os.waitpid(child, 0)[1] == 0:
        break
"""


def tree(folder):
    return {each: each.is_file() and each.read_bytes() for each in folder.rglob("*")}


def visible_files(folder):
    return sorted(each.name for each in folder.rglob("[!.]*") if each.is_file())


def upgrade(folder, record=None, **extras):
    with claimed_for_a_run(folder, {folder: Extras("upgrade", **extras)}) as outputs:
        outputs.save(record or record_of(calm()))
    return outputs


@pytest.mark.parametrize("name", USERS_OWN)
def test_a_file_of_the_users_is_refused_before_anything_is_touched(tmp_path, name):
    Project(tmp_path).write(name, USERS_OWN[name])
    before = tree(tmp_path)
    with pytest.raises(InputError, match=f"{name}: this would be replaced.* or choose another --out"):
        rehearse_upgrade("typo.yaml", to="1.31", out=tmp_path)
    assert tree(tmp_path) == before


@pytest.mark.parametrize(
    "command",
    [
        "upgrade typo.yaml --out .",
        "upgrade typo.yaml --set typo --out .",
        "upgrade --config fleet.toml --out .",
        "failure typo.yaml --each-node --out .",
        "run a.feature --out .",
        "report .",
        f"merge {FIRST_RELEASE / 'shards'} --out .",
        "merge nowhere --out .",
    ],
    ids=lambda command: command.replace(str(FIRST_RELEASE), ""),
)
def test_no_command_touches_them(tmp_path, command):
    project = Project(tmp_path)
    project.write("a.feature", feature(a=f"{GIVEN}\n{HOLDS}"))
    project.write("fleet.toml", '[[cluster]]\nname = "a"\npaths = ["typo.yaml"]')
    project.write("summary.md", "My notes.")
    shutil.copy(FIRST_RELEASE / "last-night/history.jsonl.gz", tmp_path)
    before, ran = tree(tmp_path), project.rehearse(*command.split())
    assert (ran.returncode, tree(tmp_path)) == (2, before), ran.stderr
    assert "summary.md: this would be" in ran.stderr or "--set" in command or "nowhere" in command


@pytest.mark.parametrize("pattern", ["summary.md", "result.json", "upgrade.feature", "allure-results/*.svg"])
def test_a_file_of_ours_that_the_user_changed_is_refused(tmp_path, pattern):
    upgrade(tmp_path)
    file = next(tmp_path.glob(pattern))
    file.write_text(file.read_text().replace("1", "2", 1))
    before = tree(tmp_path)
    with pytest.raises(InputError, match=f"{file.name}: this would be replaced"):
        upgrade(tmp_path)
    assert tree(tmp_path) == before
    file.rename(tmp_path / "mine")
    assert upgrade(tmp_path).previous.exists() == (pattern != "result.json")


def test_files_that_are_not_in_the_way_stay(tmp_path):
    names = (
        "notes.md",
        "journal/day.md",
        "allure-results/categories.json",
        "allure-results/a-attachment.png",
    )
    mine = [Project(tmp_path).write(name, "mine") for name in (*names, "failure.feature", "snapshot.json")]
    for _ in range(2):
        upgrade(tmp_path)
    assert {each.read_text() for each in mine} == {"mine"}
    with pytest.raises(InputError, match=r"snapshot\.json: this would be replaced"):
        upgrade(tmp_path, snapshot=True)


def test_a_link_is_neither_written_through_nor_replaced(tmp_path):
    (tmp_path / "summary.md").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match=r"summary\.md"):
        upgrade(tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["summary.md"]


def test_a_file_that_appears_during_the_run_is_not_overwritten(tmp_path):
    with claimed_for_a_run(tmp_path) as outputs:
        outputs.summary.write_text("mine")
        with pytest.raises(InputError, match=r"summary\.md"):
            outputs.save(record_of(calm()))
    assert (outputs.summary.read_text(), outputs.history.exists()) == ("mine", True)


def test_a_changed_file_of_one_cluster_stops_a_fleet_before_any_is_cleared(tmp_path):
    with claimed_for_a_run(tmp_path) as outputs:
        outputs.save_fleet(FleetRecord(dict.fromkeys("ab", record_of(calm())), (), ()))
    (tmp_path / "clusters/b/summary.md").write_text("Approved.")
    before = tree(tmp_path)
    with pytest.raises(InputError, match=r"clusters/b/summary\.md"):
        upgrade(tmp_path)
    assert {file: content for file, content in tree(tmp_path).items() if file in before} == before


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("last-night", ["allure-history.jsonl", "previous-result.json", "upgrade.feature"]),
        ("shards/1", ["allure-history.jsonl", "previous-result.json", "upgrade.feature"]),
        ("scenarios", ["allure-history.jsonl"]),
    ],
)
def test_a_folder_of_the_first_release_is_cleared_and_used_again(tmp_path, name, left):
    folder = shutil.copytree(FIRST_RELEASE / name, tmp_path / "out")
    with claimed_for_a_run(folder):
        assert visible_files(folder) == left
    assert upgrade(folder).result.exists()


def test_the_feature_of_the_first_release_is_known_without_its_history_unless_it_was_extended(tmp_path):
    for name in ("kept", "extended"):
        (shutil.copytree(FIRST_RELEASE / "last-night", tmp_path / name) / "history.jsonl.gz").unlink()
    upgrade(tmp_path / "kept")
    with (tmp_path / "extended/upgrade.feature").open("a") as file:
        file.write("    And nothing else was disrupted\n")
    with pytest.raises(InputError, match=r"upgrade\.feature"):
        upgrade(tmp_path / "extended")


@pytest.mark.parametrize(
    ("name", "old", "new"), [("upgrade.feature", "20", "30"), ("summary.md", "json`.\n", "json`.\nOK\n")]
)
def test_an_edit_in_a_folder_of_the_first_release_is_noticed(tmp_path, name, old, new):
    file = shutil.copytree(FIRST_RELEASE / "last-night", tmp_path / "out") / name
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(InputError, match=name):
        upgrade(file.parent)


def test_a_snapshot_of_the_first_release_may_be_renewed():
    assert is_recognised(FIRST_RELEASE / "snapshot.json")


def test_all_that_we_write_is_recognised_when_an_artifact_drops_the_checksums(tmp_path):
    (results := upgrade(tmp_path / "one", everything())).make_report("Upgrade", Progress())
    ResultsFolder(tmp_path / "fleet").save_fleet(FleetRecord({"a": everything()}, (), ()))
    for each in list(tmp_path.rglob(CHECKSUMS)):
        each.unlink()
    with claimed_for_a_run(results.folder, {results.folder: Extras("upgrade")}):
        assert not results.report.exists()
    with claimed_for_a_run(tmp_path / "fleet"):
        assert visible_files(tmp_path / "fleet") == ["previous-result.json", "upgrade.feature"]


@pytest.mark.parametrize("has_run_here", [False, True])
def test_a_nightly_job_may_restore_last_nights_result_and_trends(tmp_path, has_run_here):
    if has_run_here:
        upgrade(tmp_path)
    for name in ("result.json", "allure-history.jsonl"):
        shutil.copy(FIRST_RELEASE / "last-night" / name, tmp_path)
    restored = (tmp_path / "result.json").read_text()
    assert upgrade(tmp_path, baseline=tmp_path / "result.json").previous.read_text() == restored


def test_a_kill_at_any_step_leaves_a_folder_that_the_next_run_takes(tmp_path):
    upgrade(tmp_path / "first")
    stored = FIRST_RELEASE / "last-night"
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "first", stored], check=True)
    killed = list(tmp_path.glob("killed-*"))
    assert len(killed) > 20
    for folder in killed:
        assert upgrade(folder).previous.exists()
        assert list(folder.glob(".rehearse-scratch-*")) == []


@pytest.mark.parametrize("command", ["upgrade typo.yaml", "upgrade --set typo", "run", "report reports/out"])
def test_a_folder_in_use_is_refused_and_left_alone(tmp_path, command):
    project = Project(tmp_path)
    with claimed_for_a_run(project.out) as outputs:
        outputs.save(record_of(calm()))
        before, ran = tree(tmp_path), project.rehearse(*command.split())
    assert (ran.returncode, tree(tmp_path)) == (2, before)
    assert "reports/out: another rehearsal is writing to this folder" in ran.stderr or "--set" in command


def test_plain_pytest_leaves_another_suites_allure_results_alone(tmp_path):
    project = Project(tmp_path)
    project.write("a.feature", feature(a=f"{GIVEN}\n{HOLDS}"))
    project.write("allure/a-result.json", '{"labels": [{"name": "host", "value": "ci"}]}')
    project.write("allure/a-container.json", "{}")
    before = tree(tmp_path / "allure")
    subprocess.run(
        [sys.executable, "-m", "pytest", "a.feature", "--alluredir=allure"], cwd=tmp_path, check=True
    )
    after = tree(tmp_path / "allure")
    assert (len(after), {file: after.get(file) for file in before}) == (3, before)


@pytest.mark.parametrize(("image", "is_ours"), [("kube-rehearsal/base:v1.31.4", True), ("shop/web:1", False)])
def test_only_an_archive_of_our_images_may_be_saved_over(tmp_path, image, is_ours):
    manifest = json.dumps([{"RepoTags": [image]}]).encode()
    with tarfile.open(tmp_path / "images.tar", "w") as archive:
        (entry := tarfile.TarInfo("manifest.json")).size = len(manifest)
        archive.addfile(entry, io.BytesIO(manifest))
    assert is_archive_of_images(tmp_path / "images.tar", "kube-rehearsal/") == is_ours
