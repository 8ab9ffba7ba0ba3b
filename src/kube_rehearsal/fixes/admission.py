"""Webhooks that refuse every pod while their own are down."""

from collections.abc import Iterator

from kube_rehearsal.fixes.availability import keep_up
from kube_rehearsal.fixes.changes import Edit, How, Options, ProposedFix, Ref
from kube_rehearsal.fixes.scene import Record, Scene
from kube_rehearsal.model.events import PendingReason, WebhookRegistered
from kube_rehearsal.model.kinds import WEBHOOKS
from kube_rehearsal.model.objects import dig

_NAMESPACE_LABEL = "kubernetes.io/metadata.name"


def keep_webhook_up(scene: Scene, refusal: str) -> Iterator[Options]:
    """The options for each workload behind the webhook that the refusal names.

    An exemption weakens the webhook, and so comes last.
    """
    webhook = scene.webhooks.named_in(refusal)
    if webhook is None:
        return
    if not scene.webhooks.was_ever_ready(webhook.service):
        yield [
            f"Service {webhook.service}, which its webhook calls, had no ready pod even before the upgrade. "
            f"No fix deletes {webhook.configuration}: delete it yourself if it was left behind."
        ]
        return
    for record in scene.records.values():
        if record.fell and record.survey and webhook.service in record.survey.services:
            yield [*keep_up(scene, record), *_exempt(scene, record, webhook)]


def _calls_to(scene: Scene, backend: str) -> Iterator[tuple[Ref, int]]:
    for ref, body in scene.of_kind(*WEBHOOKS):
        for index, webhook in enumerate(body.get("webhooks") or ()):
            service = dig(webhook, "clientConfig", "service", default={})
            is_called = f"{service.get('namespace')}/{service.get('name')}" == backend
            if is_called and webhook.get("failurePolicy") != "Ignore":
                yield ref, index


def _exempt(scene: Scene, record: Record, webhook: WebhookRegistered) -> Iterator[ProposedFix]:
    """Only for a webhook that refuses its own server's pods."""
    refusals = (each.detail for each in record.hindrances if each.hindrance is PendingReason.WEBHOOK)
    calls = list(_calls_to(scene, webhook.service))
    if webhook not in map(scene.webhooks.named_in, refusals) or not calls:
        return
    own = {"key": _NAMESPACE_LABEL, "operator": "NotIn", "values": [record.namespace]}
    named = " and ".join(dict.fromkeys(str(ref) for ref, _ in calls))
    yield ProposedFix(
        f"Exempt the namespace {record.namespace} from {named}.",
        tuple(
            Edit(ref, ("webhooks", index, "namespaceSelector", "matchExpressions"), own, How.APPEND)
            for ref, index in calls
        ),
        assumes=(f"Nothing in the namespace {record.namespace} needs that webhook's checks or changes.",),
    )
