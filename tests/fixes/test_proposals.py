"""From hand-built histories and their objects to remedies."""

from dataclasses import replace

import pytest

from kube_rehearsal.fixes.changes import GroupChange, ProposedFix, changed_objects
from kube_rehearsal.fixes.output.patches import patch_files, patches_of
from kube_rehearsal.fixes.propose.by_finding import propose_fixes
from kube_rehearsal.fixes.propose.facts import ClusterFacts
from kube_rehearsal.fixes.propose.safeguards import what_would_undo
from kube_rehearsal.history.facts import budget_fact
from kube_rehearsal.inputs.description import describe
from kube_rehearsal.model.cluster import Inputs, Manifest, NodeGroup, Taint
from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.events import (
    ApisServed,
    EndpointsChanged,
    PdbStatus,
    PendingReason,
    Refusal,
    ServedKind,
    WebhookRegistered,
    WorkloadChanged,
)
from kube_rehearsal.model.known_images import ImageFacts
from kube_rehearsal.model.placement import Barrier, Obstacle, Undersized
from kube_rehearsal.model.result import Effect, Finding, GroupSummary
from kube_rehearsal.model.version import Version
from support.histories import Script
from support.objects import ZONE, budget, make, node, workload

ROOM = {"cpu": "2", "memory": "8Gi", "pods": "30"}
ANY_PROGRAM = ImageFacts()
OVER_RACKS = {"topologyKey": "rack", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}


class Cluster:
    """Of one workload, web, with a pod on each of the nodes."""

    def __init__(self, nodes, *objects, web=None, image=ANY_PROGRAM, **pod):
        self.script, self.groups, self.new_groups = Script(), (), ()
        self.sources = {}
        self.objects = [web or workload("web", len(nodes)), *objects, *map(node, ("n1", "n2", "n3"))]
        self.web = self.script.workload("web", *nodes, **pod)
        if image.needs_majority:
            self.script.add(WorkloadChanged, self.web, len(nodes), needs_majority=True)
        self.pods = range(len(nodes))
        budgets = [each for each in objects if each["kind"] == "PodDisruptionBudget"]
        facts = [budget_fact({**each, "status": {"expectedPods": len(nodes)}}) for each in budgets]
        self.budgets = tuple(each for each in facts if "wbe" not in each.selector)
        idle = tuple(each for each in facts if each not in self.budgets)
        self.script.survey(
            self.web, budgets=self.budgets, idle_budgets=idle, services=("shop/web",), image=image
        )
        self.script.begin()

    def blocked(self, refusal=Refusal.BUDGET, **fields):
        self.script.block(self.web, 0, refusal, **{"budgets": self.budgets, **fields})
        return self.options(Effect.BLOCKED)

    def down(self):
        self.script.move(self.web, *self.pods)
        return self.options(Effect.OUTAGE)

    def stranded(self, barrier, detail="", **fields):
        self.script.evict(self.web, 0)
        obstacles = [(Obstacle(barrier, detail, **fields), ("green-1",))]
        self.script.hinder(self.web, PendingReason.UNSCHEDULABLE, pod="new", obstacles=obstacles)
        return self.options(Effect.STRANDED)

    def options(self, effect, name="shop/web", **fields):
        manifests = (Manifest(each, self.sources.get(each["kind"])) for each in self.objects)
        description = describe(Inputs(tuple(manifests)), None, {})
        result = replace(self.script.result(), groups=self.groups)
        self.scene = ClusterFacts(description, self.script.events, result, self.new_groups)
        finding = Finding(effect, name, "", "", **fields)
        found = [each for some in propose_fixes(self.scene, finding) for each in some]
        self.remedies = [each for each in found if isinstance(each, ProposedFix)]
        return [each.sentence if isinstance(each, ProposedFix) else each for each in found]

    def patches(self):
        return {each.ref.kind: each.body for each in patches_of(self.scene.objects, self.remedies[:1])}


LOOSEN = "Set maxUnavailable: 1 on PodDisruptionBudget shop/web-budget."


