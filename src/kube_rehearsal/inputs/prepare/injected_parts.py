"""Notes on each controller what its dumped pods have beyond its template, which a webhook must have added.

That is containers, init containers, and the environment variables and volumes of the template's own
containers. Only names are kept. checks/findings/missed_injection.py reports the pods that go without them.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    annotations_of,
    dig,
    is_active,
    key_of,
    labels_of,
    namespaced_key,
    uid_of,
)
from kube_rehearsal.model.state import ClusterState

# Kubernetes itself adds the service account's token, and an Indexed Job's index.
_TOKEN_VOLUME, _TOKEN_PATH = "kube-api-access-", "/var/run/secrets/kubernetes.io/serviceaccount"
_OWN_VARIABLES = {"JOB_COMPLETION_INDEX"}
_REVISION = "deployment.kubernetes.io/revision"
DAEMON_GENERATION = "deprecated.daemonset.template.generation"
_CONTAINERS = {"containers": "container", "initContainers": "init container"}


def annotate_injected_parts(state: ClusterState, originals: Sequence[KubeObject]) -> None:
    """Annotate each controller whose pods show injection with what was added, such as "container envoy".

    It compares the objects as they were read, since scrubbing removes the environment.
    """
    as_read = {
        (each["kind"], namespaced_key(each)): each
        for each in originals
        if each["kind"] in ("Pod", *CONTROLLERS)
    }
    owned: dict[tuple[str, str], list[KubeObject]] = defaultdict(list)
    for pod in filter(is_active, state.all("Pod")):
        if (owner := state.owner(pod)) and (original := as_read.get(("Pod", key_of(pod)))):
            owned[owner["kind"], key_of(owner)].append(original)
    for subject, pods in owned.items():
        owner, original = state.get(*subject), as_read.get(subject)
        if owner is None or original is None or not _has_current_template(state, owner, original, pods):
            continue
        pods = [pod for pod in pods if not is_outdated(pod, original)]
        if added := dict.fromkeys(part for pod in pods for part in _added_parts(pod, original)):
            owner["metadata"]["annotations"][annotations.INJECTED] = json.dumps(list(added))


def is_outdated(pod: KubeObject, owner: KubeObject) -> bool:
    """Return whether the pod may be of an earlier revision than its StatefulSet's or DaemonSet's template.

    Such a pod differs from the template even if no webhook changed it. `owner` is as it was read.
    """
    labels, status = labels_of(pod), owner.get("status") or {}
    if owner["kind"] == "StatefulSet" and (wanted := status.get("updateRevision")):
        return bool(labels.get("controller-revision-hash", wanted) != wanted)
    if owner["kind"] != "DaemonSet":
        return False
    if wanted := annotations_of(owner).get(DAEMON_GENERATION):
        return bool(labels.get("pod-template-generation", wanted) != wanted)
    # The API server leaves out a count of 0.
    updated, scheduled = (
        status.get(each, 0) for each in ("updatedNumberScheduled", "currentNumberScheduled")
    )
    return bool(updated != scheduled)


def _has_current_template(
    state: ClusterState, owner: KubeObject, original: KubeObject, pods: Sequence[KubeObject]
) -> bool:
    """Return whether the controller's template is the real one from which replacements will be made.

    It is not if a model made it up, if a manifest replaces the dumped one, or in an old ReplicaSet.
    """
    if annotations.YIELDED in annotations_of(original) or not dig(original, "spec", "template", "spec"):
        return False
    if not uid_of(original) and any(map(uid_of, pods)):
        return False
    revision = annotations_of(owner).get(_REVISION)
    return revision is None or annotations_of(state.owner(owner) or {}).get(_REVISION, revision) == revision


def _added_parts(pod: KubeObject, owner: KubeObject) -> Iterator[str]:
    spec, template = pod.get("spec") or {}, owner["spec"]["template"]["spec"]
    stated = {name: each for field in _CONTAINERS for name, each in _by_name(template, field).items()}
    own = []
    for field, noun in _CONTAINERS.items():
        for name, container in _by_name(spec, field).items():
            if name in stated:
                own.append((container, stated[name]))
            else:
                yield f"{noun} {name}"
    claims = {dig(each, "metadata", "name") for each in owner["spec"].get("volumeClaimTemplates") or ()}
    volumes = {*_by_name(template, "volumes"), *claims}
    for container, before in own:
        known = {*_by_name(before, "env"), *_OWN_VARIABLES}
        yield from (
            f"environment variable {name}" for name in _by_name(container, "env") if name not in known
        )
        for name, mount in _by_name(container, "volumeMounts").items():
            is_token = name.startswith(_TOKEN_VOLUME) or mount.get("mountPath") == _TOKEN_PATH
            if name not in volumes and not is_token:
                yield f"volume {name}"


def _by_name(holder: KubeObject, field: str) -> dict[str, KubeObject]:
    items = holder.get(field)
    named = (each for each in items if isinstance(each, dict)) if isinstance(items, list) else ()
    return {each["name"]: each for each in named if isinstance(each.get("name"), str)}
