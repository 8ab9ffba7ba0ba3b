"""When a real upgrade began and ended, within a watch that may have run for hours."""

import pytest
from watch.histories import NEW, OLD, WatchScript

from kube_rehearsal.checks.analysis.time import upgrade_span
from kube_rehearsal.checks.analysis.versions import target_of

HOUR = 3600


def started(**options):
    script = WatchScript(**options)
    web = script.workload("web", "n1", "n2")
    script.begin()
    return script, web


def autoscale(script, name, version):
    script.join(name, version=version)
    script.wait(60)
    script.node(name, cordoned=True, only_tainted=True)
    script.remove(name)


def test_idle_hours_and_autoscaling_before_and_after_are_left_out():
    script, web = started()
    autoscale(script, "early", OLD)
    script.wait(HOUR)
    first = script.now
    script.upgrade_everything()
    last = script.now
    script.wait(HOUR)
    autoscale(script, "late", NEW)
    script.move(web, 0)
    assert upgrade_span(script.end().events) == (first, last)


def test_a_watch_in_which_nothing_happens_has_no_span():
    script, _ = started()
    script.join("more", version=OLD)
    assert upgrade_span(script.end().events) is None


def test_it_begins_with_a_cordon_and_ends_when_the_last_pod_is_ready_again():
    script, web = started(nodes=("n1", "n2"))
    script.wait(100)
    script.evict(web, 0)
    script.wait(50)
    script.reboot("n1")
    script.start(web, 0, "n1")
    script.evict(web, 1)
    script.reboot("n2")
    script.wait(40)
    script.start(web, 1, "n2")
    script.wait(HOUR)
    assert upgrade_span(script.end().events) == (100, 310)


def test_it_begins_with_a_surge_node_and_ends_when_that_is_removed():
    script, _ = started()
    script.wait(100)
    script.join("surge")
    script.upgrade_nodes()
    script.wait(30)
    script.node("surge", cordoned=True)
    script.wait(20)
    script.remove("surge")
    last = script.now
    script.wait(HOUR)
    assert upgrade_span(script.end().events) == (100, last)


def test_a_drain_that_is_still_stuck_lasts_until_the_watch_ends():
    script, web = started()
    script.wait(10)
    script.drain("n1")
    script.block(web, 0)
    script.wait(500)
    assert upgrade_span(script.interrupt().events) == (10, 510)


def test_a_node_that_is_left_cordoned_on_the_target_does_not_prolong_it():
    script, _ = started(nodes=("n1",))
    script.upgrade_api()
    script.drain("n1")
    script.wait(60)
    script.node("n1", version=NEW)
    script.wait(HOUR)
    assert upgrade_span(script.end().events) == (0, 80)


@pytest.mark.parametrize(
    ("to", "api", "target"),
    [("1.35", NEW, "1.35"), (None, NEW, "1.34"), (None, "v1.33.7", "1.33.7"), (None, OLD, "1.33")],
)
def test_the_target_has_a_patch_only_in_an_upgrade_of_patches(to, api, target):
    script, _ = started(to=to)
    script.upgrade_api(version=api)
    assert str(target_of(script.events)) == target
