"""The feed, against real control planes that restart, go silent and stop accepting its token."""

import base64
import json
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from http.client import HTTPSConnection
from itertools import pairwise
from urllib.parse import urlsplit

import psutil
import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric.ec import ECDSA
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from snapshot.planted import MARKER
from watch.child import Child, until
from watch.foreign_cluster import WATCHER, ForeignCluster, app, healthy_shop
from watch.relay import Relay

from kube_rehearsal.binaries.control_plane import control_plane_binaries
from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane
from kube_rehearsal.engines.embedded.sandbox import Sandbox
from kube_rehearsal.model.annotations import CREATE_REFUSED
from kube_rehearsal.model.objects import annotations_of, name_of
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from kube_rehearsal.snapshot import resources
from kube_rehearsal.snapshot.client import SnapshotError
from kube_rehearsal.snapshot.kubeconfig import find_context
from kube_rehearsal.watch.feed import requests as feed_requests
from kube_rehearsal.watch.feed.feed import Feed
from kube_rehearsal.watch.feed.objects import WATCHED_RESOURCES, role_text
from kube_rehearsal.watch.feed.updates import Disconnected, ObjectChanged, Reconnected, VersionAsked
from support.objects import make, node

pytestmark = pytest.mark.cluster
long = pytest.mark.long


class Following:
    def __init__(self, feed):
        self.feed, self.snapshot, self.updates = feed, feed.start(), []

    def all(self, sort):
        return [each for each in self.updates if isinstance(each, sort)]

    def next(self, sort, holds=lambda _: True):
        """Returns the first such update, once it has come."""

        def found():
            self.updates += self.feed.take(0.05)
            return next(filter(holds, self.all(sort)), None)

        return until(found, lambda: f"No such {sort.__name__} came: {self.updates[-20:]}")

    def change_of(self, name):
        return self.next(ObjectChanged, lambda each: name_of(each.body) == name)

    def back_after(self, moment):
        return self.next(Reconnected, lambda each: each.at > moment)

    def is_unseen(self, moment):
        gaps = zip(self.all(Disconnected), self.all(Reconnected), strict=False)
        return any(lost.at <= moment <= back.at for lost, back in gaps)


@contextmanager
def following(kubeconfig):
    with closing(Feed(find_context([kubeconfig], None))) as feed:
        yield (followed := Following(feed))
    turns = [type(each) for each in followed.all(Disconnected | Reconnected)]
    assert turns == ([Disconnected, Reconnected] * len(turns))[: len(turns)]
    times = [each.at for each in followed.updates if not isinstance(each, Disconnected)]
    assert times == sorted(times)
    assert all(each.daemon for each in threading.enumerate() if each.name.startswith("feed "))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ForeignCluster(tmp_path_factory.mktemp("feed")) as made:
        made.kubectl("delete", "clusterrolebinding", WATCHER)
        grant(made, yaml.safe_load(role_text()), "--user", WATCHER)
        made.add_node("n1")
        made.create(*healthy_shop())
        yield made


def grant(cluster, role, flag, subject):
    name = subject.replace(":", "-")
    cluster.create(role | {"metadata": {"name": f"of-{name}"}}, settle=False)
    cluster.kubectl("create", "clusterrolebinding", name, f"--clusterrole=of-{name}", f"{flag}={subject}")


def kubeconfig_of(cluster, folder, user=None, port=None):
    config = json.loads(cluster.kubeconfig.read_text())
    if user:
        config["users"][0]["user"] = user
    if port:
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
    (folder / "new").write_text(json.dumps(config))
    return (folder / "new").replace(folder / "kubeconfig")


def kubeconfig_with_role(cluster, folder, name, role):
    grant(cluster, role, "--user", name)
    admin = json.loads(cluster.admin_kubeconfig.read_text())["users"][0]["user"]
    return kubeconfig_of(cluster, folder, admin | {"as": name})


