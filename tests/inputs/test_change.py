"""Manifests that are applied to a dump replace their namesakes, and the cluster settles."""

import json

import pytest

from kube_rehearsal.checks.removed_apis.uses import SeenIn, uses_in
from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.prepare.applied import LAST_APPLIED
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model import annotations
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.needs import needs_of
from kube_rehearsal.model.objects import annotations_of, controller_of, labels_of, name_of, node_of
from kube_rehearsal.model.version import Version
from support.changes import Applied, deployed, dump_file, edited
from support.objects import ZONE, budget, live, make, node, pod, service, stored, workload, write

POD = "spec/template/spec"
CPU = f"{POD}/containers/0/resources/requests/cpu"
WEB = workload("web", 3, container={"command": ["serve"], "env": [{"name": "MODE", "value": "fast"}]})
SPREAD_OUT = ["n1", "n2", "n3"]
APART = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
ANTI_AFFINITY = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}


@pytest.fixture(params=["dump", "snapshot"])
def apply(request, tmp_path):
    return lambda dumped, *stated: Applied(tmp_path, dumped, stated, as_snapshot=request.param == "snapshot")


def prepared(applied):
    return describe(applied.inputs, Version(30), {}).prepared


def loaded(applied, kind):
    return [each.body for each in prepared(applied).manifests if each.kind == kind]


def expected(applied):
    return {key: ready for kind, key, ready in prepared(applied).expected_up if kind != "Pod"}


def cpu_of(spec):
    return spec["containers"][0]["resources"]["requests"]["cpu"]


def autoscaler(least, most):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most}
    return make("HorizontalPodAutoscaler", "web", api_version="autoscaling/v2", spec=spec)


def test_the_order_of_the_paths_does_not_matter_and_the_source_is_the_manifests(apply):
    applied = apply([*deployed(WEB, SPREAD_OUT)], edited(WEB, CPU, "200m"), budget("web", minAvailable=1))
    other = read_inputs(applied.paths[::-1])
    assert (other.manifests, other.notes) == (applied.inputs.manifests, applied.inputs.notes)
    files = {each.kind: each.source.file.rpartition("/")[2] for each in other.manifests}
    assert (files["Deployment"], files["Pod"]) == ("repo.json", "dump.json")
    assert applied.note.endswith(
        "1 object replaced, 1 added and 0 removed. Changed: Deployment shop/web. "
        "Added: PodDisruptionBudget shop/web-budget."
    )


@pytest.mark.parametrize("form", [list, lambda objects: live(*objects)], ids=["manifests", "dumps"])
def test_two_manifests_or_two_dumps_that_differ_are_still_refused(tmp_path, form):
    paths = [write(tmp_path / f"{n}.json", form([budget("web", minAvailable=n)])) for n in (1, 2)]
    with pytest.raises(InputError, match="the two differ; keep one"):
        read_inputs([dump_file(tmp_path, deployed(WEB, SPREAD_OUT)), *paths])


def test_a_manifest_without_a_namespace_is_no_namesake_of_one_elsewhere(apply):
    applied = apply(deployed(WEB, SPREAD_OUT), edited(WEB, "metadata/namespace", None))
    assert "0 objects replaced, 1 added" in applied.note
    assert len(loaded(applied, "Deployment")) == 2


def test_a_namespace_on_a_cluster_wide_object_is_ignored(apply):
    urgent = make("PriorityClass", "urgent", value=5)
    applied = apply([urgent], edited(urgent, "metadata/namespace", "shop"))
    assert applied.note.endswith("1 object replaced, 0 added and 0 removed.")


def test_a_changed_budget_loses_its_status_and_keeps_what_others_added(apply):
    old = budget("web", maxUnavailable=1) | {"status": {"desiredHealthy": 2}}
    old["metadata"]["labels"] = {"team": "a"}
    body = apply([old], budget("web", minAvailable=3)).one("PodDisruptionBudget")
    assert (body["spec"], labels_of(body)) == (budget("web", minAvailable=3)["spec"], {"team": "a"})
    assert body["metadata"]["uid"]
    assert "status" not in body
    assert apply([old], budget("web", maxUnavailable=1)).one("PodDisruptionBudget")["status"] == old["status"]


