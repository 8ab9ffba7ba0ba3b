"""Runs real etcd, kube-apiserver, kube-controller-manager and kube-scheduler as local processes.

`LocalControlPlane` only starts and stops processes. control_plane_nodes.py decides when, and records it.
"""

import http.client
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import urllib3

from kube_rehearsal.binaries.control_plane import ControlPlaneBinaries, control_plane_binaries
from kube_rehearsal.engines.embedded import flags
from kube_rehearsal.engines.embedded.credentials import CONTROLLERS_USER, HARNESS_USER, Credentials
from kube_rehearsal.engines.embedded.etcd import Etcd, EtcdMember
from kube_rehearsal.engines.embedded.extender import LoopbackExtender
from kube_rehearsal.engines.embedded.load_balancer import ApiLoadBalancer
from kube_rehearsal.engines.embedded.sandbox import ControlPlaneProcess, Sandbox
from kube_rehearsal.kube.client import MOST_CONNECTIONS, Client, path_of, poll_until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.devices import DEVICE_KINDS
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

_START_SECONDS = 180
# An API server creates the built-in PriorityClasses a second after it is otherwise ready. Loading can begin
# meanwhile, so the readiness check leaves this hook out.
_PRIORITY_CLASSES = "poststarthook/scheduling/bootstrap-system-priority-classes"


@dataclass
class LocalControlPlaneNode:
    """Holds one control-plane node, which is an API server and an etcd member."""

    name: str
    port: int
    binaries: ControlPlaneBinaries
    etcd: EtcdMember
    api_server: ControlPlaneProcess | None = None
    has_watch_cache: bool = False
    is_being_upgraded: bool = False


