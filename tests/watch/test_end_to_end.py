"""The real `rehearse watch` follows a cluster that someone else upgrades with the real `kubectl drain`.

Times are compared with those at which the API server did or showed something, so a slow cluster changes none.
A limit on their difference grows by as long as the machine is seen to have held anyone up.
"""

import itertools
import json
import math
import re
import signal
import time
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

import pytest
from cli.command import Project, feature
from snapshot.planted import MARKER, NUMBER, encoded
from watch.child import Child, until
from watch.foreign_cluster import CONTEXT, WATCHER, ForeignCluster, app, healthy_shop
from watch.foreign_kubelet import app_of

from kube_rehearsal.engines.embedded.sandbox import LoopbackServer
from kube_rehearsal.model.events import NodeChanged
from kube_rehearsal.run.store.journal import read_journals
from support.markers import holds, places_of
from support.objects import budget, make, service

pytestmark = pytest.mark.cluster
PASSWORD = "pr0be-passw0rd"


@dataclass
class Watch:
    """One run of the command, in a folder of its own."""

    project: Project
    child: Child

    @classmethod
    def start(cls, cluster, folder, *arguments):
        project = Project(folder)
        project.out = folder / "reports/watch"
        return cls(project, cluster.watch(project, *arguments))

    def begun(self):
        """Waits until it follows the cluster, and returns since when."""
        return self.child.await_line("Progress:").at

    def ended(self, status):
        """Waits until it has ended with this status, and returns its result."""
        assert self.child.wait() == status, self.child.output
        assert "Traceback" not in self.child.output
        return self.project.result()


def findings(result):
    return {(each["effect"], each["workload"]) for each in result["findings"]}


def down_seconds(result, workload):
    [summary] = [each for each in result["workloads"] if each["workload"] == workload]
    return summary["down_seconds"]


def unseen_spans(result):
    """Returns the start and the end of each unseen time since the epoch, widened by a moment."""
    starts = [(result["watch"]["started"] + it["at"], it["seconds"]) for it in result["watch"]["unseen"]]
    return [(start - 0.25, start + seconds + 0.25) for start, seconds in starts]


def covers(spans, *moments):
    return any(start <= min(moments) and max(moments) <= end for start, end in spans)


def held_up(cluster, result, start, end):
    """Returns by how much a busy machine may have delayed the watcher or the kubelet in this time."""
    unseen = sum(last - first for first, last in unseen_spans(result) if first <= end and start <= last)
    return unseen + 2 * cluster.kubelet.longest_turn(start, end)


def set_up(cluster, *objects):
    """Each of two nodes gets a pod of web. Both end up on n2, whose drain must then wait for the budget."""
    for name in ("n1", "n2"):
        cluster.add_node(name)
    cluster.create(*healthy_shop(replicas=2), *objects)
    cluster.kubelet.start_seconds |= {"web": 3, "cart": 4}


def upgrade_control_plane(cluster, *watches):
    """Returns from when until when no API server ran, once each watch has found the new one."""
    # In a real cluster some lease has always just changed, so no watch can resume from the new cache.
    cluster.client.create(make("Namespace", "just-changed"))
    away = cluster.restart_api_server(34, down_seconds=1)
    for each in watches:
        each.child.await_line("Contact is back", after=away[1])
        each.child.await_line("control plane is on v1.34")
    return away


def refusals(cluster, workload):
    """Returns when the API server refused to evict a pod of the workload."""
    return [
        each["at"]
        for each in cluster.audited()
        if each.get("objectRef", {}).get("subresource") == "eviction"
        and each["objectRef"]["name"].startswith(f"{workload}-")
        and each.get("responseStatus", {}).get("code") == 429
    ]


def shop_front(logins):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.add(self.headers["Authorization"])
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    return closing(LoopbackServer(Handler))


