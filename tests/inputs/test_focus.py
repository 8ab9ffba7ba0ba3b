"""What --focus keeps of a cluster, and what it cuts."""

import copy
import random
from datetime import date

import pytest

from kube_rehearsal import InputError, Rehearsal
from kube_rehearsal.engines.kind.host import preflight
from kube_rehearsal.gate.judgement import gated
from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.focus.cut import focused
from kube_rehearsal.model.cluster import ClusterDefinition, Inputs, Manifest, NodeGroup
from kube_rehearsal.model.objects import HARD_AFFINITY, HOSTNAME_LABEL, key_of, name_of, node_of, zone_of
from kube_rehearsal.model.placement import obstacle
from kube_rehearsal.model.result import Effect, Finding, Focus, Result, Verdict
from kube_rehearsal.model.rules import Policy
from kube_rehearsal.model.settings import Amount
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers.settings import Choices
from support.focus import NAMED, production
from support.objects import ZONE, budget, live, make, node, placed, service, stored, workload, write

NODES = [node(f"n{number}", "abc"[number % 3]) for number in range(9)]


def described(*objects):
    return describe(Inputs(tuple(map(Manifest, live(*objects)))), None, {})


def cut(*objects, nodes=NODES):
    return focused(described(*nodes, *objects), ["web"])


def of_kind(description, kind):
    return {name_of(each.body): each.body for each in description.prepared.manifests if each.kind == kind}


def apart_from(app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME_LABEL}
    return {"affinity": {"podAntiAffinity": {HARD_AFFINITY: [term]}}}


def spread(app):
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [{**rule, "labelSelector": {"matchLabels": {"app": app}}}]}


def webhook(resource, **more):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}
    call = {"service": {"namespace": "shop", "name": "other"}}
    hook = {"name": "check.example.com", "rules": [rule], "clientConfig": call, **more}
    return [make("ValidatingWebhookConfiguration", "check", webhooks=[hook]), service("other")]


def test_two_workloads_of_fifty_nodes_need_six():
    part = focused(described(*production()), NAMED)
    assert part.focus.nodes == tuple(f"node-{number:02}" for number in (3, 4, 5, 21, 22, 23))
    assert (part.focus.also_kept, len(part.focus.cut_workloads)) == ({}, 62)
    for kind in ("Service", "ReplicaSet"):
        assert set(of_kind(part, kind)) == {"abrupt", "graceful"}


@pytest.mark.parametrize(
    ("web", "other", "more", "why"),
    [
        ({}, {}, [budget("x", selector={}, maxUnavailable=1)], "shares the PodDisruptionBudget"),
        (apart_from("other"), {}, [], "anti-affinity of shop/web"),
        ({}, apart_from("web"), [], "its pod anti-affinity"),
        (spread("other"), {}, [], "spread constraint"),
        (*[{"container": {"ports": [{"containerPort": 80, "hostPort": 80}]}}] * 2, [], "host port"),
        ({}, {}, webhook("pods"), "webhook"),
        ({}, {}, webhook("pods/eviction"), "webhook"),
        ({}, {}, webhook("nodes", namespaceSelector={"matchLabels": {"a": "b"}}), "webhook"),
        ({}, {}, webhook("secrets"), None),
        ({}, {}, webhook("pods", namespaceSelector={"matchLabels": {"a": "b"}}), None),
        ({}, {}, webhook("pods", objectSelector={"matchLabels": {"a": "b"}}), None),
        ({}, apart_from("other"), [budget("other", maxUnavailable=0)], None),
    ],
)
def test_another_workload_stays_only_if_it_bears_on_a_named_one(web, other, more, why):
    part = cut(*placed("web", ["n0", "n1"], **web), *placed("other", ["n8"], **other), *more)
    if why:
        assert why in part.focus.also_kept["shop/other"]
        assert "n8" in part.focus.nodes
    else:
        assert (part.focus.cut_workloads, part.focus.nodes) == (("shop/other",), ("n0", "n1", "n2"))
        assert not of_kind(part, "ValidatingWebhookConfiguration")


