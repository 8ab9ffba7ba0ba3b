"""A real control plane with objects of a realistic size, whose nodes can be replaced.

Its kubelets are a model. They add no delay, so the nodes are rolled as fast as the control plane can go.
"""

import hashlib
import json
import queue
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

from kube_rehearsal.binaries.control_plane import control_plane_binaries
from kube_rehearsal.engines.embedded.sandbox import Sandbox
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.kube.informer_cache import Watch
from kube_rehearsal.model.objects import PDB, has_condition, is_controlled_by, is_terminating, node_of, uid_of
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from support.by_hand import start_programs, usual_control_plane
from support.objects import budget, make, node, service, workload

PODS_PER_NODE = 20
_DAEMON_SETS, _REPLICAS, _APPS_PER_NAMESPACE = 2, 6, 30
_PATIENCE_SECONDS = 3600


class _CachingSandbox(Sandbox):
    """Gives the API server its usual watch cache, and keeps etcd small."""

    def run(self, name, executable, flags, tuning=None):
        if name.startswith("kube-apiserver"):
            flags = flags | {"watch-cache": "true", "etcd-compaction-interval": "5m"}
        return super().run(name, executable, flags, {"GOGC": "300", "DISABLE_HTTP2": "1"})


class RolledCluster(ExitStack):
    def start(self, nodes: int, minor: int) -> None:
        self.control_plane = usual_control_plane(self, _CachingSandbox(), Version(minor))
        self.client = self.control_plane.client()
        self.names = [f"old-{number:04}" for number in range(nodes)]
        # When each node was cordoned, how many pods were evicted, and how often a pod has changed.
        self.cordoned, self.evicted, self.pod_changes = {}, [], 0
        self._pods, self._ready, self._told = {}, set(), set()
        self._by_node, self._is_loading = defaultdict(dict), True
        self._kubelets = self.enter_context(ThreadPoolExecutor(4))
        self._start_kubelets()
        self.callback(lambda: self._stop_kubelets())
        apps = nodes * (PODS_PER_NODE - _DAEMON_SETS) // _REPLICAS
        self.pods = apps * _REPLICAS + nodes * _DAEMON_SETS
        for name in self.names:
            self._add_node(name)
        # To load faster, pods get ready in one step, and their budgets come last.
        objects = list(_objects(apps))
        for body in (each for each in objects if each["kind"] != PDB):
            self.client.create(body)
        self.settle()
        for body in (each for each in objects if each["kind"] == PDB):
            self.client.create(body)
        self._until(lambda: all(each["status"]["currentHealthy"] for each in self.client.list(PDB)["items"]))
        self._is_loading = False

    def settle(self) -> None:
        self._until(lambda: len(self._ready) == len(self._pods) == self.pods)

    def pod_bytes(self) -> int:
        """Returns the mean size of a pod, as the API server sends it."""
        pods = list(self._pods.values())
        return sum(len(json.dumps(each, separators=(",", ":"))) for each in pods) // len(pods)

    def upgrade_control_plane(self, minor: int) -> None:
        plane = self.control_plane
        self._stop_kubelets()
        plane.leader.binaries = control_plane_binaries(Version(minor), Progress())
        plane.take_out_of_service(plane.leader)
        plane.halt(plane.leader)
        self.client.forget_connections()
        start_programs(plane)
        self._start_kubelets()

    def roll(self, at_once: int) -> None:
        with ThreadPoolExecutor(at_once) as workers:
            list(workers.map(self._replace, self.names))
        self.settle()

    def _replace(self, name: str) -> None:
        self._add_node(name.replace("old", "new"))
        old = self.client.get("Node", name)
        self.cordoned[name] = time.time()
        self.client.patch(old, {"spec": {"unschedulable": True}})
        while pods := [each for each in self._pods_on(name) if not is_controlled_by(each, "DaemonSet")]:
            for pod in (each for each in pods if not is_terminating(each)):
                # Its budget may allow no eviction just now, or it may have gone.
                with suppress(ApiError):
                    self.client.evict(pod)
                    self.evicted.append(uid_of(pod))
            time.sleep(0.5)
        self.client.delete(old)
        # The garbage collector of pods would do this some time later.
        while pods := self._pods_on(name):
            for pod in pods:
                with suppress(ApiError):
                    self.client.delete(pod, 0)
            time.sleep(0.5)

    def _pods_on(self, name: str) -> list[dict]:
        return list(self._by_node[name].values())

    def _add_node(self, name: str) -> None:
        version = f"v{self.control_plane.leader.binaries.version}"
        body = node(name, "abc"[int(name[-4:]) % 3], cpu="8", version=version)
        room = {"cpu": "8", "memory": "32Gi", "pods": "110"}
        images = [{"names": [_image(f"app-{each}")], "sizeBytes": 10**8} for each in range(30)]
        body["status"] |= {"allocatable": room, "capacity": room, "images": images}
        self.client.create(body)

    def _start_kubelets(self) -> None:
        listed, changes = self.client.list("Pod"), queue.SimpleQueue()
        watch = Watch(self.client, "Pod", listed["metadata"]["resourceVersion"], changes)
        thread = threading.Thread(target=self._be_the_kubelets, args=[changes], daemon=True)
        watch.start()
        thread.start()
        self._stop_kubelets = lambda: (watch.stop(), changes.put(None), thread.join())

    def _be_the_kubelets(self, changes: queue.SimpleQueue) -> None:
        while change := changes.get():
            pod, uid = change.body, uid_of(change.body)
            self.pod_changes += 1
            is_ready = has_condition(pod, "Ready") and not is_terminating(pod) and change.type != "DELETED"
            (self._ready.add if is_ready else self._ready.discard)(uid)
            if change.type == "DELETED":
                self._pods.pop(uid, None)
                self._by_node[node_of(pod)].pop(uid, None)
                continue
            self._pods[uid] = pod
            if node_of(pod):
                self._by_node[node_of(pod)][uid] = pod
            if is_terminating(pod):
                step = "gone" if pod["status"]["phase"] == "Succeeded" else "Succeeded"
            else:
                step = "Running" if self._is_loading or "containerStatuses" in pod["status"] else "Pending"
            if node_of(pod) and (uid, step) not in self._told:
                self._told.add((uid, step))
                self._kubelets.submit(self._write, pod, step)

    def _write(self, pod: dict, step: str) -> None:
        with suppress(ApiError):
            if step == "gone":
                self.client.delete(pod, 0)
            else:
                self.client.patch(pod, {"status": _status(pod, step)}, "status")

    def _until(self, holds) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not holds():
            self.control_plane.check()
            assert time.monotonic() < deadline, f"{len(self._ready)} of {self.pods} pods are ready"
            time.sleep(1)


