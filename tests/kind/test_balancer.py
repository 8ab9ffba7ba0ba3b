"""The order of the balancer's commands, against a stand-in that answers in haproxy's words."""

import json

import pytest

from kube_rehearsal.engines.kind.host.capacity import MAX_SERVICES
from kube_rehearsal.engines.kind.traffic.balancer import HaproxyBalancer, configuration
from kube_rehearsal.model.cluster import HealthCheck
from kube_rehearsal.model.errors import EngineError


class RuntimeApi:
    def __init__(self):
        self.commands = []
        self.servers = {}
        self.down = set()
        # From the start of a command to the answers that it gets first.
        self.refusals = {}

    def __call__(self, commands):
        self.commands += commands
        return json.dumps([self._answer(command) for command in commands])

    def _answer(self, command):
        for start, answers in self.refusals.items():
            if command.startswith(start) and answers:
                return answers.pop()
        match command.split():
            case ["add", "server", server, *definition]:
                self.servers[server] = " ".join(definition)
                return "New server registered."
            case ["show", "stat", *_]:
                rows = [
                    f"{server.replace('/', ',')},0,{'DOWN,* L4CON' if server in self.down else 'UP 2/3,L7OK'}"
                    for server in self.servers
                ]
                return "\n".join(["# pxname,svname,scur,status,check_status", *rows])
        return ""


@pytest.fixture
def api():
    return RuntimeApi()


@pytest.fixture
def balancer(api):
    balancer = HaproxyBalancer("cluster", "network", "192.0.2.2", "image")
    balancer.admin = api
    return balancer


def test_every_service_gets_every_node_whichever_came_first(balancer, api):
    balancer.add_node("a", "192.0.2.10")
    first = balancer.open_service(30001, 10256)
    balancer.add_node("b", "192.0.2.11")
    second = balancer.open_service(30002, 31000)
    assert {name: (line.split()[0], line.split()[-1]) for name, line in api.servers.items()} == {
        f"service-{first}/a": ("192.0.2.10:30001", "10256"),
        f"service-{first}/b": ("192.0.2.11:30001", "10256"),
        f"service-{second}/a": ("192.0.2.10:30002", "31000"),
        f"service-{second}/b": ("192.0.2.11:30002", "31000"),
    }
    api.down.add(f"service-{second}/a")
    assert (balancer.healthy_nodes(first), balancer.healthy_nodes(second)) == ({"a", "b"}, {"b"})


def test_a_checked_server_is_marked_down_before_it_may_take_traffic(balancer, api):
    balancer.add_api_server("a", "192.0.2.10")
    assert api.commands[1:] == [
        "set server api/a state drain",
        "set server api/a health down",
        "enable health api/a",
        "set server api/a state ready",
    ]


def test_an_unchecked_member_is_never_marked_down(balancer, api):
    balancer.add_api_server("a", "192.0.2.10", checked=False)
    balancer.take_out("a")
    balancer.put_back("a")
    assert api.servers == {"api/a": "192.0.2.10:6443"}
    assert not [command for command in api.commands if "health" in command]


def test_a_member_that_stays_unhealthy_is_an_error(balancer, api):
    balancer.add_api_server("a", "192.0.2.10")
    api.down.add("api/a")
    with pytest.raises(EngineError, match="a did not pass"):
        balancer.put_back("a", seconds=0)


def test_a_node_is_drained_and_cut_before_it_is_retired(balancer, api):
    server = f"service-{balancer.open_service(30001, 10256)}/a"
    balancer.add_node("a", "192.0.2.10")
    api.commands.clear()
    balancer.remove_node("a")
    balancer.remove_node("a")
    assert [command for command in api.commands if server in command] == [
        f"set server {server} state drain",
        f"shutdown sessions server {server}",
        f"set server {server} state maint",
    ]
    balancer.open_service(30002, 10256)
    assert list(api.servers) == [server]


def test_a_node_that_returns_under_its_name_is_a_new_server(balancer, api):
    port = balancer.open_service(30001, 10256)
    balancer.add_node("a", "192.0.2.10")
    balancer.remove_node("a")
    balancer.add_node("a", "192.0.2.11")
    assert [line.split()[0] for line in api.servers.values()] == ["192.0.2.10:30001", "192.0.2.11:30001"]
    assert balancer.healthy_nodes(port) == {"a"}
    balancer.remove_node("a")
    assert api.commands[-1] == f"set server service-{port}/a_1 state maint"


def test_nodes_are_checked_as_the_cluster_states(api):
    check = HealthCheck(interval=20, timeout=1.5, retries=5)
    balancer = HaproxyBalancer("cluster", "network", "192.0.2.2", "image", check)
    balancer.admin = api
    balancer.add_node("a", "192.0.2.10")
    balancer.open_service(30001, 10256)
    [server] = api.servers.values()
    assert "inter 20000ms downinter 500ms rise 1 fall 5 " in server
    assert configuration(check).count("timeout check 1500ms") == MAX_SERVICES
    assert balancer.seconds_to_notice >= 5 * (20 + 1.5)


@pytest.mark.parametrize("command", ["add server", "enable health"])
def test_a_refused_command_is_an_error(balancer, api, command):
    api.refusals[command] = ["No such backend."]
    with pytest.raises(EngineError, match=f"{command} api/a.*No such backend"):
        balancer.add_api_server("a", "192.0.2.10")


def test_every_service_has_a_front_end_until_they_run_out(balancer):
    ports = {balancer.open_service(30000 + number, 10256) for number in range(MAX_SERVICES)}
    assert sum(f"bind 127.0.0.1:{port}\n" in configuration() for port in ports) == MAX_SERVICES
    with pytest.raises(EngineError, match="room for 32"):
        balancer.open_service(31000, 10256)


def test_checks_of_nodes_pause_and_go_on_for_the_nodes_that_are_left(balancer, api):
    backend = f"service-{balancer.open_service(30001, 10256)}"
    balancer.add_node("a", "192.0.2.10")
    balancer.add_node("b", "192.0.2.11")
    balancer.remove_node("a")
    api.commands.clear()
    balancer.check_nodes(on=False)
    balancer.check_nodes(on=True)
    assert api.commands == [f"disable health {backend}/b", f"enable health {backend}/b"]
