"""A pod is copied only from one that the API server admitted, and that differs in nothing but names."""

import copy

import pytest

from kube_rehearsal.engines.shared.pod_copies import PodCopies
from support.objects import live, make, pod_spec, workload

[WEB] = live(workload("web", 2, kind="StatefulSet"))


def submitted(name, node, *, token="abcde", owner=WEB, labels=None, annotations=None, **spec):
    volumes = [
        {"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}},
        {"name": f"kube-api-access-{token}", "projected": {}},
    ]
    spec = pod_spec(nodeName=node, hostname=name, volumes=volumes, **spec)
    return make("Pod", name, owner=owner, labels=labels, annotations=annotations, spec=spec)


def admitted(body):
    made = copy.deepcopy(body)
    made["metadata"].update(uid="first", resourceVersion="7", managedFields=[{}])
    made["spec"].update(priority=100, tolerations=[*body["spec"].get("tolerations", ()), {"key": "added"}])
    return {**made, "status": {"phase": "Pending", "qosClass": "Burstable"}}


def copy_for(other, first=None):
    twins, first = PodCopies(), first or submitted("web-0", "n1")
    twins.note(first, admitted(first))
    return twins.copy_for(other, ready=False, phase="Running")


def test_a_copy_has_its_own_names_and_status_and_what_admission_added():
    other = submitted("web-1", "ip-10-0-0-2.internal", token="fghij")
    twin = copy_for(other)
    assert twin["spec"] == admitted(other)["spec"]
    assert twin["metadata"].pop("uid") != "first"
    assert twin["metadata"] == other["metadata"]
    status = twin["status"]
    assert (status["phase"], status["qosClass"], status["conditions"][-1]["status"]) == (
        "Running",
        "Burstable",
        "False",
    )


@pytest.mark.parametrize(
    "other",
    [
        submitted("Web_1", "n2"),
        submitted("web-1", "n" * 64),
        submitted("web-1", "n2", cpu="200m"),
        submitted("web-1", "n2", priorityClassName="high"),
        submitted("web-1", "n2", container={"name": "other"}),
        submitted("web-1", "n2", labels={"app": "canary"}),
        submitted("web-1", "n2", annotations={"kube-rehearsal/failing": "Running"}),
        submitted("web-1", "n2", owner=live(workload("db", kind="StatefulSet"))[0]),
        submitted("web-1", 2),
    ],
)
def test_any_other_difference_is_left_to_the_api_server(other):
    assert copy_for(other) is None


def test_a_pod_without_a_controller_has_no_twin():
    assert copy_for(submitted("b", "n2", owner=None), submitted("a", "n1", owner=None)) is None
