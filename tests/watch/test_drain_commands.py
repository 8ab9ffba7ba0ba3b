"""The command that would free a stuck drain: which one is chosen, and that it works when it is pasted."""

import subprocess
from dataclasses import replace

import pytest
from watch.child import until
from watch.foreign_cluster import CONTEXT, ForeignCluster
from watch.histories import STRICT_BUDGET, WatchScript

from kube_rehearsal.checks.analysis.availability import Availability, availabilities
from kube_rehearsal.history.facts import budget_fact
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.model.events import Held, PdbStatus, Refusal
from kube_rehearsal.model.known_images import ImageFacts
from kube_rehearsal.model.workloads import Workload
from kube_rehearsal.report.drain_commands import Kubectl, one_line, remedy_for, shell_lines
from support.objects import budget, make, pod_spec, workload

PREFIX = "kubectl --context prod -n shop "


def remedy(replicas=1, refusal=Refusal.BUDGET, *, pdb=STRICT_BUDGET, image=None, held=None, **options):
    script = WatchScript()
    web = script.workload("web", *["n1"] * replicas, **options)
    script.survey(web, image=image or ImageFacts())
    script.begin()
    hold = Held(0, "shop/web-0", web, "n1", refusal, budgets=(pdb,), **(held or {}))
    found = remedy_for(hold, availabilities(script.events)[web], Kubectl("prod"))
    return one_line(found.command).removeprefix(PREFIX), found.effect


def pdb(rule, expected, healthy, needed, **fields):
    return PdbStatus("the-budget", rule, "app=web", expected, healthy, needed, **fields)


@pytest.mark.parametrize(
    ("replicas", "status", "wanted"),
    [
        (1, STRICT_BUDGET, 2),
        (2, pdb("minAvailable: 3", 2, 2, 3), 4),
        (2, pdb("minAvailable: 66%", 2, 2, 2), 3),
        # Another workload has two pods under the same budget.
        (1, pdb("minAvailable: 3", 3, 3, 3), 2),
    ],
)
def test_scales_up_where_that_lets_a_pod_go(replicas, status, wanted):
    command, effect = remedy(replicas, pdb=status)
    assert command == f"scale deployment/web --current-replicas={replicas} --replicas={wanted}"
    assert "keeps it up" in effect


@pytest.mark.parametrize(
    "options",
    [
        {"pdb": pdb("maxUnavailable: 0", 1, 1, 1)},
        {"pdb": pdb("minAvailable: 100%", 1, 1, 1)},
        {"volumes": ("disk",)},
        {"image": ImageFacts(needs_majority=True)},
        {"owner": "an-operators-resource"},
    ],
)
def test_loosens_the_budget_where_more_replicas_do_not_help_and_says_what_goes_down(options):
    command, effect = remedy(**options)
    assert command.startswith("""patch pdb the-budget --type=merge -p '{"spec":{"minAvailable":0""")
    assert "This takes shop/web down until a new pod is ready." in effect


def test_says_that_a_workload_goes_down_when_it_falls_below_its_min_ready():
    status = pdb("maxUnavailable: 0", 3, 3, 3)
    assert remedy(3, pdb=status)[1].endswith("This leaves shop/web with 2 ready pods.")
    assert "takes shop/web down" in remedy(3, pdb=status, floor=3)[1]


def test_leaves_an_operators_budget_alone_and_gives_its_advice_first():
    command, effect = remedy(pdb=replace(STRICT_BUDGET, holds="It keeps the primary", fix="Add an instance."))
    assert command == "delete pod web-0"
    assert effect.startswith("Add an instance. As a last resort")


def test_a_pod_without_a_controller_is_said_to_be_lost():
    assert "for good" in remedy(refusal=Refusal.NO_CONTROLLER, kind="Pod")[1]


@pytest.mark.parametrize(
    "context", ["prod", "a b'c; $(echo x) `y` \\ \"", "x\x1b[2J\n'é\\", "arn:aws:" + "x" * 90]
)
def test_a_shell_reads_the_same_words_at_every_width(context):
    command = Kubectl(context, "my dir/config").on_pod("patch", f"shop/{'p' * 63}", "-p", '{"a":{"b":null}}')
    broken = [shell_lines(command, width, "    ") for width in range(30, 201)]
    for width, lines in enumerate(broken, 30):
        assert all(len(each) <= width and each.isprintable() for each in lines)
        assert all(each.endswith("\\") for each in lines[:-1])
    script = "\n".join(["kubectl() { printf '%s\\0' kubectl \"$@\"; }", *map("\n".join, broken)])
    said = subprocess.run(["bash"], input=script.encode(), capture_output=True, check=True).stdout
    assert said.decode().split("\0")[:-1] == [*command] * len(broken)


