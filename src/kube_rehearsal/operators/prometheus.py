"""Describes the Prometheus Operator, which makes StatefulSets of a Prometheus or an Alertmanager resource.

Checked against prometheus-operator/prometheus-operator v0.93.0: statefulset.go and operator.go in
pkg/prometheus/server and pkg/alertmanager, pkg/prometheus/common.go and cmd/operator/main.go. The operator's
flags are assumed to have their defaults.
"""

from collections.abc import Iterator, Sequence

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, name_of
from kube_rehearsal.operators.declaration import CustomResource, Operator
from kube_rehearsal.operators.input_objects import owned_by, picked

_GROUP = "monitoring.coreos.com"
_SHARD = "operator.prometheus.io/shard"
_TYPES = {
    "replicas": int,
    "shards": int,
    "podMetadata": {"labels": {"*": str}, "annotations": {"*": str}},
    "resources": {"requests": {}},
    "containers": [{"name": str}],
    "initContainers": [{"name": str}],
    "volumes": [{}],
    "thanos": {},
    "topologySpreadConstraints": [{"labelSelector": {"matchLabels": {"*": str}}}],
    "storage": {"volumeClaimTemplate": {"metadata": {}, "spec": {}}},
}
_PASSED_ON = (
    "affinity hostNetwork nodeSelector priorityClassName schedulerName securityContext serviceAccountName "
    "terminationGracePeriodSeconds tolerations"
)
_READY = {"httpGet": {"path": "/-/ready", "port": "web"}}
_RELOADER = {"resources": {"requests": {"cpu": "10m", "memory": "50Mi"}}}
_HARDENED = {"securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}}


def _prometheus(resource: KubeObject, _others: Sequence[KubeObject]) -> Iterator[KubeObject]:
    name, spec = name_of(resource), resource["spec"]
    main = {
        "name": "prometheus",
        "startupProbe": {**_READY, "periodSeconds": 15, "failureThreshold": 60},
        "readinessProbe": {**_READY, "periodSeconds": 5},
        **picked(spec, "resources"),
        "image": "prometheus",
        "volumeMounts": [{"name": _storage_name(resource), "mountPath": "/prometheus"}],
    }
    has_thanos = spec.get("thanos") is not None
    thanos = [{"name": "thanos-sidecar", **picked(spec["thanos"], "resources")}] if has_thanos else []
    for shard in range(spec.get("shards") or 1):
        labels = {"operator.prometheus.io/name": name, _SHARD: str(shard)}
        suffix = f"-shard-{shard}" if shard else ""
        yield _stateful_set(resource, suffix, labels, [main, *thanos], grace=600)


def _alertmanager(resource: KubeObject, _others: Sequence[KubeObject]) -> Iterator[KubeObject]:
    resources = dig(resource, "spec", "resources", default={})
    main = {
        "name": "alertmanager",
        "readinessProbe": {**_READY, "initialDelaySeconds": 3, "periodSeconds": 5, "failureThreshold": 10},
        "resources": {**resources, "requests": {"memory": "200Mi", **dig(resources, "requests", default={})}},
    }
    yield _stateful_set(resource, "", {}, [main], grace=120)


def _stateful_set(
    resource: KubeObject, suffix: str, labels: dict[str, str], containers: list[KubeObject], grace: int
) -> KubeObject:
    app, spec = resource["kind"].lower(), resource["spec"]
    name = f"{app}-{name_of(resource)}"
    selected = {
        "app.kubernetes.io/name": app,
        "app.kubernetes.io/managed-by": "prometheus-operator",
        "app.kubernetes.io/instance": name_of(resource),
        app: name_of(resource),
        **labels,
    }
    volumes, claims = _storage(spec.get("storage") or {}, _storage_name(resource))
    pod = {
        "terminationGracePeriodSeconds": grace,
        **picked(spec, _PASSED_ON),
        "initContainers": _merged([{"name": "init-config-reloader", **_RELOADER}], spec, "initContainers"),
        "containers": _merged([*containers, {"name": "config-reloader", **_RELOADER}], spec, "containers"),
        "volumes": [*volumes, *(spec.get("volumes") or ())],
    }
    if constraints := spec.get("topologySpreadConstraints"):
        pod["topologySpreadConstraints"] = [_spread(each, selected) for each in constraints]
    metadata = {
        "labels": {**dig(spec, "podMetadata", "labels", default={}), **selected},
        "annotations": dig(spec, "podMetadata", "annotations", default={}),
    }
    fields = {
        "replicas": 1,
        "podManagementPolicy": "Parallel",
        **picked(spec, "replicas minReadySeconds podManagementPolicy"),
        "serviceName": f"{app}-operated",
        "selector": {"matchLabels": selected},
        "template": {"metadata": metadata, "spec": pod},
        "volumeClaimTemplates": claims,
    }
    return owned_by(resource, "StatefulSet", name + suffix, fields)


def _spread(constraint: KubeObject, selected: dict[str, str]) -> KubeObject:
    """Return a topology spread constraint with the labels that its `additionalLabelSelectors` asks for."""
    constraint = dict(constraint)
    if scope := constraint.pop("additionalLabelSelectors", None):
        added = {key: value for key, value in selected.items() if key != _SHARD or scope != "OnResource"}
        selector = dig(constraint, "labelSelector", default={})
        labels = {**dig(selector, "matchLabels", default={}), **added}
        constraint["labelSelector"] = {**selector, "matchLabels": labels}
    return constraint


def _merged(own: list[KubeObject], spec: KubeObject, field: str) -> list[KubeObject]:
    """Return the operator's `own` containers, with the custom resource's `spec[field]` merged in by name."""
    by_name = {each["name"]: {**_HARDENED, **each} for each in own}
    for patch in spec.get(field) or ():
        by_name[patch.get("name")] = _patched(by_name.get(patch.get("name"), {}), patch)
    return list(by_name.values())


def _patched(base: KubeObject, patch: KubeObject) -> KubeObject:
    nested = (key for key in patch if isinstance(patch[key], dict) and isinstance(base.get(key), dict))
    return {**base, **patch, **{key: _patched(base[key], patch[key]) for key in nested}}


def _storage_name(resource: KubeObject) -> str:
    stated = dig(resource, "spec", "storage", "volumeClaimTemplate", "metadata", "name")
    return str(stated or f"{resource['kind'].lower()}-{name_of(resource)}-db")


def _storage(storage: KubeObject, name: str) -> tuple[list[KubeObject], list[KubeObject]]:
    if stated := picked(storage, "emptyDir") or picked(storage, "ephemeral"):
        return [{"name": name, **stated}], []
    if not (claim := storage.get("volumeClaimTemplate")):
        return [{"name": name, "emptyDir": {}}], []
    spec = {"accessModes": ["ReadWriteOnce"], **dig(claim, "spec", default={})}
    return [], [{"metadata": {"name": name}, "spec": spec}]


def _indirect_owner(_pod: KubeObject, controller: KubeObject) -> tuple[str, str] | None:
    """Return the custom resource that a StatefulSet is named after, or None for any other controller.

    For example, prometheus-main gives ("Prometheus", "main").
    """
    prefix, _, name = controller["name"].partition("-")
    is_ours = controller["kind"] == "StatefulSet" and prefix in ("prometheus", "alertmanager")
    return (prefix.capitalize(), name) if is_ours and name else None


OPERATOR = Operator(
    resources=[
        CustomResource(_GROUP, "Prometheus", expand=_prometheus, spec_types=_TYPES, plural="prometheuses"),
        CustomResource(
            _GROUP, "Alertmanager", expand=_alertmanager, spec_types=_TYPES, plural="alertmanagers"
        ),
    ],
    indirect_owner=_indirect_owner,
)