@pytest.fixture
def relay(cluster):
    server = json.loads(cluster.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    with Relay(urlsplit(server).port) as made:
        yield made


@pytest.fixture
def short_watches(monkeypatch):
    monkeypatch.setattr(feed_requests, "_WATCH_SECONDS", {})
    monkeypatch.setattr(feed_requests, "_OTHER_WATCH_SECONDS", 2)


def test_it_lists_once_under_the_printed_role_and_outlasts_a_restart(cluster):
    began = time.time()
    with following(cluster.kubeconfig) as followed:
        feed, snapshot = followed.feed, followed.snapshot
        assert (snapshot.version, snapshot.not_collected) == (cluster.version, [])
        assert Counter(each["kind"] for each in snapshot.objects)["Pod"] == 4
        cluster.create(app("late"))
        followed.next(ObjectChanged, lambda each: each.body.get("status", {}).get("phase") == "Running")
        for kind in ("Deployment", "ReplicaSet"):
            followed.next(ObjectChanged, lambda each, kind=kind: each.body["kind"] == kind)
        own = [
            each for each in cluster.audited() if each["user"]["username"] == WATCHER and each["at"] > began
        ]
        asked = [each for each in own if each["stage"] == "RequestReceived" and "objectRef" in each]
        assert {each["verb"] for each in asked} == {"list", "watch"}
        assert max(Counter(each["requestURI"] for each in asked if each["verb"] == "list").values()) == 1
        watched = {each["objectRef"]["resource"] for each in asked if each["verb"] == "watch"}
        assert watched == {each.plural for each in WATCHED_RESOURCES}

        def await_a_refusal():
            followed.next(VersionAsked, lambda each: each.error == "connection refused")

        _, restarted = cluster.restart_api_server(34, down_seconds=1, while_down=await_a_refusal)
        # The new server's watch cache begins at its start, so it cannot replay anything.
        back = followed.next(Reconnected, lambda each: "Pod" in each.listed)
        followed.next(Reconnected, lambda each: "Node" in each.listed)
        followed.next(VersionAsked, lambda each: each.version == cluster.version)
        cluster.add_node("after")
        followed.change_of("after")
    assert followed.is_unseen(restarted - feed.started)
    assert len(back.listed["Pod"]) == 5
    assert MARKER not in repr([snapshot, followed.updates])


def test_the_role_of_a_snapshot_is_refused_at_the_start(cluster, tmp_path):
    kubeconfig = kubeconfig_with_role(cluster, tmp_path, "lister", yaml.safe_load(resources.role_text()))
    with pytest.raises(SnapshotError, match=r"may not watch pods .*`rehearse watch --print-role`"):
        Feed(find_context([kubeconfig], None)).start()


def role_without(plural, verb):
    role = yaml.safe_load(role_text())
    for rule in (each for each in role["rules"] if each["verbs"] == [verb]):
        rule["resources"] = [each for each in rule["resources"] if each != plural]
    return role


@long
def test_a_kind_that_is_needed_must_be_allowed_and_another_is_noted(cluster, tmp_path):
    kubeconfig = kubeconfig_with_role(cluster, tmp_path, "no-nodes", role_without("nodes", "list"))
    with pytest.raises(SnapshotError, match=r"may not list nodes .*`rehearse watch --print-role`"):
        Feed(find_context([kubeconfig], None)).start()
    role = role_without("volumeattachments", "watch")
    with following(kubeconfig_with_role(cluster, tmp_path, "no-attachments", role)) as followed:
        assert [each.kind for each in followed.snapshot.not_collected] == ["VolumeAttachment"]


@long
def test_a_real_quotas_refusal_is_named(cluster):
    quota, refused = make("ResourceQuota", "none", spec={"hard": {"pods": "0"}}), app("refused")
    for each in (quota, refused):
        each["metadata"]["namespace"] = "default"
    cluster.create(quota, settle=False)
    until(lambda: cluster.client.get("ResourceQuota", "default/none")["status"], lambda: "It has no status")
    with following(cluster.kubeconfig) as followed:
        cluster.create(refused, settle=False)
        noted = followed.next(ObjectChanged, lambda each: CREATE_REFUSED in annotations_of(each.body))
    cluster.kubectl("delete", "deployment", "refused")
    assert annotations_of(noted.body)[CREATE_REFUSED] == "quota none"


@long
def test_routine_timeouts_and_heartbeats_are_no_news(cluster, short_watches):
    began = time.time()
    with following(cluster.kubeconfig) as followed:
        [ready] = (n1 := cluster.client.get("Node", "n1"))["status"]["conditions"]
        beat = {"status": {"conditions": [ready | {"lastHeartbeatTime": "2030-01-01T00:00:00Z"}]}}
        cluster.client.patch(n1, beat, "status")
        followed.next(VersionAsked, lambda each: each.at > 7)
    ended = [each for each in cluster.audited() if each["at"] > began and each["stage"] == "ResponseComplete"]
    assert sum(each["verb"] == "watch" for each in ended) > 2 * len(WATCHED_RESOURCES)
    assert not followed.all(Disconnected)
    assert "n1" not in {name_of(each.body) for each in followed.all(ObjectChanged)}


@long
def test_a_restart_without_a_watch_cache_replays_what_was_missed():
    binaries = control_plane_binaries(Version(33), Progress())
    with closing(Sandbox()) as sandbox, closing(LocalControlPlane(sandbox, ["only"], binaries)) as plane:
        plane.launch(plane.leader)
        plane.put_in_service(plane.leader)
        with following(plane.kubeconfig) as followed:
            plane.halt(plane.leader)
            followed.next(Disconnected)
            plane.launch(plane.leader)
            plane.put_in_service(plane.leader)
            plane.client().create(node("after"))
            followed.change_of("after")
    assert [each.listed for each in followed.all(Reconnected)] == [{}]


@long
def test_a_black_hole_is_unseen_and_its_connections_are_dropped(cluster, relay, tmp_path):
    with following(kubeconfig_of(cluster, tmp_path, port=relay.port)) as followed:
        followed.next(VersionAsked)
        relay.swallows_new, dead = True, list(relay.connections)
        relay.swallow(dead)
        swallowed = followed.feed.now()
        cluster.add_node("in-the-dark")
        lost = followed.next(Disconnected)
        until(lambda: not set(dead) & set(relay.connections), lambda: "Old connections stay open")
        relay.swallows_new = False
        back, missed = followed.back_after(swallowed), followed.change_of("in-the-dark")
    assert (lost.reason, back.listed) == ("the API server did not answer", {})
    assert followed.is_unseen(swallowed + 0.1)
    assert followed.updates.index(missed) < followed.updates.index(back)
    assert "timed out" in {each.error for each in followed.all(VersionAsked)}


@long
def test_a_dead_watch_is_noticed_although_the_server_answers(cluster, relay, tmp_path, short_watches):
    with following(kubeconfig_of(cluster, tmp_path, port=relay.port)) as followed:
        # Pods are listed first, and their watch takes over the first connection or the second.
        relay.swallow(relay.connections[:3])
        swallowed = followed.feed.now()
        back = followed.back_after(swallowed)
    assert followed.is_unseen(swallowed + 0.1)
    assert any(each.version and swallowed < each.at < back.at for each in followed.all(VersionAsked))


_PRINTING = """
import sys
from pathlib import Path
from kube_rehearsal.snapshot.kubeconfig import find_context
from kube_rehearsal.watch.feed.feed import Feed

feed = Feed(find_context([Path(sys.argv[1])], None))
feed.start()
while True:
    for each in feed.take(1):
        print(feed.started + each.at, each, flush=True)
"""


@long
def test_time_in_which_the_process_was_stopped_is_unseen(cluster):
    with Child([sys.executable, "-c", _PRINTING, cluster.kubeconfig]) as child:
        child.await_line("VersionAsked")
        child.send(signal.SIGSTOP)
        stopped = time.time()
        cluster.add_node("while-stopped", boot_seconds=2.5)
        continued = time.time()
        child.send(signal.SIGCONT)
        back = child.await_line("Reconnected")
    lost, missed = child.await_line("Disconnected", "was not running"), child.await_line("while-stopped")
    assert child.lines.index(lost) < child.lines.index(missed) < child.lines.index(back)
    assert float(lost.text.split()[0]) < stopped + 0.1 < continued < float(back.text.split()[0])
    assert child.lines_with("VersionAsked") == child.lines_with("VersionAsked", "error=''")


@long
def test_throttling_is_honoured(cluster, short_watches):
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    everything = {"apiGroups": ["*"], "resources": ["nodes"], "clusterScope": True}
    rule = {
        "subjects": [{"kind": "User", "user": {"name": each}} for each in (WATCHER, "slow")],
        "resourceRules": [{"verbs": ["watch", "create"], **everything}],
    }
    specs = {
        "PriorityLevelConfiguration": {"type": "Limited", "limited": limited},
        "FlowSchema": {"priorityLevelConfiguration": {"name": "jail"}, "rules": [rule]},
    }
    typed = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "jail"}}

    def throttled():
        events = [each for each in cluster.audited() if each["stage"] == "ResponseComplete"]
        events = [each for each in events if each["at"] > followed.feed.started]
        return [each["at"] for each in events if each.get("responseStatus", {}).get("code") == 429]

    def take_the_only_seat():
        """A request whose body never comes keeps its place."""
        headers = {"Content-Length": "9", "Content-Type": "application/json", "Impersonate-User": "slow"}
        plane = cluster._control_plane
        slow = HTTPSConnection("127.0.0.1", plane.leader.port, context=plane.credentials.trust())
        slow.request("POST", "/api/v1/nodes", headers=plane._login | headers)
        return closing(slow)

    cluster.kubectl("create", "clusterrolebinding", "slow", "--clusterrole=cluster-admin", "--user=slow")
    cluster.create(*(typed | {"kind": kind, "spec": spec} for kind, spec in specs.items()), settle=False)
    with following(cluster.kubeconfig) as followed:
        with take_the_only_seat(), take_the_only_seat():
            lost = followed.next(Disconnected)
            until(lambda: len(throttled()) >= 3, lambda: "It did not try again")
        followed.next(Reconnected)
    assert lost.reason == "the API server asked for fewer requests"
    assert all(later - earlier >= 1 for earlier, later in pairwise(throttled()))


