"""Webhooks that refuse every pod while their own are down."""

from collections.abc import Iterator

from kube_rehearsal.fixes.availability import keep_up
from kube_rehearsal.fixes.changes import Edit, How, Ref, Remedy
from kube_rehearsal.fixes.scene import Record, Scene
from kube_rehearsal.model.kinds import WEBHOOKS
from kube_rehearsal.model.objects import dig

_NAMESPACE_LABEL = "kubernetes.io/metadata.name"


def keep_webhooks_up(scene: Scene) -> Iterator[list[Remedy | str]]:
    """The options for each workload behind a webhook that went down. An exemption weakens it, so is last."""
    for record in scene.records.values():
        if record.fell and (calls := list(_calls_of(scene, record))):
            yield [*keep_up(scene, record), *_exempt(record, calls)]


def _calls_of(scene: Scene, record: Record) -> Iterator[tuple[Ref, int]]:
    for ref, body in scene.of_kind(*WEBHOOKS):
        for index, webhook in enumerate(body.get("webhooks") or ()):
            service = dig(webhook, "clientConfig", "service", default={})
            backend = f"{service.get('namespace')}/{service.get('name')}"
            if (
                record.survey
                and backend in record.survey.services
                and webhook.get("failurePolicy") != "Ignore"
            ):
                yield ref, index


def _exempt(record: Record, calls: list[tuple[Ref, int]]) -> Iterator[Remedy]:
    if not any(not each.pod for each in record.hindrances):
        return
    own = {"key": _NAMESPACE_LABEL, "operator": "NotIn", "values": [record.namespace]}
    named = " and ".join(dict.fromkeys(str(ref) for ref, _ in calls))
    yield Remedy(
        f"Exempt the namespace {record.namespace} from {named}.",
        tuple(
            Edit(ref, ("webhooks", index, "namespaceSelector", "matchExpressions"), own, How.APPEND)
            for ref, index in calls
        ),
        assumes=(f"Nothing in the namespace {record.namespace} needs that webhook's checks or changes.",),
    )