class _Shop:
    """Plants one reason after another for a pod to stay, and pastes the command that is given for it."""

    def __init__(self, cluster):
        self.cluster, self.client = cluster, cluster.client

    def pods(self, app):
        return [each for each in self.client.list("Pod")["items"] if each["metadata"]["labels"]["app"] == app]

    def get(self, name):
        return next(
            (each for each in self.client.list("Pod")["items"] if each["metadata"]["name"] == name), None
        )

    def name(self, app):
        return self.cluster.kubelet.serving(app)[0]["metadata"]["name"]

    def budget(self, app):
        return budget_fact(self.client.get("PodDisruptionBudget", f"shop/{app}-budget"))

    def evicts(self, name):
        try:
            self.client.evict(self.get(name))
        except ApiError:
            return False
        return True

    def paste(self, app, name, refusal, *, kind="Deployment", node="n1", **fields):
        owner = Workload(f"shop/{app}", kind, f"shop/{app}")
        avail = Availability(owner, len(self.pods(app)), ready=len(self.cluster.kubelet.serving(app)))
        hold = Held(0, f"shop/{name}", owner, node, refusal, **fields)
        command = remedy_for(hold, avail, Kubectl(CONTEXT)).command
        self.cluster.shell("\n".join(shell_lines(command, 40, "    ")))
        return command

    def frees_from_its_budget(self, app, name, verb, **fields):
        assert not self.evicts(name), app
        assert verb in self.paste(app, name, Refusal.BUDGET, budgets=(self.budget(app),), **fields)
        until(lambda: self.evicts(name), lambda: f"{self.budget(app)} still holds {name}")

    def is_freed(self, app, name, refusal, **fields):
        assert self.get(name), app
        self.paste(app, name, refusal, **fields)
        until(lambda: not self.get(name), lambda: f"{name} is still there")


@pytest.mark.cluster
@pytest.mark.long
def test_each_command_frees_its_pod_on_a_real_api_server(tmp_path):
    def bare(name, app=None, **spec):
        return make("Pod", name, labels={"app": app or name}, spec=pod_spec(**{"nodeName": "n1"} | spec))

    with ForeignCluster(tmp_path) as cluster:
        shop, kubelet = _Shop(cluster), cluster.kubelet
        cluster.add_node("n1")
        cluster.create(
            *(workload("number", 2), budget("number", minAvailable=2)),
            *(workload("share", 2), budget("share", minAvailable="66%")),
            *(workload("none", 2), budget("none", maxUnavailable=0)),
            *(workload("short", 3), budget("short", maxUnavailable=1)),
            *(workload("crashes"), budget("crashes", minAvailable=1)),
            *(workload("twice"), budget("twice", maxUnavailable=1)),
            *map(workload, ("operated", "finalized", "hangs", "slow", "spared")),
        )
        cluster.create(bare("alone"), bare("uncounted"), budget("uncounted", maxUnavailable=1), settle=False)
        # A pod's change has only one of its budgets recounted, so a second one might never have settled.
        cluster.create(budget("twice", "other", minAvailable=0), settle=False)
        cluster.add_node("n2")
        cluster.create(bare("stranded", nodeName="n2"), settle=False)
        until(lambda: all(map(kubelet.serving, ("alone", "uncounted", "stranded"))), lambda: "No bare pods")
        kubelet.stop_seconds |= dict.fromkeys(("stranded", "hangs", "slow"), 3600)

        # The garbage collector looks every 20 seconds, so this one is started first and checked last.
        assert shop.evicts("stranded")
        down = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        cluster.client.patch(cluster.client.get("Node", "n2"), down, "status")
        shop.paste("stranded", "stranded", Refusal.DEAD_NODE, node="n2")

        shop.frees_from_its_budget("number", shop.name("number"), "scale")
        shop.frees_from_its_budget("share", shop.name("share"), "scale")
        shop.frees_from_its_budget("none", shop.name("none"), "patch")
        shop.frees_from_its_budget("uncounted", "uncounted", "patch", kind="Pod")
        failing = shop.name("short"), shop.name("crashes")
        kubelet.crashing |= set(failing)
        until(
            lambda: (shop.budget("short").healthy, shop.budget("crashes").healthy) == (2, 0),
            lambda: "No crash",
        )
        shop.frees_from_its_budget("short", shop.name("short"), "patch")
        shop.frees_from_its_budget("crashes", failing[1], "patch", pod_ready=False)

        assert not shop.evicts(shop.name("twice"))
        shop.is_freed("twice", shop.name("twice"), Refusal.OVERLAPPING_BUDGETS)
        shop.is_freed("alone", "alone", Refusal.NO_CONTROLLER, kind="Pod")
        shop.is_freed("operated", shop.name("operated"), Refusal.OPERATOR)

        name = shop.name("finalized")
        cluster.client.patch(shop.get(name), {"metadata": {"finalizers": ["example.com/keep"]}})
        assert shop.evicts(name)
        until(
            lambda: shop.get(name)["metadata"]["deletionGracePeriodSeconds"] == 0, lambda: "It did not stop"
        )
        shop.is_freed("finalized", name, Refusal.FINALIZER, detail="example.com/keep")

        name = shop.name("hangs")
        assert shop.evicts(name)
        shop.is_freed("hangs", name, Refusal.FINALIZER)

        name = shop.name("slow")
        assert shop.evicts(name)
        shop.paste("slow", name, Refusal.SLOW, detail="30")
        assert shop.get(name)["metadata"]["deletionGracePeriodSeconds"] == 1

        name, label = shop.name("spared"), "cluster.x-k8s.io/drain"
        mark = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}
        cluster.client.patch(shop.get(name), {"metadata": mark | {"labels": {label: "wait-completed"}}})
        cluster.client.patch(cluster.client.get("Node", "n1"), {"metadata": mark})
        for kind in ("Deployment", "Node"):
            shop.paste(
                "spared", name, Refusal.SPARED, kind=kind, detail="the annotation karpenter.sh/do-not-disrupt"
            )
        shop.paste("spared", name, Refusal.SPARED, detail=f"the label {label}=wait-completed")
        for body in (shop.get(name), cluster.client.get("Node", "n1")):
            assert "karpenter.sh/do-not-disrupt" not in body["metadata"].get("annotations", {})
        assert label not in shop.get(name)["metadata"]["labels"]

        until(lambda: not shop.get("stranded"), lambda: "The pod of the dead node is still there")
