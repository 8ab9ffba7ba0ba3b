"""Compares a manifest that a step applies with the object that the input has under that name."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from kube_rehearsal.inputs.prepare.references import NAMED_KINDS, ConfigMapsAndSecrets, keys_of
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import OWN_GROUPS
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    annotations_of,
    api_group,
    controller_of,
    dig,
    namespace_of,
    namespaced_key,
    pod_spec_of,
    repository_and_tag,
    uid_of,
)
from kube_rehearsal.model.outcomes import Reason

# The API server fills these into a pod template, so a dump shows them although no manifest states them.
_DEFAULTS = {
    "apiVersion": "v1",
    "defaultMode": 420,
    "dnsPolicy": "ClusterFirst",
    "failureThreshold": 3,
    "periodSeconds": 10,
    "protocol": "TCP",
    "schedulerName": "default-scheduler",
    "scheme": "HTTP",
    "successThreshold": 1,
    "terminationGracePeriodSeconds": 30,
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "timeoutSeconds": 1,
}
# `kubectl apply` leaves this annotation as it is.
_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def identity(body: KubeObject) -> tuple[str, str, str]:
    """Returns what two manifests of one object share. A built-in kind may have moved to another API group."""
    group = api_group(body)
    return "" if group in OWN_GROUPS else group, body["kind"], namespaced_key(body)


def starts_a_rollout(earlier: KubeObject, applied: KubeObject) -> bool:
    """Tells whether the pod templates differ, apart from the defaults that the API server fills in."""
    return bool(
        without_defaults(dig(earlier, "spec", "template"))
        != without_defaults(dig(applied, "spec", "template"))
    )


def drops_its_replicas(earlier: KubeObject, applied: KubeObject) -> bool:
    """Tells whether the last manifest stated `replicas` and this one does not, which resets them to 1."""
    if uid_of(earlier):
        earlier = last_applied(earlier)
    return dig(earlier, "spec", "replicas") is not None and dig(applied, "spec", "replicas") is None


def last_applied(dumped: KubeObject) -> KubeObject:
    """Returns the manifest that kubectl or Argo CD last applied, as far as the dump has it."""
    try:
        applied = json.loads(annotations_of(dumped).get(LAST_APPLIED, "{}"))
    except (ValueError, RecursionError):
        return {}
    return applied if isinstance(applied, dict) else {}


def is_configuration(body: KubeObject) -> bool:
    return body["kind"] in NAMED_KINDS and body["apiVersion"] == "v1"


def changes_what_is_immutable(earlier: KubeObject, applied: KubeObject) -> bool:
    """Tells whether this changes an immutable ConfigMap or Secret. A dump's values may have been removed."""
    if not (is_configuration(earlier) and earlier.get("immutable") is True):
        return False
    if uid_of(earlier):
        return bool(keys_of(earlier)) and keys_of(earlier) != keys_of(applied)
    fields = {"data", "binaryData", "stringData"} & earlier.keys() & applied.keys()
    return keys_of(earlier) != keys_of(applied) or any(earlier[each] != applied[each] for each in fields)


def lacking_keys(
    objects: Sequence[KubeObject], applied: Collection[tuple[str, str]], changed: Collection[tuple[str, str]]
) -> dict[tuple[str, str], Reason]:
    """Says which key each workload's new pods lack because of what steps have applied, by its kind and key.

    A workload whose template they have `changed` is held to the keys of dumped objects too, and any other
    only to those of the `applied` ones.
    """
    of_all = ConfigMapsAndSecrets(objects, (), applied)
    only_applied = [each for each in objects if (each["kind"], namespaced_key(each)) in applied]
    of_applied = ConfigMapsAndSecrets(only_applied, (), applied)
    lacking = {}
    for body in (each for each in objects if each["kind"] in ("Pod", *CONTROLLERS)):
        subject = body["kind"], namespaced_key(body)
        known = of_all if subject in changed else of_applied
        is_made = dig(controller_of(body), "kind") in CONTROLLERS
        if not is_made and (reason := known.lacking_for_pod(pod_spec_of(body) or {}, namespace_of(body))):
            lacking[subject] = reason
    return lacking


def supplied_since(
    first: Sequence[KubeObject], now: ConfigMapsAndSecrets, listed: Collection[tuple[str, str]]
) -> set[str]:
    """Returns what the dumped workloads lacked at first, where they now have every ConfigMap and Secret."""
    at_first = ConfigMapsAndSecrets(first, listed)
    supplied, still = set[str](), set[str]()
    for body in first:
        spec = pod_spec_of(body) if uid_of(body) and body["kind"] in ("Pod", *CONTROLLERS) else None
        if spec and (lacked := at_first.lacking_for_pod(spec, namespace_of(body))):
            (still if now.lacking_for_pod(spec, namespace_of(body)) else supplied).add(lacked.cause)
    return supplied - still


def without_defaults(value: Any) -> Any:
    """Returns a pod template, or a part of one, without its empty fields and the API server's defaults."""
    if isinstance(value, list):
        return list(map(without_defaults, value))
    if not isinstance(value, dict):
        return value
    defaults = {**_DEFAULTS, _RESTARTED_AT: value.get(_RESTARTED_AT)}
    if "containers" in value:
        defaults |= {"restartPolicy": "Always", "serviceAccount": value.get("serviceAccountName")}
    if isinstance(image := value.get("image"), str):
        is_latest = repository_and_tag(image)[1] in ("", "latest") and "@" not in image
        defaults["imagePullPolicy"] = "Always" if is_latest else "IfNotPresent"
    fields = {key: without_defaults(each) for key, each in value.items() if each != defaults.get(key)}
    return {key: each for key, each in fields.items() if each not in (None, {}, [])}
