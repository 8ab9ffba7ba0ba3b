"""Hand-built histories of `rehearse watch`, in the order that the watcher records them.

script = WatchScript()
web = script.workload("web", "n1", "n2")
script.begin()
script.upgrade_everything()
script.end()
script.result(), script.record(), script.events
"""

from dataclasses import replace

from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.checks.whole_run import judge_run
from kube_rehearsal.history.record import RehearsalRecord, RunFacts, RunRecord
from kube_rehearsal.model.events import (
    ContactLost,
    ControlPlaneIsSelfManaged,
    ControlPlaneNodeChanged,
    Described,
    DrainBegan,
    DrainBlocked,
    DrainFreed,
    DrainHeld,
    Held,
    HistoryGap,
    NodesAreReal,
    PdbStatus,
    PreflightChecked,
    Probed,
    Refusal,
    Requested,
    ServiceProbed,
    Unseen,
    WatchEnded,
    Watching,
)
from kube_rehearsal.model.watching import LIVE_CLUSTER, WatchEnding
from support.histories import Script

# 2026-09-21 at 09:00:00 UTC.
START = 1_789_981_200
OLD, NEW = "v1.33.5-eks-113cf36", "v1.34.2-eks-1a2b3c"
API = "API server"
TITLE = "Upgrade of prod from 1.33 to 1.34"
STRICT_BUDGET = PdbStatus("the-budget", "minAvailable: 1", "app=x", expected=1, healthy=1, needed=1)


class WatchScript(Script):
    """Starts with the nodes n1, n2 and n3 on OLD. `wait` probes the API and each --probe once a second."""

    def __init__(self, *, to="1.34", self_managed=False, nodes=("n1", "n2", "n3"), provider="kubectl"):
        super().__init__()
        self.events.clear()
        self._nodes.clear()
        self.add(Watching, "prod", START)
        self.add(NodesAreReal)
        upgrade = {"from": "1.33", "engine": LIVE_CLUSTER, "provider": provider}
        self.add(Described, upgrade | ({"to": to} if to else {}))
        if self_managed:
            self.add(ControlPlaneIsSelfManaged)
        for name in nodes:
            self.node(name, version=OLD)
        # What each --probe, and under None the API, answers. An empty error is a good answer.
        self._errors = {None: ""}
        self._api, self._held = OLD, {}

    def begin(self, *concerns):
        self.add(ControlPlaneNodeChanged, API, self._api, True)
        self.add(PreflightChecked, concerns)
        super().begin()

    def wait(self, seconds):
        for tick in range(int(self.now) + 1, int(self.now + seconds) + 1):
            for name, error in self._errors.items():
                self.events.append(Requested(tick, name, True, error) if name else Probed(tick, True, error))
        self.now += seconds

    def probe(self, name, url="https://shop.example/healthz", error=""):
        self.add(ServiceProbed, name, f"GET {url}", own_images=True, per_second=1)
        self._errors[name] = error

    def fail(self, name, seconds, error="HTTP 502"):
        """The --probe of this name, or with None the API, fails for a while."""
        self._errors[name] = error
        self.wait(seconds)
        self._errors[name] = ""

    def lose_contact(self, seconds, reason="the API server did not answer"):
        """Time passes unseen. Record what changed meanwhile, and then call `regain_contact`."""
        self._lost = self.add(ContactLost, reason)
        self.fail(None, seconds, "refused")

    def regain_contact(self, stayed_ready=None, **fields):
        """`stayed_ready` maps each workload of which a pod did not stay ready to the number that did."""
        at, stayed = self._lost.at, tuple((stayed_ready or {}).items())
        self.events.append(Unseen(at, self.now - at, self._lost.reason, stayed, **fields))

    def upgrade_api(self, down=20, version=NEW):
        if down:
            self.lose_contact(down)
            self.events.append(ControlPlaneNodeChanged(self._lost.at, API, self._api, False))
        self._api = self.add(ControlPlaneNodeChanged, API, version, True).version
        if down:
            self.regain_contact()

    def drain(self, node):
        self.node(node, cordoned=True)
        self.add(DrainBegan, node)

    def empty(self, node, to, after=5):
        """Drains the node, and moves the pods that must stay up one at a time."""
        self.drain(node)
        for (workload, number), pod in list(self._pods.items()):
            if pod.node == node and not pod.gone and workload.must_stay_up:
                self.move(workload, number, to=to, after=after)

    def reboot(self, node, seconds=60, version=NEW):
        """A drained node is upgraded in place, and comes back into service."""
        self.node(node, ready=False)
        self.wait(seconds)
        self.node(node, ready=True, version=version)
        self.node(node, cordoned=False)

    def join(self, node, seconds=30, version=NEW, **fields):
        self.node(node, version=version, ready=False, **fields)
        self.wait(seconds)
        self.node(node, ready=True)

    def remove(self, node):
        self.node(node, ready=False, gone=True)

    def upgrade_nodes(self, *nodes):
        """Upgrades these nodes, or all that are on OLD, in place and one at a time."""
        present = [name for name, node in self._nodes.items() if not node.gone]
        for node in nodes or [each for each in present if self._nodes[each].version == OLD]:
            self.empty(node, to=present[present.index(node) - 1])
            self.reboot(node)

    def upgrade_everything(self):
        self.upgrade_api()
        self.upgrade_nodes()

    def hold(self, workload, number, refusal=Refusal.BUDGET, *, is_stuck=True, deadline=None, **fields):
        """The pod holds the drain of its node. Call `drain` first."""
        pod = self._pods[workload, number]
        fields = {"budgets": (STRICT_BUDGET,), "sharing": (workload,)} | fields
        self._held[workload, number] = Held(self.now, pod.pod, workload, pod.node, refusal, **fields)
        self.add(DrainHeld, self._held[workload, number], is_stuck, deadline)

    def block(self, workload, number, refusal=Refusal.BUDGET, **fields):
        """The pod holds the drain, if it does not yet, and is found to block it."""
        if (workload, number) not in self._held:
            self.hold(workload, number, refusal, **fields)
        held = self._held[workload, number]
        self.events.append(DrainBlocked(**vars(replace(held, at=self.now, waited=self.now - held.at))))

    def free(self, workload, number, *, was_given_up=False):
        held = self._held.pop((workload, number))
        self.add(DrainFreed, held.pod, held.node, was_given_up)

    def end(self, by=WatchEnding.REACHED, *, settled=True):
        self.add(WatchEnded, by)
        if settled:
            self.settle()
        return self

    def interrupt(self):
        """Ctrl-C, with something still under way."""
        return self.end(WatchEnding.INTERRUPTED, settled=False)

    def kill(self):
        self.add(HistoryGap, "the command was ended before it had a verdict")
        return self

    def result(self):
        """Judges the history as it is. Call `end`, `interrupt` or `kill` first."""
        return judge(self.events)

    def record(self, facts=None):
        facts = facts or RunFacts()
        part = RehearsalRecord(TITLE, (), self.result(), self.events, {}, START, START, START + self.now)
        return RunRecord("watch", TITLE, judge_run("watch", [part], facts), "", [part], facts)
