"""What no fix may do."""

import pytest

from kube_rehearsal.fixes.changes import Addition, Edit, EditType, ProposedFix, SettingChange, by_ref, ref_of
from kube_rehearsal.fixes.propose.safeguards import broken_rule
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.known_images import ImageFacts
from support.objects import budget, make, workload

SCALING = {"minReplicas": 3, "scaleTargetRef": {"kind": "Deployment", "name": "web"}}
AUTOSCALER = make("HorizontalPodAutoscaler", "web", api_version="autoscaling/v2", spec=SCALING)
BODIES = [workload("web", 3), budget("web", minAvailable=3), AUTOSCALER]
OBJECTS = by_ref(map(Manifest, BODIES))
WEB, BUDGET, SCALER = map(ref_of, BODIES)
ELSEWHERE = Edit(BUDGET, ("spec", "selector", "matchLabels", "app"), "other")
NO_MINIMUM = Edit(BUDGET, ("spec", "minAvailable"), how=EditType.DROP)


@pytest.mark.parametrize(
    ("edits", "breach"),
    [
        ([Edit(WEB, ("spec", "template"), how=EditType.DROP)], "would delete Deployment shop/web"),
        ([Edit(WEB, ("metadata", "name"), "other")], "would delete Deployment shop/web"),
        ([Edit(WEB, ("spec", "replicas"), 2)], "would lower replicas"),
        ([Edit(WEB, ("spec", "replicas"), how=EditType.DROP)], "would lower replicas"),
        ([Edit(SCALER, ("spec", "minReplicas"), 2)], "would lower minReplicas"),
        ([ELSEWHERE], "would leave Deployment shop/web with no PodDisruptionBudget"),
        (
            [Edit(WEB, ("spec", "template", "metadata", "labels", "app"), "other")],
            "with no PodDisruptionBudget",
        ),
        ([Edit(BUDGET, ("spec", "minAvailable"), 0)], "with no PodDisruptionBudget"),
        ([NO_MINIMUM, Edit(BUDGET, ("spec", "maxUnavailable"), "100%")], "with no PodDisruptionBudget"),
        ([Edit(WEB, ("metadata", "annotations", "kube-rehearsal/min-ready"), "0")], "would accept a finding"),
    ],
)
def test_it_is_refused(edits, breach):
    assert breach in broken_rule(OBJECTS, {}, [ProposedFix("", tuple(edits))])


def test_force_is_refused_and_surge_is_not():
    assert "force" in broken_rule(
        OBJECTS, {}, [ProposedFix("", settings=(SettingChange("a", "force", "true"),))]
    )
    assert (
        broken_rule(OBJECTS, {}, [ProposedFix("", settings=(SettingChange("a", "max-surge", "1"),))]) is None
    )


def test_a_budget_may_be_loosened_or_give_way_to_another():
    loosened = ProposedFix("", (NO_MINIMUM, Edit(BUDGET, ("spec", "maxUnavailable"), 1)))
    replaced = ProposedFix("", (ELSEWHERE,), (Addition(budget("web", "new", maxUnavailable=1), WEB),))
    assert [broken_rule(OBJECTS, {}, [each]) for each in (loosened, replaced)] == [None, None]


@pytest.mark.parametrize(
    "edit", [Edit(WEB, ("spec", "replicas"), 4), Edit(SCALER, ("spec", "minReplicas"), 4)]
)
@pytest.mark.parametrize(
    ("image", "breach"),
    [
        (ImageFacts(), None),
        (ImageFacts("MySQL", False), "would start another copy of MySQL in Deployment shop/web"),
        (ImageFacts("etcd", True, True), "would start another copy of etcd in Deployment shop/web"),
    ],
)
def test_only_a_program_that_may_run_twice_gets_another_replica(edit, image, breach):
    assert broken_rule(OBJECTS, {WEB: image}, [ProposedFix("", (edit,))]) == breach


def test_no_fix_restarts_pods_that_hold_the_only_copy_of_their_data():
    rollout = ProposedFix("", (Edit(WEB, ("spec", "template", "spec", "topologySpreadConstraints"), []),))
    assert broken_rule(OBJECTS, {WEB: ImageFacts("MySQL", False)}, [rollout]) is None
    holder = ImageFacts("MySQL", False, data=("emptyDir data",))
    assert broken_rule(OBJECTS, {WEB: holder}, [rollout]).endswith("lose the data on emptyDir data")
