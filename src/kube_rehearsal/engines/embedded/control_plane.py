"""Real etcd, API servers, controller manager and scheduler, as local processes."""

import http.client
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace

import urllib3
from tenacity import RetryError, Retrying, retry_if_not_result, stop_after_delay, wait_fixed

from kube_rehearsal.binaries.control_plane import ControlPlanePrograms
from kube_rehearsal.engines.embedded import flags
from kube_rehearsal.engines.embedded.balancer import Balancer
from kube_rehearsal.engines.embedded.credentials import CONTROLLERS_USER, HARNESS_USER, Credentials
from kube_rehearsal.engines.embedded.etcd import Etcd, EtcdMember
from kube_rehearsal.engines.embedded.extender import Extender
from kube_rehearsal.engines.embedded.program import Program
from kube_rehearsal.engines.embedded.sandbox import Sandbox
from kube_rehearsal.kube.client import MOST_CONNECTIONS, Client, path_of
from kube_rehearsal.model.errors import EngineError

_START_SECONDS = 180
# A server makes the built-in ones a second after it is otherwise ready. The load can begin meanwhile.
_PRIORITY_CLASSES = "poststarthook/scheduling/bootstrap-system-priority-classes"


@dataclass
class Member:
    name: str
    port: int
    programs: ControlPlanePrograms
    etcd: EtcdMember
    api_server: Program | None = None
    has_watch_cache: bool = False
    is_being_upgraded: bool = False


