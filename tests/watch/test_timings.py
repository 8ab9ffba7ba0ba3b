"""The timings that a watch measures, and measured.toml."""

import pytest
from cli.command import Project
from watch.histories import NEW, WatchScript

from kube_rehearsal.checks.against_rehearsal.timings import Measurements
from kube_rehearsal.history.record_file import read_record
from kube_rehearsal.model.events import ControlPlaneNodeChanged, Evicted, VolumeMoved
from kube_rehearsal.model.result import Result, Verdict
from kube_rehearsal.model.rules import matches
from kube_rehearsal.model.watching import MeasuredTiming, WatchSummary
from kube_rehearsal.run.measured_settings import measured_settings
from kube_rehearsal.run.settings_file import read_settings
from support.objects import live, node, placed, write


def measured(script):
    found = Measurements(script.events)
    return {name: (it.seconds, it.samples) for name, it in (found.timings | found.start_times).items()}


def begun(*nodes, survey=None, pod=None, **options):
    script = WatchScript(**options)
    web = script.workload("web", *nodes, **pod or {})
    script.survey(web, **{"probe_delay": 0} | (survey or {}))
    script.begin()
    return script, web


def start(script, workload, number, on, seconds, *, unscheduled=0):
    script.start(workload, number, "", ready=False)
    script.wait(unscheduled)
    script.change(workload, number, node=on)
    script.wait(seconds)
    script.change(workload, number, ready=True)


def stop(script, workload, number, on, seconds):
    script.add(Evicted, f"{workload.key}-{number}", workload, on)
    script.change(workload, number, ready=False, terminating=True)
    script.wait(seconds)
    script.change(workload, number, gone=True)


def test_a_start_runs_from_the_binding_and_is_the_90th_percentile():
    script, web = begun("n1")
    for number, seconds in enumerate([*range(1, 20), 500], 1):
        start(script, web, number, "n2", seconds, unscheduled=100)
    assert measured(script) == {"shop/web": (18, 20), "pod-start": (18, 20)}


@pytest.mark.parametrize(("delay", "expected"), [(10, {"pod-start": (4, 1)}), (None, {})])
def test_pod_start_leaves_out_what_a_rehearsal_adds_for_probes_and_init_containers(delay, expected):
    script, web = begun("n1", survey={"probe_delay": delay})
    start(script, web, 1, "n2", 14)
    assert measured(script) == {"shop/web": (14, 1), **expected}


def test_a_pod_that_gets_ready_again_or_was_starting_before_the_watch_is_no_sample():
    script = WatchScript()
    web = script.workload("web", "n1")
    script.start(web, 1, "n2", ready=False)
    script.begin()
    script.change(web, 0, ready=False)
    script.wait(5)
    script.change(web, 0, ready=True)
    script.change(web, 1, ready=True)
    assert measured(script) == {}


def test_a_job_gets_no_start_time():
    script, _ = begun("n1")
    start(script, script.workload("backup", kind="Job"), 0, "n1", 9)
    assert measured(script) == {}


def test_a_sample_that_touches_unseen_time_is_left_out():
    script, web = begun("n1")
    script.start(web, 1, "n2", ready=False)
    script.lose_contact(60)
    script.change(web, 1, ready=True)
    script.start(web, 2, "n2", ready=False)
    script.regain_contact()
    script.wait(1)
    script.change(web, 2, ready=True)
    start(script, web, 3, "n2", 7)
    assert measured(script)["shop/web"] == (7, 1)


@pytest.mark.parametrize(("has_pre_stop", "expected"), [(False, {"pod-stop": (3, 1)}), (True, {})])
def test_pod_stop_comes_from_pods_without_a_pre_stop_hook(has_pre_stop, expected):
    script, web = begun("n1", survey={"has_pre_stop": has_pre_stop})
    stop(script, web, 0, "n1", 3)
    assert measured(script) == expected


