"""What to advise when a webhook that cannot be called refuses a pod or an eviction."""

from collections.abc import Collection, Sequence

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.replica_advice import a_budget_for, enough_replicas, limit_of, replicas_of
from kube_rehearsal.model.events import Event, PendingReason, PodHeldUp
from kube_rehearsal.model.webhooks import WebhookServices
from kube_rehearsal.model.wording import listing


class WebhookAdvice:
    def __init__(self, events: Sequence[Event], courses: Collection[Availability]) -> None:
        self._services, self._courses = WebhookServices(events), courses
        refusals = (each for each in events if isinstance(each, PodHeldUp))
        self._refused = {
            (each.workload, self._services.named_in(each.detail))
            for each in refusals
            if each.hindrance is PendingReason.WEBHOOK
        }

    def fix(self, refusal: str) -> str:
        """`refusal` is the message that names the webhook."""
        webhook = self._services.named_in(refusal)
        if webhook is None:
            return "Keep a ready pod behind the webhook's Service throughout the upgrade."
        servers = [each for each in self._courses if each.survey and webhook.service in each.survey.services]
        names = listing(each.workload.key for each in servers)
        if not self._services.was_ever_ready(webhook.service):
            if servers:
                return f"Get {names} ready first: it serves the webhook, and was down before the upgrade."
            return (
                f"Service {webhook.service} had no pods even before the upgrade. If the webhook was left "
                f"behind, delete {webhook.configuration}; otherwise bring its server back."
            )
        if not servers:
            return f"Keep a ready pod behind Service {webhook.service} throughout the upgrade."
        server = max(servers, key=lambda each: each.before)
        if any((each.workload, webhook) in self._refused for each in servers):
            namespace = webhook.service.partition("/")[0]
            exemption = (
                f"Exempt the namespace {namespace} with a namespaceSelector, so that it can come back."
            )
            return f"{_keep_up(server)} {exemption}"
        return _keep_up(server)


def _keep_up(server: Availability) -> str:
    name = f"{server.workload.key}, which serves the webhook,"
    if replicas_of(server) < enough_replicas(server):
        if limit_of(server) is None:
            return f"Run {name} on {enough_replicas(server)} replicas under {a_budget_for(server)}."
    elif server.evictions and server.survey and not server.survey.budgets:
        return f"Put {name} under {a_budget_for(server)}."
    return f"Keep {name} ready for as long as other pods have to move."