def _objects(apps: int):
    for number in range(-_DAEMON_SETS, apps):
        namespace = f"team-{(number + _DAEMON_SETS) // _APPS_PER_NAMESPACE}"
        if number < 0:
            bodies = [_app(f"agent{number}", "DaemonSet")]
        else:
            name = f"app-{number}"
            bodies = [_app(name, "Deployment"), budget(name, maxUnavailable=2), service(name)]
        if (number + _DAEMON_SETS) % _APPS_PER_NAMESPACE == 0:
            yield make("Namespace", namespace)
            bodies.insert(0, make("ServiceAccount", "default"))
        for body in bodies:
            body["metadata"]["namespace"] = namespace
            yield body


def _app(name: str, kind: str) -> dict:
    probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 5}
    container = {
        "image": _image(name),
        "args": ["serve", "--port=8080", f"--name={name}", "--log-format=json"],
        "env": [
            *({"name": f"SETTING_{each}", "value": f"https://{name}-{each}.example"} for each in range(16)),
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": name, "key": "password"}}},
        ],
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": probe,
        "livenessProbe": probe,
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}],
    }
    volumes = [{"name": "config", "configMap": {"name": name}}]
    body = workload(name, _REPLICAS, kind=kind, container=container, volumes=volumes)
    template = body["spec"]["template"]
    sidecar = {"name": "proxy", "image": _image("proxy"), "resources": {"requests": {"cpu": "10m"}}}
    template["spec"]["containers"].append(sidecar)
    template["metadata"]["labels"] |= {"app.kubernetes.io/name": name, "app.kubernetes.io/version": "1.2.3"}
    template["metadata"]["annotations"] = {"checksum/config": _hash(name), "prometheus.io/scrape": "true"}
    return body


def _status(pod: dict, phase: str) -> dict:
    now, is_ready = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"), phase == "Running"
    holds = {"PodReadyToStartContainers": True, "Initialized": True, "ContainersReady": is_ready}
    conditions = {each["type"]: each for each in pod["status"].get("conditions", ())} | {
        name: {"type": name, "status": str(is_true), "lastTransitionTime": now}
        for name, is_true in (holds | {"Ready": is_ready}).items()
    }
    state = {
        "Pending": {"waiting": {"reason": "ContainerCreating"}},
        "Running": {"running": {"startedAt": now}},
        "Succeeded": {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now}},
    }[phase]
    statuses = [
        {
            "name": each["name"],
            "image": each["image"],
            "state": state,
            "restartCount": 0,
            **dict.fromkeys(("ready", "started"), is_ready),
            "imageID": f"{each['image']}@sha256:{_hash(each['image'])}",
            "containerID": f"containerd://{_hash(uid_of(pod) + each['name'])}",
        }
        for each in pod["spec"]["containers"]
    ]
    address = "192.0.2.1"
    return {
        "phase": phase,
        "startTime": pod["status"].get("startTime", now),
        "hostIP": address,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": list(conditions.values()),
        "containerStatuses": statuses,
    }


def _image(name: str) -> str:
    return f"registry.example.invalid/platform/{name}:1.2.3"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
