"""What each operator is taken to do, read from objects that are shaped as its release writes them."""

import pytest
import yaml

from kube_rehearsal.history.facts import budget_fact
from kube_rehearsal.inputs.prepare.custom_resources import with_operands
from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.operators import operated
from kube_rehearsal.snapshot.redaction import redacted
from kube_rehearsal.snapshot.resources import role_text
from support import operators
from support.objects import make, node, workload, write
from support.operators import KUBE_SYSTEM, ON, by_expressions, guard, virtual_machine, with_a_primary
from support.rehearsals import NODES
from support.remarks import questions_in

PDB = "PodDisruptionBudget"
LAUNCHER = "virt-launcher-vm-abcde"
TAINTED = node("n1", taints=[{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}])
as_dump_and_snapshot = pytest.mark.parametrize("read", [dict, redacted], ids=["dump", "snapshot"])


def prepared(objects):
    return prepare(with_operands([Manifest(each) for each in (*NODES, *objects)]))


def loaded(objects, name, kind=PDB):
    bodies = (each.body for each in prepared(objects).manifests if each.kind == kind)
    return next(each for each in bodies if each["metadata"]["name"] == name)


def known(objects, name, kind=PDB):
    return operated(loaded(objects, name, kind))


def zalando(**options):
    return with_a_primary("db", "spilo-role", "master", **options)


def postgresql(**spec):
    return make("postgresql", "db", api_version="acid.zalan.do/v1", spec=spec)


@pytest.mark.parametrize(
    ("objects", "name", "conduct"),
    [
        (operators.cloudnative_pg("db"), "db-primary", "cloudnative-pg"),
        (operators.cloudnative_pg("db"), "db", "never"),
        (zalando(), "db-primary", "zalando"),
        (with_a_primary("db", "pg-role", "master", owner=postgresql()), "db-primary", "zalando"),
        (operators.elasticsearch("logs"), "logs-es-default", "eck"),
        (operators.longhorn(3), "instance-manager-n1", "longhorn"),
    ],
)
def test_a_selector_means_the_same_as_expressions(objects, name, conduct):
    rewritten = [by_expressions(each) if each["kind"] == PDB else each for each in objects]
    assert [known(each, name).conduct for each in (objects, rewritten)] == [conduct, conduct]


def test_a_stated_switchover_finds_the_role_in_an_expression():
    *objects, pdb = with_a_primary(
        "db", "role", "leader", annotations={"kube-rehearsal/lets-go": "switchover"}
    )
    pdb["spec"]["selector"] = {
        "matchExpressions": [{"key": "role", "operator": "NotIn", "values": ["replica"]}]
    }
    assert known([*objects, pdb], "db-primary").facts["roles"] == {"role": ["leader", "replica"]}


@pytest.mark.parametrize(
    ("objects", "labels", "rule"),
    [
        (operators.cloudnative_pg("db")[:4], {"cnpg.io/cluster": "db"}, {"minAvailable": 2}),
        (operators.rook(ON), {"topology-location-host": "n1"}, {"maxUnavailable": 0}),
        (operators.rook(ON), {"topology-location-host": "n1"}, {"maxUnavailable": 1}),
        (operators.elasticsearch_by_role("logs"), {"app": "logs-es-data"}, {"maxUnavailable": "50%"}),
    ],
)
def test_a_budget_in_a_new_form_is_in_doubt_only_if_the_operator_owns_it(objects, labels, rule):
    assert known([*objects, guard("new", labels, owner=objects[0], **rule)], "new").conduct == "unknown"
    assert known([*objects, guard("new", labels, **rule)], "new") is None


@as_dump_and_snapshot
@pytest.mark.parametrize(
    ("spec", "conduct"), [({"maintenanceWindows": ["Sat:00:00-04:00"]}, "unknown"), ({}, "zalando")]
)
def test_zalando_may_put_a_switchover_off_until_a_maintenance_window(read, spec, conduct):
    assert known([*zalando(), read(postgresql(**spec))], "db-primary").conduct == conduct


@as_dump_and_snapshot
def test_a_node_affinity_may_be_zalandos_readiness_label(read):
    term = {"matchExpressions": [{"key": "lifecycle-status", "operator": "In", "values": ["ready"]}]}
    affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    objects = zalando()
    objects[1]["spec"]["affinity"] = {"nodeAffinity": affinity}
    assert known(objects, "db-primary").conduct == "unknown"
    for shown in (postgresql(nodeAffinity=affinity), operators.zalando_settings()):
        assert known([*objects, read(shown)], "db-primary").conduct == "zalando"


