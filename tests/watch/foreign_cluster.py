"""A cluster that is not the watcher's own, and the means to upgrade it as an administrator would.

Its control plane has the watch cache, RBAC, every controller and an audit log. Its kubelets are a model, and
send no heartbeats. To show `rehearse watch` at work, run this and then the command that it prints:

    PYTHONPATH=tests python -m watch.foreign_cluster --help
"""

import argparse
import json
import os
import secrets
import signal
import subprocess
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

from cli.command import COMMAND
from snapshot.planted import MARKER, applied, encoded, leaky_workload
from watch.child import Child, until
from watch.foreign_kubelet import Kubelet, timestamp

from kube_rehearsal.binaries.control_plane import control_plane_binaries
from kube_rehearsal.model.objects import taints_of
from kube_rehearsal.model.placement import CORDON_TAINT
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from support.by_hand import UsualSandbox, kubectl, start_programs, usual_control_plane
from support.objects import budget, make, node, service

CONTEXT = "production"
WATCHER = "watcher"
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [
        {"level": "Metadata", "users": [WATCHER]},
        {"level": "Metadata", "resources": [{"group": "", "resources": ["pods/eviction"]}]},
    ],
}


class _AuditedSandbox(UsualSandbox):
    def __init__(self, token, audit_log):
        super().__init__()
        self._token, self._audit_log = token, audit_log

    def run(self, name, executable, flags, tuning=None):
        if name.startswith("kube-apiserver"):
            policy, tokens = self.folder / "audit-policy.json", self.folder / "all-tokens.csv"
            policy.write_text(json.dumps(_AUDIT_POLICY))
            tokens.write_text(f"{flags['token-auth-file'].read_text()}{self._token},{WATCHER},{WATCHER}\n")
            flags = flags | {
                "authorization-mode": "RBAC",
                "token-auth-file": tokens,
                "audit-policy-file": policy,
                "audit-log-path": self._audit_log,
            }
        return super().run(name, executable, flags)


