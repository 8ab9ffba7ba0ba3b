"""Where Karpenter plans the pods of the node n1, without a cluster."""

import json
from types import SimpleNamespace

import pytest

from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.version import Version
from kube_rehearsal.procedures.node_pools import NodePools
from kube_rehearsal.procedures.scheduling_simulation import SchedulingSimulation
from kube_rehearsal.snapshot.redaction import redacted
from support.objects import ZONE, make, node, placed, pod, stored, workload

TYPE, HOST = "node.kubernetes.io/instance-type", "kubernetes.io/hostname"
INITIALIZED = "karpenter.sh/initialized"


def pool(*types, zones="", subnets="", name="main", ready="True", **rule):
    rules = [{"key": TYPE, "operator": "In", "values": list(types or ["m5.large"]), **rule}]
    rules += [{"key": ZONE, "operator": "In", "values": list(zones)}] * bool(zones)
    template = {"spec": {"nodeClassRef": {"kind": "EC2NodeClass", "name": name}, "requirements": rules}}
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    found = {"subnets": [{"id": f"subnet-{each}", "zone": each} for each in subnets]}
    return [
        make("NodePool", name, api_version="karpenter.sh/v1", spec={"template": template}, status=status),
        make("EC2NodeClass", name, api_version="karpenter.k8s.aws/v1", spec={}, status=found),
    ]


def pooled(zones):
    labels = {"karpenter.sh/nodepool": "main", "karpenter.sh/registered": "true", INITIALIZED: "true"}
    labels |= {TYPE: "m5.large", "kubernetes.io/arch": "amd64"}
    return [node(f"n{n}", zone, cpu="2", labels=labels) for n, zone in enumerate(zones, 1)]


def karpenter(tag="1.14.1", **variables):
    env = [{"name": name, "value": value} for name, value in variables.items()]
    return workload(
        "karpenter", container={"image": f"public.ecr.aws/karpenter/controller:{tag}", "env": env}
    )


def pools_of(folder, objects):
    """Reads the objects as a snapshot saves them, so that what it drops is missed."""
    (folder / "in.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": list(map(redacted, objects))})
    )
    description, state = describe(read_inputs([folder]), Version(30), {}), ClusterState()
    for number, each in enumerate(objects):
        state.put(each["kind"], {**each, "metadata": {"uid": str(number), **each["metadata"]}})
    groups = SimpleNamespace(
        engine=SimpleNamespace(state=state),
        description=description,
        definitions={},
        node_templates=lambda _group: state.all("Node"),
        nodes_of=lambda _group: state.all("Node"),
        pool_of=description.node_pools.get,
        lost_zones=set(),
        choices=SimpleNamespace(of=lambda _group: SimpleNamespace(max_size=None)),
    )
    return NodePools(groups)


@pytest.fixture
def planned(tmp_path):
    """Returns the type and zone of each node to launch, and what keeps each other pod from a place."""

    def plan(*objects):
        pools = pools_of(tmp_path, objects)
        simulation = SchedulingSimulation(pools, ["main"], [], pools.state.get("Node", "n1"))
        simulation.place(it for it in pools.state.pods_on("n1") if "agent" not in it["metadata"]["name"])
        launched = [(it.template.pool.types[it.index].name, it.template.zone) for it in simulation.claims]
        return launched, " ".join(str(why) for _, why in simulation.unplaced)

    return plan


def spread(objects, **more):
    """Gives the pod on n1 a spread over zones, and peers on n2 and n3."""
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    rule["labelSelector"] = {"matchLabels": {"app": "db"}}
    objects[-1]["spec"] |= {"topologySpreadConstraints": [rule], **more}
    return [*pooled("aab"), *objects, *(pod(f"db-{n}", f"n{n}", labels={"app": "db"}) for n in (2, 3))]


def required(kind, app):
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


@pytest.mark.parametrize(
    ("allowed", "selected", "is_stuck"),
    [
        ({"zones": "abc"}, {}, True),
        ({"subnets": "abc"}, {}, True),
        ({"zones": "abc"}, {"nodeSelector": {ZONE: "a"}}, False),
        ({"zones": "ab", "subnets": "abc"}, {}, False),
        ({}, {}, False),
    ],
)
def test_a_spread_counts_every_zone_that_the_pool_allows(planned, allowed, selected, is_stuck):
    launched, why = planned(*pool(**allowed), *spread(stored("db", "n1", pinned_by=ZONE, to="a"), **selected))
    assert (launched, "would break its topology spread" in why, bool(why)) == ([], is_stuck, is_stuck)


@pytest.mark.parametrize(("subnets", "nodes"), [("abc", [("m5.large", "c")]), ("ab", [])])
def test_a_node_is_launched_in_an_allowed_zone_that_has_none_but_has_a_subnet(planned, subnets, nodes):
    launched, why = planned(*pool(zones="abc", subnets=subnets), *spread(placed("db", ["n1"])))
    assert (launched, bool(why)) == (nodes, not nodes)