@pytest.mark.parametrize(
    ("label", "conduct"),
    [("node.kubernetes.io/ready", "unknown"), ("topology.kubernetes.io/zone", "zalando")],
)
def test_only_a_well_known_label_cannot_be_zalandos_readiness_label(label, conduct):
    term = {"matchExpressions": [{"key": label, "operator": "In", "values": ["true"]}]}
    objects = zalando()
    objects[1]["spec"]["affinity"] = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    assert known(objects, "db-primary").conduct == conduct


@pytest.mark.parametrize(("enabled", "conduct"), [("true", "unknown"), ("false", "zalando")])
def test_zalandos_config_map_may_set_maintenance_windows(enabled, conduct):
    data = {"maintenance_windows": "Sat:22:00-23:59", "enable_maintenance_windows": enabled}
    settings = make("ConfigMap", "postgres-operator", api_version="v1", data=data)
    assert known([*zalando(), settings], "db-primary").conduct == conduct


@as_dump_and_snapshot
def test_a_longhorn_volume_may_have_another_name_than_its_persistent_volume(read):
    objects = operators.longhorn(3)
    objects[0]["spec"]["csi"]["volumeHandle"] = "restored"
    volume = make(
        "Volume",
        "restored",
        api_version="longhorn.io/v1beta2",
        spec={"numberOfReplicas": 1, "offlineRebuilding": "enabled"},
        status={"kubernetesStatus": {"pvName": "data"}},
    )
    objects = list(map(read, (*objects, volume, *operators.longhorn_replicas(["n2"], "restored"))))
    noted = loaded(objects, "data", "PersistentVolume")["metadata"]["annotations"]
    names = ("volume-nodes", "volume-replicas", "rebuilds-detached")
    assert [noted[f"kube-rehearsal/{each}"] for each in names] == ["n2", "1", "true"]


def cluster_alone(**spec):
    return [make("Cluster", "db", api_version="postgresql.cnpg.io/v1", spec=spec)]


def test_cloudnative_pgs_pods_get_the_storage_and_affinity_of_their_resource():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    objects = cluster_alone(
        storage={"pvcTemplate": {"storageClassName": "local"}},
        walStorage={"size": "2Gi", "storageClass": "fast"},
        affinity={"additionalPodAntiAffinity": rule, "additionalPodAffinity": rule},
    )
    made = {
        (each.kind, each.body["metadata"]["name"]): each.body for each in with_operands([Manifest(*objects)])
    }
    claims = (made["PersistentVolumeClaim", name]["spec"] for name in ("db-1", "db-1-wal"))
    assert [each["storageClassName"] for each in claims] == ["local", "fast"]
    pod = made["Pod", "db-1"]
    assert (len(pod["spec"]["volumes"]), pod["spec"]["terminationGracePeriodSeconds"]) == (2, 1800)
    assert pod["spec"]["affinity"]["podAffinity"] == rule
    assert rule.items() < pod["spec"]["affinity"]["podAntiAffinity"].items()
    assert pod["metadata"]["labels"]["cnpg.io/podRole"] == "instance"


@pytest.mark.parametrize(
    ("instances", "window", "budgets"),
    [
        (1, {"inProgress": True}, set()),
        (3, {"inProgress": True}, {"db-primary"}),
        (3, {"inProgress": True, "reusePVC": False}, {"db-primary", "db"}),
        (1, {"inProgress": False}, {"db-primary"}),
    ],
)
def test_cloudnative_pg_drops_budgets_in_a_maintenance_window(instances, window, budgets):
    made = prepared(cluster_alone(instances=instances, nodeMaintenanceWindow=window)).manifests
    assert {each.body["metadata"]["name"] for each in made if each.kind == PDB} == budgets


def ceph(kind, namespace="shop", **spec):
    resource = make(kind, kind.lower(), api_version="ceph.rook.io/v1", spec=spec)
    resource["metadata"]["namespace"] = namespace
    return resource


@as_dump_and_snapshot
@pytest.mark.parametrize(
    ("other", "domain"),
    [
        (ceph("CephFilesystem", dataPools=[{"failureDomain": "zone"}, {"failureDomain": "rack"}]), "rack"),
        (ceph("CephFilesystem", metadataPool={"failureDomain": "host"}), "host"),
        (ceph("CephObjectStore", dataPool={"failureDomain": "host"}), "host"),
        (ceph("CephObjectStore", dataPool={}), "zone"),
        (ceph("CephObjectStore", "elsewhere", dataPool={"failureDomain": "host"}), "zone"),
    ],
)
def test_rook_takes_the_smallest_failure_domain_of_any_pool(read, other, domain):
    pools = map(read, (ceph("CephBlockPool", failureDomain="zone"), other))
    assert known([*operators.rook(ON), *pools], "rook-ceph-osd").facts == {"domain": domain}