def test_it_names_the_blocker_times_the_outage_only_reads_and_keeps_no_secret(tmp_path):
    logins = set()
    with ForeignCluster(tmp_path / "cluster") as cluster, shop_front(logins) as front:
        blocker = app("ledger", prefers="n2"), budget("ledger", minAvailable=1)
        set_up(cluster, *blocker, app("cart", prefers="n2"), service("cart"))
        [ledger] = [each["metadata"]["name"] for each in cluster.pods_on("n2") if app_of(each) == "ledger"]
        probe = f"shop/web=http://me:{PASSWORD}@127.0.0.1:{front.server_port}/healthz?key={MARKER}"
        watch = Watch.start(cluster, tmp_path / "user", "--until=1.34", f"--probe={probe}")
        begun = watch.begun()
        away = upgrade_control_plane(cluster, watch)
        back = time.time()
        cluster.upgrade_node("n1")

        drain = cluster.drain("n2")
        named = watch.child.await_line("STUCK", "n2", ledger, "ledger-budget")
        command = watch.child.await_line(f"kubectl --context {CONTEXT}", "ledger", after=named.at)
        stuck = until(lambda: refusals(cluster, "ledger"), lambda: drain.output)[0]
        assert drain.is_running
        cluster.shell(command.text)
        assert drain.wait() == 0, drain.output
        watch.child.await_line("FREED", ledger)
        assert watch.child.is_running, "n2 is not upgraded yet"
        cluster.upgrade_kubelet("n2")
        result = watch.ended(1)

        [(went_down, came_back)] = cluster.kubelet.outages("cart")
        error = down_seconds(result, "shop/cart") - (came_back - went_down)
        print(f"It named the blocker after {command.at - stuck:.2f} s. The outage was off by {error:+.3f} s.")
        assert named.at > back
        assert command.at - stuck <= 5 + held_up(cluster, result, *sorted((stuck, command.at)))
        assert abs(error) <= 1 + held_up(cluster, result, went_down, came_back)
        assert findings(result) == {("blocked", "shop/ledger"), ("outage", "shop/cart")}
        assert refusals(cluster, "web"), "the drain had to wait for web too"
        assert watch.child.lines_with("STUCK", "web") == watch.child.lines_with("DOWN", "web") == []
        assert result["watch"]["ended_by"] == "reached"
        assert {each["holds"] for each in result["watch"]["end_checks"]} == {True}
        [traffic] = result["traffic"]
        assert (traffic["requests"] > 0, traffic["failed"]) == (True, 0)
        assert {"summary.md", "junit.xml", "allure-results"} <= {
            it.name for it in watch.project.out.iterdir()
        }

        assert covers(unseen_spans(result), away[1])

        requests = [each for each in cluster.audited() if each["user"]["username"] == WATCHER]
        assert {each["verb"] for each in requests} == {"get", "list", "watch"}
        assert not [each for each in requests if "/secrets" in each["requestURI"]]
        check_lists(requests, begun, unseen_spans(result))
        check_watches(requests, away[0], [(0, begun), *unseen_spans(result)])

        planted = cluster.kubectl("get", "pods,secrets", "--namespace=shop", "--output=json").encode()
        assert holds(planted, MARKER)
        assert logins == {f"Basic {encoded(f'me:{PASSWORD}')}"}
        for secret in (MARKER, str(NUMBER), cluster.token, PASSWORD):
            assert not holds(watch.child.output.encode(), secret), secret
            assert places_of(secret, watch.project.folder) == [], secret


def check_lists(requests, begun, unseen):
    """Each kind is listed once at the start, and again only while contact is lost."""
    lists = [each for each in requests if (each["verb"], each["stage"]) == ("list", "RequestReceived")]
    assert set(Counter(each["requestURI"] for each in lists if each["at"] < begun).values()) == {1}
    again = [each for each in lists if each["at"] >= begun]
    assert again
    assert [each for each in again if not covers(unseen, each["at"])] == []


def check_watches(requests, killed, unseen):
    """A kind has one watch at a time. The server may take any time to notice that one was given up."""
    ends = {each["auditID"]: each["at"] for each in requests if each["stage"] == "ResponseComplete"}
    spans = defaultdict(list)
    for each in requests:
        if (each["verb"], each["stage"]) == ("watch", "ResponseStarted"):
            end = ends.get(each["auditID"], killed if each["at"] < killed else math.inf)
            spans[each["objectRef"]["resource"]].append((each["at"], end))
    assert spans.keys() >= {"nodes", "pods", "poddisruptionbudgets"}
    for kind, own in spans.items():
        early = [start for (_, end), (start, _) in itertools.pairwise(own) if start + 1 < end]
        assert all(covers(unseen, each) for each in early), (kind, own)


