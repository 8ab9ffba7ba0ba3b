"""Reads what matters of each workload's image before loading replaces it with a stand-in."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.kinds import CONTROLLERS
from kube_rehearsal.model.known_images import ALWAYS, SETTINGS, ImageFacts, KnownImage, known_image
from kube_rehearsal.model.objects import (
    annotations_of,
    api_group,
    controller_of,
    dig,
    is_mirror,
    key_of,
    labels_of,
    namespaced_key,
    pod_spec_of,
    repository_and_tag,
)
from kube_rehearsal.model.placement import FILE_SERVERS, INLINE_DISKS, node_storage
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of

# Where a database keeps its data if no volume is mounted there.
CONTAINER_FILES = "the container's own file system"

_SIDECAR = re.compile(r"(.*-)?(agent|sidecar|exporter|reloader|proxy|metrics|dataplane)")
_PLACEHOLDER = re.compile(r"overprovision|placeholder|balloon|headroom|(^|/)pause(-amd64|-arm64)?$")
_NETWORK_VOLUMES = {*INLINE_DISKS, *FILE_SERVERS, "csi", "ephemeral"}
_RELEASE = "app.kubernetes.io/instance"
_UNSEALER = re.compile(r"unseal|bank-vaults")
# What the node itself keeps there, and what is scratch space by its name.
_NO_DATA = re.compile(
    r"^/($|(etc|usr|lib|lib64|boot|tmp|var/tmp|var/log|var/lib/(docker|containerd|containers|cni)|opt/cni|"
    r"home/kubernetes)(/|$))|cache|scratch|\b(te?mp|logs?)\b|\.sock$",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"^\s*(#|//).*", re.MULTILINE)

ConfigMaps = Mapping[str, KubeObject]
_Places = tuple[str, ...]


def note_images(
    state: ClusterState, pairs: Iterable[tuple[Manifest, KubeObject]], originals: Sequence[KubeObject]
) -> None:
    """Annotate each topmost controller or pod in the state. `pairs` has each object with its original."""
    config_maps = {
        namespaced_key(each): each
        for each in originals
        if (api_group(each), each["kind"]) == ("", "ConfigMap")
    }
    runners = [(each, original) for each, original in pairs if _is_topmost(state, each.body)]
    images = (_repository(each) for _, original in runners for each in _containers(original))
    has_unsealer = any(map(_UNSEALER.search, images))
    for manifest, original in runners:
        facts = _Reader(state, manifest, original, config_maps).facts(has_unsealer=has_unsealer)
        if facts != ImageFacts():
            manifest.body["metadata"]["annotations"] |= facts.as_annotation()


def shown_settings(pod: KubeObject, config_maps: Iterable[KubeObject] = ()) -> set[str]:
    """The known settings of a pod or a pod template. A snapshot keeps their names in place of the values."""
    lines = [f"{key}={value}" for key, value in labels_of(pod).items()]
    containers = dig(pod, "spec", "containers", default=[])
    lines += (f"{each.get('name')} {_repository(each)}" for each in containers)
    for each in (each for each in containers if each is _main(containers)):
        words = _COMMENT.sub(
            "", "\n".join(map(str, (*(each.get("command") or ()), *(each.get("args") or ()))))
        )
        lines.append(" ".join(("command" if each.get("command") else "args", *words.split("\n"))))
        lines += (f"{one.get('name')}={one.get('value', '')}" for one in each.get("env") or ())
    for each in config_maps:
        data = each.get("data")
        lines += (f"{key}={value}" for key, value in data.items()) if isinstance(data, dict) else ()
    text = _COMMENT.sub("", "\n".join(lines))
    found = {name for name, form in SETTINGS.items() if re.search(form, text, re.IGNORECASE | re.MULTILINE)}
    return found | (SETTINGS.keys() & annotations_of(pod).get(annotations.SHOWN_SETTINGS, "").split(","))


class _Reader:
    def __init__(
        self, state: ClusterState, manifest: Manifest, original: KubeObject, config_maps: ConfigMaps
    ) -> None:
        self._state, self._original, self._config_maps = state, original, config_maps
        self._body, self._source = manifest.body, manifest.source
        self._pod: KubeObject = original if original["kind"] == "Pod" else original["spec"]["template"]
        self._kind = workload_of(state, self._body).kind
        self._main = _main(_containers(original))
        self._places = node_storage(self._pod["spec"])

    def facts(self, *, has_unsealer: bool) -> ImageFacts:
        known = known_image(str(self._main.get("image")))
        is_low = self._priority() < 0
        is_single = self._kind == "Deployment" and dig(self._original, "spec", "replicas", default=1) == 1
        settings = self._settings() if known or is_low or is_single else set()
        is_agent = self._kind in ("DaemonSet", "NodeAgent") and (known is None or known.runs_as_agent)
        if is_agent or self._kind == "Job" or "client" in settings:
            known = None
        data = self._stated_data()
        may_be_data: _Places = ()
        if data is None and not (is_agent or self._kind == "Job"):
            data, may_be_data = self._sorted_places(known, settings)
        is_recreated = is_single and dig(self._original, "spec", "strategy", "type") == "Recreate"
        runs_once = is_recreated or data or may_be_data or self._writes_to_a_disk() or "scheduler" in settings
        return ImageFacts(
            program=known.name if known else "",
            may_run_twice=known.may_run_twice if known else not runs_once,
            needs_majority=known is not None
            and self._has_all_members()
            and known.needs_majority_if in settings
            and known.needs_no_majority_if not in settings,
            data=data or (),
            may_be_data=may_be_data,
            unseals=self._unseals(known, has_unsealer or "auto-unseal" in settings),
            is_placeholder=is_low and self._only_holds_room(settings),
        )

    def _settings(self) -> set[str]:
        names = _config_map_names(self._pod["spec"])
        keys = (namespaced_key(self._original, name) for name in names)
        found = shown_settings(self._pod, filter(None, map(self._config_maps.get, keys)))
        # Of the programs that ask for this setting, only JetStream has a use for a claim.
        return found | {ALWAYS, *(["jetstream"] if self._claims() else [])}

    def _stated(self, annotation: str) -> str | None:
        return annotations_of(self._body).get(annotation)

    def _stated_data(self) -> tuple[str, ...] | None:
        if (stated := self._stated(annotations.DATA_VOLUMES)) is None:
            return None
        names = (each.strip() for each in stated.split(","))
        named = [each for each in names if each != "none"]
        volumes = {*(each.get("name") for each in self._pod["spec"].get("volumes") or ()), *self._claims()}
        if unknown := [each for each in named if each not in volumes]:
            raise InputError(
                f"{annotations.DATA_VOLUMES} of {self._body['kind']} {key_of(self._body)} names "
                f"{unknown[0]}, which is no volume of its pods",
                self._source,
            )
        return tuple(self._places[each] for each in named if each in self._places)

    def _sorted_places(self, known: KnownImage | None, settings: set[str]) -> tuple[_Places, _Places]:
        """Where on its node it keeps data, and where it may."""
        if known is None or not known.data_folders:
            return (), tuple(self._unexplained_host_paths())
        if known.keeps_no_data_if in settings:
            return (), ()
        places = self._data_places(known, settings)
        if known.keeps_data_if in settings:
            return places, ()
        return (), tuple(each for each in places if each != CONTAINER_FILES)

    def _data_places(self, known: KnownImage, settings: set[str]) -> _Places:
        variables = self._main.get("env") or ()
        moved = [each.get("value") for each in variables if each.get("name") == known.data_variable]
        folders = [PurePosixPath(str(each)) for each in [*filter(None, moved)] or known.data_folders.split()]
        mounts = {
            PurePosixPath(str(each.get("mountPath"))): str(each.get("name"))
            for each in self._main.get("volumeMounts") or ()
        }
        holders = [
            next((mounts[each] for each in (folder, *folder.parents) if each in mounts), "")
            for folder in folders
        ]
        claims = self._claims()
        if not claims.isdisjoint(holders):
            return ()
        if claims:
            # Its settings may well point to the claim, unless the usual folder has a volume to itself.
            holders = [mounts.get(each, "") for each in folders]
        if any(holders) or claims:
            return tuple(dict.fromkeys(self._places[each] for each in holders if each in self._places))
        return tuple(self._unexplained_host_paths()) or self._data_without_a_volume(known, settings)

    def _data_without_a_volume(self, known: KnownImage, settings: set[str]) -> tuple[str, ...]:
        """The same images also serve as clients and routers, so this needs signs that it is the server."""
        others = (each for each in self._pod["spec"].get("volumes") or () if each.keys() & _NETWORK_VOLUMES)
        is_server = self._is_served() and "own-command" not in settings and not known.needs_majority_if
        return (CONTAINER_FILES,) if is_server and not any(others) else ()

    def _writes_to_a_disk(self) -> bool:
        volumes = self._pod["spec"].get("volumes") or ()
        return any(not dig(each, disk, "readOnly") for each in volumes for disk in INLINE_DISKS & each.keys())

    def _claims(self) -> set[str]:
        templates = dig(self._original, "spec", "volumeClaimTemplates", default=[])
        volumes = self._pod["spec"].get("volumes") or ()
        return {
            *(dig(each, "metadata", "name") for each in templates),
            *(each["name"] for each in volumes if "persistentVolumeClaim" in each),
        }

    def _unexplained_host_paths(self) -> Iterator[str]:
        for name, place in self._places.items():
            sort, _, path = place.partition(" ")
            if sort == "hostPath" and not (_NO_DATA.search(path) or _NO_DATA.search(name)):
                yield place

    def _has_all_members(self) -> bool:
        if self._body["kind"] != "StatefulSet":
            # The replicas of a Deployment have no names by which they could form a cluster.
            is_operated = self._body["kind"] == "Pod" and controller_of(self._body) is not None
            return is_operated and self._kind != "Deployment"
        # Two members are seldom a whole cluster if their release has another set, such as an arbiter's.
        sets = self._state.in_namespace("StatefulSet", self._body["metadata"]["namespace"])
        release = labels_of(self._pod).get(_RELEASE)
        siblings = sum(labels_of(each["spec"]["template"]).get(_RELEASE) == release for each in sets)
        return (
            self._kind == "Daemons" or self._body["spec"].get("replicas") != 2 or not release or siblings == 1
        )

    def _unseals(self, known: KnownImage | None, has_signs: bool) -> bool | None:
        if (stated := self._stated(annotations.AUTO_UNSEAL)) is not None:
            return stated == "true"
        return True if has_signs or not (known and known.starts_sealed) else None

    def _priority(self) -> int:
        spec = self._pod["spec"]
        priority_class = self._state.get("PriorityClass", spec.get("priorityClassName") or "")
        return int(dig(priority_class, "value", default=spec.get("priority") or 0))

    def _only_holds_room(self, settings: set[str]) -> bool:
        names = (self._body["metadata"]["name"], _repository(self._main))
        does_nothing = "sleeps" in settings or any(map(_PLACEHOLDER.search, names))
        return does_nothing and not self._is_served() and self._stated(annotations.MIN_READY) is None

    def _is_served(self) -> bool:
        metadata = {"namespace": self._body["metadata"]["namespace"], "labels": labels_of(self._pod)}
        return bool(self._state.services_of({"metadata": metadata}))


def _is_topmost(state: ClusterState, body: KubeObject) -> bool:
    runs = body["kind"] in ("Pod", *CONTROLLERS) and bool(_containers(body))
    return runs and state.owner(body) is None and not is_mirror(body)


def _containers(body: KubeObject) -> list[KubeObject]:
    return list(dig(pod_spec_of(body), "containers", default=[]))


def _main(containers: Sequence[KubeObject]) -> KubeObject:
    """An injected proxy may come first, and a database's image may be another program's sidecar."""
    return next((each for each in containers if not _SIDECAR.fullmatch(str(each.get("name")))), containers[0])


def _repository(container: KubeObject) -> str:
    return repository_and_tag(str(container.get("image")))[0]


def _config_map_names(spec: KubeObject) -> Iterator[str]:
    volumes = spec.get("volumes") or ()
    projected = [each for volume in volumes for each in dig(volume, "projected", "sources", default=[])]
    imported = [each for container in spec["containers"] for each in container.get("envFrom") or ()]
    names = (
        *(dig(each, "configMap", "name") for each in (*volumes, *projected)),
        *(dig(each, "configMapRef", "name") for each in imported),
    )
    yield from map(str, filter(None, names))