class ForeignCluster(ExitStack):
    """Writes `kubeconfig`, whose user has only the printed role, and the audit log into the folder."""

    def __init__(self, folder, minor=33):
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        self.kubeconfig, self._audit_log = folder / "kubeconfig", folder / "audit.log"
        self.token, self._minor = secrets.token_hex(16), minor

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(super().__enter__())
            self._start()
            on_failure.pop_all()
        return self

    def _start(self):
        printing = self.enter_context(Child([*COMMAND, "watch", "--print-role"]))
        self._kubectl = kubectl(self._minor)
        self._audit_log.unlink(missing_ok=True)
        sandbox = _AuditedSandbox(self.token, self._audit_log.absolute())
        self._control_plane = usual_control_plane(self, sandbox, Version(self._minor))
        self.client, self.admin_kubeconfig = self._control_plane.client(), self._control_plane.kubeconfig
        self.kubelet = Kubelet(self.client)
        self.kubelet.start()
        self.callback(self.kubelet.stop)
        assert printing.wait() == 0, printing.output
        role = self.kubectl("create", "--filename=-", "--output=name", given=printing.output).strip()
        bound = (f"--clusterrole={role.partition('/')[2]}", f"--user={WATCHER}")
        self.kubectl("create", "clusterrolebinding", WATCHER, *bound)
        config = json.loads(self.admin_kubeconfig.read_text()) | {
            "users": [{"name": WATCHER, "user": {"token": self.token}}],
            "contexts": [{"name": CONTEXT, "context": {"cluster": "rehearsal", "user": WATCHER}}],
            "current-context": CONTEXT,
        }
        self.kubeconfig.write_text(json.dumps(config))
        self.client.create(make("Namespace", "shop"))

    @property
    def version(self):
        """The API server's, such as "v1.33.4"."""
        return f"v{self._control_plane.leader.binaries.version}"

    def create(self, *objects, settle=True):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("create", "--validate=false", "--filename=-", given=listed)
        if settle:
            self.settle()

    def settle(self):
        """Waits until every workload has all its pods ready, and every budget has counted them."""

        def unsettled():
            found = [each for kind in ("Deployment", "StatefulSet") for each in self._all(kind)]
            wanted = [(each, each["spec"]["replicas"]) for each in found]
            wanted += [(each, each["status"]["desiredNumberScheduled"]) for each in self._all("DaemonSet")]
            names = [
                each["metadata"]["name"]
                for each, pods in wanted
                if "observedGeneration" not in each["status"]
                or len(self.kubelet.serving(each["metadata"]["name"])) != pods
            ]
            for each in self._all("PodDisruptionBudget"):
                pods = self.kubelet.serving(each["spec"]["selector"]["matchLabels"]["app"])
                names += [each["metadata"]["name"]] if each["status"]["currentHealthy"] != len(pods) else []
            time.sleep(0.1 if names else 0)
            return names

        until(lambda: not unsettled(), lambda: f"These did not settle: {unsettled()}")

    def pods_on(self, name):
        return [each for each in self._all("Pod") if each["spec"].get("nodeName") == name]

    def add_node(self, name, *, boot_seconds=0, **options):
        """Registers a node on the API server's version. The options are those of `support.objects.node`."""
        body = node(name, **{"version": self.version, "ready": "False", **options})
        body["status"]["capacity"] = body["status"]["allocatable"]
        self.client.create(body)
        time.sleep(boot_seconds)
        self._report(name, is_ready=True)

    def remove_node(self, name):
        """Deletes the node, and then its pods as the garbage collector would 40 seconds later."""
        self.client.delete(self.client.get("Node", name))
        self.kubectl(
            "delete", "pods", "--all-namespaces", f"--field-selector=spec.nodeName={name}", "--force"
        )

    def upgrade_kubelet(self, name, version=None, *, down_seconds=0):
        """Gives the node the version, or else the API server's, and uncordons it."""
        if down_seconds:
            self._report(name, is_ready=False)
            time.sleep(down_seconds)
        self._report(name, is_ready=True, nodeInfo={"kubeletVersion": version or self.version})
        self.uncordon(name)

    def uncordon(self, name):
        self.client.patch(self.client.get("Node", name), {"spec": {"unschedulable": None}})

        # Until a controller has removed the taint, a moved pod would fit no node.
        def is_tainted():
            return CORDON_TAINT["key"] in {each["key"] for each in taints_of(self.client.get("Node", name))}

        until(lambda: not is_tainted(), lambda: f"{name} keeps its taint")

    def drain(self, name, *flags):
        """Starts the real `kubectl drain`, and returns it as a `Child`."""
        command = [self._kubectl, "drain", name, "--ignore-daemonsets", "--delete-emptydir-data", *flags]
        return self.enter_context(Child(command, env=self._environment()))

    def upgrade_node(self, name):
        """Drains the node, waits until its pods are ready elsewhere, and upgrades it in place."""
        drain = self.drain(name)
        assert drain.wait() == 0, drain.output
        self.settle()
        self.upgrade_kubelet(name)

    def restart_api_server(self, minor=None, *, down_seconds=0, while_down=lambda: None):
        """Kills the API server and the controllers, and starts them at the same address.

        It returns from when until when no API server ran.
        """
        control_plane = self._control_plane
        if minor:
            control_plane.leader.binaries = control_plane_binaries(Version(minor), Progress())
        control_plane.take_out_of_service(control_plane.leader)
        control_plane.halt(control_plane.leader)
        killed = time.time()
        time.sleep(down_seconds)
        while_down()
        self.client.forget_connections()
        away = killed, time.time()
        start_programs(control_plane)
        return away

    def kubectl(self, *arguments, given=None):
        """Runs kubectl as the administrator, and returns what it prints."""
        return self._run([self._kubectl, *arguments], given)

    def shell(self, command):
        """Runs a command line as the administrator who pastes it would."""
        return self._run(["/bin/sh", "-ec", command])

    def watch(self, project, *arguments):
        """Starts `rehearse watch` in a `cli.command.Project`, and returns it as a `Child`."""
        # With --kubeconfig, the commands that it prints would name a user who may not run them.
        environment = project.environment | {"KUBECONFIG": str(self.kubeconfig.absolute())}
        command = [*COMMAND, "watch", "--context", CONTEXT, *arguments]
        return self.enter_context(Child(command, cwd=project.folder, env=environment))

    def audited(self):
        """Returns the audit events of the watcher's user and of all evictions. Each has its time as "at"."""
        # The last line may be half written.
        events = map(json.loads, self._audit_log.read_text().split("\n")[:-1])
        return [each | {"at": datetime.fromisoformat(each["stageTimestamp"]).timestamp()} for each in events]

    def _all(self, kind):
        return self.client.list(kind)["items"]

    def _report(self, name, *, is_ready, **status):
        ready = {"type": "Ready", "status": str(is_ready), "message": f"kubelet says {MARKER}"}
        ready |= {"reason": "KubeletReady" if is_ready else "KubeletNotReady"}
        ready |= dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), timestamp())
        self.client.patch(
            self.client.get("Node", name), {"status": {"conditions": [ready], **status}}, "status"
        )

    def _environment(self):
        """The administrator's kubeconfig names its context as the watcher's does, for pasted commands."""
        config = json.loads(self.admin_kubeconfig.read_text())
        config["contexts"][0]["name"] = config["current-context"] = CONTEXT
        home = self.admin_kubeconfig.parent
        if not (file := home / "administrator.kubeconfig").exists():
            file.write_text(json.dumps(config))
        return {"HOME": str(home), "KUBECONFIG": str(file), "PATH": f"{self._kubectl.parent}:{os.defpath}"}

    def _run(self, command, given=None):
        ran = subprocess.run(command, input=given, env=self._environment(), capture_output=True, text=True)
        assert ran.returncode == 0, f"{command}: {ran.stderr}"
        return ran.stdout


