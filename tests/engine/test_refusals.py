import socket

import pytest

from support.objects import budget, make, placed, service, workload
from support.rehearsals import NODES, effects, rolled

pytestmark = pytest.mark.cluster
WEB = [*placed("web", ["n1", "n2", "n3"]), budget("web", maxUnavailable=1)]
MISMATCHED = {"selector": {"matchLabels": {"app": "other"}}}


def test_what_is_refused_and_has_no_bearing_is_left_out_and_listed(tmp_path):
    idle = workload("idle", 0, spec=MISMATCHED)
    unused = make("PriorityClass", "unused", value=2_000_000_001)
    result = rolled(tmp_path, *NODES, *WEB, idle, unused, {**service("web"), "apiVersion": "v1beta3"})
    assert result.verdict == "safe"
    refused = [each.split()[2] for each in result.not_rehearsed if each.startswith("Kubernetes refuses")]
    assert refused == ["PriorityClass", "Service", "Deployment"]


def test_a_refused_workload_or_budget_leaves_no_verdict_and_the_rest_is_rehearsed(tmp_path):
    old = {**budget("single", minAvailable=1), "apiVersion": "policy/v1alpha1"}
    result = rolled(tmp_path, *NODES, *placed("single", ["n1"]), workload("broken", spec=MISMATCHED), old)
    assert result.verdict == "unknown"
    assert "refuses Deployment shop/broken (" in result.errors[0]
    assert "cluster.json:" in result.errors[0]
    assert result.errors[1].endswith("change the apiVersion to policy/v1")
    assert [(each.effect, each.workload) for each in result.findings] == [("outage", "shop/single")]


def test_no_address_in_the_input_is_called(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"https://127.0.0.1:{listener.getsockname()[1]}/"
        everything = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"]}
        hook = {
            "name": "policy.example.invalid",
            "clientConfig": {"url": url},
            "rules": [everything],
            "failurePolicy": "Fail",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        hooks = [
            make(f"{sort}WebhookConfiguration", "all", webhooks=[hook]) for sort in ("Mutating", "Validating")
        ]
        assert effects(rolled(tmp_path, *NODES, *WEB, *hooks)) == set()
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