def test_the_parts_of_a_move_with_a_disk_add_up_to_the_outage():
    script, web = begun("n1", pod={"volumes": ("disk",)})
    stop(script, web, 0, "n1", 3)
    script.start(web, 0, "n2", ready=False, volumes=("disk",))
    for seconds, on, attached in ((11, "n1", False), (6, "n2", True)):
        script.wait(seconds)
        script.add(VolumeMoved, "disk", on, attached)
    script.wait(20)
    script.change(web, 0, ready=True)
    seconds = {name: each for name, (each, _) in measured(script).items() if name != "pod-start"}
    assert seconds == {"pod-stop": 3, "volume-detach": 11, "volume-attach": 6, "shop/web": 20}
    assert sum(seconds.values()) == script.interrupt().result().workloads[0].down_seconds


def test_a_detach_from_a_node_that_went_down_is_no_sample():
    script, web = begun("n1", pod={"volumes": ("disk",)})
    script.evict(web, 0)
    script.node("n1", ready=False)
    script.wait(360)
    script.add(VolumeMoved, "disk", "n1", False)
    assert "volume-detach" not in measured(script)


def test_node_upgrade_runs_from_the_end_of_the_drain_to_the_uncordon_and_is_the_median():
    script, web = begun("n1", "n2", "n3")
    for number, (name, seconds) in enumerate({"n1": 40, "n2": 900, "n3": 50}.items()):
        script.drain(name)
        stop(script, web, number, name, 30)
        script.wait(5)
        script.reboot(name, seconds)
    assert measured(script)["node-upgrade"] == (55, 3)


def test_a_node_agent_that_stays_through_the_drain_does_not_shorten_node_upgrade():
    script = WatchScript()
    agent = script.workload("agent", "n1", kind="NodeAgent")
    script.begin()
    script.drain("n1")
    script.wait(50)
    script.delete(agent, 0)
    script.reboot("n1", 10)
    assert measured(script)["node-upgrade"] == (60, 1)


def remove(script, name, *, stops_after=10, gone_after=5):
    script.drain(name)
    script.wait(stops_after)
    script.node(name, ready=False)
    script.wait(gone_after)
    script.remove(name)


def replace_one_by_one(script, *, name=lambda old: f"new-{old}", nodes=("n1", "n2", "n3"), **times):
    for old in nodes:
        remove(script, old, **times)
        script.wait(70)
        script.join(name(old), 25, gone=False, cordoned=False)


def test_a_boot_is_measured_where_each_new_node_had_to_wait_for_an_old_one():
    script, _ = begun()
    replace_one_by_one(script)
    assert measured(script) == {"node-shutdown": (10, 3), "node-boot": (100, 3)}


@pytest.mark.parametrize(("name", "expected"), [(str, (100, 1)), (str.upper, None)])
def test_one_replacement_shows_a_boot_only_if_it_takes_over_the_name(name, expected):
    script, _ = begun()
    replace_one_by_one(script, name=name, nodes=["n1"])
    assert measured(script).get("node-boot") == expected


def test_a_providers_soak_is_not_counted_as_shutdown():
    script, _ = begun(provider="eks")
    replace_one_by_one(script, stops_after=68)
    assert measured(script)["node-shutdown"] == (8, 3)


def test_nodes_that_were_ordered_ahead_give_no_boot():
    script, _ = begun()
    for name in ("m1", "m2", "m3"):
        script.join(name)
    for name in ("n1", "n2", "n3"):
        remove(script, name)
    assert measured(script) == {"node-shutdown": (15, 2)}


def test_a_name_that_comes_back_by_chance_gives_no_boot():
    script, _ = begun()
    for name in ("m1", "m2"):
        script.join(name)
    for name in ("n1", "n2"):
        remove(script, name)
    script.wait(900)
    script.join("n1", gone=False, cordoned=False)
    remove(script, "n3")
    assert "node-boot" not in measured(script)


def test_the_soak_of_a_blue_green_upgrade_is_no_shutdown():
    script, _ = begun()
    script.join("green")
    for name in ("n1", "n2", "n3"):
        script.drain(name)
        script.wait(900)
    for name in ("n1", "n2", "n3"):
        script.remove(name)
    assert measured(script) == {}


