"""Warns of settings with which a workload is less protected in a drain than it seems.

Without a readiness probe or a preStop hook, it can stay ready and still lose requests. A PodDisruptionBudget
in the wrong namespace protects nothing.
"""

from collections import defaultdict
from collections.abc import Iterator

from kube_rehearsal.checks.input_rules.facts import InputFacts, WorkloadTemplate, mappings
from kube_rehearsal.inputs.prepare.scrub import pre_stop_seconds
from kube_rehearsal.inputs.prepare.services import routed_services
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import WorkloadSurveyed
from kube_rehearsal.model.objects import PDB, annotations_of, dig, namespaced_key
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.selectors import has_labels

_NO_PROBE = (
    "It has no readiness probe, so a new pod gets requests and frees the PodDisruptionBudget before it "
    "can serve. Add one."
)
_NO_PRE_STOP = (
    "It is behind a load balancer and has no preStop hook, so its pods stop while requests are still sent to "
    "them. Add a preStop sleep of 15 s or more."
)
_NO_GRACE = (
    "It is behind a load balancer, and a grace period of {} s cuts its preStop hook short. Raise "
    "terminationGracePeriodSeconds."
)
_LOCAL = (
    "Service {} has externalTrafficPolicy: Local, so the load balancer keeps sending to a drained node until "
    "its health check fails. Have a preStop delay that outlasts the check, or use Cluster."
)
_NAMING_A_SERVICE = {"TargetGroupBinding": "serviceRef", "Route": "to"}
_USUAL_GRACE_SECONDS, _LEAST_GRACE_SECONDS = 30, 5
# This is longer than the clouds' default health checks take to fail.
_HEALTH_CHECK_SECONDS = 60


def lost_requests(facts: InputFacts) -> Iterator[Remark]:
    """Warn of probes, preStop hooks and traffic policies with which a workload loses requests in a drain.

    If any pod was moved, it also yields a line for "not rehearsed".
    """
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
        for kind, message in _warnings(template, own, routed):
            yield remark(kind, message, template.workload)
    if facts.moved:
        yield "A readiness probe that passes too early, and load that overwhelms the remaining pods or nodes."


def _warnings(
    template: WorkloadTemplate, services: list[KubeObject], routed: set[str]
) -> Iterator[tuple[str, str]]:
    grace = template.spec.get("terminationGracePeriodSeconds")
    grace = grace if isinstance(grace, int) else _USUAL_GRACE_SECONDS
    for service in services:
        key, serving = namespaced_key(service), _serving(template, service)
        probed = any(each.get("readinessProbe") or each.get("startupProbe") for each in serving)
        if template.kind != "DaemonSet" and not probed and not template.spec.get("readinessGates"):
            yield "no-readiness-probe", _NO_PROBE
        hooked = [each for each in serving if dig(each, "lifecycle", "preStop")]
        if key in routed or _is_load_balanced(service):
            if not hooked:
                yield "no-prestop", _NO_PRE_STOP
            elif grace < _LEAST_GRACE_SECONDS:
                yield "no-prestop", _NO_GRACE.format(grace)
        lingers = any(min(grace, _sleep_of(each)) >= _HEALTH_CHECK_SECONDS for each in hooked)
        if dig(service, "spec", "externalTrafficPolicy") == "Local" and not lingers:
            yield "local-traffic", _LOCAL.format(key)


def _serving(template: WorkloadTemplate, service: KubeObject) -> list[KubeObject]:
    """Return the containers that declare the Service's target ports, or all if none does.

    Only their probes and hooks count, since those of a sidecar say little about the Service.
    """
    wanted = [each.get("targetPort") or each.get("port") for each in mappings(service["spec"].get("ports"))]
    starting = mappings(template.spec.get("initContainers"))
    running = [*template.containers, *(each for each in starting if each.get("restartPolicy") == "Always")]
    declaring = [
        each
        for each in running
        if any(
            port.get(field) in wanted
            for port in mappings(each.get("ports"))
            for field in ("containerPort", "name")
        )
    ]
    return declaring or running


def _sleep_of(container: KubeObject) -> float:
    try:
        return pre_stop_seconds(container)
    except (TypeError, ValueError):
        # Nothing has checked the shape of a custom resource's template.
        return 0


def _is_load_balanced(service: KubeObject) -> bool:
    # GKE puts its request for endpoint groups on every Service, and a status only on those that have one.
    has_endpoint_group = "cloud.google.com/neg-status" in annotations_of(service)
    is_exposed = "exposed_ports" in annotations_of(service).get("cloud.google.com/neg", "")
    return dig(service, "spec", "type") in ("LoadBalancer", "NodePort") or has_endpoint_group or is_exposed


def _routed(facts: InputFacts) -> Iterator[str]:
    """Yield the Services that an Ingress, a route or a TargetGroupBinding sends traffic to."""
    for body in facts.originals:
        yield from routed_services(body)
        if field := _NAMING_A_SERVICE.get(body["kind"]):
            yield namespaced_key(body, str(dig(body, "spec", field, "name")))


def stray_pdbs(facts: InputFacts) -> Iterator[Remark]:
    """Warn of each PodDisruptionBudget in a namespace that has no pods and no pod templates.

    checks/warnings.py warns of those that select no pod in other namespaces.
    """
    keys = [each.workload.key for each in facts.events if isinstance(each, WorkloadSurveyed)]
    keys += (namespaced_key(each) for each in facts.originals if dig(each, "spec", "template"))
    with_pods = {key.partition("/")[0] for key in keys}
    for key in (namespaced_key(each) for each in facts.originals if each["kind"] == PDB):
        if key.partition("/")[0] not in with_pods:
            yield remark(
                "idle-budget", f"PodDisruptionBudget {key} protects nothing: its namespace has no pod."
            )
