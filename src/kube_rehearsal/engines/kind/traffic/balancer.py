"""Runs the cluster's load balancer, with one port for the API servers and one for each probed Service.

HAProxy starts with all its listeners and no servers. Servers come and go through its runtime API, because a
reload would itself disturb the requests that are measured.
"""

import csv
import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kube_rehearsal.engines.kind.host.capacity import MAX_SERVICES
from kube_rehearsal.engines.kind.host.docker import HelperContainer
from kube_rehearsal.model.cluster import HealthCheck
from kube_rehearsal.model.errors import EngineError

API_PORT = 6443
ADMIN_PORT = 9999
# These lie below the ports that the kernel gives to outgoing connections.
SERVICE_PORTS = range(10000, 10000 + MAX_SERVICES)

# This sends commands to HAProxy's runtime API, and returns their answers as a JSON list.
Admin = Callable[[list[str]], str]

# Every API server fails its check while etcd elects a leader, so it takes five failures to be taken out.
API_SERVER_CHECK = "check check-ssl verify none inter 1s rise 1 fall 5"
USUAL_NODE_CHECK = HealthCheck(interval=5, timeout=3, retries=3)
_CONNECT_SECONDS = 4
# A node that is down is checked more often, so that one which joins does not hold the rehearsal up.
_WHILE_OUT_SECONDS = 0.5

_COMMON = f"""\
global
    nbthread 1
    maxconn 4000
    stats socket ipv4@127.0.0.1:{ADMIN_PORT} level admin

defaults
    mode tcp
    balance roundrobin
    timeout client 24h
    timeout server 24h
    timeout client-fin 30s
    timeout server-fin 30s
    timeout check 3s

listen api
    bind :{API_PORT}
    option httpchk GET /readyz
    timeout connect 1s
    retries 2
    option redispatch 1
    # Without keep-alives, a watch on an API server that was killed would wait for ever.
    option srvtcpka
    srvtcpka-idle 5s
    srvtcpka-intvl 2s
    srvtcpka-cnt 3
"""
_SERVICE = """
listen {backend}
    bind 127.0.0.1:{port}
    option httpchk GET /healthz
    # Long enough for a SYN to be sent three times, as it would be through a balancer that only forwards.
    timeout connect {connect}
    timeout check {check}
    retries 0
"""
_POLL_SECONDS = 0.2

# Open connections get as long as the prober waits for an answer, so that no request fails only because its
# connection was cut.
_DRAIN_SECONDS = 5


def service_backend(port: int) -> str:
    return f"service-{port}"


def configuration(check: HealthCheck = USUAL_NODE_CHECK) -> str:
    timeouts = {"connect": _duration(_CONNECT_SECONDS), "check": _duration(check.timeout)}
    return _COMMON + "".join(
        _SERVICE.format(backend=service_backend(port), port=port, **timeouts) for port in SERVICE_PORTS
    )


def node_check(check: HealthCheck) -> str:
    while_out = _duration(min(check.interval, _WHILE_OUT_SECONDS))
    return (
        f"check inter {_duration(check.interval)} downinter {while_out} rise 1 fall {check.retries} "
        "on-marked-down shutdown-sessions"
    )


def longest_round(check: HealthCheck) -> float:
    """Returns the most seconds between two results of a health check: pause, connection and answer."""
    return check.interval + min(check.interval, _CONNECT_SECONDS) + check.timeout


def _duration(seconds: float) -> str:
    return f"{max(1, round(seconds * 1000))}ms"


@dataclass(frozen=True)
class ServerState:
    # Whether it gets new connections.
    up: bool
    # Whether a health check of it has finished, with whatever result.
    checked: bool
    connections: int


