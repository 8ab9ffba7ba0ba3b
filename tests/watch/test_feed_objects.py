import json

import pytest
import yaml
from snapshot.planted import MARKER, leaky_workload

from kube_rehearsal.model.annotations import CREATE_REFUSED
from kube_rehearsal.model.objects import annotations_of
from kube_rehearsal.snapshot.redaction import redacted
from kube_rehearsal.watch.feed.objects import REQUIRED_KINDS, WATCHED_RESOURCES, kept, role_text
from support.objects import node, pod

FORBIDDEN = 'pods "web-1" is forbidden: '


def failing(message, **condition):
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": message}
    return leaky_workload("web", 1) | {"status": {"conditions": [failure | condition]}}


@pytest.mark.parametrize(
    ("message", "noted"),
    [
        (f"{FORBIDDEN}exceeded quota: team-a, requested: pods=1, used: {MARKER}", "quota team-a"),
        (f"{FORBIDDEN}failed quota: cpu.max: must specify limits.cpu for: {MARKER}", "quota cpu.max"),
        (f'admission webhook "check.example.com" denied the request: {MARKER}', "webhook check.example.com"),
        (f'Internal error occurred: failed calling webhook "a.b.c": Post "{MARKER}"', "webhook a.b.c"),
        (f'{FORBIDDEN}violates PodSecurity "restricted:latest": {MARKER}', "admission"),
        (f'admission webhook "Not a name {MARKER}" denied the request', "admission"),
        (f"{FORBIDDEN}exceeded quota: {'a' * 254}, requested: pods=1", "admission"),
        (
            f"{FORBIDDEN}ValidatingAdmissionPolicy denied request: exceeded quota: hunter2, and so on",
            "admission",
        ),
        (None, "admission"),
    ],
)
def test_only_who_refused_a_pod_is_kept_of_the_message(message, noted):
    body = kept(failing(message))
    assert annotations_of(body)[CREATE_REFUSED] == noted
    assert MARKER not in json.dumps(body)


@pytest.mark.parametrize(
    "condition", [{"status": "False"}, {"reason": "FailedDelete"}, {"type": "Available"}]
)
def test_other_conditions_are_no_refusal(condition):
    assert CREATE_REFUSED not in annotations_of(kept(failing("anything", **condition)))


def test_a_pod_is_redacted_as_in_a_snapshot():
    original = pod("web-1", "n1", owner=leaky_workload("web", 1))
    assert MARKER in json.dumps(original)
    assert kept(original) == redacted(original)


def test_replicas_share_one_spec_although_their_token_volumes_and_nodes_differ():
    def replica(ending, on):
        name = f"kube-api-access-{ending}"
        mounts = {"volumeMounts": [{"name": name, "mountPath": "/var/run/secrets"}]}
        return kept(pod(f"web-{ending}", on, volumes=[{"name": name, "projected": {}}], container=mounts))

    one, other = replica("abcde", "n1"), replica("fghij", "n2")
    assert one["spec"]["containers"] is other["spec"]["containers"]
    assert (one["spec"]["nodeName"], other["spec"]["nodeName"]) == ("n1", "n2")


def test_a_heartbeat_changes_nothing_that_is_kept():
    def beating(time):
        body = node("n1")
        body["status"]["conditions"][0]["lastHeartbeatTime"] = time
        body["metadata"]["managedFields"] = [{"manager": "kubelet", "time": time}]
        return body

    assert kept(beating("2026-01-01T00:00:00Z")) == kept(beating("2026-01-01T00:05:00Z"))


def test_the_role_only_reads_and_reaches_no_secret():
    rules = yaml.safe_load(role_text())["rules"]
    granted = {(verb, name) for each in rules for verb in each["verbs"] for name in each.get("resources", ())}
    assert {verb for each in rules for verb in each["verbs"]} == {"get", "list", "watch"}
    assert {name for verb, name in granted if verb == "watch"} == {each.plural for each in WATCHED_RESOURCES}
    assert {name for _, name in granted}.isdisjoint({"secrets", "configmaps"})
    assert "/metrics" not in role_text()
    assert {each.kind for each in WATCHED_RESOURCES} > set(REQUIRED_KINDS)
