"""An upgrade as people do it today: a control plane with every controller on, and the real `kubectl drain`.

Of the product it uses only what starts programs and sends requests. Its kubelet adds no delay.
"""

import queue
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from kube_rehearsal.binaries.control_plane import control_plane_binaries
from kube_rehearsal.binaries.tools import node_binaries
from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane
from kube_rehearsal.engines.embedded.sandbox import Sandbox
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.kube.informer_cache import Watch
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

DUMPED = "nodes,ns,deploy,rs,sts,ds,pods,pdb,svc,pv,pvc"
_SAVINGS = ("controllers", "concurrent-", "watch-cache", "enable-priority-and-fairness", "runtime-config")
_READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


class UsualSandbox(Sandbox):
    """Runs the programs without the flags by which the engine saves time."""

    def run(self, name, executable, flags, tuning=None):
        usual = {key: value for key, value in flags.items() if not key.startswith(_SAVINGS)}
        return super().run(name, executable, usual)


def usual_control_plane(stack, sandbox, version):
    """Starts a control plane in the sandbox. Both end with the stack."""
    stack.callback(sandbox.close)
    control_plane = LocalControlPlane(sandbox, ["only"], control_plane_binaries(version, Progress()))
    stack.callback(control_plane.close)
    start_programs(control_plane)
    return control_plane


def start_programs(control_plane):
    control_plane.launch(control_plane.leader)
    control_plane.put_in_service(control_plane.leader)
    control_plane.start_controllers()
    # The engine's own scheduler takes only the pods that the engine hands to it.
    control_plane.use_default_scheduler()


class ByHand(ExitStack):
    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(super().__enter__())
            self._start()
            on_failure.pop_all()
        return self

    def _start(self):
        self._control_plane = control_plane = usual_control_plane(self, UsualSandbox(), Version(30))
        self.client, self.ready = control_plane.client(), {}
        changes, self._writers = queue.SimpleQueue(), self.enter_context(ThreadPoolExecutor(4))
        watch = Watch(self.client, "Pod", self.client.list("Pod")["metadata"]["resourceVersion"], changes)
        watch.start()
        self.callback(watch.stop)
        kubelet = threading.Thread(target=self._be_the_kubelet, args=[changes])
        kubelet.start()
        self.callback(kubelet.join)
        self.callback(changes.put, None)

    def create(self, objects, pods):
        self._pods = pods
        for body in objects:
            if body["kind"] == "Pod":
                self._until(
                    lambda body=body: self.client.list("ServiceAccount", body["metadata"]["namespace"])[
                        "items"
                    ]
                )
            created = self.client.create(body)
            if body["kind"] == "Pod":
                self._until(lambda created=created: created["metadata"]["uid"] in self.ready)
        self.settle()

    def settle(self):
        self._until(lambda: len(self.ready) == self._pods)

    def nodes(self):
        return sorted(each["metadata"]["name"] for each in self.client.list("Node")["items"])

    def dump(self, path):
        dumped = self._kubectl("get", DUMPED, "--all-namespaces", "--output=json")
        assert dumped.returncode == 0, dumped.stderr
        path.write_text(dumped.stdout)
        return path

    def drain(self, node, seconds):
        """Returns the workloads that kubectl names as in its way. The node goes back into service."""
        drain = ("drain", node, "--ignore-daemonsets", "--delete-emptydir-data", f"--timeout={seconds}s")
        ran, in_the_way = self._kubectl(*drain), set()
        if bare := re.search(r"declare no controller \(use --force to override\): (\S+/[\w-]+)", ran.stderr):
            in_the_way.add(bare[1])
            ran = self._kubectl(*drain, f"--pod-selector=app!={bare[1].partition('/')[2]}")
        held = re.findall(r'error when evicting pods/"([^"]+)" -n "([^"]+)"(?:: | \(will retry)', ran.stderr)
        for name, namespace in set(held):
            # Most that were refused at first have gone since.
            with suppress(ApiError):
                pod = self.client.get("Pod", f"{namespace}/{name}")
                if pod["spec"].get("nodeName") == node and "deletionTimestamp" not in pod["metadata"]:
                    in_the_way.add(f"{namespace}/{pod['metadata']['labels']['app']}")
        assert in_the_way or ran.returncode == 0, ran.stderr
        self.client.patch(self.client.get("Node", node), {"spec": {"unschedulable": None}})
        self.settle()
        return in_the_way

    def _kubectl(self, *arguments):
        kubeconfig = self._control_plane.kubeconfig
        command = [kubectl(), f"--kubeconfig={kubeconfig}", *arguments]
        return subprocess.run(command, env={"HOME": str(kubeconfig.parent)}, capture_output=True, text=True)

    def _be_the_kubelet(self, changes):
        told = set()
        while change := changes.get():
            pod = change.body
            uid, leaves = pod["metadata"]["uid"], "deletionTimestamp" in pod["metadata"]
            if leaves or change.type == "DELETED":
                self.ready.pop(uid, None)
            elif pod["status"]["phase"] == "Running":
                self.ready[uid] = True
            if pod["spec"].get("nodeName") and (uid, leaves) not in told:
                told.add((uid, leaves))
                self._writers.submit(self._write, pod, leaves)

    def _write(self, pod, leaves):
        if leaves and "statefulset.kubernetes.io/pod-name" in pod["metadata"]["labels"]:
            # Back under its name before its budget had seen it go, it would count as evicted for two minutes.
            self._until(lambda: not self._counts_as_disrupted(pod))
        # A pod that has gone meanwhile needs nothing.
        with suppress(ApiError):
            self.client.delete(pod, 0) if leaves else self.client.patch(pod, _READY, "status")

    def _counts_as_disrupted(self, pod):
        metadata = pod["metadata"]
        budget = self.client.get(
            "PodDisruptionBudget", f"{metadata['namespace']}/{metadata['labels']['app']}"
        )
        return metadata["name"] in budget["status"].get("disruptedPods", ())

    def _until(self, holds):
        deadline = time.monotonic() + 60 + self._pods / 10
        while not holds():
            self._control_plane.check()
            assert time.monotonic() < deadline, f"{len(self.ready)} of {self._pods} pods are ready"
            time.sleep(0.02)


def kubectl(minor=30):
    return node_binaries(control_plane_binaries(Version(minor), Progress()).version, Progress()) / "kubectl"
