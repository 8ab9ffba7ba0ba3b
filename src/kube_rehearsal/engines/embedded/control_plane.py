"""Real etcd, API servers, controller manager and scheduler, as local processes."""

import http.client
import json
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass

from tenacity import RetryError, Retrying, retry_if_not_result, stop_after_delay, wait_fixed

from kube_rehearsal.engines.embedded import flags
from kube_rehearsal.engines.embedded.balancer import Balancer
from kube_rehearsal.engines.embedded.credentials import CONTROLLERS_USER, HARNESS_USER, Credentials
from kube_rehearsal.engines.embedded.sandbox import Program, Sandbox
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.programs.control_plane import ControlPlanePrograms

_START_SECONDS = 180


@dataclass
class Member:
    name: str
    port: int
    programs: ControlPlanePrograms
    api_server: Program | None = None


class LocalControlPlane:
    """The members share one etcd. The last one leads: it runs the controllers, and is upgraded last."""

    def __init__(self, sandbox: Sandbox, names: list[str], programs: ControlPlanePrograms) -> None:
        self._sandbox = sandbox
        self.credentials = Credentials(sandbox.folder)
        self.members = [Member(name, sandbox.reserve_port(), programs) for name in names]
        self.leader = self.members[-1]
        self.kubeconfig = self.credentials.write_kubeconfig(
            sandbox.folder / "kubeconfig", self.leader.port, HARNESS_USER
        )
        self._controllers_kubeconfig = self.credentials.write_kubeconfig(
            sandbox.folder / "controllers.kubeconfig", self.leader.port, CONTROLLERS_USER
        )
        self._trust = self.credentials.trust()
        self._running = {"etcd": sandbox.run("etcd", programs.etcd, flags.etcd())}
        self.balancer = Balancer()
        self.quotas = False

    def launch(self, member: Member) -> None:
        member.api_server = self._sandbox.run(
            f"kube-apiserver-{self.members.index(member) + 1}",
            member.programs.api_server,
            flags.api_server(member.port, self.credentials),
        )

    def put_in_service(self, member: Member) -> None:
        def serves() -> bool:
            self.check()
            return all(
                self._ask(member, path) is not None for path in ("/readyz", "/api/v1/namespaces/default")
            )

        try:
            Retrying(
                retry=retry_if_not_result(bool), wait=wait_fixed(0.03), stop=stop_after_delay(_START_SECONDS)
            )(serves)
        except RetryError:
            raise EngineError(
                f"the API server of {member.name} was not ready in {_START_SECONDS} s"
            ) from None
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
            raise EngineError(f"the API server of {member.name} did not tell its version")
        return str(json.loads(answer)["gitVersion"])

    def start_controllers(self) -> None:
        self._running["controller manager"] = self._sandbox.run(
            "kube-controller-manager",
            self.leader.programs.controller_manager,
            flags.controller_manager(self._controllers_kubeconfig, quotas=self.quotas),
        )
        self.start_scheduler()

    def stop_controllers(self) -> None:
        if self._running.keys() > {"etcd"}:
            self.stop_scheduler()
            self._running.pop("controller manager").kill()

    def controllers_paused(self) -> AbstractContextManager[None]:
        return self._running["controller manager"].paused()

    def start_scheduler(self) -> None:
        self._running["scheduler"] = self._sandbox.run(
            "kube-scheduler", self.leader.programs.scheduler, flags.scheduler(self._controllers_kubeconfig)
        )

    @property
    def scheduler(self) -> Program:
        return self._running["scheduler"]

    def stop_scheduler(self) -> None:
        self._running.pop("scheduler").kill()

    def check(self) -> None:
        """Raise if a program has ended by itself."""
        for program in (*self._running.values(), *(member.api_server for member in self.members)):
            if program:
                program.check()

    def _ask(self, member: Member, path: str) -> bytes | None:
        headers = {"Authorization": f"Bearer {self.credentials.tokens[HARNESS_USER]}"}
        connection = http.client.HTTPSConnection("127.0.0.1", member.port, context=self._trust, timeout=30)
        try:
            with closing(connection):
                connection.request("GET", path, headers=headers)
                response = connection.getresponse()
                return response.read() if response.status == 200 else None
        except (OSError, http.client.HTTPException):
            return None
