"""Hand-built histories, in the namespace "shop"."""

import itertools
from dataclasses import replace

from kube_rehearsal.checks import whole_run
from kube_rehearsal.checks.seed_search import SeedRehearsal
from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.model.events import (
    Began,
    ControlPlaneIsSelfManaged,
    DrainBlocked,
    Evicted,
    NodeChanged,
    NodesAreReal,
    PodChanged,
    PodHeldUp,
    Probed,
    ReadBack,
    Remarked,
    Requested,
    ServiceProbed,
    Settled,
    Skipped,
    WorkloadChanged,
    WorkloadSurveyed,
    Written,
)
from kube_rehearsal.model.workloads import Workload


class Script:
    """Starts with the nodes n1, n2 and n3. Each method records at `now`, which only `wait` moves."""

    def __init__(self):
        self.events, self.now = [], 0
        self._pods, self._nodes, self._uids = {}, {}, itertools.count()
        for name in ("n1", "n2", "n3"):
            self.node(name)

    def add(self, sort, *fields, **named):
        self.events.append(sort(self.now, *fields, **named))
        return self.events[-1]

    def wait(self, seconds):
        self.now += seconds

    def begin(self):
        self.add(Began)

    def settle(self):
        self.add(Settled)

    def result(self, *, api_judged=False, remarks=()):
        notes = [*[ControlPlaneIsSelfManaged(0)] * api_judged, *(Remarked(0, each) for each in remarks)]
        return judge([*notes, *self.events, Settled(self.now)])

    def node(self, name, **changes):
        known = self._nodes.get(name, NodeChanged(0, name, "workers", "a", "v1.30.3", False, True))
        self._nodes[name] = replace(known, at=self.now, **changes)
        self.events.append(self._nodes[name])

    def workload(self, name, *nodes, kind="Deployment", owner=None, desired=None, floor=None, **pod):
        """With a ready pod on each of the nodes: name-0, name-1 and so on."""
        key = name if "/" in name else f"shop/{name}"
        workload = Workload(key, kind, f"shop/{owner}" if owner else key)
        self.add(WorkloadChanged, workload, desired or len(nodes), floor)
        for number, node in enumerate(nodes):
            self.start(workload, number, node, **pod)
        return workload

    def scale(self, workload, replicas):
        self.add(WorkloadChanged, workload, replicas)

    def survey(self, workload, **surroundings):
        self.add(WorkloadSurveyed, workload, **surroundings)

    def start(self, workload, number, node, *, ready=True, **fields):
        """A new pod, also where the name was used before."""
        pod, uid = f"{workload.key}-{number}", str(next(self._uids))
        self._pods[workload, number] = self.add(PodChanged, pod, uid, workload, node, ready, **fields)

    def change(self, workload, number, **changes):
        self._pods[workload, number] = replace(self._pods[workload, number], at=self.now, **changes)
        self.events.append(self._pods[workload, number])

    def delete(self, workload, number, **changes):
        self.change(workload, number, ready=False, terminating=True, **changes)
        self.change(workload, number, gone=True)

    def evict(self, workload, *numbers):
        for number in numbers:
            pod = self._pods[workload, number]
            self.node(pod.node, cordoned=True)
            self.add(Evicted, pod.pod, workload, pod.node)
            self.delete(workload, number)

    def move(self, workload, *numbers, to="n3", after=5):
        """Evict the pods together, and have pods of the same names ready elsewhere some seconds later."""
        self.evict(workload, *numbers)
        self.wait(after)
        for number in numbers:
            self.start(workload, number, to, volumes=self._pods[workload, number].volumes)

    def hinder(self, workload, hindrance, detail="", *, pod=None, obstacles=()):
        name = "" if pod is None else f"{workload.key}-{pod}"
        self.add(PodHeldUp, workload, hindrance, detail, name, tuple(obstacles))

    def block(self, workload, number, refusal, **fields):
        pod = self._pods[workload, number]
        self.add(DrainBlocked, pod.pod, workload, pod.node, refusal, sharing=(workload,), **fields)


class TrafficScript(Script):
    """As on kind: while `wait` moves the clock, the API and each Service get 20 requests a second."""

    def __init__(self):
        super().__init__()
        self.add(NodesAreReal)
        # What each Service, and under None the API, answers. An empty error is a good answer.
        self._errors = {None: ""}

    def served(self, name, *nodes, local_only=False, own_images=False, **fields):
        """A workload behind a probed Service of the same name."""
        workload = self.workload(name, *nodes, **fields)
        self.survey(workload, services=(workload.key,))
        self.probe(workload.key, local_only=local_only, own_images=own_images)
        return workload

    def probe(self, service, request="GET /", **fields):
        self.add(ServiceProbed, service, request, **fields)
        self._errors.setdefault(service, "")

    def begin(self):
        self.wait(3)
        super().begin()

    def wait(self, seconds, *, only_new=False):
        for tick in range(round(seconds * 20)):
            at, reused = self.now + tick / 20, bool(tick % 2)
            for service, error in self._errors.items():
                met = "" if only_new and reused else error
                self.events.append(
                    Requested(at, service, reused, met) if service else Probed(at, reused, met)
                )
        self.now += seconds

    def answer(self, service, error):
        self._errors[service] = error

    def fail(self, service, seconds, error="reset", **which):
        self.answer(service, error)
        self.wait(seconds, **which)
        self.answer(service, "")

    def pause(self, sort, seconds):
        """A stall or a skip: time passes, and no request is sent."""
        self.add(sort, seconds)
        self.now += seconds

    def skip(self, seconds):
        self.pause(Skipped, seconds)

    def write(self, service, *serials):
        for serial in serials:
            self.add(Written, service, serial)

    def read(self, service, *serials, complete=True):
        self.add(ReadBack, service, frozenset(serials), complete)

    def drop(self, workload, number, seconds, **how):
        """Evict a pod, fail requests for a while, and have the pod back on n3."""
        self.evict(workload, number)
        self.fail(workload.key, seconds, **how)
        self.start(workload, number, "n3")
        self.wait(2)


def effects(result):
    return [(each.effect, each.workload) for each in result.findings]


def advice(result, effect="outage"):
    """The cause and the fix of the one finding with that effect."""
    [finding] = [each for each in result.findings if each.effect == effect]
    return finding.cause, finding.fix


def warnings(result):
    return {each.kind: each.message for each in result.warnings}


def in_orders(results, **options):
    """Joins results that are given by seed, and have no history."""
    return whole_run.join_seeds({seed: SeedRehearsal(each, ()) for seed, each in results.items()}, **options)
