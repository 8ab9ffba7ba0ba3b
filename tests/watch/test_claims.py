"""Runs features against hand-built histories of `rehearse watch`. No cluster starts."""

import json
import re
from dataclasses import replace

import pytest
from cli.command import Project
from watch.histories import NEW, OLD, START, WatchScript

from kube_rehearsal import EngineError, InputError, read_watch
from kube_rehearsal.api.watched_changes import WatchedChanges
from kube_rehearsal.model.events import EndpointsChanged, PodsPending, Untried, Watching
from kube_rehearsal.run.repeating import feature_of, upgrade_steps
from kube_rehearsal.run.spec import RunSpec
from kube_rehearsal.run.store.journal import Heading, kept_in
from kube_rehearsal.run.store.results_folder import ResultsFolder
from kube_rehearsal.steps import PHRASES
from support.claims import check

PASSED, FAILED, UNKNOWN, SKIPPED = "passed", "failed", "could not be judged", "skipped"
GIVEN = 'Given the cluster in "missing.yaml" on Kubernetes 1.33'
WHEN = "When the cluster is upgraded to 1.34"
WEB_IS_UP = 'Then "web" was available throughout'


def shop(**options):
    """web has three pods and a --probe, and database has one pod."""
    script = WatchScript(**options)
    script.web = script.workload("web", "n1", "n2", "n3")
    script.database = script.workload("database", "n3", kind="StatefulSet", volumes=("pv-1",))
    for workload, ready in ((script.web, 3), (script.database, 1)):
        script.add(EndpointsChanged, workload.key, ready)
        script.survey(workload, services=(workload.key,))
    script.probe("shop/web")
    script.wait(1)
    script.begin()
    return script


def upgraded(*, api_down=0, **options):
    """An hour after the watch began, database is down for 5 s."""
    script = shop(**options)
    script.now += 3600
    script.upgrade_api(api_down)
    script.upgrade_nodes()
    return script


def with_a_gap(stayed_ready, seconds=30, **fields):
    """During the upgrade, the watch misses that web replaces all its pods but these."""
    script = shop()
    script.upgrade_api(0)
    script.lose_contact(seconds)
    for number in range(stayed_ready, 3):
        script.move(script.web, number, to=f"n{number + 1}", after=0)
    script.regain_contact({script.web: stayed_ready} if stayed_ready < 3 else {}, **fields)
    script.upgrade_nodes()
    return script.end()


def save(script, folder):
    ResultsFolder(folder).save_record(script.record())
    return folder


def outcome_of(script, text, tmp_path):
    try:
        check(read_watch(save(script, tmp_path)), text)
    except AssertionError:
        return FAILED
    except EngineError:
        return UNKNOWN
    return PASSED


@pytest.fixture
def project(tmp_path):
    """It has no programs, so no cluster can start."""
    project = Project(tmp_path / "project")
    (tmp_path / "programs").mkdir()
    project.environment.update(
        KUBE_REHEARSAL_PROGRAMS=str(tmp_path / "programs"),
        KUBE_REHEARSAL_CACHE=str(tmp_path / "cache"),
        KUBE_REHEARSAL_CONDA_FORGE_URL="off",
        PATH="",
    )
    return project


def run(project, script, scenarios, *arguments):
    """Returns the finished command, and the outcome and the message of each scenario by its name."""
    if script:
        save(script, project.folder / "watch")
    text = scenarios if isinstance(scenarios, str) else feature_of("Shop", scenarios, "kind")
    (project.folder / "shop.feature").write_text(text)
    done = project.rehearse("run", "shop.feature", "--watched", "watch", "--out", "out", *arguments)
    assert (project.folder / "out/history.jsonl.gz").exists(), done.stdout + done.stderr
    summaries = [each.summary for each in ResultsFolder(project.folder / "out").stored()]
    return done, {it.name: it.outcome for it in summaries}, {it.name: it.message for it in summaries}


