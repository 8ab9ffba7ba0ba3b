import pytest

from kube_rehearsal.inputs.description import describe
from kube_rehearsal.model.cluster import Inputs, Manifest
from kube_rehearsal.model.objects import kubelet_version_of
from kube_rehearsal.model.placement import mismatches
from kube_rehearsal.model.version import Version
from support.objects import live, node, placed, pod, stored, workload
from support.remarks import questions_in

MEMBER = {"node-role.kubernetes.io/control-plane": ""}


def described(objects, version=None, **inputs):
    return describe(Inputs(tuple(map(Manifest, objects)), **inputs), version and Version.parse(version), {})


def in_group(name, group):
    return node(name, labels={"eks.amazonaws.com/nodegroup": group})


def test_an_inferred_daemon_set_follows_the_groups_that_have_its_pods():
    agent = workload("agent", kind="DaemonSet", cpu="300m")
    nodes = [in_group("a1", "a"), in_group("a2", "a"), in_group("b1", "b")]
    prepared = described(
        [*nodes, pod("agent-x", "a1", owner=agent, labels={"pod-template-generation": "3"})]
    ).prepared
    [spec] = [each.body["spec"] for each in prepared.manifests if each.kind == "DaemonSet"]
    assert spec["selector"] == {"matchLabels": {"app": "agent"}}
    assert spec["template"]["spec"]["containers"][0]["resources"] == {"requests": {"cpu": "300m"}}
    later = [in_group("a3", "a"), in_group("b2", "b")]
    suited = [each for each in (*nodes, *later) if not any(mismatches(spec["template"]["spec"], each))]
    assert [each["metadata"]["name"] for each in suited] == ["a1", "a3"]


@pytest.mark.parametrize(
    ("objects", "missing", "asked"),
    [
        (placed("web", ["n1"]), {"PodDisruptionBudget", "DaemonSet"}, "poddisruptionbudgets"),
        (placed("web", ["n1"]), {"PersistentVolume", "Helm release", "RuntimeClass"}, None),
        (stored("db", "n1")[1:], {"PersistentVolume"}, "persistentvolumes"),
    ],
)
def test_a_vital_kind_that_was_not_collected_rules_out_safe(objects, missing, asked):
    prepared = described(live(node("n1"), *objects), not_collected=frozenset(missing)).prepared
    assert [each.answer.split("`")[1] for each in questions_in(prepared.remarks)] == (
        [f"kubectl get {asked} -A -o yaml"] if asked else []
    )


@pytest.mark.parametrize(
    ("nodes", "known", "kubelets"),
    [
        ([node("n1", version="v1.23.5")], None, ["v1.30.0"]),
        ([node("n1", version="v1.27.5")], None, ["v1.27.5"]),
        ([node("n1", version="v1.27.5", labels=MEMBER)], None, ["v1.30.0"]),
        ([node("n1", version="v1.29.1"), node("n2", version="v1.28.1")], Version(29), ["v1.30.0", "v1.28.1"]),
    ],
)
def test_an_old_cluster_moves_to_the_stated_version_and_kubelets_that_only_lag_do_not(nodes, known, kubelets):
    inputs = Inputs(tuple(map(Manifest, nodes)), version=known)
    assert list(map(kubelet_version_of, describe(inputs, Version(30), {}).nodes)) == kubelets


@pytest.mark.parametrize(
    ("nodes", "absent", "asked"),
    [([], (), ["not-collected"]), ([], ("PodDisruptionBudget",), []), ([node("n1")], (), [])],
)
def test_what_kubectl_get_all_prints_cannot_show_that_there_is_no_budget(nodes, absent, asked):
    objects = live(*nodes, *placed("web", ["n1"]))
    prepared = described(objects, "1.30", absent=frozenset(absent)).prepared
    assert [each.kind for each in questions_in(prepared.remarks)] == asked