@pytest.mark.long
def test_the_upgrade_is_compared_with_its_rehearsal_and_improves_the_next(tmp_path):
    project = Project(tmp_path / "user")

    def rehearse(out, *flags):
        flags = ("--to=1.34", "--strategy=in-place", "--orders=1", f"--out={out}", *flags)
        ran = project.rehearse("upgrade", "snapshot.json", *flags)
        assert ran.returncode == 1, ran.stdout + ran.stderr
        return json.loads((project.folder / out / "result.json").read_text())

    with ForeignCluster(tmp_path / "cluster") as cluster:
        set_up(cluster, app("cart", prefers="n2"), app("ledger", 2), budget("ledger", minAvailable=2))
        live = f"--kubeconfig={cluster.kubeconfig}", f"--context={CONTEXT}"
        taken = project.rehearse("snapshot", *live, "--output=snapshot.json")
        assert taken.returncode == 0, taken.stderr
        predicted = rehearse("rehearsed")
        # The team takes the advice on the budget, and also deploys something that was not rehearsed.
        cluster.kubectl(
            "patch", "pdb/ledger-budget", "--namespace=shop", '--patch={"spec":{"minAvailable":1}}'
        )
        cluster.create(app("mail", prefers="n2"))
        cluster.kubelet.start_seconds["mail"] = 2
        watch = Watch.start(cluster, project.folder, "--expect=rehearsed", "--until=1.34")
        watch.begun()
        upgrade_control_plane(cluster, watch)
        for name in ("n1", "n2"):
            cluster.upgrade_node(name)
        result = watch.ended(1)

    changed = " ".join(each["message"] for each in result["watch"]["concerns"] if each["type"] == "change")
    assert set(re.findall(r"shop/\w+", changed)) == {"shop/ledger", "shop/mail"}
    comparison = result["watch"]["against_rehearsal"]
    compared = {(each["effect"], each["workload"]): each for each in comparison["findings"]}
    assert {key: each["match"] for key, each in compared.items()} == {
        ("outage", "shop/cart"): "predicted and seen",
        ("blocked", "shop/ledger"): "predicted and not seen",
        ("outage", "shop/mail"): "seen and not predicted",
    }
    cart, seen = compared["outage", "shop/cart"], down_seconds(result, "shop/cart")
    before = down_seconds(predicted, "shop/cart")
    assert (cart["predicted_seconds"], cart["seen_seconds"]) == pytest.approx((before, seen), abs=0.01)
    summary = (watch.project.out / "summary.md").read_text().lower()
    assert all(each["match"] in summary for each in compared.values())

    # In the snapshot, cart had started at once. In the upgrade it took four seconds.
    again = rehearse("again", "--config=reports/watch/measured.toml")
    assert abs(down_seconds(again, "shop/cart") - seen) < abs(before - seen)

    steps = 'Given the cluster in "snapshot.json"\nWhen the cluster is upgraded to 1.34\n'
    claims = {name: f'{steps}Then "shop/{name}" was available throughout' for name in ("web", "cart")}
    project.write("claims.feature", feature(**claims))
    ran = project.rehearse("run", "rehearsed/upgrade.feature", "claims.feature", "--watched=reports/watch")
    # Only the real upgrade had mail.
    assert (ran.returncode, "shop/mail" in ran.stdout) == (1, True), ran.stdout + ran.stderr
    assert project.junit() == {"The upgrade is safe": ["failure"], "web": [], "cart": ["failure"]}


@dataclass(frozen=True)
class HarmlessUpgrade:
    cluster: ForeignCluster
    steady: Watch
    # This one was killed between the two nodes, and the next was stopped for the whole drain of the second.
    killed: Watch
    asleep: Watch
    sleep: tuple[float, float]


def has_journaled_upgrade(watch, node):
    events = [each for journal in read_journals(watch.project.out) for each in journal.events]
    return any(isinstance(it, NodeChanged) and (it.node, it.version[:5]) == (node, "v1.34") for it in events)