@pytest.mark.parametrize(
    ("replicas", "rule", "options"),
    [
        (1, {"minAvailable": 1}, ["Run 2 replicas of Deployment shop/web.", "Run 2 replicas of Deployment"]),
        (2, {"minAvailable": "66%"}, ["Run 3 replicas of Deployment shop/web.", LOOSEN]),
        (2, {"minAvailable": "90%"}, [LOOSEN]),
        (3, {"maxUnavailable": 0}, [LOOSEN]),
        (1, {"maxUnavailable": "0%"}, ["Run 2 replicas of Deployment shop/web, and set maxUnavailable: 1"]),
    ],
)
def test_a_tight_budget_gets_a_replica_if_one_is_enough_and_else_is_loosened(replicas, rule, options):
    found = Cluster(["n1"] * replicas, budget("web", **rule)).blocked()
    assert [told[: len(start)] for told, start in zip(found, options, strict=True)] == options


@pytest.mark.parametrize(
    ("stated", "first"),
    [(["PodDisruptionBudget"], LOOSEN), (["PodDisruptionBudget", "Deployment"], "Run 3"), ([], "Run 3")],
)
def test_beside_a_dump_the_fix_that_can_be_committed_is_tried_first(stated, first):
    cluster = Cluster(["n1", "n2"], budget("web", minAvailable=2))
    for each in cluster.objects:
        cluster.sources[each["kind"]] = Source("repo/web.yaml" if each["kind"] in stated else "dump.yaml")
        if each["kind"] == "Node":
            each["metadata"]["uid"] = each["metadata"]["name"]
    assert cluster.blocked()[0].startswith(first)


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_more_nodes_on_aws_come_with_a_warning_that_terraform_may_ignore_the_size(cloud):
    cluster = Cluster(["n1"])
    cluster.new_groups = (NodeGroup("green", 1, ("a",), ROOM, cloud=cloud),)
    cluster.down()
    told = what_would_undo(cluster.scene, ProposedFix("", groups=(GroupChange("green", size=2),)))
    assert any("ignores a new desired_size" in each for each in told) == (cloud == "aws")


def test_a_second_replica_never_comes_without_a_budget():
    assert Cluster(["n1"]).down() == [
        "Run 2 replicas of Deployment shop/web, and add PodDisruptionBudget shop/web with maxUnavailable: 1."
    ]


def test_a_floor_sets_the_replicas():
    assert Cluster(["n1", "n2", "n3"], floor=3).down()[0].startswith("Run 4 replicas")


def test_a_lax_budget_is_tightened():
    assert Cluster(["n1", "n1"], budget("web", maxUnavailable="100%")).down() == [LOOSEN]


def test_a_misspelt_budget_is_mended_unless_another_workload_needs_it():
    misspelt = budget("wbe", "web", maxUnavailable=1)
    assert Cluster(["n1", "n1"], misspelt).down()[0] == "Make PodDisruptionBudget shop/web select app=web."
    refused, added = Cluster(["n1", "n1"], misspelt, workload("wbe", 0)).down()
    assert refused.startswith("Not tried, as it would leave Deployment shop/wbe with no PodDisruptionBudget")
    assert added == "Add PodDisruptionBudget shop/web-2 with maxUnavailable: 1."


@pytest.mark.parametrize(("selected", "is_meant"), [("wepbb", True), ("store", False)])
def test_a_fix_corrects_the_budgets_that_the_finding_blames_and_no_others(selected, is_meant):
    cluster = Cluster(["n1", "n1"], budget(selected, "guard", maxUnavailable=1))
    cluster.script.events.clear()
    cluster.web = cluster.script.workload("web", "n1", "n1")
    cluster.script.survey(cluster.web, idle_budgets=cluster.budgets, labels="app=web")
    cluster.script.begin()
    is_corrected = cluster.down()[0] == "Make PodDisruptionBudget shop/guard select app=web."
    is_blamed = "guard selects" in cluster.scene.result.findings[0].cause
    assert (is_corrected, is_blamed) == (is_meant, is_meant)


def test_a_database_on_one_volume_has_no_fix():
    cluster = Cluster(["n1"], budget("web", minAvailable=1), volumes=("disk",))
    [why] = cluster.blocked()
    assert "a second replica would not help" in why
    assert "trade the blocked drain for an outage" in why


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ({"iscsi": {"lun": 0}}, "would not help"),
        ({"iscsi": {"readOnly": True}}, "Run 2 replicas"),
        ({"nfs": {"path": "/"}}, "Run 2 replicas"),
    ],
)
def test_a_disk_without_a_claim_is_one_volume_too(source, told):
    assert told in Cluster(["n1"], web=workload("web", volumes=[{"name": "data", **source}])).down()[0]