def test_an_only_api_servers_restart_and_the_pause_after_it_are_measured():
    script, _ = begun(self_managed=True)
    script.upgrade_api(down=22)
    script.wait(8)
    script.drain("n1")
    assert measured(script) == {"api-restart": (22, 1), "member-check": (8, 1)}


def test_an_api_restart_behind_a_load_balancer_or_while_the_watch_slept_is_no_sample():
    replicated = WatchScript()
    for name in ("c1", "c2", "c3"):
        replicated.node(name, group="control-plane")
    replicated.begin()
    replicated.upgrade_api(down=2)
    asleep, _ = begun()
    asleep.add(ControlPlaneNodeChanged, "API server", "v1.33.5", False)
    asleep.now += 600
    asleep.add(ControlPlaneNodeChanged, "API server", NEW, True)
    assert measured(replicated) == measured(asleep) == {}


def settings_text(timings, start_times):
    tables = ({name: MeasuredTiming(it, 3) for name, it in own.items()} for own in (timings, start_times))
    watch = WatchSummary("prod", timings=next(tables), start_times=next(tables))
    return measured_settings(Result(Verdict.SAFE, "", watch=watch))


@pytest.mark.parametrize(
    "before", ["", 'format = 1\n[upgrade]\nto = "1.31"\n[[workload]]\nmatch = "*"\ntier = 2\n']
)
def test_the_settings_are_read_back_alone_and_at_the_end_of_another_file(tmp_path, before):
    odd = 'shop/a"b\\[*\n\x7f'
    timings, starts = {"node-upgrade": 100.0, "pod-stop": 0.0}, {odd: 0.4, "shop/web": 12.5}
    (file := tmp_path / "measured.toml").write_text(before + settings_text(timings, starts))
    spec = read_settings(file)
    assert spec.timings == timings
    rules = [each for each in spec.policy.rules if each.start_seconds is not None]
    assert [{name: it.start_seconds for name in starts if matches(it.pattern, name)} for it in rules] == [
        {name: seconds} for name, seconds in starts.items()
    ]
    assert 'node-upgrade = "100s"  # the median of 3 samples' in file.read_text()


def test_with_nothing_measured_the_settings_are_still_a_valid_file(tmp_path):
    (file := tmp_path / "measured.toml").write_text(settings_text({}, {}))
    assert read_settings(file).timings == {}


@pytest.mark.cluster
@pytest.mark.extended
def test_a_rehearsal_with_the_measured_settings_takes_as_long_as_what_was_watched(tmp_path):
    script, web = begun("n1", self_managed=True, nodes=("n1", "n2"), survey={"probe_delay": 4})
    script.upgrade_api(down=22)
    script.wait(8)
    for old, new in (("n1", "n2"), ("n2", "n1")):
        script.drain(old)
        leaving = int(old == "n2")
        script.start(web, 1 - leaving, new, ready=False)
        stop(script, web, leaving, old, 3)
        script.node(old, ready=False)
        script.wait(14)
        script.change(web, 1 - leaving, ready=True)
        script.reboot(old, 27)
    watched = script.end().record().result
    project = Project(tmp_path)
    project.write("measured.toml", measured_settings(watched))
    probe = {"readinessProbe": {"tcpSocket": {"port": 80}, "initialDelaySeconds": 4}}
    write(tmp_path / "dump.json", live(node("n1"), node("n2"), *placed("web", ["n1"], container=probe)))
    project.write(
        "cluster.yaml", "format: 1\nkind: ClusterDefinition\nname: small\ncontrolPlane: {members: 1}\n"
    )
    flags = "--config=measured.toml", "--to=1.31", "--strategy=in-place", "--seed=0"
    ran = project.rehearse("upgrade", "cluster.yaml", "dump.json", *flags)
    assert ran.returncode == 1, ran.stderr
    record = read_record(project.out / "history.jsonl.gz")
    again = Measurements(record.parts[0].events)
    assert (again.timings, again.start_times) == (watched.watch.timings, watched.watch.start_times)
    assert record.result.duration_seconds == script.now == 118
    assert record.result.workloads[0].down_seconds == watched.workloads[0].down_seconds == 34