def test_rooks_budget_may_leave_out_an_osd_by_its_id():
    objects = operators.rook(ON)
    objects[1]["spec"]["selector"]["matchExpressions"].append(
        {"key": "osd", "operator": "NotIn", "values": ["2"]}
    )
    assert known(objects, "rook-ceph-osd").conduct == "rook"


def test_of_ecks_budgets_by_role_only_that_of_the_data_nodes_waits_for_green():
    objects = operators.elasticsearch_by_role("logs")
    assert [known(objects, f"logs-es-default-{role}").conduct for role in ("data", "master")] == [
        "eck",
        "never",
    ]
    unhealthy = known(operators.elasticsearch_by_role("logs", allowed=0), "logs-es-default-data")
    assert (unhealthy.conduct, unhealthy.fix) == ("never", "Get the cluster green.")


@as_dump_and_snapshot
@pytest.mark.parametrize(
    ("cleaner", "status"),
    [
        (operators.drain_cleaner(), 500),
        (operators.drain_cleaner(STRIMZI_DENY_EVICTION="true", STRIMZI_DRAIN_ZOOKEEPER="false"), 500),
        (operators.drain_cleaner(STRIMZI_DENY_EVICTION="false"), None),
        (operators.drain_cleaner(STRIMZI_DRAIN_KAFKA="false"), None),
        (operators.drain_cleaner("1.0.1"), None),
        ([], None),
    ],
)
def test_the_drain_cleaner_denies_evictions_unless_it_is_told_not_to(read, cleaner, status):
    broker = known([*operators.kafka("events", needed=2), *map(read, cleaner)], "events-0", "Pod")
    assert (broker and broker.denial.status) == status


@pytest.mark.parametrize(("namespaces", "denies"), [("kafka, shop", True), ("kafka", False)])
def test_the_drain_cleaner_may_watch_only_some_namespaces(namespaces, denies):
    objects = [*operators.kafka("events"), *operators.drain_cleaner(STRIMZI_DRAIN_NAMESPACES=namespaces)]
    assert bool(known(objects, "events-0", "Pod")) == denies


def cloudnative_pg(release):
    image = f"ghcr.io/cloudnative-pg/cloudnative-pg:{release}"
    return [*operators.cloudnative_pg("db"), *operators.operator("cnpg", image)]


@pytest.mark.parametrize(
    ("objects", "name", "sees_the_taint"),
    [
        (cloudnative_pg("1.30.0"), "db-primary", True),
        (cloudnative_pg("1.25.1"), "db-primary", False),
        (zalando(), "db-primary", False),
        (operators.longhorn(3), "instance-manager-n1", False),
    ],
)
def test_each_operator_reads_only_its_own_marks(objects, name, sees_the_taint):
    nodes = (node("n1", unschedulable=True), TAINTED, node("n1"))
    assert list(map(known(objects, name).sees_drain_of, nodes)) == [True, sees_the_taint, False]


@pytest.mark.parametrize(
    ("objects", "on", "cause", "fix"),
    [
        (cloudnative_pg("1.30.0"), node("n1"), "does not begin with a node", "Set a terminationGracePeriod"),
        (cloudnative_pg("1.30.0"), TAINTED, "an instance is Pending", "Keep the operator"),
        (zalando(), node("n1"), "Karpenter does not cordon it", "Cordon each node yourself"),
        (zalando(), TAINTED, "Karpenter does not cordon it", "Cordon each node yourself"),
    ],
)
def test_a_cause_says_when_karpenter_never_sets_the_operator_off(objects, on, cause, fix):
    fact = budget_fact(loaded(objects, "db-primary"), on, "Karpenter")
    assert cause in fact.holds
    assert fact.fix.startswith(fix)


def kubevirt(**configuration):
    return make("KubeVirt", "kubevirt", api_version="kubevirt.io/v1", spec={"configuration": configuration})


@as_dump_and_snapshot
@pytest.mark.parametrize(
    ("strategy", "default", "migratable", "outcome"),
    [
        ("LiveMigrate", None, True, "migrates"),
        ("LiveMigrate", None, False, "held"),
        ("LiveMigrateIfPossible", None, True, "migrates"),
        ("LiveMigrateIfPossible", None, False, "evicted"),
        ("None", "LiveMigrate", True, "evicted"),
        (None, "LiveMigrate", False, "held"),
        (None, None, True, "evicted"),
        ("External", None, True, "asked"),
    ],
)
def test_a_virtual_machine_follows_its_eviction_strategy(read, strategy, default, migratable, outcome):
    objects = [
        *virtual_machine("vm", strategy=strategy, migratable=migratable),
        kubevirt(evictionStrategy=default),
    ]
    assert outcome_of(list(map(read, objects))) == outcome


def outcome_of(objects):
    if (found := known(objects, LAUNCHER, "Pod")) is None:
        return "evicted"
    assert found.denial.status == 429
    return "held" if found.conduct == "never" else "asked" if "question" in found.facts else "migrates"


