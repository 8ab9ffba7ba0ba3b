"""What a replacement pod depends on, and the input does not show: a webhook, a scheduler or a retry."""

import json
from collections.abc import Iterator

from kube_rehearsal.checks.input_rules.facts import Facts
from kube_rehearsal.checks.input_rules.templates import Template, mappings
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import Evicted, ForcedOut
from kube_rehearsal.model.kinds import WEBHOOKS
from kube_rehearsal.model.objects import (
    controller_of,
    dig,
    is_built_in,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
    uid_of,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.selectors import has_labels, selects
from kube_rehearsal.model.wording import listing

# GKE's are profiles of the default scheduler.
_DEFAULT_SCHEDULERS = ("default-scheduler", "gke.io/")


def unseen_webhook_backends(facts: Facts) -> Iterator[Remark]:
    namespaces = {name_of(each): labels_of(each) for each in facts.originals if each["kind"] == "Namespace"}
    hooks = (
        hook
        for each in facts.originals
        if each["kind"] in WEBHOOKS
        for hook in mappings(each.get("webhooks"))
    )
    for hook in filter(_must_admit_pods, hooks):
        service = hook["clientConfig"]["service"]
        backend = f"{service.get('namespace')}/{service.get('name')}"
        gated = [each.workload for each in facts.disturbed if _gates(hook, each, namespaces)]
        if gated and not _is_shown(backend, facts):
            yield remark(
                "webhook-backend",
                f"Webhook {hook.get('name')} has failurePolicy Fail, and must admit the new pods of "
                f"{listing(gated, 3)}. The input does not show the pods behind its Service, so nothing shows "
                "that they stay up.",
                backend,
                f"Add Service {backend} and the workload behind it to the input.",
            )


def other_schedulers(facts: Facts) -> Iterator[Remark]:
    for template in facts.disturbed:
        scheduler = str(template.spec.get("schedulerName") or _DEFAULT_SCHEDULERS[0])
        if template.spec.get("resourceClaims"):
            yield remark(
                "placement",
                "Its pods were placed without their resource claims, so nothing shows that the devices which "
                "they need are free on the other nodes.",
                template.workload,
                'If they are, accept this in rehearsal.toml, with question = "placement".',
            )
        elif not scheduler.startswith(_DEFAULT_SCHEDULERS) and not _runs_in_the_input(scheduler, facts):
            yield remark(
                "placement",
                f"Its pods are placed by the scheduler {scheduler}, which the input does not show to run.",
                template.workload,
                "Add that scheduler's workload to the input.",
            )


def interrupted_tasks(facts: Facts) -> Iterator[Remark]:
    """Kubernetes retries the pod of a Job. For those of a workflow or of Spark, that is up to their owner."""
    evicted = (each for each in facts.events if isinstance(each, Evicted | ForcedOut))
    tasks = {each.pod: each.workload.reported_as for each in evicted if each.workload.kind == "Job"}
    for template in facts.templates:
        owner = controller_of(template.body) if template.key in tasks else None
        if owner and not is_built_in(owner):
            yield remark(
                "task-retry",
                f"A running pod of this {owner['kind']} is evicted, and nothing shows whether its work is "
                "tried again or fails.",
                tasks[template.key],
                'If it is tried again, or ends before the upgrade, accept this with question = "task-retry".',
            )


def _must_admit_pods(hook: KubeObject) -> bool:
    return (
        hook.get("failurePolicy") != "Ignore"
        and bool(dig(hook, "clientConfig", "service"))
        and any(
            {"", "*"} & {*(rule.get("apiGroups") or ())}
            and {"CREATE", "*"} & {*(rule.get("operations") or ())}
            and {"pods", "pods/eviction", "*", "*/*"} & {*(rule.get("resources") or ())}
            for rule in mappings(hook.get("rules"))
        )
    )


def _gates(hook: KubeObject, template: Template, namespaces: dict[str, dict[str, str]]) -> bool:
    labels = {"kubernetes.io/metadata.name": template.namespace, **namespaces.get(template.namespace, {})}
    return selects(hook.get("namespaceSelector") or {}, labels) and selects(
        hook.get("objectSelector") or {}, template.labels
    )


def _is_shown(backend: str, facts: Facts) -> bool:
    services = (each for each in facts.originals if (each["apiVersion"], each["kind"]) == ("v1", "Service"))
    service = next((each for each in services if namespaced_key(each) == backend), None)
    dumped = {(each["kind"], namespace_of(each)) for each in facts.originals if uid_of(each)}
    if service is None:
        # The dump of a whole cluster shows that it is gone, and the rehearsal has tried that.
        return ("Pod", "kube-system") in dumped and any(kind == "Service" for kind, _ in dumped)
    selector = dig(service, "spec", "selector")
    # A Service without a selector leads out of the cluster, where no drain reaches.
    return (
        not selector
        or (bool(uid_of(service)) and any(kind == "Pod" for kind, _ in dumped))
        or any(
            backend.startswith(f"{each.namespace}/") and has_labels(each.labels, selector)
            for each in facts.templates
        )
    )


def _runs_in_the_input(scheduler: str, facts: Facts) -> bool:
    return any(
        scheduler in json.dumps([each.key, each.containers], default=str)
        for each in facts.templates
        if each.spec.get("schedulerName") != scheduler
    )
