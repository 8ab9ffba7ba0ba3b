import pytest

from support.advice import advice, said
from support.objects import budget, make, service, workload

PROBED = {"readinessProbe": {"tcpSocket": {"port": 80}}}
BALANCER = service("web", type="LoadBalancer")


def sleeping(seconds):
    return {"lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}}


def kinds(*objects):
    return {each.kind for each in advice(*objects).warnings}


def test_a_sidecars_probe_and_hook_do_not_stand_for_the_server():
    def with_port_on(name):
        web = workload("web")
        containers = {"server": {}, "sidecar": PROBED | sleeping(15)}
        containers[name]["ports"] = [{"containerPort": 80}]
        web["spec"]["template"]["spec"]["containers"] = list(containers.values())
        return kinds(web, BALANCER)

    assert with_port_on("server") == {"no-readiness-probe", "no-prestop"}
    assert with_port_on("sidecar") == set()


def test_a_hook_needs_a_grace_period():
    web = workload("web", container=PROBED | sleeping(15), terminationGracePeriodSeconds=1)
    assert "grace period of 1 s" in said(advice(web, BALANCER), "no-prestop")


@pytest.mark.parametrize(("grace", "expected"), [(30, {"local-traffic"}), (150, set())])
def test_a_long_sleep_outlasts_the_health_check(grace, expected):
    web = workload("web", container=PROBED | sleeping(120), terminationGracePeriodSeconds=grace)
    assert kinds(web, service("web", type="LoadBalancer", externalTrafficPolicy="Local")) == expected


@pytest.mark.parametrize(("kind", "field"), [("TargetGroupBinding", "serviceRef"), ("Route", "to")])
@pytest.mark.parametrize(("named", "expected"), [("web", {"no-prestop"}), ("other", set())])
def test_other_ways_to_be_behind_a_balancer(kind, field, named, expected):
    way = make(kind, "front", api_version="a.example/v1", spec={field: {"name": named}})
    assert kinds(workload("web", container=PROBED), service("web"), way) == expected


@pytest.mark.parametrize(("key", "expected"), [("neg-status", {"no-prestop"}), ("neg", set())])
def test_an_endpoint_group_counts_once_gke_has_made_it(key, expected):
    front = service("web")
    front["metadata"]["annotations"] = {f"cloud.google.com/{key}": '{"ingress": true}'}
    assert kinds(workload("web", container=PROBED), front) == expected


def test_a_budget_in_a_namespace_without_pods():
    stray = budget("web", minAvailable=1)
    assert not kinds(workload("web"), stray)
    stray["metadata"]["namespace"] = "default"
    assert "default/web-budget protects nothing" in said(advice(workload("web"), stray), "idle-budget")
