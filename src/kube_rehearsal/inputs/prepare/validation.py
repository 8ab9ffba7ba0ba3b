"""Validates the fields of Kubernetes objects that a rehearsal reads itself, and our own annotations.

An error names the file, the line and the field. All other fields are left to the API server. The tables are
written in the shapes of documents/schema.py: a dict is a mapping with those fields, a list of one shape is a
list of such values, and a function returns what is wrong with a value, or None.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.documents.schema import (
    MapOf,
    Required,
    Shape,
    amount,
    boolean,
    check_shape,
    count_or_percent,
    filled_text,
    integer,
    integer_or_text,
    natural,
    one_of,
    text,
    timestamp,
)
from kube_rehearsal.inputs.prepare.driver_shapes import DRIVER_SHAPES, POD_CLAIM
from kube_rehearsal.model.annotations import (
    AUTO_UNSEAL,
    DATA_VOLUMES,
    DERIVED,
    FAILOVER,
    FAILS_ON,
    FINALIZER_SECONDS,
    LETS_GO,
    MIN_READY,
    OF_BUDGETS,
    OF_PODS,
    OF_STORAGE,
    OF_WORKLOADS,
    PREFIX,
    RUN_SECONDS,
    STATED,
    VOLUME_NODES,
    VOLUME_REPLICAS,
    WAYS_TO_WRITE,
    WRITES,
)
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import CONTROLLERS, api_group, dig
from kube_rehearsal.model.operators import STATED_BEHAVIOURS
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import near_miss, suggestion
from kube_rehearsal.operators import CUSTOM_RESOURCES

_Fields = dict[str, Shape]

TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def _each(shape: Shape, names: str) -> _Fields:
    """Give each of the space-separated field names the same shape."""
    return dict.fromkeys(names.split(), shape)


def _name(value: Any) -> str | None:
    if isinstance(value, str) and "{{" in value:
        return "is a template that was not rendered; for a Helm chart, pass the output of `helm template`"
    if isinstance(value, str) and (value in (".", "..") or re.search(r"[/%\x00-\x1f\ud800-\udfff]", value)):
        return filled_text(value) or f"cannot be {value!r}"
    return filled_text(value)


def _api_version(value: Any) -> str | None:
    if isinstance(value, str) and not re.fullmatch(r"([a-z0-9.-]+/)?v[a-z0-9]+", value):
        return filled_text(value) or f"must be like v1 or apps/v1, not {value!r}"
    return text(value)


def _kind(value: Any) -> str | None:
    if isinstance(value, str) and not re.fullmatch(r"[A-Za-z][-A-Za-z0-9]*", value):
        return filled_text(value) or f"must be one word such as Deployment, not {value!r}"
    return text(value)


def _is_version(value: str) -> bool:
    try:
        Version.parse(value)
    except InputError:
        return False
    return True


def _kubelet_version(value: Any) -> str | None:
    if isinstance(value, str) and value and not _is_version(value):
        return f"must be a version such as v1.30.3, not {value!r}"
    return text(value)


_LABELS = MapOf(text)
_RESOURCES = MapOf(amount)
_NAMED: _Fields = {"name": text}
_REFERENCE = _each(text, "apiVersion kind namespace name uid")
_METADATA: _Fields = {
    **_each(_name, "name generateName namespace"),
    **_each(text, "uid resourceVersion"),
    **_each(_LABELS, "labels annotations"),
    **_each(timestamp, "creationTimestamp deletionTimestamp"),
    **_each(integer, "generation deletionGracePeriodSeconds"),
    "finalizers": [text],
    "ownerReferences": [
        {**_REFERENCE, **_each(Required(text), "apiVersion kind name"), "controller": boolean},
    ],
}
_ANY_OBJECT: _Fields = {
    "apiVersion": Required(_api_version),
    "kind": Required(_kind),
    "metadata": Required({**_METADATA, "name": Required(_name)}),
}
_CONDITION: _Fields = {
    **_each(Required(text), "type status"),
    **_each(text, "reason message"),
    "lastTransitionTime": timestamp,
}
_STATUS: _Fields = {"conditions": [_CONDITION], "phase": text, "observedGeneration": integer}


def _expression(*operators: str) -> _Fields:
    operator = one_of("In", "NotIn", "Exists", "DoesNotExist", *operators)
    return {"key": Required(text), "operator": Required(operator), "values": [text]}


LABEL_SELECTOR: _Fields = {"matchLabels": _LABELS, "matchExpressions": [_expression()]}
_NODE_TERM = _each([_expression("Gt", "Lt")], "matchExpressions matchFields")
_NODE_TERMS: _Fields = {"nodeSelectorTerms": [_NODE_TERM]}
_POD_TERM: _Fields = {
    **_each(LABEL_SELECTOR, "labelSelector namespaceSelector"),
    "namespaces": [text],
    "topologyKey": Required(text),
}
_POD_AFFINITY: _Fields = {
    "requiredDuringSchedulingIgnoredDuringExecution": [_POD_TERM],
    "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": integer, "podAffinityTerm": _POD_TERM}],
}
_AFFINITY: _Fields = {
    "nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": _NODE_TERMS,
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": integer, "preference": _NODE_TERM}],
    },
    **_each(_POD_AFFINITY, "podAffinity podAntiAffinity"),
}
_TOLERATION: _Fields = {**_each(text, "key operator value effect"), "tolerationSeconds": integer}
_REQUIREMENTS = _each(_RESOURCES, "requests limits")

_HANDLER: _Fields = {
    "exec": {"command": [text]},
    "httpGet": {
        "port": integer_or_text,
        "httpHeaders": [_each(text, "name value")],
        **_each(text, "host path"),
    },
    "tcpSocket": {"port": integer_or_text, "host": text},
    "grpc": {"port": integer},
    "sleep": {"seconds": natural},
}
_PROBE: _Fields = {
    **_HANDLER,
    **_each(natural, "initialDelaySeconds periodSeconds timeoutSeconds successThreshold failureThreshold"),
    "terminationGracePeriodSeconds": natural,
}
_CONTAINER: _Fields = {
    "name": Required(text),
    **_each(text, "image restartPolicy"),
    **_each([text], "command args"),
    "env": [{"name": Required(text), "value": text, "valueFrom": MapOf({})}],
    "envFrom": [_each(_NAMED, "configMapRef secretRef")],
    "ports": [{**_each(natural, "containerPort hostPort"), **_each(text, "name protocol hostIP")}],
    "resources": _REQUIREMENTS,
    "volumeMounts": [_each(text, "name mountPath")],
    **_each(_PROBE, "startupProbe readinessProbe livenessProbe"),
    "lifecycle": _each(_HANDLER, "postStart preStop"),
    "securityContext": {},
}
_CLAIM_SPEC: _Fields = {
    "accessModes": [text],
    "resources": _REQUIREMENTS,
    "selector": LABEL_SELECTOR,
    **_each(text, "storageClassName volumeName volumeMode"),
    **_each(_REFERENCE, "dataSource dataSourceRef"),
}
_CLAIM_TEMPLATE: _Fields = {"metadata": _METADATA, "spec": Required(_CLAIM_SPEC)}
_VOLUME_SOURCES: _Fields = {
    "csi": {**_each(text, "driver volumeHandle"), "volumeAttributes": MapOf(text)},
    **_each({"path": text}, "hostPath local"),
    **_each({}, "nfs awsElasticBlockStore gcePersistentDisk azureDisk azureFile"),
}
_VOLUME: _Fields = {
    **_VOLUME_SOURCES,
    "name": Required(text),
    "persistentVolumeClaim": {"claimName": Required(text)},
    "ephemeral": {"volumeClaimTemplate": Required(_CLAIM_TEMPLATE)},
    "emptyDir": {"medium": text, "sizeLimit": amount},
    "configMap": _NAMED,
    "secret": {"secretName": text},
    "projected": {"sources": [{}]},
}
_POD_SPEC: _Fields = {
    "containers": Required([_CONTAINER]),
    **_each([_CONTAINER], "initContainers ephemeralContainers"),
    "volumes": [_VOLUME],
    "tolerations": [_TOLERATION],
    "affinity": _AFFINITY,
    "nodeSelector": _LABELS,
    "topologySpreadConstraints": [
        {**_POD_TERM, **_each(natural, "maxSkew minDomains"), "whenUnsatisfiable": text},
    ],
    **_each(text, "nodeName schedulerName priorityClassName runtimeClassName restartPolicy"),
    **_each(text, "serviceAccountName serviceAccount"),
    **_each(integer, "terminationGracePeriodSeconds activeDeadlineSeconds priority"),
    **_each([_NAMED], "schedulingGates imagePullSecrets"),
    "resourceClaims": [POD_CLAIM],
    "readinessGates": [{"conditionType": Required(text)}],
    "hostNetwork": boolean,
    "overhead": _RESOURCES,
    "resources": _REQUIREMENTS,
    "securityContext": {},
}
_CONTAINER_STATE = MapOf({"reason": text, "exitCode": integer, **_each(timestamp, "startedAt finishedAt")})
_CONTAINER_STATUS: _Fields = {
    "name": Required(text),
    "restartCount": natural,
    **_each(boolean, "ready started"),
    **_each(_CONTAINER_STATE, "state lastState"),
}
_POD_STATUS: _Fields = {
    **_each([_CONTAINER_STATUS], "containerStatuses initContainerStatuses ephemeralContainerStatuses"),
    **_each(text, "reason podIP hostIP nominatedNodeName"),
    "startTime": timestamp,
    "resourceClaimStatuses": [POD_CLAIM],
}
_TEMPLATE = Required({"metadata": _METADATA, "spec": Required(_POD_SPEC)})
_ROLLOUT: _Fields = {
    "type": text,
    "rollingUpdate": {**_each(count_or_percent, "maxUnavailable maxSurge"), "partition": natural},
}
_WORKLOAD_SPEC: _Fields = {
    "template": _TEMPLATE,
    "selector": LABEL_SELECTOR,
    **_each(natural, "replicas minReadySeconds"),
    **_each(_ROLLOUT, "strategy updateStrategy"),
    "paused": boolean,
}
_WORKLOAD_STATUS = _each(integer, "replicas readyReplicas availableReplicas updatedReplicas")
_STATEFUL_SET_SPEC: _Fields = {
    **_WORKLOAD_SPEC,
    "volumeClaimTemplates": [{**_CLAIM_TEMPLATE, "metadata": _ANY_OBJECT["metadata"]}],
    "ordinals": {"start": natural},
    **_each(text, "serviceName podManagementPolicy"),
}
_JOB_SPEC: _Fields = {
    "template": _TEMPLATE,
    "selector": LABEL_SELECTOR,
    **_each(natural, "parallelism completions backoffLimit activeDeadlineSeconds ttlSecondsAfterFinished"),
    **_each(boolean, "suspend manualSelector"),
}
_BACKEND: _Fields = {"service": {"name": text, "port": {}}, "serviceName": text}
_CLIENT: _Fields = {"url": text, "service": {**_each(Required(text), "namespace name"), "port": natural}}
_WEBHOOK: _Fields = {
    "name": Required(text),
    "clientConfig": Required(_CLIENT),
    "failurePolicy": one_of("Fail", "Ignore"),
    "rules": [_each([text], "apiGroups apiVersions operations resources")],
    **_each(LABEL_SELECTOR, "namespaceSelector objectSelector"),
    "timeoutSeconds": natural,
}


def _object(spec: _Fields, status: _Fields | None = None, *, needs_spec: bool = True) -> _Fields:
    return {"spec": Required(spec) if needs_spec else spec, "status": {**_STATUS, **(status or {})}}


_WORKLOAD = _object(_WORKLOAD_SPEC, _WORKLOAD_STATUS)
_BARE: _Fields = {"spec": {}, "status": _STATUS}
_SHAPES: dict[tuple[str, str], _Fields] = {
    ("", "Node"): _object(
        {
            "taints": [{"key": Required(text), "value": text, "effect": Required(one_of(*TAINT_EFFECTS))}],
            "unschedulable": boolean,
            "providerID": text,
        },
        {
            **_each(_RESOURCES, "allocatable capacity"),
            "nodeInfo": {
                "kubeletVersion": _kubelet_version,
                **_each(text, "architecture operatingSystem osImage"),
            },
            **_each([{}], "addresses volumesAttached"),
        },
        needs_spec=False,
    ),
    ("", "Namespace"): _BARE,
    ("", "Pod"): _object(_POD_SPEC, _POD_STATUS),
    ("", "ReplicationController"): _object({**_WORKLOAD_SPEC, "selector": _LABELS}, _WORKLOAD_STATUS),
    ("apps", "Deployment"): _WORKLOAD,
    ("apps", "ReplicaSet"): _WORKLOAD,
    ("apps", "DaemonSet"): _WORKLOAD,
    ("apps", "StatefulSet"): _object(_STATEFUL_SET_SPEC, _WORKLOAD_STATUS),
    ("batch", "Job"): _object(_JOB_SPEC, _each(natural, "active succeeded failed")),
    ("batch", "CronJob"): _object(
        {"jobTemplate": Required({"metadata": _METADATA, "spec": Required(_JOB_SPEC)}), "suspend": boolean}
    ),
    ("policy", "PodDisruptionBudget"): _object(
        {
            "selector": LABEL_SELECTOR,
            **_each(count_or_percent, "minAvailable maxUnavailable"),
            "unhealthyPodEvictionPolicy": text,
        },
        _each(integer, "currentHealthy desiredHealthy disruptionsAllowed expectedPods"),
    ),
    ("", "Service"): _object(
        {
            "selector": _LABELS,
            "ports": [{**_each(natural, "port nodePort"), "targetPort": integer_or_text, "name": text}],
            **_each(text, "type clusterIP externalName externalTrafficPolicy"),
            **_each([text], "clusterIPs externalIPs ipFamilies"),
        }
    ),
    ("networking.k8s.io", "Ingress"): _object(
        {
            **_each(_BACKEND, "defaultBackend backend"),
            "rules": [{"host": text, "http": {"paths": [{"backend": _BACKEND}]}}],
        }
    ),
    ("", "PersistentVolume"): _object(
        {
            **_VOLUME_SOURCES,
            "accessModes": [text],
            "capacity": _RESOURCES,
            "claimRef": _REFERENCE,
            "nodeAffinity": {"required": _NODE_TERMS},
            **_each(text, "storageClassName persistentVolumeReclaimPolicy volumeMode"),
        }
    ),
    ("", "PersistentVolumeClaim"): _object(_CLAIM_SPEC, {"capacity": _RESOURCES, "accessModes": [text]}),
    ("storage.k8s.io", "StorageClass"): {
        **_BARE,
        "provisioner": Required(text),
        "parameters": MapOf(text),
        "allowedTopologies": [{"matchLabelExpressions": [{"key": Required(text), "values": [text]}]}],
        **_each(text, "volumeBindingMode reclaimPolicy"),
    },
    **{key: {**_BARE, **shape} for key, shape in DRIVER_SHAPES.items()},
    ("scheduling.k8s.io", "PriorityClass"): {**_BARE, "value": integer, "globalDefault": boolean},
    ("node.k8s.io", "RuntimeClass"): {
        **_BARE,
        "handler": text,
        "overhead": {"podFixed": _RESOURCES},
        "scheduling": {"nodeSelector": _LABELS, "tolerations": [_TOLERATION]},
    },
    ("", "ResourceQuota"): _object(
        {"hard": _RESOURCES, "scopes": [text]}, _each(_RESOURCES, "hard used"), needs_spec=False
    ),
    ("", "LimitRange"): _object(
        {"limits": [{"type": text, **_each(_RESOURCES, "min max default defaultRequest")}]}, needs_spec=False
    ),
    ("", "ServiceAccount"): {**_BARE, **_each([_NAMED], "secrets imagePullSecrets")},
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"): {**_BARE, "webhooks": [_WEBHOOK]},
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): {**_BARE, "webhooks": [_WEBHOOK]},
}
_GROUP_OF_KIND = {kind: group for group, kind in _SHAPES}
_TEMPLATE_PATHS: dict[str, FieldPath] = {
    **dict.fromkeys(CONTROLLERS, ("spec", "template")),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
}

_TAKE_LETS_GO = [each.kind for each in CUSTOM_RESOURCES.values() if each.takes_lets_go]
_ALLOWED_ANNOTATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Pod", *_TEMPLATE_PATHS), STATED),
    **OF_STORAGE,
    "PodDisruptionBudget": OF_BUDGETS,
    "Service": (FAILOVER,),
}


def is_validated_kind(kind: object) -> bool:
    return isinstance(kind, str) and kind in _GROUP_OF_KIND


def is_validated(body: KubeObject) -> bool:
    """Return whether the object is of a built-in kind whose fields this module checks, by `_SHAPES`.

    The API group must be that kind's own, or the old `extensions`.
    """
    group, kind = api_group(body), body["kind"]
    return (group, kind) in _SHAPES or (group == "extensions" and kind in _GROUP_OF_KIND)


def check_object(document: Document) -> None:
    """Raise an input error if the object is invalid.

    Of a kind that is not in `_SHAPES`, only the apiVersion, the kind and the metadata are checked.
    """
    check_shape(document, _ANY_OBJECT)
    body = document.value
    try:
        if is_validated(body):
            check_shape(document, _SHAPES[_GROUP_OF_KIND[body["kind"]], body["kind"]])
            if body["apiVersion"] == "apps/v1":
                check_shape(document, {"spec": {"selector": Required({})}})
        else:
            _refuse_misnamed_type(document)
        _check_annotations(document)
    except InputError as error:
        raise InputError(f"{body['kind']} {body['metadata']['name']}: {error.cause}", error.source) from None


def _refuse_misnamed_type(document: Document) -> None:
    """Raise an input error for a built-in kind that is misspelled or has the wrong apiVersion.

    Otherwise the object would be skipped, and its risk never seen.
    """
    group, kind = api_group(document.value), document.value["kind"]
    # The group of a custom resource always has a dot.
    if "." in group:
        return
    if kind in _GROUP_OF_KIND:
        raise document.error(("apiVersion",), f"must be {f'{_GROUP_OF_KIND[kind]}/v1'.lstrip('/')}")
    if meant := near_miss(kind, (known for known_group, known in _SHAPES if known_group == group)):
        raise document.error(("kind",), f"must be spelled {meant}")


def _check_annotations(document: Document) -> None:
    kind = document.value["kind"]
    # An operator may copy a resource's annotations to its pods.
    owners = dig(document.value, "metadata", "ownerReferences")
    kinds = [kind, *(dig(each, "kind") for each in (owners if isinstance(owners, list) else ()))]
    further = (LETS_GO,) if any(each in _TAKE_LETS_GO for each in kinds) else ()
    if not is_validated(document.value):
        _check_own_annotations(document, (*STATED, *further), ())
        return
    _check_own_annotations(document, (*_ALLOWED_ANNOTATIONS.get(kind, ()), *further), ())
    if kind in _TEMPLATE_PATHS:
        _check_own_annotations(document, OF_PODS, _TEMPLATE_PATHS[kind])


def _check_own_annotations(document: Document, allowed: tuple[str, ...], holder: FieldPath) -> None:
    stated: Mapping[str, str] = document.part(*holder).value.get("metadata", {}).get("annotations", {})
    for key, value in stated.items():
        is_stated = key.startswith(PREFIX) and key not in DERIVED
        if is_stated and (problem := _annotation_problem(key, value, allowed)):
            raise document.error((*holder, "metadata", "annotations", key), problem)


def is_invalid_annotation(name: str, value: str) -> bool:
    """Return whether this is one of our annotations for users to state, with a value that it cannot have."""
    return name in (*STATED, *OF_BUDGETS, FAILOVER) and _annotation_problem(name, value, (name,)) is not None


def _annotation_problem(name: str, value: str, allowed: tuple[str, ...]) -> str | None:
    if name in OF_WORKLOADS and name not in allowed:
        return "has no effect here; put it in the workload's own metadata"
    if (kinds := [kind for kind in OF_STORAGE if name in OF_STORAGE[kind]]) and name not in allowed:
        return f"has no effect here; put it on a {' or a '.join(kinds)}"
    if name == VOLUME_NODES:
        is_list = re.fullmatch(r"[\w.-]+(, ?[\w.-]+)*", value)
        return None if is_list else "must be node names, with commas between"
    if name in (*OF_WORKLOADS, VOLUME_REPLICAS):
        least = int(name != MIN_READY)
        is_number = re.fullmatch(r"[0-9]{1,9}", value) and int(value) >= least
        return None if is_number else f"must be a whole number, {least} or more, not {value!r}"
    if name in OF_BUDGETS and name not in allowed:
        return "has no effect here; put it on a PodDisruptionBudget"
    if name == LETS_GO:
        return (
            None
            if value in STATED_BEHAVIOURS
            else f"must be switchover, restart, lift or never, not {value!r}"
        )
    if name == FAILOVER and name not in allowed:
        return "has no effect here; put it on a Service"
    if name not in (*OF_PODS, *OF_BUDGETS, FAILOVER):
        every = (*STATED, *OF_BUDGETS, FAILOVER, VOLUME_REPLICAS, VOLUME_NODES)
        known = (each.removeprefix(PREFIX) for each in every)
        return f"is not known; {suggestion(name.removeprefix(PREFIX), known)}"
    if name not in allowed:
        return "has no effect here; put it in the metadata of the pod, the pod template or the workload"
    if name == FAILS_ON:
        return None if _is_version(value) else f"must be a Kubernetes version such as 1.31, not {value!r}"
    if name in (FAILOVER, AUTO_UNSEAL):
        return None if value in ("true", "false") else f'must be "true" or "false", not {value!r}'
    if name == DATA_VOLUMES:
        is_list = re.fullmatch(r"[a-z0-9-]+(, ?[a-z0-9-]+)*", value)
        return None if is_list else f"must be none, or volume names with commas between, not {value!r}"
    if name == WRITES:
        return None if value in WAYS_TO_WRITE else f"must be durable, memory or off, not {value!r}"
    try:
        if 0 <= float(value) < math.inf or (name in (RUN_SECONDS, FINALIZER_SECONDS) and value == "inf"):
            return None
    except ValueError:
        pass
    return f"must be a number of seconds, 0 or more, not {value!r}"
