"""Notes what matters of each workload's image before loading replaces it with a stand-in."""

import re
from collections.abc import Iterable, Sequence

from kube_rehearsal.inputs.image_settings import (
    config_map_names,
    main_container,
    repository_of,
    shown_settings,
)
from kube_rehearsal.inputs.image_storage import Places, PodStorage
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.kinds import CONTROLLERS
from kube_rehearsal.model.known_images import ALWAYS, SHOWN_BY_A_CLAIM, ImageFacts, KnownImage, known_image
from kube_rehearsal.model.objects import (
    annotations_of,
    controller_of,
    dig,
    is_mirror,
    key_of,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
    pod_spec_of,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of

_PLACEHOLDER = re.compile(r"overprovision|placeholder|balloon|headroom|(^|/)pause(-amd64|-arm64)?$")
_UNSEALER = re.compile(r"(unseal[^/]*|bank-vaults)$")
_RELEASE = "app.kubernetes.io/instance"

# The objects of the input, by kind and key.
_Originals = dict[tuple[str, str], KubeObject]


def note_images(
    state: ClusterState, pairs: Iterable[tuple[Manifest, KubeObject]], originals: Sequence[KubeObject]
) -> None:
    """Annotate each topmost controller or pod in the state. `pairs` has each object with its original."""
    by_key = {(each["kind"], namespaced_key(each)): each for each in originals}
    runners = [(each, original) for each, original in pairs if _is_topmost(state, each.body)]
    images = (repository_of(each) for _, original in runners for each in _containers(original))
    has_unsealer = any(map(_UNSEALER.search, images))
    for manifest, original in runners:
        facts = _Reader(state, manifest, original, by_key).facts(has_unsealer=has_unsealer)
        if facts != ImageFacts():
            manifest.body["metadata"]["annotations"] |= facts.as_annotation()


class _Reader:
    def __init__(
        self, state: ClusterState, manifest: Manifest, original: KubeObject, others: _Originals
    ) -> None:
        self._state, self._original, self._others = state, original, others
        self._body, self._source = manifest.body, manifest.source
        self._pod: KubeObject = original if original["kind"] == "Pod" else original["spec"]["template"]
        self._kind = workload_of(state, self._body).kind
        # None for a pod whose controller is not loaded.
        is_operated = original["kind"] == "Pod" and controller_of(original) is not None
        self._replicas = None if is_operated else dig(original, "spec", "replicas", default=1)
        self._main = main_container(self._pod)
        self._storage = PodStorage(self._pod, dig(original, "spec", "volumeClaimTemplates", default=[]))

    def facts(self, *, has_unsealer: bool) -> ImageFacts:
        known = known_image(str(self._main.get("image")))
        is_low, is_single = self._priority() < 0, self._kind == "Deployment" and self._replicas == 1
        # Reading the settings takes time, and most workloads' have no bearing.
        settings = self._settings() if known or is_low or is_single else set()
        is_agent = self._kind in ("DaemonSet", "NodeAgent") and (known is None or known.runs_as_agent)
        keeps_nothing = is_agent or self._kind == "Job"
        if keeps_nothing or "client" in settings:
            known = None
        places = self._stated_places()
        if places is None:
            is_server = self._is_server(known, settings)
            places = Places() if keeps_nothing else self._storage.places(known, settings, is_server=is_server)
        is_recreated = is_single and dig(self._original, "spec", "strategy", "type") == "Recreate"
        runs_once = is_recreated or any(places) or self._storage.writes_to_an_inline_disk
        return ImageFacts(
            program=known.name if known else "",
            may_run_twice=known.may_run_twice if known else not (runs_once or "scheduler" in settings),
            needs_majority=known is not None
            and known.needs_majority_if in settings
            and known.needs_no_majority_if not in settings
            and self._has_all_members(known),
            data=places.data,
            may_be_data=places.may_be_data,
            unseals=self._unseals(known, has_unsealer or "auto-unseal" in settings),
            is_placeholder=is_low and self._only_holds_room(settings),
        )

    def _settings(self) -> set[str]:
        keys = (namespaced_key(self._original, name) for name in config_map_names(self._pod["spec"]))
        found = shown_settings(
            self._pod, filter(None, (self._others.get(("ConfigMap", key)) for key in keys))
        )
        # An operator keeps the configuration that it makes of its resource in a Secret.
        owner = controller_of(self._original) or {}
        resource = self._others.get(
            (owner.get("kind", ""), namespaced_key(self._original, owner.get("name")))
        )
        found |= {"remote-copy"} if dig(resource, "spec", "remoteWrite") else set()
        return found | {ALWAYS, *(SHOWN_BY_A_CLAIM if self._storage.claims else ())}

    def _stated(self, annotation: str) -> str | None:
        return annotations_of(self._body).get(annotation)

    def _stated_places(self) -> Places | None:
        if (stated := self._stated(annotations.DATA_VOLUMES)) is None:
            return None
        named = [name for each in stated.split(",") if (name := each.strip()) != "none"]
        if unknown := [each for each in named if each not in self._storage.names]:
            raise InputError(
                f"{annotations.DATA_VOLUMES} of {self._body['kind']} {key_of(self._body)} names "
                f"{unknown[0]}, which is no volume of its pods",
                self._source,
            )
        return Places(self._storage.on_the_node(named))

    def _is_server(self, known: KnownImage | None, settings: set[str]) -> bool:
        """A database's image also serves as a client, as a router, or as a member that holds no data."""
        is_whole = known is not None and (not known.needs_majority_if or self._replicas == 1)
        return is_whole and "own-command" not in settings and self._is_served()

    def _has_all_members(self, known: KnownImage) -> bool:
        if self._body["kind"] != "StatefulSet":
            # The replicas of a Deployment have no names by which they could form a cluster.
            return self._replicas is None and self._kind != "Deployment"
        release = labels_of(self._pod).get(_RELEASE)
        sets = self._state.in_namespace("StatefulSet", namespace_of(self._body))
        templates = (labels_of(each["spec"]["template"]) for each in sets)
        arbiters = (
            each for each in templates if each.get(_RELEASE) == release and "arbiter" in each.values()
        )
        # Two members and an arbiter are a cluster of three.
        return not (known.keeps_no_data_if == "arbiter" and self._replicas == 2 and any(arbiters))

    def _unseals(self, known: KnownImage | None, has_signs: bool) -> bool | None:
        if (stated := self._stated(annotations.AUTO_UNSEAL)) is not None:
            return stated == "true"
        return True if has_signs or not (known and known.starts_sealed) else None

    def _priority(self) -> int:
        spec = self._pod["spec"]
        priority_class = self._state.get("PriorityClass", spec.get("priorityClassName") or "")
        return int(dig(priority_class, "value", default=spec.get("priority") or 0))

    def _only_holds_room(self, settings: set[str]) -> bool:
        names = (name_of(self._body), repository_of(self._main))
        does_nothing = "sleeps" in settings or any(map(_PLACEHOLDER.search, names))
        return does_nothing and not self._is_served() and self._stated(annotations.MIN_READY) is None

    def _is_served(self) -> bool:
        metadata = {"namespace": namespace_of(self._body), "labels": labels_of(self._pod)}
        return bool(self._state.services_of({"metadata": metadata}))


def _is_topmost(state: ClusterState, body: KubeObject) -> bool:
    runs = body["kind"] in ("Pod", *CONTROLLERS) and bool(_containers(body))
    return runs and state.owner(body) is None and not is_mirror(body)


def _containers(body: KubeObject) -> list[KubeObject]:
    return list(dig(pod_spec_of(body), "containers", default=[]))