def test_no_node_is_launched_for_an_affinity_to_a_pod_that_it_would_lack(planned):
    agent = pod("agent", "n1", labels={"app": "agent"})
    web = placed("web", ["n1"], affinity=required("podAffinity", "agent"))
    launched, why = planned(*pool(), *pooled("a"), agent, *web)
    assert (launched, "would break its affinity to app=agent" in why) == ([], True)


def test_a_pod_follows_a_smaller_one_to_which_it_has_an_affinity(planned):
    web = placed("web", ["n1"], cpu="1", affinity=required("podAffinity", "cache"))
    assert planned(*pool(), *pooled("a"), *web, *placed("cache", ["n1"])) == ([("m5.large", "a")], "")


@pytest.mark.parametrize(
    ("own", "is_refused"),
    [
        ([], True),
        ([karpenter(IGNORE_DRA_REQUESTS="true")], True),
        ([karpenter(IGNORE_DRA_REQUESTS="false")], False),
        ([karpenter("1.6.3")], False),
    ],
)
def test_a_pod_with_a_resource_claim_has_no_place_by_default(planned, own, is_refused):
    claim = make("ResourceClaim", "gpu", api_version="resource.k8s.io/v1", spec={"devices": {}})
    model = placed("model", ["n1"], resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])
    _, why = planned(*pool(), *pooled("aa"), claim, *model, *own)
    assert ("ignore-dra-requests" in why, bool(why)) == (is_refused, is_refused)


@pytest.mark.parametrize(
    ("cpu", "more", "own", "machine"),
    [
        ("6", [], [], None),
        ("3", [], [], "m5.xlarge"),
        ("6", ["m6g.2xlarge"], [], "m5.2xlarge"),
        ("6", [], [karpenter(MIN_VALUES_POLICY="BestEffort")], "m5.2xlarge"),
    ],
)
def test_as_many_types_as_min_values_must_hold_the_pod(planned, cpu, more, own, machine):
    stated = pool("m5.large", "m5.xlarge", "m5.2xlarge", *more, minValues=2)
    launched, why = planned(*stated, *pooled("a"), *placed("big", ["n1"], cpu=cpu), *own)
    assert (launched, "minValues 2" in why) == ([(machine, "a")] if machine else [], not machine)


@pytest.mark.parametrize(("zones", "is_stuck"), [("a", True), ("aa", False)])
def test_a_pool_that_is_not_ready_launches_nothing(planned, zones, is_stuck):
    launched, why = planned(*pool(ready="False"), *pooled(zones), *placed("web", ["n1"]))
    assert (launched, bool(why)) == ([], is_stuck)


def test_no_pod_is_planned_onto_a_node_that_is_not_initialized(planned):
    nodes = pooled("aa")
    del nodes[1]["metadata"]["labels"][INITIALIZED]
    assert planned(*pool(), *nodes, *placed("web", ["n1"])) == ([("m5.large", "a")], "")


@pytest.mark.parametrize(("created", "is_stuck"), [("11:00", True), ("11:58", False)])
def test_a_node_that_the_dump_caught_starting_is_not_stuck(tmp_path, created, is_stuck):
    [new] = pooled("a")
    del new["metadata"]["labels"][INITIALIZED]
    new["metadata"]["creationTimestamp"] = f"2026-01-05T{created}:00Z"
    new["status"]["conditions"][0]["lastHeartbeatTime"] = "2026-01-05T12:00:00Z"
    assert pools_of(tmp_path, [*pool(), new]).is_stuck(new) == is_stuck


def test_only_the_hostname_of_a_local_volume_is_disregarded(planned):
    assert "volume db" in planned(*pool(), *pooled("a"), *stored("db", "n1", to="n1"))[1]
    local = stored("db", "n1")
    assert planned(*pool(), *pooled("a"), *local) == ([("m5.large", "a")], "")
    [term] = local[0]["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    term["matchExpressions"].append({"key": ZONE, "operator": "In", "values": ["b"]})
    assert planned(*pool(zones="ab"), *pooled("a"), *local) == ([("m5.large", "b")], "")


@pytest.mark.parametrize(
    ("resource", "machine"),
    [
        ("vpc.amazonaws.com/pod-eni", "m5.xlarge"),
        ("vpc.amazonaws.com/efa", "c5n.18xlarge"),
        ("aws.amazon.com/neuroncore", "inf2.xlarge"),
    ],
)
def test_a_listed_type_has_the_resources_that_karpenter_expects_of_it(planned, resource, machine):
    web = placed(
        "web", ["n1"], container={"resources": {"limits": {resource: "1"}, "requests": {resource: "1"}}}
    )
    stated = pool("m5.large", "m5.xlarge", "c5n.18xlarge", "inf2.xlarge")
    assert planned(*stated, *pooled("a"), *web) == ([(machine, "a")], "")