@pytest.fixture(scope="module")
def token_for(cluster):
    """Gives a ServiceAccount's token that lasts so many seconds. The API gives none under ten minutes."""
    account = cluster.client.create(make("ServiceAccount", "reader"))
    grant(cluster, yaml.safe_load(role_text()), "--serviceaccount", "shop:reader")
    key = load_pem_private_key(cluster._control_plane.credentials.key.read_bytes(), None)
    issuer, who = "https://kubernetes.default.svc", {"name": "reader", "uid": account["metadata"]["uid"]}

    def encoded(data):
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    def token(seconds):
        # The API server allows for clocks that differ by a minute.
        claims = {"iss": issuer, "aud": [issuer], "exp": int(time.time()) - 60 + seconds}
        claims |= {"sub": "system:serviceaccount:shop:reader"}
        claims |= {"kubernetes.io": {"namespace": "shop", "serviceaccount": who}}
        signed = ".".join(encoded(json.dumps(each).encode()) for each in ({"alg": "ES256"}, claims))
        halves = decode_dss_signature(key.sign(signed.encode(), ECDSA(SHA256())))
        return f"{signed}.{encoded(b''.join(each.to_bytes(32) for each in halves))}"

    return token


def plugin(folder, script):
    (folder / "login").write_text(f"#!/bin/sh\ncd {folder}\necho >> runs\n{script}\n")
    (folder / "login").chmod(0o755)
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": str(folder / "login")}}