# What each example of `rehearse steps` gives on `upgraded()`. The first pattern that is found counts.
EXAMPLES = {
    "is refused": UNKNOWN,
    "operation|held its node|extra nodes": UNKNOWN,
    "etcd|Cluster API|MachineDeployment|machine was|guest|pve|two places|split brain|replicas?$": UNKNOWN,
    "removed API|add-on|kept its data|no-prestop|no-readiness-probe|question": UNKNOWN,
    '"web" was available|had at least|lost no request|lost at most|never failed|down for at most': PASSED,
    "available at least|API was available|at most 10 minutes|(plane|node) is on|kept its volume": PASSED,
    "on nodes of|is Pending|has 3 ready|at most 1 node|moved at most|no-budget.*x|is disruptive": PASSED,
    'nothing outside "shop"|in order|"web" were moved 4': PASSED,
    "at least (1 minute|10 seconds|4 minutes)|finds that|is (safe|blocked)|nothing|were available": FAILED,
    "every workload|group|nodes are|runs (on|in)|2 nodes were|no-budget|were moved": FAILED,
}
IN_THE_SHOP = {
    "at least 1000": "at least 100",
    '"(orders|queue|backup)"': '"database"',
    'in the namespace "prod"|labelled "tier=critical"': 'in the namespace "shop"',
    '"dev" and "stage"': '"shop"',
    'the workloads labelled "tier=batch"': '"web"',
    r'"shop/\*" had at least 80% of their': '"web" had at least 60% of its',
}


def test_every_built_in_claim_is_answered_or_says_that_it_cannot_be(project):
    scenarios, expected = {}, {}
    for text in (each.example for each in PHRASES if each.keyword == "Then"):
        for words, ours in IN_THE_SHOP.items():
            text = re.sub(words, ours, text)
        table = ["| n1 | cordoned |", "| n2 | upgraded |"] if text.endswith(":") else []
        scenarios[text] = [GIVEN, WHEN, f"Then {text}", *table]
        expected[text] = next((it for words, it in EXAMPLES.items() if re.search(words, text)), None)
    _, outcomes, messages = run(project, upgraded(self_managed=True).end(), scenarios)
    assert {name: (it, messages[name]) for name, it in outcomes.items() if it != expected[name]} == {}
    reasons = (messages[it] for it in outcomes if outcomes[it] == UNKNOWN)
    assert [it for it in reasons if not re.search("cannot be judged on a watched|has no claim", it)] == []


@pytest.mark.parametrize(
    ("stayed_ready", "text", "outcome"),
    [
        (3, '"web" was available throughout', PASSED),
        (3, '"web" had at least 2 ready pods throughout', PASSED),
        (3, 'the pods of "web" were moved at most 9 times', PASSED),
        (3, "at most 3 nodes were drained at once", UNKNOWN),
        (3, '"n1" was never removed', UNKNOWN),
        (1, '"web" was available throughout', PASSED),
        (1, '"web" had at least 1 ready pod throughout', PASSED),
        (1, '"web" had at least 2 ready pods throughout', UNKNOWN),
        (1, '"web" had at least 3 ready pods throughout', FAILED),
        (1, '"web" had at least 33% of its replicas throughout', PASSED),
        (1, '"web" had at least 60% of its replicas throughout', UNKNOWN),
        (1, 'the pods of "web" were moved at most 9 times', UNKNOWN),
        (1, 'there is no warning "lost-over-half" for "web"', UNKNOWN),
        (1, 'nothing outside "database" was disrupted', PASSED),
        (0, '"web" was available throughout', UNKNOWN),
        (0, '"web" was down for at most 29 seconds', UNKNOWN),
        (0, '"web" was down for at most 30 seconds', PASSED),
        (0, '"web" was down for at least 10 seconds', UNKNOWN),
        (0, '"web" was down for at least 40 seconds', FAILED),
        (0, 'the rehearsal finds that "web" has an outage', UNKNOWN),
        (0, '"database" was down for at most 5 seconds', PASSED),
        (0, 'nothing outside "database" was disrupted', UNKNOWN),
        (0, 'nothing outside "database" and "web" was disrupted', PASSED),
    ],
)
def test_unseen_time_counts_against_a_claim_only_where_it_leaves_doubt(stayed_ready, text, outcome, tmp_path):
    assert outcome_of(with_a_gap(stayed_ready), text, tmp_path) == outcome


def test_a_service_may_have_been_empty_although_its_workload_stayed_up(tmp_path):
    script = with_a_gap(1, services_in_doubt=("shop/web",))
    assert outcome_of(script, '"web" was available throughout', tmp_path) == UNKNOWN


def test_idle_time_does_not_dilute_an_outage(tmp_path):
    assert (
        outcome_of(upgraded().end(), '"database" was available at least 99% of the time', tmp_path) == FAILED
    )


