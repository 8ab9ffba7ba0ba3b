import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kube_rehearsal.model.objects import name_of
from kube_rehearsal.model.selectors import selects
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import Workload, setting, workload_of
from support.objects import live, make, pod, workload

LABELS = st.dictionaries(st.sampled_from("abc"), st.sampled_from(["", "x"]))
WEB = workload("web")
REVISION = workload("web-5d", kind="ReplicaSet", owner=WEB)
STACK = make("Stack", "stack", api_version="example.org/v1")
DB = workload("db", kind="StatefulSet", owner=STACK)


def state_of(*objects):
    state = ClusterState()
    for each in live(*objects):
        state.put(each["kind"], each)
    return state


def test_indexes_follow_a_change():
    state = state_of(DB, pod("b", "n1", owner=DB), pod("a", "n1", owner=DB), pod("c", "n1"), pod("c", "n2"))
    assert list(map(name_of, state.pods_on("n1"))) == ["a", "b"]
    state.remove("Pod", "shop/a")
    assert list(map(name_of, state.owned("Pod", *live(DB)))) == ["b"]


@settings(database=None)
@given(old=LABELS, labels=LABELS, wanted=LABELS)
def test_lookups_by_label_agree_with_the_selector(old, labels, wanted):
    member, stranger = pod("a", "n1", labels=labels), pod("b", "n1", labels=labels)
    stranger["metadata"]["namespace"] = "other"
    guard = make("PodDisruptionBudget", "guard", spec={"selector": {"matchLabels": wanted}})
    front = make("Service", "front", spec={"selector": wanted})
    state = state_of(pod("a", "n1", labels=old), member, stranger, guard, front)
    selected = selects({"matchLabels": wanted}, labels)
    assert len(state.pods_under(guard)) == len(state.budgets_of(member)) == selected
    assert len(state.pods_behind(front)) == len(state.services_of(member)) == (selected and bool(wanted))
    assert state.budgets_of(stranger) == state.services_of(stranger) == []


def test_owners_in_a_circle_end():
    first = workload("a", owner=workload("b"))
    state = state_of(first, workload("b", owner=first))
    assert list(map(name_of, state.lineage(state.get("Deployment", "shop/a")))) == ["a", "b"]


@pytest.mark.parametrize(
    ("present", "options", "expected"),
    [
        ([], {}, ("shop/p", "Pod", "shop/p")),
        ([], {"annotations": {"kubernetes.io/config.mirror": "1"}}, ("shop/p", "StaticPod", "shop/p")),
        ([WEB, REVISION], {"owner": REVISION}, ("shop/web", "Deployment", "shop/web")),
        (
            [],
            {"owner": REVISION, "labels": {"pod-template-hash": "5d"}},
            ("shop/web", "Deployment", "shop/web"),
        ),
        ([DB], {"owner": DB}, ("shop/db", "StatefulSet", "shop/stack")),
        (
            [],
            {"owner": STACK, "annotations": {"kube-rehearsal/top-owner": "all"}},
            ("shop/stack", "Stack", "shop/all"),
        ),
    ],
)
def test_the_workload_of_a_pod(present, options, expected):
    assert workload_of(state_of(*present), pod("p", "n1", **options)) == Workload(*expected)


def test_an_operators_kind_is_not_taken_for_its_built_in_namesake():
    lookalike = make("StatefulSet", "db", api_version="apps.kruise.io/v1beta1")
    assert state_of(DB).owner(pod("p", "n1", owner=lookalike)) is None


def test_the_topmost_setting_wins():
    web = workload("web", annotations={"s": "2"})
    member = pod("p", "n1", owner=web, annotations={"s": "1", "t": "3"})
    assert [setting(state_of(web), member, name) for name in "stu"] == [2, 3, None]
