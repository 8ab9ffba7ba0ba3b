from pathlib import Path

import pytest

from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.errors import InputError

DUMP = (Path(__file__).parent / "samples" / "dump.yaml").read_text()


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        (
            "replicas: 2",
            "replicas: two",
            "StatefulSet orders: spec.replicas must be a whole number, but is text",
        ),
        ("replicas: 2", "replicas: true", "spec.replicas must be a whole number"),
        ("replicas: 2", "replicas: -1", "spec.replicas must be 0 or more"),
        ("replicas: 2", "replicas: ${COUNT}", "unfilled placeholder ${COUNT}"),
        ("cpu: 250m", "cpu: 250 m", "containers[0].resources.requests.cpu must be a quantity"),
        ("memory: 7291Mi", "memory: 7GB", "Node n1: status.allocatable.memory must be a quantity"),
        ("v1.30.4-eks-a737599", "latest", "status.nodeInfo.kubeletVersion must be a version"),
        ('status: "True"', "status: True", "status.conditions[0].status must be text"),
        ('"2025-01-31T09:30:00Z"', "yesterday", "metadata.creationTimestamp must be a time"),
        ("type: orders", "type: 1", "nodeSelector.type must be text, but is a number; put it in quotes"),
        ("initialDelaySeconds: 10", "initialDelaySeconds: 10s", "readinessProbe.initialDelaySeconds must be"),
        ("operator: In", "operator: in", "did you mean In?"),
        ("minAvailable: 50%", "minAvailable: '1'", "a number without quotes or a percentage"),
        ("value: hunter2", "value: [hunter2]", "env[0].value must be text, but is a list"),
        ("name: n1", "name: '{{ .Values.name }}'", "helm template"),
        ("apiVersion: policy/v1", "apiVersion: v1", "apiVersion must be policy/v1"),
        (
            "kind: PodDisruptionBudget",
            "kind: PodDisruptionBugdet",
            "kind must be spelled PodDisruptionBudget",
        ),
        ("kind: Node", "kind: Node.", "kind must be one word"),
        ("31T09", "31 09", "metadata.creationTimestamp must be a time"),
        ("kind: StatefulSet", "kind: Statefulset", "kind must be spelled StatefulSet"),
        ('"12.5"', '"soon"', "['kube-rehearsal/start-seconds'] must be a number of seconds"),
        ('"12.5"', '"inf"', "must be a number of seconds"),
        ('"12.5"', '"nan"', "must be a number of seconds"),
        ('"12.5"', '"-1"', "must be a number of seconds"),
        ('min-ready: "1"', 'min-ready: "1.5"', "must be a whole number, 0 or more"),
        ("start-seconds", "start-secs", "did you mean start-seconds?"),
        ("start-seconds", "min-ready", "put it in the workload's own metadata"),
    ],
)
def test_a_wrong_field_is_named_with_its_line(tmp_path, right, wrong, cause):
    (path := tmp_path / "dump.yaml").write_text(DUMP.replace(right, wrong, 1))
    with pytest.raises(InputError) as caught:
        read_inputs([path])
    assert cause in caught.value.cause
    assert "hunter2" not in caught.value.cause
    assert caught.value.source.line == DUMP.count("\n", 0, DUMP.index(right)) + 1


def test_a_missing_field_has_the_line_of_its_parent(tmp_path):
    (path := tmp_path / "job.yaml").write_text(
        "apiVersion: batch/v1\nkind: Job\nmetadata: {name: a}\nspec: {}"
    )
    with pytest.raises(InputError, match=r"job\.yaml:4: Job a: spec\.template is missing"):
        read_inputs([path])


def test_a_kind_in_its_former_group_is_checked_too(tmp_path):
    (path := tmp_path / "dump.yaml").write_text(
        "{apiVersion: extensions/v1beta1, kind: Ingress, metadata: {name: a}, spec: {rules: 1}}"
    )
    with pytest.raises(InputError, match=r"spec\.rules must be a list"):
        read_inputs([path])