class LocalControlPlane:
    """Holds the processes of all control-plane nodes.

    One node is the leader, at first the last one. It runs the controller manager and the scheduler, and the
    kubeconfig points to its API server.
    """

    def __init__(self, sandbox: Sandbox, names: list[str], binaries: ControlPlaneBinaries) -> None:
        self._sandbox = sandbox
        self.credentials = Credentials(sandbox.folder)
        self.etcd = Etcd(sandbox, binaries.etcd)
        self.nodes = [
            LocalControlPlaneNode(name, sandbox.reserve_port(), binaries, self.etcd.add()) for name in names
        ]
        self.etcd.store_service_records()
        self.kubeconfig = sandbox.folder / "kubeconfig"
        self._controllers_kubeconfig = sandbox.folder / "controllers.kubeconfig"
        self.set_leader(self.nodes[-1])
        if len(self.nodes) > 1:
            self.etcd.transfer_leadership(self.leader.etcd)
        self._trust = self.credentials.trust()
        self._login = {"Authorization": f"Bearer {self.credentials.tokens[HARNESS_USER]}"}
        self._running: dict[str, ControlPlaneProcess] = {}
        # The API server that the leader will run after its upgrade, if it was started early to save time.
        self.standby: LocalControlPlaneNode | None = None
        self.balancer = ApiLoadBalancer()
        self.extender = LoopbackExtender()
        self._scheduler_port = sandbox.reserve_port()
        self._scheduler_pool = urllib3.HTTPSConnectionPool(
            "127.0.0.1", self._scheduler_port, timeout=30, ssl_context=self._trust
        )
        self.quotas = False
        # The versions of resource.k8s.io that are served, and the one in which each of its kinds is read.
        self._device_apis: set[str] = set()
        self._api_versions: dict[str, str] = {}
        self.monitors_nodes = False
        # Whether the Deployment controller is on in the running controller manager, and in the next one.
        self.runs_deployments = self.wants_deployments = True

    def client(self) -> Client:
        pool = urllib3.PoolManager(maxsize=MOST_CONNECTIONS, ssl_context=self.credentials.trust())
        client = Client(f"https://127.0.0.1:{self.leader.port}", pool, self._login, self.check)
        client.api_versions = self._api_versions
        return client

    def serve_devices(self, objects: Iterable[KubeObject]) -> None:
        """Switches dynamic resource allocation on if any of the objects needs it. Call this before `launch`.

        Their versions of the API stay on through an upgrade, as they must in a cluster that uses them.
        """
        self._device_apis = {each["apiVersion"] for each in objects if each["kind"] in DEVICE_KINDS}
        if self._device_apis:
            self._api_versions.update(dict.fromkeys(DEVICE_KINDS, min(self._device_apis)))

    def node_named(self, name: str) -> LocalControlPlaneNode:
        return next(each for each in self.nodes if each.name == name)

    def add_node(self, like: str, binaries: ControlPlaneBinaries) -> LocalControlPlaneNode:
        """Adds a control-plane node, and joins it to etcd. It has no API server yet.

        Its name is `like` with the next unused number, which keeps any zone that the name states.
        """
        etcd = self.etcd.add()
        name = re.sub(r"\d+", str(etcd.number), like, count=1)
        self.nodes.append(LocalControlPlaneNode(name, self._sandbox.reserve_port(), binaries, etcd))
        return self.nodes[-1]

    def move_leadership_from(self, *leaving: LocalControlPlaneNode) -> None:
        """Makes another node the leader if one of `leaving` is, and has the leader lead etcd too.

        A new leader takes over the controllers and the kubeconfig's address.
        """
        if self.leader in leaving:
            others = [each for each in reversed(self.nodes) if each.api_server and each not in leaving]
            self.stop_controllers()
            # No controller may be newer than an API server.
            self.set_leader(min(others, key=lambda each: each.binaries.version.minor))
            self.etcd.transfer_leadership(self.leader.etcd)
            self.start_controllers()
        else:
            self.etcd.transfer_leadership(self.leader.etcd)

    def remove_node(self, node: LocalControlPlaneNode) -> None:
        """Removes a stopped control-plane node from etcd, for good."""
        self.nodes.remove(node)
        self.etcd.remove(node.etcd)

    def etcd_voters(self) -> tuple[str, ...]:
        voters = self.etcd.voters()
        return tuple(each.name for each in self.nodes if each.etcd in voters)

    def launch(self, node: LocalControlPlaneNode, tuning: Mapping[str, str] | None = None) -> None:
        """Starts the node's API server, or adopts the one from `launch_standby` if that has its binaries."""
        ready = self.standby
        if ready and (ready.name, ready.binaries) == (node.name, node.binaries):
            node.port, node.api_server, self.standby = ready.port, ready.api_server, None
            node.has_watch_cache = ready.has_watch_cache
            self.set_leader(self.leader)
        else:
            self._run_api_server(node, f"kube-apiserver-{node.etcd.number}", tuning=tuning)

    def launch_standby(self, binaries: ControlPlaneBinaries, *, cached: bool) -> None:
        """Starts, ahead of time, the API server that the leader will run after its upgrade.

        Clients do not use it until `launch` adopts it. `cached` switches its watch cache on.
        """
        self.standby = replace(self.leader, port=self._sandbox.reserve_port(), binaries=binaries)
        self._run_api_server(self.standby, f"kube-apiserver-{self.leader.etcd.number}-next", cached=cached)

    def await_watch_cache(self, node: LocalControlPlaneNode | None, versions: Mapping[str, int]) -> None:
        """Waits until the node's watch cache, if it has one, has reached each kind's resourceVersion."""
        if node and node.has_watch_cache:
            fresh = "fieldSelector=metadata.name=-&resourceVersionMatch=NotOlderThan&resourceVersion"
            paths = {kind: path_of(kind, "", self._api_versions.get(kind)) for kind in versions}
            self._await_answers(node, [f"{paths[kind]}?{fresh}={at}" for kind, at in versions.items()])

    def stop_standby(self) -> None:
        if self.standby:
            self.halt(self.standby)
            self.standby = None

    def put_in_service(self, node: LocalControlPlaneNode) -> None:
        """Waits until the node's API server is ready, and adds it to the load balancer."""
        self._await_answers(node, (f"/readyz?exclude={_PRIORITY_CLASSES}", "/api/v1/namespaces/default"))
        self.balancer.in_service += (node.port,)

    def take_out_of_service(self, node: LocalControlPlaneNode) -> None:
        self.balancer.in_service = tuple(port for port in self.balancer.in_service if port != node.port)

    def halt(self, node: LocalControlPlaneNode) -> None:
        """Kills the node's API server, and the controllers if it is the leader. Its etcd keeps running."""
        if node is self.leader:
            self.stop_controllers()
        if node.api_server:
            node.api_server.kill()
            node.api_server = None

    def version_of(self, node: LocalControlPlaneNode) -> str:
        """Returns the version that the running API server reports."""
        answer = self._ask(node, "/version")
        if answer is None:
            self.check()
            raise EngineError(f"the API server of {node.name} did not report its version")
        return str(json.loads(answer)["gitVersion"])

    def start_controllers(self) -> None:
        # The controller manager would wait for this too, but it checks only once a second.
        self._await_answers(self.leader, [f"/readyz/{_PRIORITY_CLASSES}"])
        self._start_controller_manager()
        self._start_scheduler()

    def monitor_nodes(self) -> None:
        """Has the node lifecycle controller check the nodes, by restarting it with a short monitor period.

        It then checks every node ten times a second, which is costly, so this waits until a node has failed.
        """
        if not self.monitors_nodes:
            self.monitors_nodes = True
            self._restart_controller_manager()

    def run_deployments(self, wanted: bool) -> None:
        self.wants_deployments = wanted
        if wanted != self.runs_deployments:
            self._restart_controller_manager()

    def stop_controllers(self) -> None:
        if self._running:
            self._running.pop("scheduler").kill()
            self._running.pop("controller manager").kill()

    def controllers_paused(self) -> AbstractContextManager[None]:
        return self._running["controller manager"].paused()

    def ping_scheduler(self) -> None:
        """Waits until the scheduler has read the watch events that were sent to it so far.

        Its watches are separate connections, so it could otherwise see a pod before an earlier cordon. It
        runs on one thread, so an answer from /healthz means that it has read what came before.
        """

        def answers() -> bool:
            self.check()
            try:
                return self._scheduler_pool.request("GET", "/healthz", retries=False).status == 200
            except urllib3.exceptions.HTTPError:
                return False

        poll_until(answers, _START_SECONDS, "the scheduler was not ready")

    def use_default_scheduler(self) -> None:
        """Replaces the scheduler with an ordinary one, for a cluster that is kept after the rehearsal."""
        if self._running:
            self._running["scheduler"].kill()
            settings = self._with_devices(flags.default_scheduler(self._controllers_kubeconfig))
            executable = self.leader.binaries.scheduler
            self._running["scheduler"] = self._sandbox.run("kube-scheduler", executable, settings)

    def close(self) -> None:
        self._scheduler_pool.close()
        self.extender.close()
        self.balancer.close()

    def check(self, patience: float = 0) -> None:
        """Raises `EngineError` if a process has exited by itself, or does within `patience` seconds."""
        self._sandbox.check(patience)

    def set_leader(self, leader: LocalControlPlaneNode) -> None:
        """Makes the node the leader, and points the kubeconfigs to its API server."""
        self.leader = leader
        self.credentials.write_kubeconfig(self.kubeconfig, leader.port, HARNESS_USER)
        self.credentials.write_kubeconfig(self._controllers_kubeconfig, leader.port, CONTROLLERS_USER)

    def _run_api_server(
        self,
        node: LocalControlPlaneNode,
        name: str,
        *,
        tuning: Mapping[str, str] | None = None,
        cached: bool = False,
    ) -> None:
        settings = flags.api_server(node.port, self.credentials, node.etcd.number, node.binaries.version)
        settings = flags.with_devices(settings, node.binaries.version, self._device_apis, serves=True)
        settings |= flags.WATCH_CACHE if cached else {}
        node.has_watch_cache = cached
        node.api_server = self._sandbox.run(name, node.binaries.api_server, settings, tuning)

    def _await_answers(self, node: LocalControlPlaneNode, paths: Sequence[str]) -> None:
        def serves() -> bool:
            self.check()
            return all(self._ask(node, path) is not None for path in paths)

        poll_until(serves, _START_SECONDS, f"the API server of {node.name} was not ready")

    def _start_scheduler(self) -> None:
        binaries, config = self.leader.binaries, self._sandbox.folder / "scheduler.json"
        settings = flags.scheduler_settings(self._controllers_kubeconfig, self.extender.url, binaries.version)
        config.write_text(json.dumps(settings))
        self._running["scheduler"] = self._sandbox.run(
            "kube-scheduler",
            binaries.scheduler,
            self._with_devices(
                flags.scheduler(config, self._scheduler_port, self.credentials, binaries.version)
            ),
            {**self._sandbox.tuning, "GOMAXPROCS": "1"},
        )

    def _restart_controller_manager(self) -> None:
        if self._running:
            self._running["controller manager"].kill()
            self._start_controller_manager()

    def _start_controller_manager(self) -> None:
        self.runs_deployments = self.wants_deployments
        settings = flags.controller_manager(
            self._controllers_kubeconfig,
            quotas=self.quotas,
            deployments=self.runs_deployments,
            monitor=self.monitors_nodes,
            devices=bool(self._device_apis),
        )
        self._running["controller manager"] = self._sandbox.run(
            "kube-controller-manager", self.leader.binaries.controller_manager, self._with_devices(settings)
        )

    def _with_devices(self, settings: flags.Flags) -> flags.Flags:
        return flags.with_devices(settings, self.leader.binaries.version, self._device_apis)

    def _ask(self, node: LocalControlPlaneNode, path: str) -> bytes | None:
        connection = http.client.HTTPSConnection("127.0.0.1", node.port, context=self._trust, timeout=30)
        try:
            with closing(connection):
                connection.request("GET", path, headers=self._login)
                response = connection.getresponse()
                return response.read() if response.status == 200 else None
        except (OSError, http.client.HTTPException):
            return None


@contextmanager
def bootstrap_cluster(version: Version, progress: Progress, folder: Path | None) -> Iterator[Client]:
    """Runs a cluster that only holds objects: a real etcd and API server, with no controllers or nodes."""
    binaries = control_plane_binaries(version, progress, folder)
    progress.say(f"Starting a bootstrap cluster on Kubernetes {binaries.version}")
    with closing(Sandbox()) as sandbox:
        control_plane = LocalControlPlane(sandbox, ["the bootstrap cluster"], binaries)
        with closing(control_plane.balancer):
            control_plane.launch(control_plane.leader)
            control_plane.put_in_service(control_plane.leader)
            yield control_plane.client()