def cron_job(name, app):
    template = {"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    spec = {"schedule": "@daily", "jobTemplate": {"spec": {"template": template}}}
    return make("CronJob", name, api_version="batch/v1", spec=spec)


def test_a_cron_job_keeps_the_budget_that_is_idle_between_its_runs():
    refused, _ = Cluster(["n1", "n1"], budget("wbe", "web", minAvailable=1), cron_job("wbe", "wbe")).down()
    assert refused.startswith("Not tried, as it would leave CronJob shop/wbe with no PodDisruptionBudget")


def test_a_new_budget_leaves_out_the_jobs_that_share_its_labels():
    cluster = Cluster(["n1", "n1"], cron_job("clean-up", "web"))
    cluster.down()
    assert cluster.patches()["PodDisruptionBudget"]["spec"]["selector"] == {
        "matchLabels": {"app": "web"},
        "matchExpressions": [{"key": "job-name", "operator": "DoesNotExist"}],
    }


def test_an_operators_budget_is_left_alone():
    cluster = Cluster(["n1", "n2"], budget("web", minAvailable=2))
    cluster.script.events.clear()
    held = (PdbStatus("web-budget", "", "", 2, 2, 2, holds="It is the primary", fix="Switch over."),)
    cluster.script.survey(cluster.script.workload("web", "n1", "n2"), budgets=held)
    cluster.script.begin()
    assert cluster.blocked(budgets=held)[0].endswith("would write it back. Switch over.")


def test_an_autoscalers_minimum_is_raised_and_not_the_replicas():
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 1}
    scaler = make("HorizontalPodAutoscaler", "web", api_version="autoscaling/v2", spec=spec)
    cluster = Cluster(["n1"], budget("web", minAvailable=1), scaler)
    assert "by raising minReplicas and maxReplicas" in cluster.blocked()[0]
    assert {kind: each["spec"] for kind, each in cluster.patches().items()} == {
        "HorizontalPodAutoscaler": {"minReplicas": 2, "maxReplicas": 2}
    }
    copied = changed_objects(cluster.scene.objects, cluster.remedies[:1])
    assert [each["spec"]["replicas"] for ref, each in copied.items() if ref.kind == "Deployment"] == [2]


@pytest.mark.parametrize(
    ("metadata", "who"),
    [
        ({"annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:shop/web"}}, "Argo CD"),
        ({"annotations": {"autoscaling.keda.sh/paused-replicas": "1"}}, "KEDA does not honour"),
        ({"managedFields": [{"manager": "argocd-controller"}]}, "Argo CD"),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}, "Flux (Kustomization apps)"),
        ({"annotations": {"meta.helm.sh/release-name": "shop"}}, "Helm upgrade of the release shop"),
        (
            {
                "ownerReferences": [
                    {"apiVersion": "a.b/v1", "kind": "Shop", "name": "web", "controller": True}
                ]
            },
            "operator",
        ),
    ],
)
def test_whoever_would_take_it_back_is_named(metadata, who):
    web = workload("web")
    web["metadata"] |= metadata
    cluster = Cluster(["n1"], web=web)
    cluster.down()
    [told] = what_would_undo(cluster.scene, cluster.remedies[0])
    assert who in told


def test_patches_hold_no_image_and_no_environment():
    cluster = Cluster(["n1"], web=workload("web", container={"env": [{"name": "A", "value": "hunter2"}]}))
    cluster.down()
    written = b"".join(
        data for _, data in patch_files(patches_of(cluster.scene.objects, cluster.remedies), [])
    )
    assert b"replicas: 2" in written
    assert b"hunter2" not in written
    assert b"example.invalid" not in written


def test_replicas_that_fall_together_under_a_good_budget_are_spread():
    assert Cluster(["n1", "n1"], budget("web", maxUnavailable=1)).down()[1].startswith("Spread the pods")
    assert len(Cluster(["n1", "n2"], budget("web", maxUnavailable=1)).down()) == 1


def refused_by_a_webhook(service, ready):
    hooks = [{"name": "a.example", "clientConfig": {"service": {"namespace": "shop", "name": service}}}]
    cluster = Cluster(["n1"], make("ValidatingWebhookConfiguration", "policy", webhooks=hooks))
    cluster.script.add(
        WebhookRegistered, "a.example", "ValidatingWebhookConfiguration policy", f"shop/{service}"
    )
    cluster.script.add(EndpointsChanged, f"shop/{service}", ready)
    cluster.script.evict(cluster.web, 0)
    cluster.script.hinder(cluster.web, PendingReason.WEBHOOK, "webhook a.example has no ready pod")
    return cluster.options(Effect.STRANDED)