class Haproxy:
    """Gives commands to HAProxy's runtime API. A server is named as it is there: "backend/server"."""

    def __init__(self, admin: Admin) -> None:
        self._admin = admin

    def add(self, servers: dict[str, str], checked: bool = True) -> None:
        """Adds servers, each given by name with its address and options.

        With `checked`, they get no traffic until they pass a health check.
        """
        commands = []
        for server, definition in servers.items():
            commands.append(f"add server {server} {definition}")
            if checked:
                # HAProxy takes a server that leaves maintenance for healthy, so it stays in drain until it is
                # marked down.
                commands += [
                    f"set server {server} state drain",
                    f"set server {server} health down",
                    f"enable health {server}",
                ]
            commands.append(f"set server {server} state ready")
        self._do(commands)

    def drain(self, servers: Sequence[str], seconds: float) -> None:
        """Sends the servers no new connections, and closes the open ones after at most `seconds`."""
        self._do([f"set server {server} state drain" for server in servers])
        self.wait(servers, lambda state: not state.connections, seconds)
        self._do([f"shutdown sessions server {server}" for server in servers])

    def resume(self, server: str, checked: bool) -> None:
        # The last check may date from before the server was stopped, so it has to pass a new one.
        doubt = [f"set server {server} health down"] if checked else []
        self._do([*doubt, f"set server {server} state ready"])

    def check(self, servers: Sequence[str], *, on: bool) -> None:
        """Turns health checks on or off. While they are off, a server stays up or down as it was."""
        self._do([f"{'enable' if on else 'disable'} health {server}" for server in servers])

    def retire(self, servers: Sequence[str]) -> None:
        """Puts servers into maintenance for good, instead of deleting them.

        HAProxy refuses to delete a server while a connection that was cut is still closing.
        """
        self._do([f"set server {server} state maint" for server in servers])

    def states(self) -> dict[str, ServerState]:
        [table] = self._ask(["show stat -1 4 -1"])
        if not table.startswith("# pxname,"):
            raise EngineError(f"the balancer did not list its servers: {table[:200]}")
        return {
            f"{row['# pxname']}/{row['svname']}": ServerState(
                up=row["status"].startswith(("UP", "no check")),
                # A star marks a check that is under way.
                checked=row["check_status"].lstrip("* ") not in ("", "INI", "UNK"),
                connections=int(row["scur"]),
            )
            for row in csv.DictReader(table.splitlines())
        }

    def wait(self, servers: Sequence[str], wanted: Callable[[ServerState], bool], seconds: float) -> bool:
        """Waits until all the servers are in the wanted state, and returns whether that happened in time."""
        deadline = time.monotonic() + seconds
        while servers and not all(wanted(state) for name, state in self.states().items() if name in servers):
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            time.sleep(min(left, _POLL_SECONDS))
        return True

    def _do(self, commands: list[str]) -> None:
        for command, answer in zip(commands, self._ask(commands), strict=True):
            if not (answer.endswith("New server registered.") if command.startswith("add ") else not answer):
                raise EngineError(f"the balancer answered `{command}` with: {answer or 'nothing'}")

    def _ask(self, commands: list[str]) -> list[str]:
        if not commands:
            return []
        printed = self._admin(commands)
        try:
            answers: list[str] = json.loads(printed)
        except ValueError as error:
            raise EngineError(f"the balancer's answers are unreadable: {printed[:200]}") from error
        return answers


@dataclass(frozen=True)
class _BalancedNode:
    address: str
    # This is the node's server name in HAProxy. A server is never deleted, so a node that returns needs a new
    # name.
    server: str


