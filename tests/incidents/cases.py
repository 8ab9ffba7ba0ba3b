"""The incidents of docs/developing/figures.md that need no operator. Each function's `fixed` makes it its
control.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from support.objects import ZONE, budget, make, node, placed, pod, service, workload

HOSTNAME = "kubernetes.io/hostname"
BETA_REGION = "failure-domain.beta.kubernetes.io/region"
APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOSTNAME}
        ]
    }
}
ONE_AT_A_TIME = budget("web", maxUnavailable=1)


@dataclass
class Scene:
    objects: list
    # One node for each, named n1, n2 and so on.
    zones: str = "aa"
    node_labels: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    # The fields of the group's definition. With None, new nodes are copies of the old ones.
    definition: dict | None = None
    # Whether the group is deleted, once one like it is there, and not upgraded.
    is_replaced: bool = False

    @property
    def nodes(self):
        return [node(f"n{i}", zone, labels=self.node_labels) for i, zone in enumerate(self.zones, 1)]


@dataclass(frozen=True)
class Case:
    name: str
    # Cases with the same one are rehearsed together.
    cluster: str
    scene: Callable[[bool], Scene]
    effects: frozenset[str]
    # What a finding's cause must name.
    names: str
    warning: str | None


CASES = []


def case(cluster, *effects, names="", warning=None):
    def add(scene):
        name = scene.__name__.replace("_", "-")
        CASES.append(Case(name, cluster, scene, frozenset(effects), names, warning))
        return scene

    return add


def starting_in(seconds):
    return {"kube-rehearsal/start-seconds": str(seconds)}


def members(name, pinned_by, places, source):
    """A StatefulSet with a pod on n1, n2 and so on, each with a volume that is tied to its place."""
    size = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    claim = {**size, "resources": {"requests": {"storage": "1Gi"}}}
    templates = [{"metadata": {"name": "data"}, "spec": claim}]
    owner = workload(name, len(places), kind="StatefulSet", spec={"volumeClaimTemplates": templates})
    objects = [owner]
    for index, place in enumerate(places):
        data = f"data-{name}-{index}"
        term = {"matchExpressions": [{"key": pinned_by, "operator": "In", "values": [place]}]}
        volume = {
            **size,
            **source,
            "capacity": {"storage": "1Gi"},
            "claimRef": {"namespace": "shop", "name": data},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }
        identity = {"statefulset.kubernetes.io/pod-name": f"{name}-{index}"}
        member = pod(f"{name}-{index}", f"n{index + 1}", owner=owner, labels=identity)
        member["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": data}}]
        objects += [
            make("PersistentVolume", data, spec=volume),
            make("PersistentVolumeClaim", data, spec={**claim, "volumeName": data}),
            member,
        ]
    return objects


@case("budgets", "blocked", names="web-budget")
def pdb_min_equals_replicas(fixed):
    return Scene([*placed("web", ["n1", "n2"]), budget("web", minAvailable=1 if fixed else 2)])


@case("budgets", "blocked", names="web-budget")
def pdb_percent_rounding(fixed):
    nodes = ["n1", "n2", "n3"] if fixed else ["n1", "n2"]
    return Scene([*placed("web", nodes), budget("web", minAvailable="66%")], "aaa")


@case("budgets", "blocked", names="second-budget")
def pdb_overlap(fixed):
    second = [] if fixed else [budget("web", "second-budget", maxUnavailable=1)]
    return Scene([*placed("web", ["n1", "n1", "n2"]), ONE_AT_A_TIME, *second])


@case("budgets", "blocked", names="web-budget")
def pdb_crashloop(fixed):
    policy = "AlwaysAllow" if fixed else "IfHealthyBudget"
    rule = budget("web", maxUnavailable=1, unhealthyPodEvictionPolicy=policy)
    return Scene([*placed("web", ["n1", "n2"], failing=2), rule])


@case("budgets", "outage", warning="idle-budget")
def pdb_selects_nothing(fixed):
    return Scene([*placed("web", ["n1", "n1"]), budget("web" if fixed else "website", maxUnavailable=1)])


@case("budgets", "blocked", names="web-budget")
def hpa_floor_meets_pdb(fixed):
    web = workload("web")
    del web["spec"]["replicas"]
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "minReplicas": 2 if fixed else 1, "maxReplicas": 4}
    autoscaler = make("HorizontalPodAutoscaler", "web", api_version="autoscaling/v2", spec=spec)
    return Scene([web, autoscaler, budget("web", minAvailable=1)])


@case("budgets", "quorum-loss")
def pdb_weaker_than_quorum(fixed):
    voters = placed("web", ["n1", "n1", "n2"], annotations={"kube-rehearsal/quorum": "2"})
    return Scene([*voters, budget("web", minAvailable=2 if fixed else 1)])


@case("pods", "blocked", names="web-budget")
def spread_counts_cordoned_node(fixed):
    spread = {
        "maxSkew": 1,
        "topologyKey": HOSTNAME,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
        "nodeTaintsPolicy": "Honor" if fixed else "Ignore",
    }
    web = placed("web", ["n1", "n2", "n3"] * 2, topologySpreadConstraints=[spread])
    return Scene([*web, ONE_AT_A_TIME], "aaa")


@case("pods", "outage")
def dns_replicas_on_one_node(fixed):
    return Scene([*placed("web", ["n1", "n1"]), *([ONE_AT_A_TIME] if fixed else [])])


@case("pods", "outage", "stranded", names="policy.example.invalid")
def webhook_backend_evicted(fixed):
    webhook = {
        "name": "policy.example.invalid",
        "clientConfig": {"service": {"namespace": "shop", "name": "web"}},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}},
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    policy = make("ValidatingWebhookConfiguration", "policy", webhooks=[webhook])
    return Scene([*placed("web", ["n1", "n1"]), service("web"), policy, *([ONE_AT_A_TIME] if fixed else [])])


@case("pods", "blocked")
def bare_pod(fixed):
    bare = [pod(f"web-{i}", f"n{i + 1}", labels={"app": "web"}) for i in (0, 1)]
    return Scene([*(placed("web", ["n1", "n2"]) if fixed else bare), budget("web", minAvailable=1)])


@case("pods", "blocked", names="grace period")
def grace_longer_than_drain(fixed):
    stop = {"kube-rehearsal/stop-seconds": "10" if fixed else "600"}
    web = placed("web", ["n1", "n2"], annotations=stop, terminationGracePeriodSeconds=600)
    return Scene([*web, ONE_AT_A_TIME], settings={"drain-timeout": 300})


@case("pods", warning="empty-dir")
def emptydir(fixed):
    volume = {"name": "data", **({"configMap": {"name": "data"}} if fixed else {"emptyDir": {}})}
    mounts = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    return Scene([*placed("web", ["n1", "n2"], volumes=[volume], container=mounts), ONE_AT_A_TIME])


@case("new-nodes", "stranded")
def zonal_pv_no_node(fixed):
    disks = members("zonal", ZONE, "abc", {"csi": {"driver": "disk.example", "volumeHandle": "disk"}})
    zones = ["a", "b", "c"] if fixed else ["a", "b"]
    return Scene(disks, "abc", settings={"strategy": "surge"}, definition={"zones": zones})


@case("new-nodes", "data-loss", "outage", "stranded")
def local_pv_node_gone(fixed):
    disks = members("local", HOSTNAME, ["n1", "n2", "n3"], {"local": {"path": "/data"}})
    return Scene(disks, "aaa", settings={"strategy": "in-place" if fixed else "surge"})


def selecting(selector, *, old, new):
    web = placed("web", ["n1", "n2"], nodeSelector=selector, affinity=APART)
    return Scene(web, node_labels=old, settings={"strategy": "surge"}, definition={"labels": new})


@case("new-nodes", "outage", "stranded", names="tier=web")
def hand_set_labels_lost(fixed):
    tier = {"tier": "web"}
    return selecting(tier, old=tier, new=tier if fixed else {})


@case("new-nodes", "outage", "stranded", names="node-role.kubernetes.io/router")
def role_label_removed(fixed):
    former, present = {"node-role.kubernetes.io/router": "true"}, {"node-role.kubernetes.io/edge": "true"}
    return selecting(present if fixed else former, old=former | present, new=present)


@case("new-nodes", "outage", "stranded", names=BETA_REGION)
def deprecated_zone_label(fixed):
    former, present = {BETA_REGION: "west"}, {"topology.kubernetes.io/region": "west"}
    return selecting(present if fixed else former, old=former | present, new=present)


@case("providers", "blocked", names="keep landing on the cordoned node")
def tolerate_all_returns(fixed):
    # The preference stands for the emptied node's appeal, which alone would leave the outcome to chance.
    first = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["n1"]}]}
    drawn = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": first}]}
    tolerations = [] if fixed else [{"operator": "Exists"}]
    web = placed("web", ["n1", "n2"], tolerations=tolerations, affinity={"nodeAffinity": drawn})
    return Scene([*web, ONE_AT_A_TIME], settings={"provider": "eks"})


@case("providers", "outage")
def no_pdb_weak_readiness(fixed):
    web = placed("web", ["n1", "n2"], annotations=starting_in(600))
    return Scene([*web, *([ONE_AT_A_TIME] if fixed else [])], settings={"provider": "gke"})


@case("providers", "blocked", names="cordoned")
def all_cordoned_few_new(fixed):
    settings = {"provider": "eks", "minimal": not fixed}
    return Scene([*placed("web", ["n1", "n1", "n2"]), ONE_AT_A_TIME], settings=settings)


@case("providers", warning="cordon-empties-balancer")
def cordon_all_empties_lb(fixed):
    ingress = service("web", type="LoadBalancer", externalTrafficPolicy="Cluster" if fixed else "Local")
    return Scene([*placed("web", ["n1", "n2"]), ONE_AT_A_TIME, ingress], settings={"strategy": "blue-green"})


@case("deletion", "outage")
def terraform_replaces_group(fixed):
    web = placed("web", ["n1", "n2", "n3"], annotations=starting_in(60))
    objects = [*web, *([ONE_AT_A_TIME] if fixed else [])]
    return Scene(objects, "aaa", settings={"provider": "eks"}, is_replaced=True)