_GIVES_THE_TOKEN = """printf '{"status": {"token": "%s"}}' "$(cat token)" """


@long
def test_an_expired_token_is_renewed_once_for_all_watches(cluster, token_for, tmp_path, short_watches):
    (tmp_path / "token").write_text(token_for(5))
    with following(kubeconfig_of(cluster, tmp_path, plugin(tmp_path, _GIVES_THE_TOKEN))) as followed:
        (tmp_path / "token").write_text(token_for(3600))
        until(lambda: (tmp_path / "runs").read_text() != "\n", lambda: "The plugin was not run again")
        renewed = followed.feed.now()
        followed.next(VersionAsked, lambda each: each.at > renewed + 4)
    assert (tmp_path / "runs").read_text() == "\n\n"
    assert not followed.all(Disconnected)
    assert all(each.version for each in followed.all(VersionAsked))


@long
@pytest.mark.parametrize("way", ["plugin", "tokenFile", "token"])
def test_it_says_why_it_is_locked_out_and_waits_for_a_new_login(
    cluster, token_for, tmp_path, short_watches, capfd, way
):
    def log_in(seconds):
        (tmp_path / "token").write_text(token := token_for(seconds))
        script = f"[ -e token ] || {{ echo Enter your password >&2; exit 3; }}\n{_GIVES_THE_TOKEN}"
        users = {"tokenFile": {"tokenFile": "token"}, "token": {"token": token}}
        return kubeconfig_of(cluster, tmp_path, users.get(way) or plugin(tmp_path, script))

    with following(log_in(5)) as followed:
        if way == "plugin":
            (tmp_path / "token").unlink()
        followed.next(Disconnected)
        why = "failed with status 3; log in again" if way == "plugin" else "refused the credentials"
        until(lambda: why in followed.feed.problem, lambda: followed.feed.problem)
        log_in(3600)
        followed.next(Reconnected)
    assert "log" in followed.all(Disconnected)[0].reason
    assert not any(each.error for each in followed.all(VersionAsked))
    assert "password" not in capfd.readouterr().err


@long
def test_a_plugin_that_waits_for_a_login_ends_with_the_feed(cluster, token_for, tmp_path, short_watches):
    (tmp_path / "token").write_text(token_for(5))
    user = plugin(tmp_path, f"[ -e token ] || {{ echo $$ > pid; exec sleep 600; }}\n{_GIVES_THE_TOKEN}")
    with following(kubeconfig_of(cluster, tmp_path, user)) as followed:
        (tmp_path / "token").unlink()
        assert "logging in again has not finished" in followed.next(Disconnected).reason
        waiting = psutil.Process(int((tmp_path / "pid").read_text()))
    assert not waiting.is_running()
