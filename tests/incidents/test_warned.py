"""Incidents that need real kubelets, storage or traffic give a warning, or a line under "not rehearsed"."""

import json
from dataclasses import replace

import pytest

from kube_rehearsal.model.cluster import NodeGroup
from kube_rehearsal.model.network import Addressing, subnet_of
from kube_rehearsal.model.objects import BETA_ZONE_LABEL
from kube_rehearsal.model.version import Version
from support.advice import NEW, advice, found, left_out, said, surge
from support.objects import ZONE, budget, make, node, placed, service, stored, workload
from support.rehearsals import NODES, effects, rolled, warned

PROBED = {"readinessProbe": {"tcpSocket": {"port": 80}}}
SLEEPING = {"lifecycle": {"preStop": {"exec": {"command": ["sleep", "15"]}}}}
EMPTY_DIR = {"name": "data", "emptyDir": {}}
MASTER = "node-role.kubernetes.io/master"
WORKERS = NodeGroup("workers", 2, ("a",), {"pods": "100"})


def peer(selector):
    return make("BGPPeer", "reflectors", api_version="projectcalico.org/v3", spec={"peerSelector": selector})


def test_local_traffic_policy():
    def with_policy(policy):
        balancer = service("web", type="LoadBalancer", externalTrafficPolicy=policy)
        return advice(workload("web", 2, container=SLEEPING), balancer)

    assert "Service shop/web has externalTrafficPolicy: Local" in said(with_policy("Local"), "local-traffic")
    assert not said(with_policy("Cluster"), "local-traffic")


def test_no_prestop_502():
    backend = {"defaultBackend": {"service": {"name": "web"}}}
    ingress = make("Ingress", "front", api_version="networking.k8s.io/v1", spec=backend)
    web, balancer = workload("web", 2), service("web", type="LoadBalancer")
    assert warned(advice(web, balancer), "no-prestop") == {"web"}
    assert warned(advice(web, service("web"), ingress), "no-prestop") == {"web"}
    assert not said(advice(web, service("web")), "no-prestop")
    assert not said(advice(workload("web", 2, container=SLEEPING), balancer), "no-prestop")
    assert not said(advice(web, balancer, moved=()), "no-prestop")


def test_no_pdb_weak_readiness():
    assert warned(advice(workload("web", 2), service("web")), "no-readiness-probe") == {"web"}
    probed = advice(workload("web", 2, container=PROBED), service("web"))
    assert not probed.warnings
    assert "A readiness probe that passes too early" in left_out(probed)


def test_all_cordoned_few_new():
    assert "load that overwhelms" in left_out(advice(workload("web", 2)))
    assert "load that overwhelms" not in left_out(advice(workload("web", 2), moved=()))


@pytest.mark.parametrize("line", ["waits 6 minutes", "takes to recover"])
def test_multi_attach_wait_and_operator_pdb_follows_health(line):
    assert line in left_out(advice(*stored("db", "old", pinned_by=ZONE, to="a")))
    assert line not in left_out(advice(workload("db", kind="StatefulSet")))


def test_role_label_removed():
    reflectors, roles = peer(f"has({MASTER})"), {MASTER: ""}
    told = said(advice(reflectors, old=roles), "label-vanishes")
    assert MASTER in told
    assert "BGPPeer shop/reflectors" in told
    assert not said(advice(reflectors, old=roles, new=roles), "label-vanishes")
    assert said(advice(reflectors, old=roles, new=roles, current=Version(23), to=24), "label-vanishes")
    assert f"not in the input and selects on {MASTER}" in left_out(advice(old=roles))


def test_deprecated_zone_label():
    def spread_by(key):
        web = workload(
            "web", topologySpreadConstraints=[{"topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}]
        )
        return advice(web, old={BETA_ZONE_LABEL: "a"}, new={BETA_ZONE_LABEL: "a"})

    assert "Deployment shop/web" in said(spread_by(BETA_ZONE_LABEL), "deprecated-label")
    assert not spread_by(ZONE).warnings


def test_subnet_too_small_for_surge():
    def in_subnet(block, addressing=Addressing.SLOT, **order):
        group = replace(WORKERS, cloud="azure", subnets=(subnet_of(block),), addressing=addressing)
        return found(advice(**surge(group, **order)), "blocked").get("nodegroup/workers")

    assert "would need 303 addresses" in in_subnet("10.0.0.0/24")
    assert "(/24) has 251" in in_subnet("10.0.0.0/24")
    assert not in_subnet("10.0.0.0/23")
    assert not in_subnet("10.0.0.0/24", Addressing.NODE)
    assert not in_subnet("10.0.0.0/24", new_first=False)
    assert "subnets' size is not known" in left_out(advice(**surge(WORKERS)))


def test_runtime_change():
    def running(name, runtime, version="v1.30.3"):
        made = node(name, version=version)
        made["status"]["nodeInfo"]["containerRuntimeVersion"] = runtime
        return made

    old = running("old", "containerd://2.1.4")

    def defined(runtime):
        return advice(old, defined_after={"workers": replace(WORKERS, runtime=runtime)})

    assert "is containerd 2.2, and was containerd 2.1" in said(defined("containerd 2.2.1"), "node-change")
    assert not defined("containerd 2.1.9").warnings
    assert not defined("containerd").warnings
    assert "can change with any release (now containerd 2.1)" in left_out(advice(old))
    ahead = running("ahead", "containerd://2.2.1", NEW)
    shown = advice(old, ahead, before=[old, ahead], after=[ahead, node("new", version=NEW)])
    assert "is containerd 2.2" in said(shown, "node-change")


def test_image_only_in_node_cache():
    def running(image, **more):
        return advice(workload("db", kind="StatefulSet", container={"image": image, **more}))

    pinned = running("docker.io/bitnami/redis:7.0.11-debian-11-r12")
    assert warned(pinned, "cached-image") == {"db"}
    assert "redis" not in json.dumps(pinned.as_json())
    [question] = running("app:1", imagePullPolicy="Never").open_questions
    assert question.identity == ("image-on-node", "shop/db")
    mirrored = running("mirror.invalid/bitnami/redis:7.0.11")
    assert not mirrored.warnings
    assert "gone from its registry" in left_out(mirrored)


@pytest.mark.cluster
def test_emptydir(tmp_path):
    container = {"volumeMounts": [{"name": "data", "mountPath": "/var/lib/postgresql"}]}
    objects = [
        each
        for name, image in (("db", "postgres:16"), ("exporter", "postgres-exporter:1"))
        for each in (
            *placed(name, ["n1", "n2"], container={**container, "image": image}, volumes=[EMPTY_DIR]),
            budget(name, maxUnavailable=1),
        )
    ]
    assert effects(rolled(tmp_path, *NODES, *objects)) == {("data-loss", "db")}


@pytest.mark.cluster
def test_a_rehearsal_gives_the_warnings_and_stays_safe(tmp_path):
    nginx = {"image": "mirror.invalid/ingress-nginx/controller:v1.12.1"}
    result = rolled(
        tmp_path,
        *NODES,
        *placed("web", ["n1", "n2"], container=nginx),
        budget("web", maxUnavailable=1),
        service("web", type="LoadBalancer", externalTrafficPolicy="Local"),
        strategy="surge",
    )
    assert effects(result) == set()
    for kind in ("no-readiness-probe", "no-prestop", "local-traffic"):
        assert warned(result, kind) == {"web"}
    assert not said(result, "label-vanishes") + said(result, "node-change")
    assert "subnets' size is not known" in left_out(result)
    assert "mirror.invalid" not in json.dumps(result.as_json())