def test_a_label_goes_if_the_last_manifest_had_set_it(apply):
    last = make("Namespace", "shop", labels={"mesh": "off"})
    old = make(
        "Namespace", "shop", labels={"mesh": "off", "a": "b"}, annotations={LAST_APPLIED: json.dumps(last)}
    )
    assert labels_of(apply([old], make("Namespace", "shop")).one("Namespace")) == {"a": "b"}


@pytest.mark.parametrize(
    ("manager", "labels", "kinds"),
    [
        ("kustomize-controller", {"team"}, []),
        ("kubectl-label", {"team", "exempt"}, []),
        (None, {"team", "exempt"}, ["change-not-applied"]),
    ],
)
def test_a_namespaces_label_that_a_webhook_selects_goes_if_a_gitops_tool_set_it(
    apply, manager, labels, kinds
):
    selector = {"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]}
    hook = {"name": "a.example.com", "clientConfig": {"url": "https://a"}, "namespaceSelector": selector}
    hooks = make("ValidatingWebhookConfiguration", "a", webhooks=[hook])
    old = make("Namespace", "shop", labels={"exempt": "yes", "team": "a"})
    fields = {"f:metadata": {"f:labels": {"f:exempt": {}}}}
    old["metadata"]["managedFields"] = [{"manager": manager, "fieldsV1": fields}] if manager else []
    applied = apply([old, hooks], make("Namespace", "shop"))
    assert (set(labels_of(applied.one("Namespace"))), applied.kinds) == (labels, kinds)


def test_what_the_server_filled_in_stays(apply):
    ledger = stored("ledger", "n1")
    claim = edited(edited(ledger[1], "spec/volumeName", None), "spec/resources/requests/storage", "2Gi")
    dumped = [*ledger, service("web", clusterIP="10.0.0.9")]
    applied = apply(dumped, claim, service("web", externalTrafficPolicy="Local"))
    spec = applied.one("PersistentVolumeClaim")["spec"]
    assert (spec["volumeName"], spec["resources"]) == ("ledger", {"requests": {"storage": "2Gi"}})
    assert [applied.one("Service")["spec"][it] for it in ("clusterIP", "externalTrafficPolicy")] == [
        "10.0.0.9",
        "Local",
    ]


def test_a_webhook_keeps_its_injected_ca_and_the_rules_that_its_controller_wrote(tmp_path):
    def gate(**fields):
        called = {"service": {"namespace": "shop", "name": "gate"}, "caBundle": fields.pop("ca")}
        hook = {"name": "gate.shop.example", "clientConfig": called, **fields}
        return make("ValidatingWebhookConfiguration", "gate", webhooks=[hook])

    rules = [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]
    applied = Applied(tmp_path, [gate(ca="Q0E=", rules=rules)], [gate(ca="Cg==", failurePolicy="Ignore")])
    assert (
        applied.one("ValidatingWebhookConfiguration")["webhooks"]
        == (gate(ca="Q0E=", rules=rules, failurePolicy="Ignore")["webhooks"])
    )


def test_a_quota_has_its_new_limit_and_no_stale_status(apply):
    old = make("ResourceQuota", "q", spec={"hard": {"cpu": "500m"}}, status={"hard": {"cpu": "500m"}})
    assert "Changed" not in apply([old], make("ResourceQuota", "q", spec={"hard": {"cpu": 0.5}})).note
    body = apply([old], make("ResourceQuota", "q", spec={"hard": {"cpu": "1"}})).one("ResourceQuota")
    assert (body["spec"], body.get("status")) == ({"hard": {"cpu": "1"}}, None)


def test_the_manifests_api_version_is_the_one_that_is_checked(apply):
    old = budget("web", minAvailable=1)
    applied = apply([old], old | {"apiVersion": "policy/v1beta1"})
    uses = [each for each in uses_in(applied.inputs.manifests, ()) if each.kind == "PodDisruptionBudget"]
    assert [(each.seen_in, each.api_version) for each in uses] == [(SeenIn.LAST_APPLIED, "policy/v1beta1")]


@pytest.mark.parametrize(
    ("replicas", "others", "pods", "wanted"),
    [
        (5, [], 3, 5),
        (2, [], 2, 2),
        (None, [], 3, 3),
        (1, [autoscaler(1, 9)], 3, 3),
        (None, [autoscaler(4, 9)], 3, 4),
        (3, [autoscaler(1, 2)], 2, 2),
    ],
)
def test_replicas(apply, replicas, others, pods, wanted):
    dumped = [*deployed(WEB, ["n1", "n1", "n2"]), *([autoscaler(1, 9)] if others else [])]
    applied = apply(dumped, edited(WEB, "spec/replicas", replicas), *others)
    assert [applied.one(kind)["spec"]["replicas"] for kind in ("Deployment", "ReplicaSet")] == [wanted] * 2
    assert applied.placement() == ["n1", "n1", "n2"][-pods:]
    assert expected(applied)["shop/web"] == (wanted if wanted > 3 else 1)


def test_a_changed_autoscaler_scales_a_workload_that_the_repository_lacks(apply):
    applied = apply([*deployed(WEB, SPREAD_OUT), autoscaler(1, 9)], autoscaler(5, 9))
    assert applied.one("ReplicaSet")["spec"]["replicas"] == 5


@pytest.mark.parametrize(
    ("path", "value", "placement"),
    [
        (f"{POD}/containers/0/image", "example.invalid/app:2", ["n1", "n1", "n2"]),
        (f"{POD}/terminationGracePeriodSeconds", 600, ["n1", "n1", "n2"]),
        (CPU, "900m", ["n1", "n1", "n2"]),
        (CPU, "1500m", ["n1", None, "n2"]),
        (CPU, "3", [None, None, None]),
        (f"{POD}/nodeSelector", {ZONE: "b"}, [None, None, "n2"]),
        (f"{POD}/affinity", ANTI_AFFINITY, ["n1", None, "n2"]),
        (f"{POD}/containers/0/ports", [{"containerPort": 80, "hostPort": 80}], ["n1", None, "n2"]),
        (
            f"{POD}/topologySpreadConstraints",
            [{**APART, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
            ["n1", None, "n2"],
        ),
    ],
)
@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_pods_get_the_new_template_and_stay_where_they_still_can(apply, kind, path, value, placement):
    old = WEB | {"kind": kind}
    new = edited(old, path, value)
    applied = apply(deployed(old, ["n1", "n1", "n2"]), new)
    assert applied.placement() == placement
    assert f"Changed: {kind} shop/web." in applied.note
    wanted = new["spec"]["template"]["spec"]
    assert all(each["spec"] == {**wanted, "nodeName": node_of(each)} for each in applied.all("Pod").values())
    assert all(each["spec"]["template"]["spec"] == wanted for each in applied.all("ReplicaSet").values())
    assert [node_of(each) or None for each in loaded(applied, "Pod")] == placement
    assert None not in placement or expected(applied)["shop/web"] == 3


def test_a_new_label_moves_a_pod_that_another_pods_anti_affinity_now_selects(apply):
    shy = workload("shy", 1, affinity=json.loads(json.dumps(ANTI_AFFINITY).replace('"app"', '"tier"')))
    new = edited(WEB, "spec/template/metadata/labels/tier", "web")
    assert apply([*deployed(shy, ["n2"]), *deployed(WEB, SPREAD_OUT)], new).placement() == [
        "n2",
        "n1",
        None,
        "n3",
    ]


def test_annotations_reach_the_pods_and_leave_them(apply):
    pinned = edited(WEB, "spec/template/metadata/annotations/karpenter.sh~do-not-disrupt", "true")
    pods = loaded(apply(deployed(WEB, SPREAD_OUT), pinned), "Pod")
    assert [annotations_of(each).get(annotations.DO_NOT_DISRUPT) for each in pods] == ["true"] * 3
    dumped = deployed(pinned, SPREAD_OUT)
    for each in dumped[2:]:
        each["metadata"]["annotations"] = {annotations.DO_NOT_DISRUPT: "true"}
    assert not any(
        annotations.DO_NOT_DISRUPT in annotations_of(it) for it in loaded(apply(dumped, WEB), "Pod")
    )


def test_start_times_and_sidecars_carry_over_even_if_every_pod_moves(apply):
    dumped = deployed(WEB, ["n1", "n1", "n1"])
    sidecar = {"name": "envoy", "image": "envoy:1", "resources": {"requests": {"cpu": "50m"}}}
    for each in dumped[2:]:
        each["spec"]["containers"] = [*each["spec"]["containers"], sidecar]
        each["status"]["startTime"] = "2025-01-01T00:00:00Z"
        each["status"]["conditions"][0]["lastTransitionTime"] = "2025-01-01T00:00:47Z"
    applied = apply(dumped, edited(edited(WEB, f"{POD}/nodeSelector", {ZONE: "b"}), CPU, "70m"))
    assert applied.placement() == [None] * 3
    [replica_set], [deployment] = (loaded(applied, kind) for kind in ("ReplicaSet", "Deployment"))
    assert annotations_of(replica_set)[annotations.OBSERVED_START_SECONDS] == "47.0"
    assert json.loads(annotations_of(replica_set)[annotations.INJECTED]) == ["container envoy"]
    spec = deployment["spec"]["template"]["spec"]
    assert ([each["name"] for each in spec["containers"]], cpu_of(spec)) == (["main", "envoy"], "70m")
    assert replica_set["spec"]["template"]["spec"] == spec


def test_defaults_and_spellings_are_no_change_even_where_a_pod_no_longer_fits(apply):
    old = edited(edited(WEB, CPU, "1500m"), f"{POD}/dnsPolicy", "ClusterFirst")
    old["spec"] |= {"revisionHistoryLimit": 10, "strategy": {"type": "RollingUpdate"}}
    applied = apply(deployed(old, ["n1", "n1", "n1"]), edited(WEB, CPU, 1.5))
    assert applied.placement() == ["n1"] * 3
    assert "Changed" not in applied.note


def test_a_rollout_under_way_is_finished_only_if_the_workload_changes(apply):
    earlier = deployed(edited(WEB, CPU, "50m"), ["n1"], "old")[1:]
    dumped = [*earlier, *deployed(WEB, ["n2", "n3"], revision=2)]
    assert set(apply(dumped, WEB).all("ReplicaSet")) == {"web-old", "web-abc"}
    applied = apply(dumped, edited(WEB, CPU, "200m"))
    assert (name_of(applied.one("ReplicaSet")), applied.one("ReplicaSet")["spec"]["replicas"]) == (
        "web-abc",
        3,
    )
    pods = applied.all("Pod").values()
    assert {
        (controller_of(it)["name"], labels_of(it)["pod-template-hash"], cpu_of(it["spec"])) for it in pods
    } == {("web-abc", "abc", "200m")}


def test_a_dump_without_replica_sets_is_changed_too(apply):
    dumped = [each for each in deployed(WEB, SPREAD_OUT) if each["kind"] != "ReplicaSet"]
    applied = apply(dumped, edited(edited(WEB, CPU, "200m"), "spec/replicas", 2))
    assert [cpu_of(each["spec"]) for each in loaded(applied, "Pod")] == ["200m"] * 2


def test_a_paused_deployment_keeps_its_pods(apply):
    applied = apply(deployed(WEB, SPREAD_OUT), edited(edited(WEB, CPU, "3"), "spec/paused", True))
    assert [cpu_of(each["spec"]) for each in applied.all("Pod").values()] == ["100m"] * 3


@pytest.mark.parametrize(
    ("strategy", "requests"),
    [
        ({"type": "OnDelete"}, ["100m"] * 3),
        ({"rollingUpdate": {"partition": 2}}, ["100m", "100m", "200m"]),
        ({}, ["200m"] * 3),
    ],
)
def test_a_stateful_set_rolls_as_far_as_its_strategy_allows(apply, strategy, requests):
    old = workload("db", 3, kind="StatefulSet", spec={"updateStrategy": strategy})
    revision = make("ControllerRevision", "db-1", api_version="apps/v1", owner=old, revision=1)
    applied = apply([*deployed(old, SPREAD_OUT), revision], edited(old, CPU, "200m"))
    newest = applied.one("StatefulSet")["status"]["updateRevision"]
    pods = applied.all("Pod").values()
    assert [cpu_of(each["spec"]) for each in pods] == requests
    assert [labels_of(it)["controller-revision-hash"] == newest for it in pods] == [
        it == "200m" for it in requests
    ]
    assert cpu_of(applied.all("ControllerRevision")[newest]["data"]["spec"]["template"]["spec"]) == "200m"


def test_a_stateful_set_loses_its_highest_pods(apply):
    old = workload("db", 3, kind="StatefulSet")
    assert set(apply(deployed(old, SPREAD_OUT), edited(old, "spec/replicas", 2)).all("Pod")) == {
        "db-0",
        "db-1",
    }


def test_a_daemon_set_leaves_the_nodes_that_it_no_longer_selects(apply):
    old = workload("agent", kind="DaemonSet")
    assert apply(deployed(old, SPREAD_OUT), edited(old, f"{POD}/nodeSelector", {ZONE: "b"})).placement() == [
        "n2"
    ]
    too_large = apply(deployed(old, SPREAD_OUT), edited(old, CPU, "3"))
    assert (too_large.placement(), expected(too_large)) == ([None] * 3, {"shop/agent": 3})


def test_a_job_runs_on_unless_its_template_changes(apply):
    job = workload("report", kind="Job")
    dumped = deployed(edited(job, "spec/template/metadata/labels/job-name", "report"), ["n1"])
    same = apply(dumped, job)
    assert (same.placement(), same.kinds, "Changed" in same.note) == (["n1"], [], False)
    changed = apply(dumped, edited(job, CPU, "200m"))
    assert (changed.placement(), changed.kinds, changed.one("Job")["spec"]) == (
        [],
        ["recreated"],
        edited(job, CPU, "200m")["spec"],
    )


def test_a_bare_pod_stays_on_its_node_while_it_can(apply):
    old = pod("tool", "n1", nodeSelector={ZONE: "a"})
    same = edited(edited(old, "status", None), "spec/nodeName", None)
    assert (apply([old], same).placement(), "Changed" in apply([old], same).note) == (["n1"], False)
    assert "nodeSelector" not in apply([old], edited(same, "spec/nodeSelector", None)).one("Pod")["spec"]
    assert apply([old], edited(same, "spec/nodeSelector", {ZONE: "b"})).placement() == [None]


def test_a_secret_that_only_the_new_template_names_is_not_taken_for_gone(apply):
    def needing(name):
        return edited(WEB, f"{POD}/containers/0/envFrom", [{"secretRef": {"name": name}}])

    def lacks(applied):
        return needs_of(loaded(applied, "Deployment")[0]["spec"]["template"]).lacks

    other = make("Secret", "other", api_version="v1")
    assert not lacks(apply([*deployed(WEB, SPREAD_OUT), other], needing("new")))
    assert "shop/gone" in lacks(apply([*deployed(needing("gone"), SPREAD_OUT), other], needing("gone")))


def postgres(**spec):
    return make("Cluster", "pg", api_version="postgresql.cnpg.io/v1", spec={"instances": 3, **spec})


def postgres_dump(**spec):
    owner, objects = postgres(**spec), []
    for number, role in enumerate(("replica", "replica", "primary"), 1):
        labels = {"cnpg.io/cluster": "pg", "cnpg.io/instanceRole": role}
        objects.append(pod(f"pg-{number}", f"n{number}", owner=owner, labels=labels))
    for name, role in (("pg", "replica"), ("pg-primary", "primary")):
        selector = {"matchLabels": {"cnpg.io/cluster": "pg", "cnpg.io/instanceRole": role}}
        objects.append(
            make("PodDisruptionBudget", name, owner=owner, spec={"minAvailable": 1, "selector": selector})
        )
    return [owner, *objects]


@pytest.mark.parametrize(
    ("spec", "placement", "budgets"),
    [
        ({}, SPREAD_OUT, {"pg": 1, "pg-primary": 1}),
        ({"instances": 1}, ["n3"], {"pg-primary": 1}),
        ({"instances": 4}, [*SPREAD_OUT, ""], {"pg": 2, "pg-primary": 1}),
        ({"enablePDB": False}, SPREAD_OUT, {}),
        ({"affinity": {"nodeSelector": {ZONE: "a"}}}, ["n1", None, None], {"pg": 1, "pg-primary": 1}),
    ],
)
def test_a_cloudnative_pg_cluster_gets_the_pods_and_budgets_of_its_new_spec(apply, spec, placement, budgets):
    applied = apply(postgres_dump(), postgres(**spec))
    assert applied.placement() == placement
    assert {
        name_of(it): it["spec"]["minAvailable"] for it in loaded(applied, "PodDisruptionBudget")
    } == budgets
    assert ("Changed: Cluster shop/pg." in applied.note) == bool(spec)


def test_a_snapshot_shows_that_a_cloudnative_pg_clusters_placement_is_unchanged(apply):
    spec = {"affinity": {"podAntiAffinityType": "required", "topologyKey": ZONE}, "stopDelay": 60}
    assert "Changed" not in apply(postgres_dump(**spec), postgres(**spec)).note


def test_an_argo_rollouts_replica_set_follows_its_template(apply):
    rollout = make("Rollout", "web", api_version="argoproj.io/v1alpha1", spec=WEB["spec"])
    spec = edited(WEB["spec"], "template/metadata/labels/rollouts-pod-template-hash", "abc")
    owner = make("ReplicaSet", "web-abc", owner=rollout, spec=spec)
    dumped = [rollout, owner, *(pod(f"web-{on}", on, owner=owner) for on in SPREAD_OUT)]
    assert "Changed" not in apply(dumped, rollout).note
    applied = apply(dumped, edited(edited(rollout, "spec/replicas", 4), f"{POD}/nodeSelector", {ZONE: "a"}))
    assert (applied.placement(), expected(applied)) == (["n1", None, None], {"shop/web-abc": 4})


def test_a_prometheus_scales_its_stateful_set(apply):
    owner = make("Prometheus", "main", api_version="monitoring.coreos.com/v1", spec={"replicas": 2})
    dumped = [owner, *deployed(workload("prometheus-main", 2, kind="StatefulSet", owner=owner), ["n1", "n2"])]
    applied = apply(dumped, edited(owner, "spec/replicas", 1))
    assert (applied.one("StatefulSet")["spec"]["replicas"], applied.placement()) == (1, ["n1"])


def test_a_change_that_no_operators_model_can_apply_is_an_open_question(apply):
    owner = make("Queue", "q", api_version="acme.example/v1", spec={"replicas": 2, "version": "1"})
    dumped = [owner, *deployed(workload("q", 2, kind="StatefulSet", owner=owner), ["n1", "n2"])]
    assert apply(dumped, edited(owner, "spec/version", "2")).kinds == []
    assert apply(dumped, edited(owner, "spec/replicas", 1)).kinds == ["change-not-applied"]
    assert apply(dumped, edited(owner, "spec/nodeSelector", {ZONE: "a"})).kinds == ["change-not-applied"]


def test_a_node_pool_replaces_the_dumped_one(tmp_path):
    def pool(size):
        rule = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": [size]}
        spec = {"template": {"spec": {"requirements": [rule], "nodeClassRef": {"kind": "EC2NodeClass"}}}}
        return {
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodePool",
            "metadata": {"name": "main"},
            "spec": spec,
        }

    def groups(*pools):
        machine = node(
            "k1", labels={"karpenter.sh/nodepool": "main", "node.kubernetes.io/instance-type": "m5.large"}
        )
        applied = Applied(tmp_path, [machine, pools[0]], pools[1:])
        return applied.note, [each.labels for each in applied.inputs.definition.groups]

    note, changed = groups(pool("m5.large"), pool("m5.xlarge"))
    assert "Changed: NodePool main." in note
    assert changed == groups(pool("m5.xlarge"))[1] != groups(pool("m5.large"))[1]


@pytest.mark.parametrize(
    ("stated", "questions"),
    [
        ([budget("web", minAvailable=3)], 1),
        ([budget("web", "another", minAvailable=3)], 1),
        ([WEB], 1),
        ([workload("cart"), budget("cart", minAvailable=1)], 0),
    ],
    ids=["namesake", "budget for dumped pods", "workload", "new"],
)
def test_a_manifest_with_no_namespace_that_seems_meant_for_another_is_a_question(apply, stated, questions):
    dumped = [*deployed(WEB, SPREAD_OUT), budget("web", maxUnavailable=1)]
    bare = [edited(each, "metadata/namespace", None) for each in stated]
    assert apply(dumped, *bare).kinds.count("change-not-applied") == questions
    in_default = [edited(each, "metadata/namespace", "default") for each in stated]
    assert "change-not-applied" not in apply(dumped, *in_default).kinds
