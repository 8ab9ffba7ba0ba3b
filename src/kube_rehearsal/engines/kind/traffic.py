"""Sends requests to Services through the balancer, and writes what came of them into the history."""

import hashlib
import math
import time
from dataclasses import dataclass
from typing import cast

from kube_rehearsal.engines.kind.balancer import Balancer
from kube_rehearsal.engines.kind.chores import comes_true
from kube_rehearsal.engines.kind.clock import WallClock
from kube_rehearsal.engines.kind.inside.server import SERVER_PORT
from kube_rehearsal.engines.kind.prober import Acknowledged, Answer, Prober, Report, Stall
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.kube.client import ApiError, path_of
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import Probed, ProberStalled, ReadBack, Requested, ServiceProbed, Written
from kube_rehearsal.model.objects import is_finished, key_of, name_of, namespace_of
from kube_rehearsal.model.probe import Probe

_KUBE_PROXY_HEALTH = 10256
# A Service is steady once it has answered every request for this long.
_STEADY_SECONDS = 2
# What still fails after this long, and after the balancer could have noticed, is not about to mend.
_LEAST_PATIENCE_SECONDS = 30


@dataclass
class _Lane:
    port: int
    # Wall times of the start, and then of the last request that failed.
    troubled: float
    writes: bool


class Traffic:
    def __init__(self, context: ModelContext, clock: WallClock, balancer: Balancer, prober: Prober) -> None:
        self._context, self._clock, self._balancer, self._prober = context, clock, balancer, prober
        self._entrances: dict[tuple[str, int | str], KubeObject] = {}
        self._ports: dict[tuple[str, int | str], int] = {}
        self._lanes: dict[str, _Lane] = {}
        self._api_troubled = -math.inf

    def make_entrance(self, service: KubeObject, target: int | str, *, local_only: bool) -> KubeObject:
        """A twin of the Service that a load balancer can reach. The Service itself stays as it is."""
        if (key := (key_of(service), target)) not in self._entrances:
            name = f"kube-rehearsal-{hashlib.sha256(repr(key).encode()).hexdigest()[:10]}"
            self._entrances[key] = self._context.informer.create(
                {
                    "apiVersion": "v1",
                    "kind": "Service",
                    "metadata": {
                        "name": name,
                        "namespace": namespace_of(service),
                        "labels": {annotations.OWN: "true"},
                    },
                    "spec": {
                        "type": "LoadBalancer" if local_only else "NodePort",
                        "externalTrafficPolicy": "Local" if local_only else "Cluster",
                        "publishNotReadyAddresses": service["spec"].get("publishNotReadyAddresses", False),
                        "selector": service["spec"]["selector"],
                        "ports": [{"port": 80, "targetPort": target}],
                    },
                }
            )
        return self._entrances[key]

    def begin(
        self, service: KubeObject, target: int | str, probe: Probe, *, writes: bool, own_images: bool
    ) -> None:
        key, spec = key_of(service), self._entrances[key_of(service), target]["spec"]
        if (key, target) not in self._ports:
            check = spec.get("healthCheckNodePort", _KUBE_PROXY_HEALTH)
            self._ports[key, target] = self._balancer.open_service(spec["ports"][0]["nodePort"], check)
            # kube-proxy has to hear of the Service first. One without a ready pod never gets a node.
            comes_true(lambda: self._balancer.healthy_nodes(self._ports[key, target]), _STEADY_SECONDS)
        lane = self._lanes[key] = _Lane(self._ports[key, target], time.monotonic(), writes)
        self._prober.probe_service(key, lane.port, probe.method, probe.path, probe.host, probe.status, writes)
        self._clock.wake()
        local_only = spec["externalTrafficPolicy"] == "Local"
        self._context.history.record(ServiceProbed(self._clock.now, key, str(probe), local_only, own_images))

    def collect(self) -> None:
        """Nothing is recorded while the clock stands still, so a verdict cannot change between steps."""
        for report in self._prober.drain():
            at = self._clock.at(report.start if isinstance(report, Stall) else report.sent)
            if at is not None and self._clock.is_running:
                self._record(report, at)
            elif isinstance(report, Stall) and self._clock.is_running:
                self._record_tail(report)

    def is_steady(self, changed: float) -> bool:
        """Whether all that was sent until a little after the last change has ended, and ended well."""
        known = self._prober.settled_until
        if not self._clock.is_running:
            return True
        if known < changed + 1:
            return False
        state = self._context.state
        troubles = [self._api_troubled] + [
            lane.troubled
            for key, lane in self._lanes.items()
            if (service := state.get("Service", key)) and any(map(state.is_ready, state.pods_behind(service)))
        ]
        patience = max(_LEAST_PATIENCE_SECONDS, self._balancer.seconds_to_notice + _STEADY_SECONDS)
        return known > min(max(troubles) + _STEADY_SECONDS, changed + patience)

    def read_back(self) -> None:
        state = self._context.state
        for key in (key for key, lane in self._lanes.items() if lane.writes):
            pods = [pod for pod in state.pods_behind(state.get("Service", key) or {}) if not is_finished(pod)]
            held = [self._held_by(pod) if state.is_ready(pod) else None for pod in pods]
            serials = frozenset(serial for each in held for serial in each or ())
            self._context.history.record(
                ReadBack(self._clock.now, key, serials, bool(held) and None not in held)
            )

    def _held_by(self, pod: KubeObject) -> list[int] | None:
        path = f"{path_of('Pod', namespace_of(pod) + '/')}/{name_of(pod)}:{SERVER_PORT}/proxy/writes"
        try:
            return cast(list[int], self._context.informer.client.request("GET", path))
        except ApiError:
            return None

    def _record(self, report: Report, at: float) -> None:
        record = self._context.history.record
        if isinstance(report, Answer) and report.error:
            # It was in flight across a skip, and failed by what came after. It did not fail all that time.
            at = self._clock.since_last_skip(at)
        match report:
            case Answer(service=None):
                record(Probed(at, report.reused, report.error))
                if report.error:
                    self._api_troubled = max(self._api_troubled, report.sent)
            case Answer(service=str(service)):
                record(Requested(at, service, report.reused, report.error))
                if report.error:
                    self._lanes[service].troubled = max(self._lanes[service].troubled, report.sent)
            case Acknowledged():
                record(Written(at, report.service, report.serial))
            case Stall():
                record(ProberStalled(at, report.seconds))

    def _record_tail(self, stall: Stall) -> None:
        """It began while the clock stood still, and counts from when that went on."""
        end = stall.start + stall.seconds
        if (at := self._clock.at(end)) is not None:
            seconds = end - self._clock.running_since(end)
            self._record(Stall(end - seconds, seconds), at - seconds)
