import pytest

from kube_rehearsal.engines.kind.hidden import HIDDEN_NODE, is_hidden
from kube_rehearsal.engines.kind.workloads import as_is
from kube_rehearsal.model.objects import namespace_of

STUB, UPSTREAM = "/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"


def by_kind(resolvers=()):
    return {each["kind"]: each for each in as_is.cluster_dns("coredns:1", list(resolvers))}


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({}, []),
        (
            {STUB: "# nameserver 192.0.2.9\n\nnameserver\nsearch example\nnameserver\t192.0.2.1"},
            ["192.0.2.1"],
        ),
        ({STUB: "nameserver 127.0.0.53\nnameserver fe80::1%eth0"}, []),
        (
            {STUB: "nameserver 192.0.2.2", UPSTREAM: "nameserver 192.0.2.1\nnameserver 192.0.2.2"},
            ["192.0.2.2", "192.0.2.1"],
        ),
    ],
)
def test_the_hosts_name_servers_count_if_a_pod_could_reach_them(tmp_path, monkeypatch, files, found):
    def moved(name):
        return tmp_path / name.replace("/", "-")

    for name, text in files.items():
        moved(name).write_text(text)
    monkeypatch.setattr(as_is, "Path", moved)
    assert as_is.outside_resolvers() == found


def test_names_are_forwarded_only_once_there_are_resolvers_and_that_restarts_the_pods():
    closed, opened = by_kind(), by_kind(["192.0.2.1", "192.0.2.2"])
    assert "forward" not in closed["ConfigMap"]["data"]["Corefile"]
    assert "\nforward . 192.0.2.1 192.0.2.2\n" in opened["ConfigMap"]["data"]["Corefile"]
    assert opened["DaemonSet"] != closed["DaemonSet"] == by_kind()["DaemonSet"]


def test_the_service_leads_to_the_port_that_coredns_listens_on():
    objects = by_kind()
    service, pod = objects["Service"]["spec"], objects["DaemonSet"]["spec"]["template"]
    [target] = {each["targetPort"] for each in service["ports"]}
    assert objects["ConfigMap"]["data"]["Corefile"].startswith(f".:{target} {{")
    assert {(each["protocol"], each["port"]) for each in service["ports"]} == {("UDP", 53), ("TCP", 53)}
    assert service["selector"].items() <= pod["metadata"]["labels"].items()


def test_it_takes_no_room_on_workers_and_shows_in_no_verdict():
    objects = by_kind()
    assert objects["DaemonSet"]["spec"]["template"]["spec"]["nodeSelector"] == {HIDDEN_NODE: "true"}
    shown = {kind for kind, each in objects.items() if not (namespace_of(each) and is_hidden("any", each))}
    assert shown == {"ClusterRole", "ClusterRoleBinding"}


def test_its_account_may_only_read_and_no_secrets():
    objects = by_kind()
    [rule], binding = objects["ClusterRole"]["rules"], objects["ClusterRoleBinding"]
    assert (set(rule["verbs"]), "secrets" in rule["resources"]) == ({"list", "watch"}, False)
    assert binding["roleRef"]["name"] == objects["ClusterRole"]["metadata"]["name"]
    assert binding["subjects"] == [{"kind": "ServiceAccount", **objects["ServiceAccount"]["metadata"]}]
