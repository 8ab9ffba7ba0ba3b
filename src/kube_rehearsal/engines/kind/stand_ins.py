"""Turns a scrubbed cargo into one that real kubelets can run."""

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.engines.kind.disks import as_disk, hold_files
from kube_rehearsal.engines.kind.families import Family, families_in, lift_habits
from kube_rehearsal.engines.kind.inside.server import SERVER_PORT
from kube_rehearsal.engines.kind.settings import failures_of, settings_name
from kube_rehearsal.engines.kind.stand_in_pods import LEAST_MEMORY, Role, lacks_memory, stand_in
from kube_rehearsal.engines.kind.webhooks import SERVICE_PORT
from kube_rehearsal.engines.shared.webhooks import backend_of
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.description import PreparedObjects
from kube_rehearsal.model.kinds import CLAIM, VOLUME, WEBHOOKS
from kube_rehearsal.model.objects import (
    HARD_AFFINITY,
    MIRROR_ANNOTATION,
    annotations_of,
    beside,
    controller_of,
    dig,
    is_controlled_by,
    is_mirror,
    key_of,
    name_of,
    namespace_of,
    pod_spec_of,
)
from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.model.selectors import has_labels
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import listing
from kube_rehearsal.model.workloads import setting

__all__ = ["HIDDEN_NODE", "SERVER_PORT", "kept_off_hidden_nodes", "stood_in"]

# The label of the real control-plane nodes, which stand for none of the input's.
HIDDEN_NODE = "kube-rehearsal/control-plane"
CONTROL_PLANE_TAINT = "node-role.kubernetes.io/control-plane"
_KUBE_PROXY = "kube-system/kube-proxy"
_SUFFIX = "-stand-in"
_STAND_INS_RAN = (
    "Images: a stand-in server ran in place of each, without privileges or access to its node. It stops "
    f"gracefully unless {annotations.STOP_SECONDS} says otherwise."
)
_FAILING_IN_PART = "only some pods of {} were failing, and on kind their replacements do not fail with them"

Issuer = Callable[[Sequence[str]], tuple[str, str]]


def stood_in(prepared: PreparedObjects, image: str, certificate: Issuer) -> PreparedObjects:
    """`certificate` gives a certificate and its key, in PEM, for some DNS names.

    The remarks of the cargo that is returned are only those on the stand-ins.
    """
    manifests = list(map(_converted, prepared.manifests))
    state = ClusterState()
    for each in manifests:
        state.put(each.kind, each.body)
    families = families_in(state)
    notes = list(_departures(families))
    in_part = [key for family in families for key in lift_habits(state, family)]
    backends = _open_backends(state, families)
    for family in families:
        names = [f"{name_of(each)}.{namespace_of(each)}.svc" for each in backends if _selects(each, family)]
        pending = "Pending" in failures_of(family.top).values()
        role = Role(image, settings_name(family.top), certificate(names) if names else None, pending)
        for member in family.members:
            _recast(member, role, setting(state, member, annotations.PRE_STOP_SECONDS) or 0)
    return replace(
        prepared,
        manifests=tuple(manifests),
        scaffolding=tuple(map(_converted, prepared.scaffolding)),
        remarks=(
            *notes,
            *(remark("untried", _FAILING_IN_PART.format(each)) for each in in_part),
        ),
    )


def kept_off_hidden_nodes(spec: KubeObject) -> KubeObject:
    """A copy of a pod's spec. One that tolerates their taint is kept off them by their label."""
    spec = copy.deepcopy(spec)
    if all(each.get("key") not in (None, "", CONTROL_PLANE_TAINT) for each in spec.get("tolerations") or ()):
        return spec
    required = spec
    for step in ("affinity", "nodeAffinity", HARD_AFFINITY):
        required[step] = required.get(step) or {}
        required = required[step]
    rule = {"key": HIDDEN_NODE, "operator": "DoesNotExist"}
    required["nodeSelectorTerms"] = required.get("nodeSelectorTerms") or [{"matchExpressions": [rule]}]
    for term in required["nodeSelectorTerms"]:
        rules = term.get("matchExpressions") or []
        # An empty term matches no node, and must not start to.
        if (rules or term.get("matchFields")) and rule not in rules:
            term["matchExpressions"] = [*rules, rule]
    return spec


