"""Restores the original objects in a snapshot of a rehearsal's own cluster, such as one left by --keep.

When a rehearsal loads objects, it replaces containers and webhooks with stand-ins, and moves facts such as a
preStop delay into annotations. This module puts those facts back, so that the snapshot rehearses like the
original input.
"""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    annotations_of,
    beside,
    condition_of,
    controller_of,
    dig,
    namespace_of,
    pod_spec_of,
    uid_of,
)

_STAND_IN_IMAGE = "modelled.invalid/stand-in:"
_STAND_IN_WEBHOOK = re.compile(r"https://127\.0\.0\.1:\d+/(?P<namespace>[^/]+)/(?P<name>[^/]+)")
_EXPOSING_TYPE = re.compile(r"\b(LoadBalancer|NodePort) Service ")


def is_stand_in(body: KubeObject) -> bool:
    """Return whether this is a pod that runs our stand-in image, which shows that the cluster is a
    rehearsal's.
    """
    containers = dig(body, "spec", "containers", default=[]) if body["kind"] == "Pod" else []
    return any(each.get("image", "").startswith(_STAND_IN_IMAGE) for each in containers)


def restore_webhooks(configuration: KubeObject) -> None:
    """Point each stand-in webhook back at the Service that it replaced."""
    for webhook in configuration.get("webhooks") or ():
        if called := _STAND_IN_WEBHOOK.fullmatch(dig(webhook, "clientConfig", "url", default="")):
            webhook["clientConfig"] = {"service": called.groupdict()}


def restore(objects: list[KubeObject]) -> None:
    by_uid = {uid_of(each): each for each in objects}
    for body in objects:
        if body["kind"] in ("Pod", *CONTROLLERS):
            _restore_pre_stop(body)
        if body["kind"] == "Pod":
            _restore_observed_behaviour(body, by_uid.get(dig(controller_of(body), "uid"), body))
        if body["kind"] == "Service":
            _restore_service(body)
    objects += dict(_owners_left_out(objects)).values()


def _restore_pre_stop(body: KubeObject) -> None:
    if (seconds := annotations_of(body).get(annotations.PRE_STOP_SECONDS)) and (spec := pod_spec_of(body)):
        spec["containers"][0]["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", seconds]}}}


def _restore_observed_behaviour(pod: KubeObject, owner: KubeObject) -> None:
    """Write the start-up time and the failure that loading noted in annotations back into the pod's status.

    Reading the snapshot then finds the same start-up time and failure as the original dump gave.
    """
    seconds = annotations_of(owner).get(annotations.OBSERVED_START_SECONDS)
    if seconds and (ready := condition_of(pod, "Ready").get("lastTransitionTime")):
        started = datetime.fromisoformat(ready) - timedelta(seconds=float(seconds))
        pod["status"]["startTime"] = started.isoformat()
    if annotations_of(pod).get(annotations.FAILING) == "Pending":
        waiting = {"name": pod["spec"]["containers"][0]["name"], "state": {"waiting": {"reason": "Failing"}}}
        pod["status"]["containerStatuses"] = [waiting]


def _restore_service(service: KubeObject) -> None:
    stated = annotations_of(service)
    if exposed := _EXPOSING_TYPE.search(stated.get(annotations.EXPOSED_BY, "")):
        service["spec"]["type"] = exposed[1]
    if annotations.LOCAL_TRAFFIC in stated:
        service["spec"]["externalTrafficPolicy"] = "Local"
    # A Service with a uid is assumed to have all its pods in the input, which was not true of this one.
    if annotations.COMPLETE not in stated:
        service["metadata"].pop("uid", None)


def _owners_left_out(objects: list[KubeObject]) -> Iterator[tuple[tuple[str, str], KubeObject]]:
    """Recreate the custom resources that stood between workloads and their topmost owners.

    Each is yielded with its kind and key. Findings are named after the topmost owner, and loading kept only
    that owner's name, in an annotation.
    """
    for body in objects:
        if (top := annotations_of(body).get(annotations.TOP_OWNER)) and (owner := controller_of(body)):
            above = {"apiVersion": owner["apiVersion"], "kind": "Owner", "name": top, "controller": True}
            metadata = {"name": owner["name"], "namespace": namespace_of(body), "ownerReferences": [above]}
            # Only custom resources are recreated, since a Deployment or Job without a spec would be refused.
            if "." in owner["apiVersion"]:
                made = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "metadata": metadata}
                yield (owner["kind"], beside(body, owner["name"])), made
