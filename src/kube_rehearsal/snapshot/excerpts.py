"""Lists the fields that a snapshot keeps of the kinds that a rehearsal consults but does not load.

These kinds need an allowlist, because a custom resource can hold a password under any name, even as a number.
A kind that is not in `_BY_TYPE` is assumed to own a workload, and keeps the fields in `_OWNER`.
"""

from typing import Any, TypeAlias

from kube_rehearsal.model.annotations import DO_NOT_DISRUPT
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import api_group
from kube_rehearsal.operators import CUSTOM_RESOURCES

# A dict names the fields to keep, where "*" matches any field. None keeps a scalar. An allowlist for a list
# applies to each of its items.
Allowlist: TypeAlias = "dict[str, Allowlist] | None"


def excerpt(value: Any, fields: Allowlist) -> Any:
    """Return the part of `value` that the allowlist names, or None if the value has another shape than it
    expects.
    """
    if isinstance(value, list):
        return [kept for item in value if (kept := excerpt(item, fields)) is not None]
    if fields is None or not isinstance(value, dict):
        return value if fields is None and not isinstance(value, dict) else None
    named = (key for key in value if key in fields or "*" in fields)
    pairs = ((key, excerpt(value[key], fields.get(key, fields.get("*")))) for key in named)
    return {key: kept for key, kept in pairs if kept is not None}


def scalars(names: str) -> dict[str, Allowlist]:
    """Return an allowlist for the scalar fields whose names are given, separated by spaces."""
    return dict.fromkeys(names.split())


def _each(fields: Allowlist, names: str) -> dict[str, Allowlist]:
    """Return an allowlist that applies `fields` to each of the names, which are separated by spaces."""
    return dict.fromkeys(names.split(), fields)


def _at_paths(paths: tuple[str, ...]) -> Allowlist:
    """Turn dotted paths into an allowlist: ("spec.replicas",) gives {"spec": {"replicas": None}}."""
    steps = [path.partition(".") for path in paths if path]
    return {
        key: _at_paths(tuple(rest for first, _, rest in steps if first == key)) for key, _, _ in steps
    } or None


