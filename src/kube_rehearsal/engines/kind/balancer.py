"""The load balancer: one address for the API's members, and one for each Service on all nodes."""

import threading

from kube_rehearsal.engines.kind.containers import Container
from kube_rehearsal.engines.kind.haproxy import (
    API_PORT,
    MAX_SERVICES,
    MEMBER_CHECK,
    NODE_CHECK,
    SERVICE_PORTS,
    Admin,
    Haproxy,
    configuration,
    service_backend,
)
from kube_rehearsal.model.errors import EngineError

__all__ = ["MAX_SERVICES", "Balancer"]

# As long as the prober waits for an answer, so that no request fails only because it was cut.
_DRAIN_SECONDS = 5
_FIRST_CHECK_SECONDS = 6


class Balancer:
    def __init__(self, cluster: str, network: str, address: str, image: str) -> None:
        self._container = Container(cluster, "balancer", image)
        self._network, self._address = network, address
        self.container_name = self._container.name
        # On the host's 127.0.0.1, once started.
        self.api_port = 0
        # To be set before any server is added. The balancer's image may have no tool to send commands.
        self.admin: Admin | None = None
        # Held while servers are added or forgotten, so that every Service gets every node exactly once.
        self._lock = threading.Lock()
        self._checked_members: set[str] = set()
        self._nodes: dict[str, str] = {}
        # From the balancer's port to the node port and the health check's port.
        self._services: dict[int, tuple[int, int]] = {}

    def start(self) -> None:
        self._container.start(
            ["haproxy", "-db", "-f", "/haproxy.cfg"],
            {"/haproxy.cfg": configuration().encode()},
            network=self._network,
            networking_config={self._network: {"IPAMConfig": {"IPv4Address": self._address}}},
            ports={f"{API_PORT}/tcp": ("127.0.0.1", None)},
        )
        try:
            self.api_port = self._container.published_port(API_PORT)
        except EngineError as error:
            raise EngineError(f"{error}\n{self.logs()[-1200:]}".strip()) from error

    def stop(self) -> None:
        self._container.stop()

    def logs(self) -> str:
        return self._container.logs()

    def add_member(self, name: str, address: str, checked: bool = True) -> None:
        """An only member is best left unchecked: with no other to turn to, a check can only add downtime."""
        definition = f"{address}:{API_PORT} {MEMBER_CHECK}" if checked else f"{address}:{API_PORT}"
        self._haproxy.add({f"api/{name}": definition}, checked)
        if checked:
            self._checked_members.add(name)

    def take_out(self, name: str) -> None:
        self._haproxy.drain([f"api/{name}"], _DRAIN_SECONDS)

    def put_back(self, name: str, seconds: float = 120) -> None:
        """Returns when its check passes."""
        self._haproxy.resume(f"api/{name}", name in self._checked_members)
        if not self._haproxy.wait([f"api/{name}"], lambda state: state.up, seconds):
            raise EngineError(f"{name} did not pass the balancer's health check in {seconds:g} s")

    def open_service(self, node_port: int, check_port: int) -> int:
        """The Service's port on the balancer's loopback. Returns when every node has had a check."""
        with self._lock:
            if len(self._services) == MAX_SERVICES:
                raise EngineError(f"the balancer has room for {MAX_SERVICES} Services, and all are taken")
            port = SERVICE_PORTS[len(self._services)]
            self._services[port] = node_port, check_port
            added = self._add([port], list(self._nodes))
        self._haproxy.wait(added, lambda state: state.checked, _FIRST_CHECK_SECONDS)
        return port

    def add_node(self, name: str, address: str) -> None:
        """Returns when every Service has checked it, with whatever result."""
        with self._lock:
            if name in self._nodes:
                raise EngineError(f"the balancer already has the node {name}")
            self._nodes[name] = address
            added = self._add(list(self._services), [name])
        self._haproxy.wait(added, lambda state: state.checked, _FIRST_CHECK_SECONDS)

    def remove_node(self, name: str) -> None:
        """Does nothing for a node that it does not have."""
        with self._lock:
            if self._nodes.pop(name, None) is None:
                return
            servers = [f"{service_backend(port)}/{name}" for port in self._services]
        self._haproxy.drain(servers, _DRAIN_SECONDS)
        self._haproxy.retire(servers)

    def check_nodes(self, *, on: bool) -> None:
        with self._lock:
            servers = [f"{service_backend(port)}/{name}" for port in self._services for name in self._nodes]
        self._haproxy.check(servers, on=on)

    def healthy_nodes(self, port: int) -> set[str]:
        """The nodes that now get new connections for the Service at `port`."""
        prefix = f"{service_backend(port)}/"
        up = (server for server, state in self._haproxy.states().items() if state.up)
        return {server.removeprefix(prefix) for server in up if server.startswith(prefix)}

    def _add(self, ports: list[int], nodes: list[str]) -> list[str]:
        servers = {}
        for port in ports:
            node_port, check_port = self._services[port]
            for node in nodes:
                definition = f"{self._nodes[node]}:{node_port} {NODE_CHECK} port {check_port}"
                servers[f"{service_backend(port)}/{node}"] = definition
        self._haproxy.add(servers)
        return list(servers)

    @property
    def _haproxy(self) -> Haproxy:
        if not self.admin:
            raise EngineError("the balancer cannot be given commands before the prober has started")
        return Haproxy(self.admin)