def app(name, replicas=1, *, prefers=None, **options):
    """A Deployment with the marker in its command, environment, probes and annotations.

    Its pods go to the node that it prefers while that takes pods, and otherwise keep apart.
    """
    body = leaky_workload(name, replicas, **options)
    spec = body["spec"]["template"]["spec"]
    [main] = spec["containers"]
    # The modelled kubelet has none of the delays that these would cause.
    del spec["volumes"], spec["initContainers"]
    del main["lifecycle"]["preStop"], main["readinessProbe"]["initialDelaySeconds"]
    if prefers:
        term = {
            "matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [prefers]}]
        }
        kind, rule = "nodeAffinity", {"preference": term}
    else:
        term = {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": "kubernetes.io/hostname"}
        kind, rule = "podAntiAffinity", {"podAffinityTerm": term}
    spec["affinity"] = {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, **rule}]}}
    return applied(body)


def healthy_shop(replicas=3):
    """Nothing here suffers from a drain."""
    return [
        app("web", replicas),
        budget("web", maxUnavailable=1),
        service("web"),
        app("logs", kind="DaemonSet"),
        make("Secret", "login", api_version="v1", data={"password": encoded(MARKER)}),
    ]


def troubled_shop():
    """The only pod of cart goes down with n1, and the budget of ledger blocks the drain of n2."""
    return [
        *healthy_shop(),
        app("cart", prefers="n1"),
        service("cart"),
        app("ledger", 2, prefers="n2"),
        budget("ledger", minAvailable=2),
    ]


def _demonstrate():
    parser = argparse.ArgumentParser(description="Upgrade a small cluster from 1.33 to 1.34, with a blocker.")
    parser.add_argument("folder", type=Path, help="where the kubeconfig and the audit log go")
    parser.add_argument("--after", type=float, default=20, help="seconds before the upgrade starts")
    parser.add_argument("--stuck", type=float, default=30, help="seconds before the blocker is freed")
    parser.add_argument("--stay", type=float, default=30, help="seconds that the cluster stays afterwards")
    options, nodes = parser.parse_args(), ("n1", "n2", "n3")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ForeignCluster(options.folder) as cluster:
        for name in nodes:
            cluster.add_node(name)
        cluster.create(*troubled_shop())
        cluster.kubelet.start_seconds |= {"cart": 8, "web": 3, "ledger": 3}
        print(f"As the administrator: export KUBECONFIG={cluster.admin_kubeconfig}")
        print(
            f"rehearse watch --kubeconfig {cluster.kubeconfig} --context {CONTEXT} --until 1.34", flush=True
        )
        time.sleep(options.after)
        print("Upgrading the control plane", flush=True)
        cluster.restart_api_server(34, down_seconds=2)
        for name in nodes:
            print(f"Draining {name}", flush=True)
            drain = cluster.drain(name)
            if name == "n2":
                time.sleep(options.stuck)
                print("Freeing the drain", flush=True)
                relaxed = {"spec": {"minAvailable": 1}}
                cluster.client.patch(cluster.client.get("PodDisruptionBudget", "shop/ledger-budget"), relaxed)
            drain.wait()
            cluster.upgrade_kubelet(name, down_seconds=3)
            cluster.settle()
        print(
            f"Upgraded. The outages of cart: {[b - a for a, b in cluster.kubelet.outages('cart')]}",
            flush=True,
        )
        time.sleep(options.stay)


if __name__ == "__main__":
    _demonstrate()
