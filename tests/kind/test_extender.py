"""The extender, with the relay's real program as a process on loopback."""

import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection

import pytest

from kube_rehearsal.engines.kind.cluster import extender as module
from kube_rehearsal.engines.kind.cluster.extender import RelayedExtender
from kube_rehearsal.engines.kind.hidden import is_hidden
from kube_rehearsal.engines.kind.inside import relay
from kube_rehearsal.kube.informer_cache import InformerCache
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.objects import OWN_NAMESPACE
from kube_rehearsal.model.state import ClusterState

RELAY = [sys.executable, "-IS", relay.__file__, "127.0.0.1", "0"]
BY_NAME = ["a", "b", "c"]


class Preferring:
    def __init__(self, *nodes):
        self._nodes = nodes
        self.calls = []

    def preferred_nodes(self, pod):
        self.calls.append((pod["kind"], pod["metadata"]["name"], threading.current_thread()))
        return self._nodes


def pod(name="web", namespace="default"):
    """As the scheduler sends it: without a kind."""
    return {"metadata": {"name": name, "namespace": namespace, "uid": name}, "spec": {}}


def ranking_from(port, body):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        question = json.dumps({"Pod": body, "NodeNames": ["b", "c", "a"]}, indent=1)
        connection.request("POST", "/prioritize", question)
        scores = json.load(connection.getresponse())
    finally:
        connection.close()
    return [each["host"] for each in sorted(scores, key=lambda each: -each["score"])]


class Cluster:
    def __init__(self, scheduler):
        self._scheduler = scheduler
        self.ties = Preferring("c", "b")
        self.informer = InformerCache(None, ClusterState(), print)
        self.extender = RelayedExtender(self.informer, lambda: self.ties, partial(is_hidden, "cluster"))
        self.port = self.extender.start(RELAY)

    def ranking(self, body):
        return ranking_from(self.port, body)

    def ask(self, body):
        """Returns once the question has woken the main thread."""
        ranking = self._scheduler.submit(self.ranking, body)
        assert self.informer.pump(10)
        return ranking

    def answered(self, body):
        ranking = self.ask(body)
        self.extender.answer()
        return ranking.result()


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(module, "_PATIENCE_SECONDS", 10)
    with ThreadPoolExecutor(1) as scheduler:
        started = Cluster(scheduler)
        yield started
        started.extender.stop()


def test_the_main_thread_ranks_the_nodes_even_for_a_pod_that_it_has_not_seen(cluster):
    assert cluster.answered(pod()) == ["c", "b", "a"]
    assert cluster.ties.calls == [("Pod", "web", threading.current_thread())]


def test_a_new_tie_breaker_decides_the_next_tie(cluster):
    cluster.answered(pod())
    cluster.ties = Preferring("b")
    assert cluster.answered(pod()) == ["b", "a", "c"]


def test_during_a_run_of_writes_a_pod_is_answered_for_once_the_state_shows_it(cluster):
    ranking = cluster.ask(pod())
    cluster.informer.state.put("Pod", {**pod("other"), "kind": "Pod"})
    assert not cluster.ties.calls
    cluster.informer.state.put("Pod", {**pod(), "kind": "Pod"})
    assert ranking.result() == ["c", "b", "a"]


def test_a_hidden_pod_does_not_wait_for_the_main_thread(cluster):
    assert cluster.ranking(pod(namespace=OWN_NAMESPACE)) == BY_NAME
    assert not cluster.informer.pump()


def test_only_one_pod_waits_for_a_main_thread_that_is_away(cluster, monkeypatch):
    monkeypatch.setattr(module, "_PATIENCE_SECONDS", 0.05)
    assert cluster.ask(pod("first")).result() == BY_NAME
    monkeypatch.setattr(module, "_PATIENCE_SECONDS", 10)
    assert cluster.ranking(pod("second")) == BY_NAME
    assert not cluster.informer.pump()
    cluster.extender.answer()
    assert cluster.answered(pod("third")) == ["c", "b", "a"]
    assert [name for _, name, _ in cluster.ties.calls] == ["third"]


@pytest.mark.parametrize("is_closed", [True, False])
def test_half_a_request_does_not_spoil_the_next(cluster, is_closed):
    with socket.create_connection(("127.0.0.1", cluster.port)) as connection:
        connection.sendall(b'POST /prioritize HTTP/1.1\r\nContent-Length: 99\r\n\r\n{"Pod":')
        if is_closed:
            connection.close()
        assert cluster.answered(pod()) == ["c", "b", "a"]


def test_a_relay_that_has_ended_fails_the_rehearsal_and_refuses_the_scheduler(cluster):
    cluster.extender._relay.kill()
    cluster.extender._relay.wait()
    cluster.extender._thread.join()
    with pytest.raises(EngineError, match="has ended"):
        cluster.extender.answer()
    with pytest.raises(ConnectionRefusedError):
        cluster.ranking(pod())


def test_the_relay_ends_at_the_first_question_after_the_harness_has_gone():
    with subprocess.Popen(RELAY, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        with pytest.raises(ConnectionError):
            ranking_from(int(process.stdout.readline()), pod())
        assert process.wait(10) == 0


def test_a_relay_that_cannot_start_says_why():
    extender = RelayedExtender(InformerCache(None, ClusterState(), print), Preferring, bool)
    with pytest.raises(EngineError, match="no such container"):
        extender.start([sys.executable, "-c", "raise SystemExit('no such container')"])
