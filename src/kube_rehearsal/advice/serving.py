"""Workloads that stay ready throughout and still lose requests."""

from collections import defaultdict
from collections.abc import Iterator

from kube_rehearsal.advice.facts import Facts, Remark
from kube_rehearsal.advice.templates import Template, mappings, namespaced_key
from kube_rehearsal.inputs.relations import backends
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.result import Caution
from kube_rehearsal.model.selectors import has_labels

_NO_PROBE = (
    "It has no readiness probe, so a new pod gets requests and frees the budget before it can serve. Add one."
)
_NO_PRE_STOP = (
    "It is behind a load balancer and has no preStop hook, so its pods stop while requests are still sent to "
    "them. Add a preStop sleep of 15 s or more."
)
_LOCAL = (
    "Service {} has externalTrafficPolicy: Local, so the load balancer keeps sending to a drained node until "
    "its health check fails. Have a preStop delay that outlasts the check, or use Cluster."
)


def lost_requests(facts: Facts) -> Iterator[Remark]:
    services, routed = defaultdict(list), set(_routed(facts))
    for each in facts.originals:
        if (each["apiVersion"], each["kind"]) == ("v1", "Service") and dig(each, "spec", "selector"):
            services[namespaced_key(each).partition("/")[0]].append(each)
    for template in facts.disturbed:
        own = [
            each
            for each in services[template.namespace]
            if template.kind != "Job" and has_labels(template.labels, each["spec"]["selector"])
        ]
        for kind, message in _about(template, own, routed, facts):
            yield Caution(kind, message, template.workload)
    if facts.moved:
        yield "A readiness probe that passes too early, and load that overwhelms the remaining pods or nodes."


def _about(
    template: Template, services: list[KubeObject], routed: set[str], facts: Facts
) -> Iterator[tuple[str, str]]:
    probed = any(each.get("readinessProbe") or each.get("startupProbe") for each in template.containers)
    if services and template.kind != "DaemonSet" and not probed and not template.spec.get("readinessGates"):
        yield "no-readiness-probe", _NO_PROBE
    for service in services:
        key, sort = namespaced_key(service), dig(service, "spec", "type")
        if key in facts.measured:
            continue
        if (sort in ("LoadBalancer", "NodePort") or key in routed) and not _has_pre_stop(template):
            yield "no-prestop", _NO_PRE_STOP
        if dig(service, "spec", "externalTrafficPolicy") == "Local":
            yield "local-traffic", _LOCAL.format(key)


def _has_pre_stop(template: Template) -> bool:
    containers = (*template.containers, *mappings(template.spec.get("initContainers")))
    return any(dig(each, "lifecycle", "preStop") for each in containers)


def _routed(facts: Facts) -> Iterator[str]:
    for body in facts.originals:
        if body["kind"] in ("Ingress", "HTTPRoute", "GRPCRoute"):
            for namespace, name in backends(body.get("spec")):
                yield f"{namespace}/{name}" if namespace else namespaced_key(body, name)