@pytest.mark.parametrize(("slept", "outcome"), [(0, PASSED), (60, UNKNOWN)])
def test_the_api_may_have_been_down_while_the_watch_slept(slept, outcome, tmp_path):
    script = upgraded(api_down=20, self_managed=True)
    script.lose_contact(0)
    script.now += slept
    script.regain_contact()
    assert outcome_of(script.end(), "the API was down for at most 30 seconds", tmp_path) == outcome


@pytest.mark.parametrize(
    ("name", "text", "outcome"),
    [
        ("other", '"database" lost no request', UNKNOWN),
        ("other", "every workload lost no request", UNKNOWN),
        ("database", '"database" lost no request', FAILED),
        ("shop/database", "every workload lost at most 3 requests", PASSED),
    ],
)
def test_traffic_needs_a_probe_of_that_name(name, text, outcome, tmp_path):
    script = shop()
    script.probe(name)
    script.wait(2)
    script.fail(name, 3)
    script.upgrade_everything()
    assert outcome_of(script.end(), text, tmp_path) == outcome


def test_a_scenario_counts_only_if_it_is_about_the_watched_upgrade(project):
    def then_web_is_up(*steps):
        return [GIVEN, *steps, WEB_IS_UP]

    parts = "When the control plane is upgraded to 1.34", "When the nodes are upgraded to 1.34"
    cases = {
        "whole": (PASSED, then_web_is_up(WHEN)),
        "in parts": (PASSED, then_web_is_up(parts[0], "And 10 minutes pass", parts[1])),
        "placeholders": (PASSED, then_web_is_up("When the cluster is upgraded to <to>")),
        "terraform": (PASSED, then_web_is_up("When the Terraform is applied")),
        "other plan": (UNKNOWN, then_web_is_up('When the Terraform is applied with "version=1.35"')),
        "other target": (UNKNOWN, then_web_is_up("When the cluster is upgraded to 1.35")),
        "other patch": (UNKNOWN, then_web_is_up("When the cluster is upgraded to 1.34.1")),
        "other start": (UNKNOWN, ['Given the cluster "mine" on Kubernetes 1.32', WHEN, WEB_IS_UP]),
        "other group": (UNKNOWN, then_web_is_up('When the node group "gpu" is upgraded to 1.34')),
        "between": (UNKNOWN, then_web_is_up(parts[0], "Then every node is on 1.33", parts[1])),
        "failure": (SKIPPED, then_web_is_up('When the node "n1" dies', WHEN)),
        "rollback": (SKIPPED, then_web_is_up(WHEN, "And the nodes are rolled back")),
        "seed": (PASSED, then_web_is_up("And the order and timings are those of seed 3", WHEN)),
        "no upgrade": (SKIPPED, then_web_is_up('When "web" is rolled out')),
        "min-ready": (FAILED, then_web_is_up('And "web" needs 3 ready pods', WHEN)),
        "min-ready kept": (PASSED, then_web_is_up('And "web" needs 2 ready pods', WHEN)),
        "throughout": (FAILED, then_web_is_up('And "database" must stay available throughout', WHEN)),
        "outside": (FAILED, then_web_is_up('And nothing outside "web" may be disrupted', WHEN)),
        "inside": (PASSED, then_web_is_up('And nothing outside "database" may be disrupted', WHEN)),
        "question": (PASSED, then_web_is_up(WHEN, 'Then the question "finalizer" is open for "web"')),
    }
    done, outcomes, messages = run(project, upgraded().end(), {name: it[1] for name, it in cases.items()})
    assert outcomes == {name: it[0] for name, it in cases.items()}
    assert "the scenario upgrades to 1.35, and the watched upgrade went to 1.34.2" in messages["other target"]
    assert f"    -     {WHEN} (not carried out)\n    ok    {WEB_IS_UP}\n" in done.stdout
    assert "    ?     Then every node is on 1.33 (not judged)\n" in done.stdout
    assert '    ok    And "web" needs 2 ready pods\n' in done.stdout
    assert done.returncode == 3


def test_an_outline_is_judged_in_the_row_of_the_watched_versions(project):
    feature = f"""Feature: Shop
      Scenario Outline: To <to>
        Given the cluster "mine" on Kubernetes <from>
        When the cluster is upgraded to <to>
        {WEB_IS_UP}
        Examples:
          | from | to   |
          | 1.33 | 1.34 |
          | 1.34 | 1.35 |
    """
    done, outcomes, _ = run(project, upgraded().end(), feature, "--workers", "2")
    assert (done.returncode, outcomes) == (0, {"To 1.34 [1.33]": PASSED, "To 1.35 [1.34]": SKIPPED})