def test_a_launcher_without_its_instance_is_asked_about():
    assert outcome_of(virtual_machine("vm")[2:]) == "asked"


def test_nothing_migrates_if_a_full_dump_lacks_virt_controller():
    objects = [*virtual_machine("vm"), *KUBE_SYSTEM]
    assert outcome_of(objects) == "held"
    assert outcome_of([*objects, *operators.operator("virt-controller")]) == "migrates"


def test_the_user_can_say_what_an_external_controller_does(tmp_path):
    objects = virtual_machine("vm", strategy="External")
    for each in objects[1:]:
        each["metadata"]["annotations"]["kube-rehearsal/lets-go"] = "never"
    read_inputs([write(tmp_path / "dump.json", objects)])
    assert outcome_of(objects) == "held"
    objects[1]["metadata"]["annotations"]["kube-rehearsal/lets-go"] = "soon"
    with pytest.raises(InputError, match="must be switchover, restart, lift or never"):
        read_inputs([write(tmp_path / "dump.json", objects)])


@as_dump_and_snapshot
@pytest.mark.parametrize(("run", "is_restarted"), [("Always", True), ("Manual", False), ("Once", False)])
def test_the_run_strategy_says_whether_an_evicted_machine_comes_back(read, run, is_restarted):
    launcher = loaded(list(map(read, virtual_machine("vm", strategy="None", run=run))), LAUNCHER, "Pod")
    assert ("kube-rehearsal/not-replaced" not in launcher["metadata"]["annotations"]) == is_restarted


@pytest.mark.parametrize(("run", "asked"), [("Always", ["operator-workload"]), ("Halted", [])])
def test_a_halted_machine_needs_no_pod(run, asked):
    assert [each.kind for each in questions_in(prepared(virtual_machine("vm", run=run)[:1]).remarks)] == asked


def test_the_snapshots_role_can_list_the_owners_of_operators_pods():
    rules = yaml.safe_load(role_text())["rules"][1:]
    allowed = {f"{plural}.{rule['apiGroups'][0]}" for rule in rules for plural in rule["resources"]}
    assert allowed >= {
        "instancemanagers.longhorn.io",
        "volumes.longhorn.io",
        "cephclusters.ceph.rook.io",
        "cephfilesystems.ceph.rook.io",
        "postgresqls.acid.zalan.do",
        "virtualmachineinstances.kubevirt.io",
    }


def rollout(**spec):
    return make("Rollout", "front", api_version="argoproj.io/v1alpha1", spec=spec)


@pytest.mark.parametrize(
    ("strategy", "field"), [("canary", "stableMetadata"), ("blueGreen", "activeMetadata")]
)
def test_a_rollouts_pods_get_the_labels_of_its_stable_revision(strategy, field):
    resource = rollout(**workload("web")["spec"], strategy={strategy: {field: {"labels": {"role": "live"}}}})
    template = loaded([resource], "front-stable", "ReplicaSet")["spec"]["template"]
    assert template["metadata"]["labels"] == {"app": "web", "role": "live"}


@pytest.mark.parametrize("kind", ["ReplicaSet", "PodTemplate"])
def test_a_rollout_may_refer_to_other_kinds_than_a_deployment(kind):
    spec = workload("web", 0)["spec"]
    fields = {"spec": spec} if kind == "ReplicaSet" else {"api_version": "v1", "template": spec["template"]}
    resource = rollout(replicas=3, selector=spec["selector"], workloadRef={"kind": kind, "name": "web"})
    assert ("ReplicaSet", "shop/front-stable", 3) in prepared(
        [resource, make(kind, "web", **fields)]
    ).expected_up


@pytest.mark.parametrize(("scope", "by_shard"), [("OnShard", True), ("OnResource", False)])
def test_prometheus_adds_its_own_labels_to_a_spread_constraint(scope, by_shard):
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    resource = operators.monitoring(
        "Prometheus",
        "k8s",
        podManagementPolicy="OrderedReady",
        topologySpreadConstraints=[{**spread, "additionalLabelSelectors": scope}],
    )
    spec = loaded([resource], "prometheus-k8s", "StatefulSet")["spec"]
    labels = spec["template"]["spec"]["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"]
    assert (labels["prometheus"], "operator.prometheus.io/shard" in labels) == ("k8s", by_shard)
    assert spec["podManagementPolicy"] == "OrderedReady"


def test_prometheus_passes_its_scheduler_on():
    made = with_operands([Manifest(operators.monitoring("Prometheus", "k8s", schedulerName="packer"))])
    [members] = (each.body for each in made if each.kind == "StatefulSet")
    assert members["spec"]["template"]["spec"]["schedulerName"] == "packer"