class LocalControlPlane:
    """Each member has an API server and an etcd. One, at first the last, leads: it runs the controllers."""

    def __init__(self, sandbox: Sandbox, names: list[str], programs: ControlPlanePrograms) -> None:
        self._sandbox = sandbox
        self.credentials = Credentials(sandbox.folder)
        self.etcd = Etcd(sandbox, programs.etcd)
        self.members = [Member(name, sandbox.reserve_port(), programs, self.etcd.add()) for name in names]
        self.kubeconfig = sandbox.folder / "kubeconfig"
        self._controllers_kubeconfig = sandbox.folder / "controllers.kubeconfig"
        self.appoint(self.members[-1])
        if len(self.members) > 1:
            self.etcd.lead_from(self.leader.etcd)
        self._trust = self.credentials.trust()
        self._login = {"Authorization": f"Bearer {self.credentials.tokens[HARNESS_USER]}"}
        self._running: dict[str, Program] = {}
        self.understudy: Member | None = None
        self.balancer = Balancer()
        self.extender = Extender()
        self._scheduler_port = sandbox.reserve_port()
        self._scheduler_pool = urllib3.HTTPSConnectionPool(
            "127.0.0.1", self._scheduler_port, timeout=30, ssl_context=self._trust
        )
        self.quotas = False
        self.monitors_nodes = False
        # For the controller manager that runs, and for the next.
        self.runs_deployments = self.wants_deployments = True

    def client(self) -> Client:
        pool = urllib3.PoolManager(maxsize=MOST_CONNECTIONS, ssl_context=self.credentials.trust())
        return Client(f"https://127.0.0.1:{self.leader.port}", pool, self._login, self.check)

    def member(self, name: str) -> Member:
        return next(each for each in self.members if each.name == name)

    def enlist(self, like: str, programs: ControlPlanePrograms) -> Member:
        """A new member in the other's zone joins etcd. Its API server is yet to be launched."""
        etcd = self.etcd.add()
        name = re.sub(r"\d+", str(etcd.number), like, count=1)
        self.members.append(Member(name, self._sandbox.reserve_port(), programs, etcd))
        return self.members[-1]

    def relieve(self, *leaving: Member) -> None:
        """Give another whatever they lead: etcd, the controllers and the kubeconfig's address."""
        if self.leader in leaving:
            others = [each for each in reversed(self.members) if each.api_server and each not in leaving]
            self.stop_controllers()
            # No controller may be newer than an API server.
            self.appoint(min(others, key=lambda each: each.programs.version.minor))
            self.etcd.lead_from(self.leader.etcd)
            self.start_controllers()
        else:
            self.etcd.lead_from(self.leader.etcd)

    def dismiss(self, member: Member) -> None:
        """Remove a halted member from etcd, for good."""
        self.members.remove(member)
        self.etcd.remove(member.etcd)

    def etcd_voters(self) -> tuple[str, ...]:
        voters = self.etcd.voters()
        return tuple(each.name for each in self.members if each.etcd in voters)

    def launch(self, member: Member, tuning: Mapping[str, str] | None = None) -> None:
        ready = self.understudy
        if ready and (ready.name, ready.programs) == (member.name, member.programs):
            member.port, member.api_server, self.understudy = ready.port, ready.api_server, None
            member.has_watch_cache = ready.has_watch_cache
            self.appoint(self.leader)
        else:
            self._run_api_server(member, f"kube-apiserver-{member.etcd.number}", tuning=tuning)

    def launch_understudy(self, programs: ControlPlanePrograms, *, cached: bool) -> None:
        """The leader's next API server. It gets no request until `launch` gives it the leader's place."""
        self.understudy = replace(self.leader, port=self._sandbox.reserve_port(), programs=programs)
        self._run_api_server(self.understudy, f"kube-apiserver-{self.leader.etcd.number}-next", cached=cached)

    def await_watch_cache(self, member: Member | None, versions: Mapping[str, int]) -> None:
        """Until its cache, if it has one, holds each kind at this resourceVersion or a later one."""
        if member and member.has_watch_cache:
            fresh = "fieldSelector=metadata.name=-&resourceVersionMatch=NotOlderThan&resourceVersion"
            self._await_answers(member, [f"{path_of(kind)}?{fresh}={at}" for kind, at in versions.items()])

    def dismiss_understudy(self) -> None:
        if self.understudy:
            self.halt(self.understudy)
            self.understudy = None

    def put_in_service(self, member: Member) -> None:
        self._await_answers(member, (f"/readyz?exclude={_PRIORITY_CLASSES}", "/api/v1/namespaces/default"))
        self.balancer.in_service += (member.port,)

    def take_out_of_service(self, member: Member) -> None:
        self.balancer.in_service = tuple(port for port in self.balancer.in_service if port != member.port)

    def halt(self, member: Member) -> None:
        if member is self.leader:
            self.stop_controllers()
        if member.api_server:
            member.api_server.kill()
            member.api_server = None

    def version_of(self, member: Member) -> str:
        """What the running server says of itself."""
        answer = self._ask(member, "/version")
        if answer is None:
            self.check()
            raise EngineError(f"the API server of {member.name} did not tell its version")
        return str(json.loads(answer)["gitVersion"])

    def start_controllers(self) -> None:
        # The controller manager would wait for this too, but looks only once a second.
        self._await_answers(self.leader, [f"/readyz/{_PRIORITY_CLASSES}"])
        self._start_controller_manager()
        self._start_scheduler()

    def monitor_nodes(self) -> None:
        """The monitor looks at every node ten times a second, so it runs only once a node has failed."""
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
        """Its watches are separate connections, and it could hear of a pod before an earlier cordon.

        It runs on one thread. Once it has answered, it has read what had been sent to it before.
        """

        def answers() -> bool:
            self.check()
            try:
                return self._scheduler_pool.request("GET", "/healthz", retries=False).status == 200
            except urllib3.exceptions.HTTPError:
                return False

        self._await(answers, "the scheduler")

    def leave_to_itself(self) -> None:
        """Replace the scheduler with one that needs nothing of the rehearsal."""
        if self._running:
            self._running["scheduler"].kill()
            settings = flags.default_scheduler(self._controllers_kubeconfig)
            self._running["scheduler"] = self._sandbox.run(
                "kube-scheduler", self.leader.programs.scheduler, settings
            )

    def close(self) -> None:
        self._scheduler_pool.close()
        self.extender.close()
        self.balancer.close()

    def check(self, patience: float = 0) -> None:
        """Raise if a program has ended by itself."""
        self._sandbox.check(patience)

    def appoint(self, leader: Member) -> None:
        self.leader = leader
        self.credentials.write_kubeconfig(self.kubeconfig, leader.port, HARNESS_USER)
        self.credentials.write_kubeconfig(self._controllers_kubeconfig, leader.port, CONTROLLERS_USER)

    def _run_api_server(
        self, member: Member, name: str, *, tuning: Mapping[str, str] | None = None, cached: bool = False
    ) -> None:
        settings = flags.api_server(
            member.port, self.credentials, member.etcd.number, member.programs.version
        )
        settings |= flags.WATCH_CACHE if cached else {}
        member.has_watch_cache = cached
        member.api_server = self._sandbox.run(name, member.programs.api_server, settings, tuning)

    def _await_answers(self, member: Member, paths: Sequence[str]) -> None:
        def serves() -> bool:
            self.check()
            return all(self._ask(member, path) is not None for path in paths)

        self._await(serves, f"the API server of {member.name}")

    def _await(self, is_ready: Callable[[], bool], program: str) -> None:
        try:
            Retrying(
                retry=retry_if_not_result(bool), wait=wait_fixed(0.03), stop=stop_after_delay(_START_SECONDS)
            )(is_ready)
        except RetryError:
            raise EngineError(f"{program} was not ready in {_START_SECONDS} s") from None

    def _start_scheduler(self) -> None:
        programs, config = self.leader.programs, self._sandbox.folder / "scheduler.json"
        settings = flags.scheduler_settings(self._controllers_kubeconfig, self.extender.url, programs.version)
        config.write_text(json.dumps(settings))
        self._running["scheduler"] = self._sandbox.run(
            "kube-scheduler",
            programs.scheduler,
            flags.scheduler(config, self._scheduler_port, self.credentials, programs.version),
            {**self._sandbox.tuning, "GOMAXPROCS": "1"},
        )

    def _restart_controller_manager(self) -> None:
        if self._running:
            self._running["controller manager"].kill()
            self._start_controller_manager()

    def _start_controller_manager(self) -> None:
        self.runs_deployments = self.wants_deployments
        self._running["controller manager"] = self._sandbox.run(
            "kube-controller-manager",
            self.leader.programs.controller_manager,
            flags.controller_manager(
                self._controllers_kubeconfig,
                quotas=self.quotas,
                deployments=self.runs_deployments,
                monitor=self.monitors_nodes,
            ),
        )

    def _ask(self, member: Member, path: str) -> bytes | None:
        connection = http.client.HTTPSConnection("127.0.0.1", member.port, context=self._trust, timeout=30)
        try:
            with closing(connection):
                connection.request("GET", path, headers=self._login)
                response = connection.getresponse()
                return response.read() if response.status == 200 else None
        except (OSError, http.client.HTTPException):
            return None