def idle():
    script = shop()
    script.wait(60)
    return script.interrupt()


def half_done():
    script = shop()
    script.upgrade_api()
    script.upgrade_nodes("n1", "n3")
    return script.end()


def begun_late():
    script = WatchScript()
    script.node("n1", version=NEW)
    script.workload("web", "n1", "n2", "n3")
    script.workload("database", "n3")
    script.begin()
    script.upgrade_everything()
    return script.end()


@pytest.mark.parametrize(
    ("script", "why", "of_database"),
    [
        (idle, "the control plane was not on 1.34 when the watch ended", UNKNOWN),
        (half_done, "the watch ended before n2 had been upgraded to 1.34", FAILED),
        (begun_late, "the watch began after n1 had got to 1.34", FAILED),
    ],
)
def test_a_part_of_the_upgrade_can_refute_a_claim_and_not_prove_it(project, script, why, of_database):
    scenarios = {
        "web": [GIVEN, WHEN, WEB_IS_UP],
        "database": [GIVEN, WHEN, WEB_IS_UP, 'And "database" was available throughout'],
    }
    done, outcomes, messages = run(project, script(), scenarios)
    assert outcomes == {"web": UNKNOWN, "database": of_database}
    assert why in messages["web"]
    assert "    ok " not in done.stdout


def test_the_journal_of_a_killed_watch_passes_nothing_and_is_left_as_it_is(project):
    script = upgraded()
    with kept_in(project.folder / "watch", Heading(0, {}, (), START), lambda first: script.events[first:]):
        pass
    [journal] = [each for each in (project.folder / "watch").rglob("*") if each.is_file()]
    scenarios = {"web": [GIVEN, WHEN, WEB_IS_UP], "pending": [GIVEN, WHEN, "Then no pod is Pending"]}
    done, outcomes, messages = run(project, None, scenarios)
    assert (done.returncode, set(outcomes.values())) == (3, {UNKNOWN})
    assert all("the watch was killed" in each for each in messages.values())
    assert [each for each in (project.folder / "watch").rglob("*") if each.is_file()] == [journal]


def test_the_feature_that_a_rehearsal_saves_is_the_acceptance_test(project):
    spec = RunSpec.of(
        paths=["gone.yaml"], to="1.34", provider="eks", timings={"pod-start": 9}, at_minimum=True
    )
    steps = upgrade_steps(spec, project.folder)
    secret = 'Given the variable "password" comes from the environment variable "NOT_SET"'
    scenarios = {"safe": [secret, *steps], "replay": upgrade_steps(spec, project.folder, seed=2)}
    script = WatchScript()
    script.workload("web", "n1", "n2", "n3")
    script.begin()
    script.upgrade_everything()
    done, outcomes, _ = run(project, script.end(), scenarios)
    assert (done.returncode, outcomes) == (0, {"safe": PASSED, "replay": PASSED})
    tests = [json.loads(each.read_text()) for each in project.folder.glob("out/allure-results/*-result.json")]
    [shown] = [[step["name"] for step in each["steps"]] for each in tests if each["name"] == "safe"]
    assert shown[-2:] == [f"{WHEN} (not carried out)", "Then the upgrade is safe"]

    done, outcomes, _ = run(project, upgraded().end(), scenarios)
    assert (done.returncode, outcomes) == (1, {"safe": FAILED, "replay": FAILED})


OWN_STEPS = """
from pytest_bdd import given, parsers, then, when

from kube_rehearsal import Rehearsal


@given("our cluster", target_fixture="rehearsal")
def ours(open_rehearsal, find_input):
    return open_rehearsal(find_input("ours", "clusters"))


@given("a cluster of my own making", target_fixture="rehearsal")
def made():
    raise AssertionError("this would start a cluster")


@given("the nodes are noted", target_fixture="noted")
def noted(rehearsal):
    return rehearsal.nodes()


@given(parsers.parse('"{name}" is to keep {count:d}'))
def is_to_keep(rehearsal, name, count):
    rehearsal.require_throughout(name, lambda so_far: kept(so_far, name, count))


@when("we upgrade")
def upgrade(rehearsal):
    rehearsal.upgrade("1.34")


@then(parsers.parse('"{name}" kept {count:d}'))
def kept(rehearsal, name, count):
    assert rehearsal.workloads(name)[0].lowest_ready >= count
"""


