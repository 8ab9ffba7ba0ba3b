import pytest

from kube_rehearsal.engines.kind.hidden import is_hidden
from kube_rehearsal.model import annotations
from support.objects import make, node

CLUSTER = "rehearsal-abc123"
MIRROR = {"annotations": {"kubernetes.io/config.mirror": "digest"}}
PROXY = {"labels": {"k8s-app": "kube-proxy"}}


def within(namespace, kind, name, **fields):
    body = make(kind, name, **fields)
    body["metadata"]["namespace"] = namespace
    return body


@pytest.mark.parametrize(
    ("name", "hidden"),
    [
        (f"{CLUSTER}-control-plane", True),
        (f"{CLUSTER}-control-plane3", True),
        ("prod-control-plane", False),
        ("n1", False),
    ],
)
def test_only_this_clusters_own_control_plane_nodes_are_hidden(name, hidden):
    assert is_hidden(CLUSTER, node(name, labels={"node-role.kubernetes.io/control-plane": ""})) is hidden


@pytest.mark.parametrize(
    ("kind", "name", "fields"),
    [
        ("Pod", "etcd-0", MIRROR),
        (
            "Pod",
            "kube-proxy-x",
            {"owner": make("DaemonSet", "kube-proxy")},
        ),
        ("DaemonSet", "kube-proxy", PROXY),
        ("Job", "upgrade-health-check-x", {}),
        ("Pod", "upgrade-health-check-x-y", {}),
    ],
)
def test_what_kubeadm_makes_is_hidden_but_not_its_like_elsewhere(kind, name, fields):
    assert is_hidden(CLUSTER, within("kube-system", kind, name, **fields))
    assert not is_hidden(CLUSTER, within("shop", kind, name, **fields))


def test_the_inputs_system_workloads_show():
    assert not is_hidden(CLUSTER, within("kube-system", "Deployment", "coredns"))
    assert not is_hidden(CLUSTER, within("kube-system", "Service", "kube-proxy-metrics", **PROXY))


def test_the_rehearsals_own_objects_are_hidden_by_namespace_or_label():
    assert is_hidden(CLUSTER, within("kube-rehearsal", "Service", "dns"))
    assert is_hidden(CLUSTER, make("Service", "twin", labels={annotations.OWN: "true"}))
    assert not is_hidden(CLUSTER, make("Service", "web"))