def test_a_webhook_that_was_left_behind_has_no_fix():
    [why] = refused_by_a_webhook("gone", 0)
    assert "No fix deletes ValidatingWebhookConfiguration policy" in why


def test_a_webhook_is_exempted_from_itself_only_as_a_last_resort():
    first, last = refused_by_a_webhook("web", 1)
    assert first.startswith("Run 2 replicas")
    assert last == "Exempt the namespace shop from ValidatingWebhookConfiguration policy."


@pytest.mark.parametrize(
    ("pod", "group", "barrier", "told"),
    [
        ({"nodeSelector": {"tier": "a"}}, {}, Barrier.LABEL, "Give the node group green the label tier=a."),
        ({"nodeSelector": {"tier": "a"}}, {"labels": {"tier": "b"}}, Barrier.LABEL, "cannot simply be given"),
        ({"nodeSelector": {"kubernetes.io/arch": "arm64"}}, {}, Barrier.LABEL, "cannot simply be given"),
        ({}, {"taints": (Taint("gpu", "", "NoSchedule"),)}, Barrier.TAINT, "to keep such pods off"),
        (
            {"topologySpreadConstraints": [OVER_RACKS]},
            {},
            Barrier.LABEL,
            "rack, which the nodes of green lack",
        ),
        ({}, {}, Barrier.ROOM, "Give the node group green 2 nodes."),
        ({}, {}, Barrier.VOLUME, "Give the node group green a node in a."),
    ],
)
def test_a_new_group_is_given_what_it_can_be(pod, group, barrier, told):
    cluster = Cluster(["n1"], web=workload("web", **pod), volumes=("disk",))
    cluster.new_groups = [NodeGroup("green", 1, ("b",), ROOM, **group)]
    [found] = cluster.stranded(barrier)
    assert told in found


@pytest.mark.parametrize(
    ("provider", "strategy", "settings", "flags"),
    [
        ("kubectl", "in-place", {}, "--set workers.strategy=surge"),
        ("eks", "surge", {"minimal": "true"}, "--set workers.minimal=false"),
        ("gke", "surge", {"max-surge": "0", "max-unavailable": "1"}, "=1 --set workers.max-unavailable=0"),
        ("aks", "surge", {"max-surge": "1", "max-unavailable": "0"}, "--set workers.strategy=blue-green"),
        ("talos", "in-place", {}, "Its pods find no node"),
    ],
)
def test_a_full_cluster_gets_the_surge_that_its_provider_has(provider, strategy, settings, flags):
    cluster = Cluster(["n1"])
    cluster.groups = (GroupSummary("workers", provider, strategy, settings),)
    assert flags in cluster.stranded(Barrier.ROOM)[0]


@pytest.mark.parametrize(
    ("kind", "old", "told"),
    [
        ("CronJob", "batch/v1beta1", "Write CronJob old in batch/v1."),
        ("Ingress", "extensions/v1beta1", "rewritten by hand"),
        ("PodSecurityPolicy", "policy/v1beta1", "No API replaces"),
        ("CronJob", "batch/v1", "the input lacks"),
    ],
)
def test_a_removed_api_is_converted_only_if_its_fields_stay(kind, old, told):
    cluster = Cluster(["n1"], make(kind, "old", api_version=old, spec={}))
    kinds = (
        ServedKind("batch/v1", "CronJob", "", True),
        ServedKind("networking.k8s.io/v1", "Ingress", "", True),
    )
    cluster.script.add(ApisServed, Version(31), kinds)
    [found] = cluster.options(Effect.REMOVED_API, "shop/old")
    assert told in found
    assert cluster.patches() == {}


POSTGRES = ImageFacts("PostgreSQL", may_run_twice=False, data=("emptyDir data",))


def test_a_database_without_a_claim_gets_no_second_replica():
    assert Cluster(["n1"], image=POSTGRES).down()[0].startswith("Another copy of PostgreSQL would not share")
    [why] = Cluster(["n1"], budget("web", minAvailable=1), image=POSTGRES).blocked()
    assert why.startswith("Another copy of PostgreSQL")