_MAP = scalars("*")
_REFERENCE = scalars("apiVersion group kind namespace name port")
_EXPRESSION = scalars("key operator values minValues")
_SELECTOR: Allowlist = {"matchLabels": _MAP, "matchExpressions": _EXPRESSION}
_NODE_TERM = _each(_EXPRESSION, "matchExpressions matchFields")
_POD_TERM = {**_each(_SELECTOR, "labelSelector namespaceSelector"), **scalars("namespaces topologyKey")}
_RULE: Allowlist = {
    **_POD_TERM,
    **_each(_NODE_TERM, "nodeSelectorTerms preference"),
    "podAffinityTerm": _POD_TERM,
    "weight": None,
}
_RULES = _each(_RULE, "requiredDuringSchedulingIgnoredDuringExecution")
_RULES |= _each(_RULE, "preferredDuringSchedulingIgnoredDuringExecution")
_RESOURCES = _each(_MAP, "requests limits")
_TAINT = scalars("key operator value effect tolerationSeconds")
_PLACEMENT: dict[str, Allowlist] = {
    **scalars("priorityClassName runtimeClassName serviceAccountName terminationGracePeriodSeconds"),
    **_each({**scalars("name restartPolicy"), "resources": _RESOURCES}, "containers initContainers"),
    "affinity": _each(_RULES, "nodeAffinity podAffinity podAntiAffinity"),
    "nodeSelector": _MAP,
    "resources": _RESOURCES,
    "tolerations": _TAINT,
    "topologySpreadConstraints": {**_POD_TERM, **scalars("maxSkew minDomains whenUnsatisfiable")},
}
_CONDITIONS: dict[str, Allowlist] = {"conditions": scalars("type status reason lastTransitionTime")}
_OWNER: Allowlist = {
    "spec": {
        **_PLACEMENT,
        **scalars("replicas instances numberOfInstances shards minReadySeconds paused enablePDB"),
        "selector": _SELECTOR,
        "template": {"metadata": {"labels": _MAP}, "spec": _PLACEMENT},
        "workloadRef": _REFERENCE,
        # This keeps the number of entries, but nothing in them.
        "remoteWrite": {},
        "strategy": {"blueGreen": scalars("activeService")},
        "podMetadata": {"labels": _MAP},
        "podDisruptionBudget": {"spec": scalars("minAvailable maxUnavailable")},
    },
    "status": scalars("replicas readyReplicas instances readyInstances currentPrimary"),
}
_BACKEND: Allowlist = {"service": {"name": None, "port": scalars("name number")}, "serviceName": None}
_ROUTE: Allowlist = {"spec": {"rules": {"backendRefs": _REFERENCE}}}
_KUBELET = {**scalars("maxPods podsPerCore"), **_each(_MAP, "kubeReserved systemReserved evictionHard")}
_NODE_CLASS: Allowlist = {
    "spec": {
        **scalars("amiFamily imageFamily instanceStorePolicy maxPods osDiskSizeGB"),
        "amiSelectorTerms": scalars("alias"),
        "blockDeviceMappings": {**scalars("deviceName rootVolume"), "ebs": scalars("volumeSize")},
        "ephemeralStorage": scalars("size"),
        "kubelet": _KUBELET,
        "subnetSelectorTerms": scalars("id"),
    },
    "status": {"subnets": scalars("id zone")},
}
_BY_TYPE: dict[tuple[str, str], Allowlist] = {
    ("autoscaling", "HorizontalPodAutoscaler"): {
        "spec": {"scaleTargetRef": _REFERENCE, **scalars("minReplicas maxReplicas")},
        "status": scalars("currentReplicas desiredReplicas"),
    },
    ("networking.k8s.io", "Ingress"): {
        "spec": {
            **_each(_BACKEND, "defaultBackend backend"),
            "ingressClassName": None,
            "rules": {"http": {"paths": {"backend": _BACKEND}}},
        }
    },
    ("gateway.networking.k8s.io", "HTTPRoute"): _ROUTE,
    ("gateway.networking.k8s.io", "GRPCRoute"): _ROUTE,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): {
        "spec": {
            **scalars("group scope"),
            "names": scalars("kind listKind plural singular"),
            "versions": {**scalars("name served storage deprecated"), "subresources": {"*": _MAP}},
            "conversion": {"strategy": None, "webhook": {"clientConfig": {"service": _REFERENCE}}},
        },
        "status": scalars("storedVersions"),
    },
    ("apiregistration.k8s.io", "APIService"): {
        "spec": {**scalars("group version"), "service": _REFERENCE},
        "status": _CONDITIONS,
    },
    ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy"): {"spec": scalars("failurePolicy")},
    ("flowcontrol.apiserver.k8s.io", "FlowSchema"): {},
    ("flowcontrol.apiserver.k8s.io", "PriorityLevelConfiguration"): {},
    ("karpenter.sh", "NodePool"): {
        "spec": {
            **scalars("weight replicas"),
            "limits": _MAP,
            "disruption": {
                **scalars("consolidationPolicy consolidateAfter expireAfter"),
                "budgets": scalars("nodes reasons schedule duration"),
            },
            "template": {
                "metadata": {"labels": _MAP, "annotations": scalars(DO_NOT_DISRUPT)},
                "spec": {
                    **scalars("expireAfter terminationGracePeriod"),
                    **_each(_TAINT, "taints startupTaints"),
                    "kubelet": _KUBELET,
                    "nodeClassRef": _REFERENCE,
                    "requirements": _EXPRESSION,
                },
            },
        },
    },
    ("karpenter.k8s.aws", "EC2NodeClass"): _NODE_CLASS,
    ("karpenter.azure.com", "AKSNodeClass"): _NODE_CLASS,
    ("eks.amazonaws.com", "NodeClass"): _NODE_CLASS,
    **{key: _at_paths(each.kept_fields) for key, each in CUSTOM_RESOURCES.items() if each.kept_fields},
}


def excerpt_of(body: KubeObject) -> KubeObject:
    """Return the allowed fields of an object, apart from its apiVersion, kind and metadata."""
    kept: KubeObject = excerpt(body, _BY_TYPE.get((api_group(body), body["kind"]), _OWNER))
    return kept