def spare_our_own(quota: KubeObject) -> None:
    """The engine adds Services and ConfigMaps of its own, and their numbers have no say in a drain."""
    limits = dig(quota, "spec", "hard", default={})
    for name in [
        each for each in limits if each.removeprefix("count/").startswith(("services", "configmaps"))
    ]:
        del limits[name]


def _set_apart(body: KubeObject) -> None:
    """The cluster has its own kube-proxy and static pods. The input's stand beside them, to take room."""
    metadata, owner = body["metadata"], controller_of(body)
    if body["kind"] == "DaemonSet" and key_of(body) == _KUBE_PROXY:
        metadata["name"] += _SUFFIX
    elif body["kind"] == "Pod" and is_mirror(body):
        del metadata["annotations"][MIRROR_ANNOTATION]
        # As a DaemonSet's it stays through a drain. By its labels kubeadm would take it for one to upgrade.
        daemons = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name_of(body), "controller": True}
        metadata.update(ownerReferences=[daemons], labels={})
    elif owner and is_controlled_by(body, "DaemonSet") and beside(body, owner["name"]) == _KUBE_PROXY:
        owner["name"] += _SUFFIX


def _converted(manifest: Manifest) -> Manifest:
    # By way of JSON, since deepcopy would keep the parts that YAML anchors made one object.
    body = json.loads(json.dumps(manifest.body))
    _set_apart(body)
    if manifest.kind == VOLUME:
        body = as_disk(body)
    elif manifest.kind == "ResourceQuota":
        spare_our_own(body)
    elif manifest.kind == CLAIM:
        hold_files(body)
    elif manifest.kind == "RuntimeClass":
        body["handler"] = "runc"
    return replace(manifest, body=body)


def _pod_in(body: KubeObject) -> KubeObject:
    """The pod itself, or the controller's template."""
    pod: KubeObject = body if body["kind"] == "Pod" else dig(body, "spec", "template", default={})
    return pod


def _recast(body: KubeObject, role: Role, pre_stop: float) -> None:
    claims = dig(body, "spec", "volumeClaimTemplates", default=[])
    for claim in claims:
        hold_files(claim)
    if pod := _pod_in(body):
        stand_in(pod, role, pre_stop, [name_of(each) for each in claims])
        pod["spec"] = kept_off_hidden_nodes(pod["spec"])


def _open_backends(state: ClusterState, families: Sequence[Family]) -> list[KubeObject]:
    """Give the Services that webhooks call a port, where the cargo shows what is behind them."""
    configurations = [each for kind in WEBHOOKS for each in state.all(kind)]
    called = {backend_of(webhook) for each in configurations for webhook in each.get("webhooks") or ()}
    backends = [
        service
        for service in state.all("Service")
        if key_of(service) in called
        and (
            annotations.COMPLETE in annotations_of(service)
            or any(_selects(service, each) for each in families)
        )
    ]
    for service in backends:
        service["spec"] = {"selector": service["spec"]["selector"], "ports": [dict(SERVICE_PORT)]}
    return backends


def _selects(service: KubeObject, family: Family) -> bool:
    return namespace_of(service) == namespace_of(family.top) and any(
        has_labels(dig(_pod_in(each), "metadata", "labels", default={}), service["spec"]["selector"])
        for each in family.members
    )


def _departures(families: Sequence[Family]) -> Iterator[str]:
    def having(is_meant: Callable[[KubeObject], object]) -> str:
        return listing(
            key_of(family.top)
            for family in families
            if any(is_meant(pod_spec_of(each) or {}) for each in family.members)
        )

    def is_cramped(spec: KubeObject) -> bool:
        return any(
            map(lacks_memory, [spec, *(spec.get("initContainers") or ()), *(spec.get("containers") or ())])
        )

    if families:
        yield _STAND_INS_RAN
    if gated := having(lambda spec: spec.get("readinessGates")):
        yield f"Readiness gates were taken to be open, since nothing ran that would open them: {gated}."
    if cramped := having(is_cramped):
        yield f"Memory limits were raised to the {LEAST_MEMORY} that a stand-in needs: {cramped}."