@pytest.fixture(scope="module")
def harmless(tmp_path_factory):
    """Three commands have watched one upgrade. A test that plants a fault here takes it out again."""
    with ForeignCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        set_up(cluster)
        watches = [Watch.start(cluster, tmp_path_factory.mktemp("user"), "--until=1.34") for _ in range(3)]
        _, killed, asleep = (each.child for each in watches)
        for each in watches:
            each.begun()
        upgrade_control_plane(cluster, *watches)
        cluster.upgrade_node("n1")
        for each in watches:
            each.child.await_line("n1 is upgraded")
        # The journal is written a moment after the line.
        until(lambda: has_journaled_upgrade(watches[1], "n1"), lambda: "The journal lacks the upgrade of n1")
        killed.end(signal.SIGKILL)
        asleep.send(signal.SIGSTOP)
        slept = time.time()
        cluster.upgrade_node("n2")
        woke = time.time()
        asleep.send(signal.SIGCONT)
        for each in watches:
            each.child.wait()
        yield HarmlessUpgrade(cluster, *watches, (slept, woke))


def test_a_restart_of_the_api_server_leaves_it_safe(harmless):
    result = harmless.steady.ended(0)
    assert (result["verdict"], result["findings"]) == ("safe", [])
    assert result["watch"]["unseen_seconds"] >= 1
    assert harmless.steady.child.lines_with("STUCK") == []


def test_a_drain_that_it_slept_through_is_not_called_safe(harmless):
    result = harmless.asleep.ended(3)
    assert (result["verdict"], result["findings"]) == ("unknown", [])
    assert any("shop/web" in each for each in result["errors"]), result["errors"]
    assert covers(unseen_spans(result), *harmless.sleep)


def test_what_was_recorded_survives_a_kill(harmless):
    project = harmless.killed.project
    ran = project.rehearse("report", project.out)
    assert ran.returncode == 0, ran.stderr
    result = project.result()
    assert (result["verdict"], result["watch"]["ended_by"]) == ("unknown", None)
    versions = {each["node"]: each["last_version"][:5] for each in result["watch"]["nodes"]}
    assert versions["n1"] == "v1.34"
    assert versions.get("n2", "v1.33") == "v1.33"
    assert places_of(MARKER, project.folder) == []


def test_preflight_says_go_until_a_budget_allows_nothing_and_a_pod_crashes(harmless, tmp_path):
    cluster = harmless.cluster
    go = Watch.start(cluster, tmp_path, "--preflight").child
    assert go.wait() == 0, go.output
    assert re.search(r"(?<!NO-)\bGO\b", go.output)
    cluster.create(app("ledger", prefers="n2"), budget("ledger", minAvailable=1), app("mail", prefers="n2"))
    mail = cluster.kubelet.serving("mail")[0]["metadata"]["name"]
    cluster.kubelet.crashing.add(mail)
    until(lambda: not cluster.kubelet.serving("mail"), lambda: "mail does not crash")
    no_go = Watch.start(cluster, tmp_path, "--preflight").child
    assert no_go.wait() == 1, no_go.output
    assert all(each in no_go.output for each in ("NO-GO", "ledger-budget", "mail")), no_go.output
    assert "web-budget" not in no_go.output
    assert MARKER not in no_go.output
    cluster.kubectl("delete", "--namespace=shop", "deploy/ledger", "deploy/mail", "pdb/ledger-budget")


def test_a_replacement_that_stays_pending_is_named_and_ctrl_c_reports_it(harmless, tmp_path):
    cluster = harmless.cluster
    pinned = app("search", 2, nodeSelector={"kubernetes.io/hostname": "n1"})
    cluster.create(pinned, budget("search", maxUnavailable=1))
    watch = Watch.start(cluster, tmp_path)
    watch.begun()
    drain = cluster.drain("n1")
    watch.child.await_line("STUCK", "n1", "search-budget")
    pods = [each for each in cluster.client.list("Pod", "shop")["items"] if app_of(each) == "search"]
    [pending] = [each["metadata"]["name"] for each in pods if "nodeName" not in each["spec"]]
    watch.child.await_line(pending, "Pending")
    assert drain.is_running
    watch.child.send(signal.SIGINT)
    result = watch.ended(1)
    assert (result["verdict"], result["watch"]["ended_by"]) == ("blocked", "interrupted")
    assert findings(result) == {("blocked", "shop/search")}
    drain.end(signal.SIGKILL)
    cluster.kubectl("delete", "--namespace=shop", "deploy/search", "pdb/search-budget")
    cluster.uncordon("n1")
    cluster.settle()