def test_own_steps_get_the_watched_upgrade(project):
    (project.folder / "steps").mkdir()
    (project.folder / "steps/own.py").write_text(OWN_STEPS)
    ours, upgrade, true = "Given our cluster", "When we upgrade", 'Then "database" kept 0'
    cases = {
        "true": (PASSED, [ours, upgrade, true]),
        "false": (FAILED, [ours, upgrade, 'Then "database" kept 1']),
        "in doubt": (UNKNOWN, [ours, upgrade, 'Then "web" kept 2']),
        "false throughout": (FAILED, [ours, 'And "database" is to keep 1', upgrade, true]),
        "in doubt throughout": (UNKNOWN, [ours, 'And "web" is to keep 2', upgrade, true]),
        "looks before": (UNKNOWN, [ours, "And the nodes are noted", upgrade, true]),
        "own cluster": (UNKNOWN, ["Given a cluster of my own making", upgrade, true]),
    }
    _, outcomes, _ = run(project, with_a_gap(1), {name: it[1] for name, it in cases.items()})
    assert outcomes == {name: it[0] for name, it in cases.items()}


@pytest.mark.parametrize(
    ("watched", "out"), [("watch", "watch"), ("watch", "link"), ("fleet/clusters/prod", "fleet")]
)
def test_the_watched_folder_is_never_cleared(project, watched, out):
    history = ResultsFolder(save(upgraded().end(), project.folder / watched)).history
    (project.folder / "link").symlink_to("watch")
    done = project.rehearse("run", "--watched", watched, "--out", out)
    assert (done.returncode, history.exists()) == (2, True)
    assert "--out would replace the history" in done.stderr


def test_a_folder_without_a_watch_is_refused(project, tmp_path):
    done = project.rehearse("run", "--watched", "nowhere")
    assert (done.returncode, done.stderr.count("nowhere: there is no such folder")) == (2, 1)
    with pytest.raises(InputError, match="no watch has left its history here"):
        read_watch(tmp_path)
    record = upgraded().end().record()
    part = replace(
        record.parts[0], events=[it for it in record.parts[0].events if not isinstance(it, Watching)]
    )
    ResultsFolder(tmp_path).save_record(replace(record, command="upgrade", parts=[part]))
    with pytest.raises(InputError, match="results of a rehearsal"):
        read_watch(tmp_path)


def test_python_reads_a_watch(tmp_path):
    script = upgraded()
    script.add(PodsPending, (("shop/web-9", script.web),))
    watched = read_watch(str(save(script.end(), tmp_path)))
    assert (watched.result().verdict, watched.workload("database").down_seconds) == ("disruptive", 5)
    assert {each.version for each in watched.nodes()} == set(watched.control_plane().values()) == {NEW}
    assert [each.name for each in watched.pending_pods()] == ["shop/web-9"]
    assert (watched.workload("web").outages, watched.set_workloads("web", min_ready=3)) == (0, ["shop/web"])
    assert watched.workload("web").outages


@pytest.mark.parametrize("why", [None, "the watch failed to follow Pod shop/web-0 (KeyError)"])
def test_no_claim_passes_on_a_history_that_the_watch_failed_to_keep(why, tmp_path):
    script = upgraded()
    if why:
        script.add(Untried, why)
    changes = WatchedChanges(read_watch(save(script.end(), tmp_path)), script.events)
    changes.upgrade("1.34")
    assert changes.not_seen() == why


@pytest.mark.parametrize(
    ("how_far", "of_a_roll", "of_a_drain"),
    [("cordoned", False, False), ("drained", False, True), ("restarted", True, True)],
)
def test_a_cordon_alone_is_neither_a_drain_nor_a_new_node_image(how_far, of_a_roll, of_a_drain, tmp_path):
    script = WatchScript(to="1.33", nodes=("n1",))
    script.node("n2", version=OLD, group="green")
    script.workload("web", "n1", "n2")
    script.begin()
    script.drain("n1") if how_far == "cordoned" else script.empty("n1", to="n2")
    script.node("n1", cordoned=False, boot_id="new" if how_far == "restarted" else "")
    watched = read_watch(save(script.end(), tmp_path))
    roll, drain = (WatchedChanges(watched, script.events) for _ in range(2))
    roll.upgrade_nodes(group="workers")
    drain.drain_group("workers")
    assert (roll.not_seen() is None, drain.not_seen() is None) == (of_a_roll, of_a_drain)
