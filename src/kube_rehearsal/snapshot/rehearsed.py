"""A snapshot of a rehearsal's own cluster: puts back what loading turned into annotations and stand-ins."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import CONTROLLERS
from kube_rehearsal.model.objects import (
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
    containers = dig(body, "spec", "containers", default=[]) if body["kind"] == "Pod" else []
    return any(each.get("image", "").startswith(_STAND_IN_IMAGE) for each in containers)


def restore_webhooks(configuration: KubeObject) -> None:
    for webhook in configuration.get("webhooks") or ():
        if called := _STAND_IN_WEBHOOK.fullmatch(dig(webhook, "clientConfig", "url", default="")):
            webhook["clientConfig"] = {"service": called.groupdict()}


def restore(objects: list[KubeObject]) -> None:
    by_uid = {uid_of(each): each for each in objects}
    for body in objects:
        if body["kind"] in ("Pod", *CONTROLLERS):
            _restore_pre_stop(body)
        if body["kind"] == "Pod":
            _restore_habits(body, by_uid.get(dig(controller_of(body), "uid"), body))
        if body["kind"] == "Service":
            _restore_service(body)
    objects += dict(_owners_left_out(objects)).values()


def _restore_pre_stop(body: KubeObject) -> None:
    if (seconds := annotations_of(body).get(annotations.PRE_STOP_SECONDS)) and (spec := pod_spec_of(body)):
        spec["containers"][0]["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", seconds]}}}


def _restore_habits(pod: KubeObject, owner: KubeObject) -> None:
    seconds = annotations_of(owner).get(annotations.OBSERVED_START_SECONDS)
    if seconds and (ready := condition_of(pod, "Ready").get("lastTransitionTime")):
        pod["status"]["startTime"] = (
            datetime.fromisoformat(ready) - timedelta(0, float(seconds))
        ).isoformat()
    if annotations_of(pod).get(annotations.FAILING) == "Pending":
        waiting = {"name": pod["spec"]["containers"][0]["name"], "state": {"waiting": {"reason": "Failing"}}}
        pod["status"]["containerStatuses"] = [waiting]


def _restore_service(service: KubeObject) -> None:
    stated = annotations_of(service)
    if exposed := _EXPOSING_TYPE.search(stated.get(annotations.EXPOSED_BY, "")):
        service["spec"]["type"] = exposed[1]
    if annotations.LOCAL_TRAFFIC in stated:
        service["spec"]["externalTrafficPolicy"] = "Local"
    # A uid says that the input shows all of a Service's pods, and the files did not.
    if annotations.COMPLETE not in stated:
        service["metadata"].pop("uid", None)


def _owners_left_out(objects: list[KubeObject]) -> Iterator[tuple[tuple[str, str], KubeObject]]:
    """Findings are named after the topmost owner, of which loading kept only the name."""
    for body in objects:
        if (top := annotations_of(body).get(annotations.TOP_OWNER)) and (owner := controller_of(body)):
            above = {"apiVersion": owner["apiVersion"], "kind": "Owner", "name": top, "controller": True}
            metadata = {"name": owner["name"], "namespace": namespace_of(body), "ownerReferences": [above]}
            # Only its owner is of use, and a Deployment or a Job that is this bare would be refused.
            if "." in owner["apiVersion"]:
                made = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "metadata": metadata}
                yield (owner["kind"], beside(body, owner["name"])), made
