import pytest

from kube_rehearsal.history.log import History
from kube_rehearsal.model.events import InjectionSeen, MutatingWebhook, WebhookRegistered
from kube_rehearsal.model.objects import labels_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import Workload
from kube_rehearsal.procedures.evictions import webhook_backends_first
from support.objects import live, placed, service
from support.rehearsals import NODES

INJECTOR = MutatingWebhook("one.example", "first", "shop/hook", may_be_skipped=True)
INJECTS = InjectionSeen(0, Workload("shop/api", "ReplicaSet", "shop/api"), ("container helper",), (INJECTOR,))
FAILS_CLOSED = WebhookRegistered(0, "two.example", "ValidatingWebhookConfiguration second", "shop/hook")


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([INJECTS], ["hook", "api", "web"]),
        ([FAILS_CLOSED], ["hook", "api", "web"]),
        ([], ["api", "hook", "web"]),
    ],
)
def test_a_webhook_leaves_before_the_pods_whose_replacements_it_admits(events, expected):
    state, history = ClusterState(), History()
    workloads = [each for name in ("api", "hook", "web") for each in (*placed(name, ["n1"]), service(name))]
    for each in live(*NODES, *workloads):
        state.put(each["kind"], each)
    for each in events:
        history.record(each)
    ordered = webhook_backends_first(state.pods_on("n1"), state, history)
    assert [labels_of(pod)["app"] for pod in ordered] == expected