class HaproxyBalancer:
    """Runs HAProxy in a container, and keeps its backends in step with the cluster's nodes and Services."""

    def __init__(
        self, cluster: str, network: str, address: str, image: str, check: HealthCheck | None = None
    ) -> None:
        self._check = check or USUAL_NODE_CHECK
        # This is the longest that a node goes on getting traffic after it has stopped answering.
        self.seconds_to_notice = self._check.retries * longest_round(self._check)
        self._container = HelperContainer(cluster, "balancer", image)
        self._network, self._address = network, address
        self.container_name = self._container.name
        # `start` sets this to the API's port on the host's 127.0.0.1.
        self.api_port = 0
        # Set this before adding a server. Commands go through the prober's container, because the balancer's
        # image may have no tool to send them.
        self.admin: Admin | None = None
        # This is held while servers are added or forgotten, so that every Service gets every node exactly
        # once.
        self._lock = threading.Lock()
        self._checked_api_servers: set[str] = set()
        self._nodes: dict[str, _BalancedNode] = {}
        self._arrivals: Counter[str] = Counter()
        # This maps each Service's port on the balancer to its node port and its health check's port.
        self._services: dict[int, tuple[int, int]] = {}

    def start(self) -> None:
        self._container.start(
            ["haproxy", "-db", "-f", "/haproxy.cfg"],
            {"/haproxy.cfg": configuration(self._check).encode()},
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

    def add_api_server(self, name: str, address: str, checked: bool = True) -> None:
        """Adds an API server to the balancer. With `checked`, it gets traffic only while it is healthy.

        A sole API server is best left unchecked, since a health check could only add downtime.
        """
        definition = f"{address}:{API_PORT} {API_SERVER_CHECK}" if checked else f"{address}:{API_PORT}"
        self._haproxy.add({f"api/{name}": definition}, checked)
        if checked:
            self._checked_api_servers.add(name)

    def take_out(self, name: str) -> None:
        """Sends an API server no new connections, and closes its open ones after at most five seconds."""
        self._haproxy.drain([f"api/{name}"], _DRAIN_SECONDS)

    def put_back(self, name: str, seconds: float = 120) -> None:
        """Sends traffic to an API server again, and returns once it passes its health check."""
        self._haproxy.resume(f"api/{name}", name in self._checked_api_servers)
        if not self._haproxy.wait([f"api/{name}"], lambda state: state.up, seconds):
            raise EngineError(f"{name} did not pass the balancer's health check in {seconds:g} s")

    def open_service(self, node_port: int, check_port: int) -> int:
        """Balances a node port over all nodes, and returns the port for it on the balancer's loopback.

        It waits for each node's first health check, which goes to `check_port`.
        """
        with self._lock:
            if len(self._services) == MAX_SERVICES:
                raise EngineError(f"the balancer has room for {MAX_SERVICES} Services, and all are taken")
            port = SERVICE_PORTS[len(self._services)]
            self._services[port] = node_port, check_port
            added = self._add([port], list(self._nodes))
        self._haproxy.wait(added, lambda state: state.checked, longest_round(self._check))
        return port

    def add_node(self, name: str, address: str) -> None:
        """Adds a worker to every Service, and waits for its first health checks, whether or not they pass."""
        with self._lock:
            if name in self._nodes:
                raise EngineError(f"the balancer already has the node {name}")
            earlier = self._arrivals[name]
            self._arrivals[name] += 1
            # A node's name cannot contain an underscore, so this name is free.
            self._nodes[name] = _BalancedNode(address, f"{name}_{earlier}" if earlier else name)
            added = self._add(list(self._services), [name])
        self._haproxy.wait(added, lambda state: state.checked, longest_round(self._check))

    def remove_node(self, name: str) -> None:
        """Drains a worker's connections and stops using it. An unknown node is ignored."""
        with self._lock:
            if (node := self._nodes.pop(name, None)) is None:
                return
            servers = [f"{service_backend(port)}/{node.server}" for port in self._services]
        self._haproxy.drain(servers, _DRAIN_SECONDS)
        self._haproxy.retire(servers)

    def check_nodes(self, *, on: bool) -> None:
        """Pauses or resumes the health checks of all workers."""
        with self._lock:
            servers = [
                f"{service_backend(port)}/{node.server}"
                for port in self._services
                for node in self._nodes.values()
            ]
        self._haproxy.check(servers, on=on)

    def healthy_nodes(self, port: int) -> set[str]:
        """Returns the nodes that get new connections for the Service at `port`."""
        up = {server for server, state in self._haproxy.states().items() if state.up}
        with self._lock:
            return {
                name for name, node in self._nodes.items() if f"{service_backend(port)}/{node.server}" in up
            }

    def _add(self, ports: list[int], nodes: list[str]) -> list[str]:
        servers = {}
        for port in ports:
            node_port, check_port = self._services[port]
            for node in (self._nodes[name] for name in nodes):
                definition = f"{node.address}:{node_port} {node_check(self._check)} port {check_port}"
                servers[f"{service_backend(port)}/{node.server}"] = definition
        self._haproxy.add(servers)
        return list(servers)

    @property
    def _haproxy(self) -> Haproxy:
        if not self.admin:
            raise EngineError("the balancer cannot be given commands before the prober has started")
        return Haproxy(self.admin)