def test_what_a_kept_workload_needs_stays_too():
    others = [*placed("other", ["n1"], **apart_from("third")), *placed("third", ["n2"])]
    part = cut(
        *placed("web", ["n0"]), *others, *webhook("pods", objectSelector={"matchLabels": {"app": "web"}})
    )
    assert part.focus.also_kept["shop/third"] == "the pod anti-affinity of shop/other selects it"


def test_a_zone_that_a_spread_counts_stays_even_if_the_pods_cannot_use_it():
    tainted = node("far", "d", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    part = cut(tainted, *placed("web", ["n0", "n1"], **spread("web")))
    assert set(map(zone_of, part.nodes)) == set("abcd")


def test_a_pod_with_a_zonal_disk_keeps_a_place_in_its_zone():
    part = cut(*stored("web", "n0", pinned_by=ZONE, to="a"), *stored("other", "n1", pinned_by=ZONE, to="b"))
    assert part.focus.nodes == ("n0", "n3")
    assert set(of_kind(part, "PersistentVolume")) == set(of_kind(part, "PersistentVolumeClaim")) == {"web"}


def test_the_room_and_quota_of_cut_pods_stay_taken():
    quota = make("ResourceQuota", "all", spec={"hard": {"pods": "5", "requests.cpu": "4", "services": "3"}})
    part = cut(*placed("web", ["n0", "n1"]), *placed("other", ["n0", "n8"], cpu="1500m"), quota)
    assert of_kind(part, "Node")["n0"]["status"]["allocatable"] == {
        "cpu": "500m",
        "memory": "8Gi",
        "pods": "29",
    }
    hard = of_kind(part, "ResourceQuota")["all"]["spec"]["hard"]
    assert hard == {"pods": "3", "requests.cpu": "1000m", "services": "3"}


def test_control_plane_nodes_go_and_their_members_stay():
    role = "node-role.kubernetes.io/control-plane"
    taints = [{"key": role, "effect": "NoSchedule"}]
    members = [node(f"cp{number}", labels={role: ""}, taints=taints) for number in range(3)]
    part = cut(*members, *placed("web", ["n0", "n1"]))
    assert part.focus.nodes == ("n0", "n1", "n2")
    assert (part.control_plane.members, part.control_plane.nodes, part.control_plane.managed) == (
        3,
        (),
        False,
    )


def test_replicas_keep_a_node_to_go_to_and_can_still_be_drained_together():
    part = cut(*placed("web", ["n0", "n1"]))
    assert part.focus.nodes == ("n0", "n1", "n2")
    choices = Choices(part)
    choices.state("provider", "gke")
    choices.state("max-unavailable", Amount(3))
    [group] = part.cut_groups
    assert choices.of(group).max_unavailable.of(3) == 2


@pytest.mark.parametrize(("server", "is_kept"), [("10.0.0.17", True), ("10.9.9.9", False)])
def test_a_node_whose_address_a_named_workload_uses_stays(server, is_kept):
    nodes = copy.deepcopy(NODES)
    nodes[7]["status"]["addresses"] = [{"type": "InternalIP", "address": "10.0.0.17"}]
    volumes = [{"name": "data", "nfs": {"server": server, "path": "/data"}}]
    part = cut(*placed("web", ["n0", "n1"], volumes=volumes), nodes=nodes)
    assert ("n7" in part.focus.nodes) == is_kept


def test_a_daemon_set_keeps_two_nodes():
    assert len(cut(workload("web", kind="DaemonSet")).nodes) == 2


def test_manifests_keep_a_node_for_each_replica_and_a_spare_and_the_settings_keep_their_meaning():
    group = NodeGroup("pool", 30, ("a", "b", "c"), {"cpu": "4", "memory": "8Gi", "pods": "30"})
    manifests = (Manifest(workload("web", 3)), Manifest(workload("other", 30, cpu="3")))
    whole = describe(Inputs(manifests, ClusterDefinition("prod", (group,))), Version(30), {})
    part = focused(whole, ["shop/web"])
    assert set(map(zone_of, part.nodes)) == {"a", "b", "c"}
    assert [each["status"]["allocatable"]["cpu"] for each in part.nodes] == ["1000m"] * 4
    assert part.groups[0].size == 4
    assert (part.groups[0].allocatable["cpu"], part.cut_groups["pool"].allocatable["cpu"]) == ("1000m", "4")
    choices = Choices(part)
    choices.state("provider", "gke")
    for name, value in {"max-surge": Amount(5, True), "max-unavailable": Amount(10), "max-size": 31}.items():
        choices.state(name, value)
    settings = choices.of("pool")
    assert (settings.max_surge.of(4), settings.max_unavailable.of(4), settings.max_size) == (2, 3, 5)


def _places(description):
    state = ClusterState()
    for each in description.prepared.manifests:
        state.put(each.kind, each.body)
    return {
        (key_of(pod), node_of(pod)): {
            name_of(each) for each in state.all("Node") if not obstacle(state, pod, each)
        }
        - {node_of(pod)}
        for pod in state.all("Pod")
        if name_of(pod).startswith("web")
    }


@pytest.mark.parametrize("seed", range(30))
def test_pods_stay_where_they_are_and_have_a_place_to_go_exactly_if_they_had_one(seed):
    chance = random.Random(seed)
    names = list(map(name_of, NODES))
    objects = placed("web", chance.sample(names, 3), cpu=chance.choice(("300m", "600m", "900m")))
    for name in names:
        objects += placed(f"other-{name}", [name], cpu=chance.choice(("1100m", "1100m", "800m")))
    objects += placed("filler", [each for each in names if each not in str(objects[:4])], cpu="700m")
    whole = described(*NODES, *objects)
    untouched = copy.deepcopy(whole)
    part = focused(whole, ["web"])
    before, after = _places(whole), _places(part)
    assert whole == untouched
    assert after.keys() == before.keys()
    for pod, places in after.items():
        assert places == before[pod] & set(part.focus.nodes)
        assert bool(places) == bool(before[pod])


def test_a_wrong_name_is_refused_before_a_cluster_starts(tmp_path):
    dump = write(tmp_path / "dump.json", live(*NODES, *placed("web", ["n0"])))
    with pytest.raises(InputError, match=r'no workload "shop/wbe" to focus on; did you mean shop/web\?'):
        Rehearsal(dump, focus=["shop/wbe"])
    with Rehearsal(dump) as rehearsal:
        rehearsal.configure("max-surge", 2)
        with pytest.raises(InputError, match="right after naming the cluster"):
            rehearsal.focus("web")


@pytest.mark.parametrize(("name", "is_fixed"), [("shop/web", True), ("shop/nightly", False)])
def test_a_finding_of_the_baseline_is_not_fixed_by_being_cut(name, is_fixed):
    baseline = Result(Verdict.DISRUPTIVE, "", (Finding(Effect.REMOVED_API, name, "", ""),))
    result = Result(Verdict.SAFE, "", focus=Focus(("shop/web",)))
    assert bool(gated(result, Policy(), baseline, strict=False, today=date.min).gate.mended) == is_fixed


@pytest.mark.parametrize(
    ("spec", "pods"), [({}, 1), ({"parallelism": 40}, 40), ({"parallelism": 40, "completions": 3}, 3)]
)
def test_kind_counts_the_pods_that_a_job_runs_at_once(monkeypatch, spec, pods):
    sizes = []
    monkeypatch.setattr(preflight, "check_fits", lambda _, size: sizes.append(size.pods))
    preflight.check_size(None, [Manifest(workload("batch", kind="Job", spec=spec))], 1, 2)
    assert sizes == [pods]


def test_a_job_needs_nodes_only_for_the_pods_that_it_runs_at_once():
    def kept(**spec):
        job = workload("web", kind="Job", spec=spec, **apart_from("web"))
        return len(cut(job).focus.nodes)

    assert kept(parallelism=7, completions=2) == kept(parallelism=2) < kept(parallelism=7)
