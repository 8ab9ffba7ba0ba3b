"""Lists the fields that a snapshot keeps of the kinds that a rehearsal consults but does not load.

These kinds need an allowlist, because a custom resource can hold a password under any name, even as a number.
The allowlists for policies are in policy_excerpts.py. Any other kind that is not in `_BY_TYPE` is assumed to
own a workload, and keeps the fields in `_OWNER`.
"""

from kube_rehearsal.inputs.nodegroups.kubelet_options import user_data_excerpt
from kube_rehearsal.model.annotations import DO_NOT_DISRUPT
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import api_group, dig
from kube_rehearsal.operators import CUSTOM_RESOURCES
from kube_rehearsal.snapshot.allowlists import EXPRESSION, MAP, SELECTOR, Allowlist, each_of, excerpt, scalars
from kube_rehearsal.snapshot.policy_excerpts import policy_excerpt


def _at_paths(paths: tuple[str, ...]) -> Allowlist:
    """Turn dotted paths into an allowlist: ("spec.replicas",) gives {"spec": {"replicas": None}}."""
    steps = [path.partition(".") for path in paths if path]
    return {
        key: _at_paths(tuple(rest for first, _, rest in steps if first == key)) for key, _, _ in steps
    } or None


_REFERENCE = scalars("apiVersion group kind namespace name port")
_NODE_TERM = each_of(EXPRESSION, "matchExpressions matchFields")
_POD_TERM = {**each_of(SELECTOR, "labelSelector namespaceSelector"), **scalars("namespaces topologyKey")}
_RULE: Allowlist = {
    **_POD_TERM,
    **each_of(_NODE_TERM, "nodeSelectorTerms preference"),
    "podAffinityTerm": _POD_TERM,
    "weight": None,
}
_RULES = each_of(_RULE, "requiredDuringSchedulingIgnoredDuringExecution")
_RULES |= each_of(_RULE, "preferredDuringSchedulingIgnoredDuringExecution")
_RESOURCES = each_of(MAP, "requests limits")
_TAINT = scalars("key operator value effect tolerationSeconds")
_PLACEMENT: dict[str, Allowlist] = {
    **scalars("priorityClassName runtimeClassName serviceAccountName terminationGracePeriodSeconds"),
    **each_of({**scalars("name restartPolicy"), "resources": _RESOURCES}, "containers initContainers"),
    "affinity": each_of(_RULES, "nodeAffinity podAffinity podAntiAffinity"),
    "nodeSelector": MAP,
    "resources": _RESOURCES,
    "tolerations": _TAINT,
    "topologySpreadConstraints": {**_POD_TERM, **scalars("maxSkew minDomains whenUnsatisfiable")},
}
_CONDITIONS: dict[str, Allowlist] = {"conditions": scalars("type status reason lastTransitionTime")}
_OWNER: Allowlist = {
    "spec": {
        **_PLACEMENT,
        **scalars("replicas instances numberOfInstances shards minReadySeconds paused enablePDB"),
        # With these, a change to anything that the model of CloudNativePG reads can be seen.
        "affinity": {
            **each_of(_RULES, "nodeAffinity podAffinity podAntiAffinity"),
            **each_of(_RULES, "additionalPodAffinity additionalPodAntiAffinity"),
            **scalars("enablePodAntiAffinity podAntiAffinityType topologyKey"),
            "nodeSelector": MAP,
            "tolerations": _TAINT,
        },
        "nodeMaintenanceWindow": scalars("inProgress reusePVC"),
        "stopDelay": None,
        "selector": SELECTOR,
        "template": {"metadata": {"labels": MAP}, "spec": _PLACEMENT},
        "workloadRef": _REFERENCE,
        # This keeps the number of entries, but nothing in them.
        "remoteWrite": {},
        "strategy": {"blueGreen": scalars("activeService")},
        "podMetadata": {"labels": MAP},
        "podDisruptionBudget": {"spec": scalars("minAvailable maxUnavailable")},
    },
    "status": scalars("replicas readyReplicas instances readyInstances currentPrimary"),
}
_BACKEND: Allowlist = {"service": {"name": None, "port": scalars("name number")}, "serviceName": None}
_ROUTE: Allowlist = {"spec": {"rules": {"backendRefs": _REFERENCE}}}
_KUBELET = {**scalars("maxPods podsPerCore"), **each_of(MAP, "kubeReserved systemReserved evictionHard")}
_NODE_CLASS: Allowlist = {
    "spec": {
        **scalars("amiFamily imageFamily instanceStorePolicy maxPods osDiskSizeGB"),
        "amiSelectorTerms": scalars("alias"),
        "blockDeviceMappings": {**scalars("deviceName rootVolume"), "ebs": scalars("volumeSize")},
        "ephemeralStorage": scalars("size"),
        "kubelet": _KUBELET,
        "metadataOptions": scalars("httpEndpoint httpPutResponseHopLimit httpTokens"),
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
            **each_of(_BACKEND, "defaultBackend backend"),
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
            "versions": {**scalars("name served storage deprecated"), "subresources": {"*": MAP}},
            "conversion": {"strategy": None, "webhook": {"clientConfig": {"service": _REFERENCE}}},
        },
        "status": scalars("storedVersions"),
    },
    ("apiregistration.k8s.io", "APIService"): {
        "spec": {**scalars("group version"), "service": _REFERENCE},
        "status": _CONDITIONS,
    },
    ("flowcontrol.apiserver.k8s.io", "FlowSchema"): {},
    ("flowcontrol.apiserver.k8s.io", "PriorityLevelConfiguration"): {},
    ("cluster.x-k8s.io", "MachineDrainRule"): {
        "spec": {
            "drain": scalars("behavior order"),
            "machines": each_of(SELECTOR, "selector clusterSelector"),
            "pods": each_of(SELECTOR, "selector namespaceSelector"),
        }
    },
    ("machineconfiguration.openshift.io", "MachineConfigPool"): {"spec": scalars("maxUnavailable paused")},
    ("upgrade.cattle.io", "Plan"): {
        "spec": {
            **scalars("concurrency cordon jobActiveDeadlineSecs"),
            "drain": {
                **scalars("force disableEviction gracePeriod ignoreDaemonSets"),
                **scalars("deleteEmptydirData deleteLocalData"),
                "podSelector": SELECTOR,
            },
            "tolerations": _TAINT,
            "nodeSelector": SELECTOR,
            "upgrade": scalars("image"),
        }
    },
    ("karpenter.sh", "NodePool"): {
        "spec": {
            **scalars("weight replicas"),
            "limits": MAP,
            "disruption": {
                **scalars("consolidationPolicy consolidateAfter expireAfter"),
                "budgets": scalars("nodes reasons schedule duration"),
            },
            "template": {
                "metadata": {"labels": MAP, "annotations": scalars(DO_NOT_DISRUPT)},
                "spec": {
                    **scalars("expireAfter terminationGracePeriod"),
                    **each_of(_TAINT, "taints startupTaints"),
                    "kubelet": _KUBELET,
                    "nodeClassRef": _REFERENCE,
                    "requirements": EXPRESSION,
                },
            },
        },
        "status": _CONDITIONS,
    },
    ("karpenter.sh", "NodeClaim"): {"spec": scalars("terminationGracePeriod"), "status": scalars("nodeName")},
    ("karpenter.k8s.aws", "EC2NodeClass"): _NODE_CLASS,
    ("karpenter.azure.com", "AKSNodeClass"): _NODE_CLASS,
    ("eks.amazonaws.com", "NodeClass"): _NODE_CLASS,
    **{key: _at_paths(each.kept_fields) for key, each in CUSTOM_RESOURCES.items() if each.kept_fields},
}


def excerpt_of(body: KubeObject) -> KubeObject:
    """Return the allowed fields of an object, apart from its apiVersion, kind and metadata."""
    if (policy := policy_excerpt(body)) is not None:
        return policy
    fields = _BY_TYPE.get((api_group(body), body["kind"]), _OWNER)
    kept: KubeObject = excerpt(body, fields)
    # User data often holds secrets, so only the names of the kubelet's flags and feature gates are kept.
    if fields is _NODE_CLASS and (options := user_data_excerpt(dig(body, "spec", "userData"))):
        kept["spec"]["userData"] = options
    return kept