def test_a_known_quorum_system_keeps_its_majority_and_gets_no_members():
    etcd = ImageFacts("etcd", may_run_twice=False, needs_majority=True)
    assert Cluster(["n1"] * 3, budget("web", minAvailable=1), image=etcd).down() == [LOOSEN]
    assert Cluster(["n1"] * 3, budget("web", minAvailable=3), image=etcd).blocked() == [LOOSEN]
    [why] = Cluster(["n1"] * 2, budget("web", minAvailable=2), image=etcd).blocked()
    assert why.startswith("It needs 3 members to keep its majority")


def test_a_stated_quorum_of_one_needs_three_replicas():
    cluster = Cluster(["n1"])
    cluster.script.add(WorkloadChanged, cluster.web, 1, None, 1)
    assert cluster.down()[0].startswith("Run 3 replicas")


@pytest.mark.parametrize(
    ("effect", "name", "fields", "why"),
    [
        (Effect.DATA_LOSS, "shop/web", {}, "It keeps its data on emptyDir data, and no patch can move data."),
        (Effect.JOB_FAILED, "shop/report", {}, "whether the Job's work may safely be run again"),
        (Effect.UNSUPPORTED_ADDON, "shop/web", {}, "It needs another release of the add-on."),
        (Effect.BLOCKED, "nodegroup/green", {}, "The provider would refuse it"),
        (
            Effect.OUTAGE,
            "shop/web",
            {"service": "shop/primary"},
            "more replicas or a PodDisruptionBudget would not help",
        ),
    ],
)
def test_what_no_patch_answers_gets_its_reason(effect, name, fields, why):
    cluster = Cluster(["n1", "n2"], image=POSTGRES)
    [told] = cluster.options(effect, name, **fields)
    assert (why in told, cluster.remedies) == (True, [])


def test_a_daemon_set_gets_a_label_for_its_nodes_but_no_replica_or_budget():
    edge = workload("web", kind="DaemonSet", nodeSelector={"tier": "edge"})
    cluster = Cluster(["n1", "n2"], web=edge, kind="DaemonSet")
    assert cluster.down()[0].startswith("It runs one pod on each node that suits it")
    assert cluster.remedies == []
    cluster.new_groups = [NodeGroup("green", 1, ("a",), ROOM)]
    assert cluster.options(Effect.STRANDED) == ["Give the node group green the label tier=edge."]


@pytest.mark.parametrize(
    ("instance_type", "told"),
    [
        ("m5.large", "Give the node group green the larger machine type m5.xlarge."),
        (
            "our-own",
            "Even an empty node of green has too little cpu for its pod, so more nodes would not help.",
        ),
    ],
)
def test_a_group_that_is_too_small_for_a_pod_gets_no_further_node(instance_type, told):
    cluster = Cluster(["n1"], web=workload("web", cpu="3"))
    cluster.new_groups = [
        NodeGroup("green", 1, ("a",), ROOM, {"node.kubernetes.io/instance-type": instance_type})
    ]
    size = Undersized("green", instance_type, (("cpu", 2),), (("cpu", 3),))
    [found] = cluster.stranded(Barrier.TOO_SMALL, size=size)
    assert found.startswith(told)


@pytest.mark.parametrize(
    ("cpu", "barrier", "fields", "told"),
    [
        ("1100m", Barrier.ROOM, {}, "Give the node group green 5 nodes."),
        ("500m", Barrier.ROOM, {}, "Give the node group green 2 nodes."),
        ("1m", Barrier.NEIGHBOURS, {"topology_keys": ("kubernetes.io/hostname",)}, "green 5 nodes."),
        ("1m", Barrier.NEIGHBOURS, {"topology_keys": (ZONE,)}, "more nodes in green would not help."),
        ("1m", Barrier.SPREAD_AGAINST_VOLUME, {}, "so no further node would help."),
    ],
)
def test_a_group_gets_all_the_nodes_that_it_needs_at_once_or_none(cpu, barrier, fields, told):
    cluster = Cluster(["n1"] * 5, web=workload("web", 5, cpu=cpu))
    cluster.groups = (GroupSummary("workers", "kubectl", "blue-green", {}),)
    cluster.new_groups = [NodeGroup("green", 1, ("a",), ROOM)]
    [found] = cluster.stranded(barrier, "anti-affinity to app=web", **fields)
    assert told in found
