"""Notes what a workload's image means for an upgrade, before a stand-in replaces the image.

The main container's image is looked up in model/known_images.py. With the pod's settings and volumes, that
shows whether the workload keeps data on its node, needs a quorum, may run twice, starts sealed, or only
reserves spare capacity. The answers go onto the workload as one annotation, an `ImageFacts`.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.known_images import (
    ALWAYS,
    SETTINGS,
    SHOWN_BY_A_CLAIM,
    ImageFacts,
    KnownImage,
    known_image,
)
from kube_rehearsal.model.objects import (
    CONTROLLERS,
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
    repository_and_tag,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.volumes import FILE_SERVERS, INLINE_DISKS, node_storage
from kube_rehearsal.model.workloads import workload_of

_PLACEHOLDER = re.compile(r"overprovision|placeholder|balloon|headroom|(^|/)pause(-amd64|-arm64)?$")
_UNSEALER = re.compile(r"(unseal[^/]*|bank-vaults)$")
_RELEASE = "app.kubernetes.io/instance"

# The objects of the input, by kind and key.
_Originals = dict[tuple[str, str], KubeObject]

_SIDECAR = re.compile(r"(.*-)?(agent|sidecar|exporter|reload(er)?|proxy|metrics|dataplane)")
_COMMENT = re.compile(r"^\s*(#|//).*", re.MULTILINE)

# Where a database keeps its data if no volume is mounted there.
CONTAINER_FILES = "the container's own file system"

_NETWORK_VOLUMES = {*INLINE_DISKS, *FILE_SERVERS, "csi"}
_DATA_FLAG = re.compile(r"--(?:data-?dir|dbpath|store[_-]dir|storage\.tsdb\.path)[= ]+(/[\w./-]+)")
_NAMED_FOR_DATA = re.compile(r"data|storage|persist|\b(db|store)\b")
# These host paths belong to the node itself, or are scratch space by their name.
_NO_DATA = re.compile(
    r"^/($|(etc|usr|lib|lib64|boot|tmp|var/tmp|var/log|var/lib/(docker|containerd|containers|cni)|opt/cni|"
    r"home/kubernetes)(/|$))|cache|scratch|\b(te?mp|logs?|crash)\b|\.sock$",
    re.IGNORECASE,
)


def annotate_images(
    state: ClusterState, pairs: Iterable[tuple[Manifest, KubeObject]], originals: Sequence[KubeObject]
) -> None:
    """Annotate each topmost controller or bare pod with its `ImageFacts`, unless they are the defaults.

    `pairs` has each scrubbed object with its original, and `originals` has all objects of the input.
    """
    by_key = {(each["kind"], namespaced_key(each)): each for each in originals}
    workloads = [(each, original) for each, original in pairs if _is_topmost(state, each.body)]
    images = (_repository_of(each) for _, original in workloads for each in _containers(original))
    has_unsealer = any(map(_UNSEALER.search, images))
    for manifest, original in workloads:
        facts = _WorkloadImage(state, manifest, original, by_key).facts(has_unsealer=has_unsealer)
        if facts != ImageFacts():
            manifest.body["metadata"]["annotations"] |= facts.as_annotation()


def shown_settings(pod: KubeObject, config_maps: Iterable[KubeObject] = ()) -> set[str]:
    """Return the names of the known settings that a pod or a pod template shows, such as "append-only-file".

    They are searched for in its labels, images, command, environment and ConfigMaps. A snapshot removes the
    command and the environment's values, and lists the names in an annotation, which is read in their place.
    """
    main = _main_container(pod)
    containers = dig(pod, "spec", "containers", default=[])
    variables = () if annotations.SHOWN_SETTINGS in annotations_of(pod) else main.get("env") or ()
    lines = [
        *(f"label {key}={value}" for key, value in labels_of(pod).items()),
        *(f"{each.get('name')} {_repository_of(each)}" for each in containers),
        f"{'command' if main.get('command') else 'args'} {_command_line_of(main)}",
        *(f"{each.get('name')}={each.get('value', '')}" for each in variables),
    ]
    for each in config_maps:
        data = each.get("data")
        lines += (f"{key}={value}" for key, value in data.items()) if isinstance(data, dict) else ()
    noted = annotations_of(pod).get(annotations.SHOWN_SETTINGS, "").split(",")
    return (SETTINGS.keys() & noted) | _settings_in("\n".join(lines))


# The replicas of a workload have the same text, and a watch sees each of them many times.
@lru_cache(maxsize=4096)
def _settings_in(text: str) -> frozenset[str]:
    text, flags = _COMMENT.sub("", text), re.IGNORECASE | re.MULTILINE
    return frozenset(name for name, form in SETTINGS.items() if re.search(form, text, flags))


class _DataLocations(NamedTuple):
    """Where on its node a pod keeps data, or may keep it, such as "emptyDir data" or "hostPath /mnt/data"."""

    data: tuple[str, ...] = ()
    may_be_data: tuple[str, ...] = ()


class _PodStorage:
    """Works out from a pod's volumes and mounts where on its node it keeps data that must last."""

    def __init__(self, pod: KubeObject, claim_templates: Iterable[KubeObject]) -> None:
        self._main = _main_container(pod)
        self._volumes: list[KubeObject] = pod["spec"].get("volumes") or []
        self.claims = {
            *(dig(each, "metadata", "name") for each in claim_templates),
            *(each["name"] for each in self._volumes if "persistentVolumeClaim" in each),
        }
        self.names = {*self.claims, *(each.get("name") for each in self._volumes)}
        # A generic ephemeral volume may be on the network, but it is deleted with its pod all the same.
        self._locations = node_storage(pod["spec"]) | {
            each["name"]: f"the ephemeral volume {each['name']}"
            for each in self._volumes
            if "ephemeral" in each
        }
        self._mounts = {
            PurePosixPath(str(each.get("mountPath"))): str(each.get("name"))
            for each in self._main.get("volumeMounts") or ()
        }

    @property
    def writes_to_an_inline_disk(self) -> bool:
        disks = (each[source] for each in self._volumes for source in INLINE_DISKS & each.keys())
        return any(not dig(each, "readOnly") for each in disks)

    def on_the_node(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._locations[each] for each in names if each in self._locations))

    def locations(
        self, known: KnownImage | None, settings: Collection[str], *, is_server: bool
    ) -> _DataLocations:
        """Return where the pod keeps data on its node.

        A database image with no volume is taken to keep data in its container only if `is_server`, since it
        may be run as a client.
        """
        if known is None or not known.data_folders:
            return _DataLocations(may_be_data=self._unexplained_host_paths())
        is_kept, is_not_kept = known.keeps_data_if in settings, known.keeps_no_data_if in settings
        if is_not_kept and (known.keeps_data_if == ALWAYS or not is_kept):
            return _DataLocations()
        found = self._of_a_database(known, is_server=is_server)
        if is_kept and not is_not_kept:
            return found
        return _DataLocations(
            may_be_data=tuple(each for part in found for each in part if each != CONTAINER_FILES)
        )

    def _of_a_database(self, known: KnownImage, *, is_server: bool) -> _DataLocations:
        stated = self._stated_folders(known)
        folders = stated or [*map(PurePosixPath, known.data_folders.split())]
        volumes = [name for each in folders for name in self._volumes_holding(each)]
        lasting = {*self.claims, *(each["name"] for each in self._volumes if each.keys() & _NETWORK_VOLUMES)}
        if not lasting.isdisjoint(volumes):
            return _DataLocations()
        if lasting and not stated:
            # Settings that we cannot see may point to the claim, unless the usual folder has its own volume.
            exact = self.on_the_node(self._mounts.get(each, "") for each in folders)
            return _DataLocations(
                exact, self.on_the_node(self._mounts.get(each.parent, "") for each in folders)
            )
        if volumes or lasting:
            return _DataLocations(self.on_the_node(volumes))
        # The pod has no claim or network volume, so its data is on the node whichever folder it is in.
        named = (name for name in self._mounts.values() if _NAMED_FOR_DATA.search(name))
        return _DataLocations(
            self._unexplained_host_paths() or self.on_the_node(named) or (CONTAINER_FILES,) * is_server
        )

    def _stated_folders(self, known: KnownImage) -> list[PurePosixPath]:
        variables = (each for each in self._main.get("env") or () if each.get("name") == known.data_variable)
        paths = [path for each in variables for path in str(each.get("value")).split(",") if path[:1] == "/"]
        return [*map(PurePosixPath, _DATA_FLAG.findall(_command_line_of(self._main)) or paths)]

    def _volumes_holding(self, folder: PurePosixPath) -> list[str]:
        """Return the name of the volume that holds the folder, in a list.

        If none does, return the data volumes that are mounted in or beside it, such as at /data/0 or /data-0
        for the folder /data.
        """
        above = [self._mounts[each] for each in (folder, *folder.parents) if each in self._mounts][:1]
        beginnings = (f"{folder}/", f"{folder}-")
        within = (name for path, name in self._mounts.items() if str(path).startswith(beginnings))
        return above or [name for name in within if name in self.claims or _NAMED_FOR_DATA.search(name)]

    def _unexplained_host_paths(self) -> tuple[str, ...]:
        paths = {name: location.removeprefix("hostPath ") for name, location in self._locations.items()}
        return self.on_the_node(
            name
            for name, path in paths.items()
            if path.startswith("/") and not (_NO_DATA.search(path) or _NO_DATA.search(name))
        )


class _WorkloadImage:
    """Works out the `ImageFacts` of one workload."""

    def __init__(
        self, state: ClusterState, manifest: Manifest, original: KubeObject, others: _Originals
    ) -> None:
        self._state, self._original, self._others = state, original, others
        self._body, self._source = manifest.body, manifest.source
        self._pod: KubeObject = original if original["kind"] == "Pod" else original["spec"]["template"]
        self._kind = workload_of(state, self._body).kind
        # The number of replicas is unknown for a pod whose controller is not loaded.
        is_operated = original["kind"] == "Pod" and controller_of(original) is not None
        self._replicas = None if is_operated else dig(original, "spec", "replicas", default=1)
        self._main = _main_container(self._pod)
        self._storage = _PodStorage(self._pod, dig(original, "spec", "volumeClaimTemplates", default=[]))

    def facts(self, *, has_unsealer: bool) -> ImageFacts:
        known = known_image(str(self._main.get("image")))
        is_low, is_single = self._priority() < 0, self._kind == "Deployment" and self._replicas == 1
        # Searching for settings is slow, and they matter only in these cases.
        settings = self._settings() if known or is_low or is_single else set()
        is_agent = self._kind in ("DaemonSet", "NodeAgent") and (known is None or known.runs_as_agent)
        keeps_nothing = is_agent or self._kind == "Job"
        if keeps_nothing or "client" in settings:
            known = None
        locations = self._stated_locations()
        if locations is None:
            is_server = self._is_server(known, settings)
            locations = (
                _DataLocations()
                if keeps_nothing
                else self._storage.locations(known, settings, is_server=is_server)
            )
        is_recreated = is_single and dig(self._original, "spec", "strategy", "type") == "Recreate"
        runs_once = is_recreated or any(locations) or self._storage.writes_to_an_inline_disk
        return ImageFacts(
            program=known.name if known else "",
            may_run_twice=known.may_run_twice if known else not (runs_once or "scheduler" in settings),
            needs_majority=known is not None
            and known.needs_majority_if in settings
            and known.needs_no_majority_if not in settings
            and self._has_all_members(known),
            data=locations.data,
            may_be_data=locations.may_be_data,
            unseals=self._unseals(known, has_unsealer or "auto-unseal" in settings),
            is_placeholder=is_low and self._is_placeholder(settings),
        )

    def _settings(self) -> set[str]:
        keys = (namespaced_key(self._original, name) for name in _config_map_names(self._pod["spec"]))
        found = shown_settings(
            self._pod, filter(None, (self._others.get(("ConfigMap", key)) for key in keys))
        )
        # An operator writes its configuration into a Secret, so look at the custom resource itself.
        owner = controller_of(self._original) or {}
        resource = self._others.get(
            (owner.get("kind", ""), namespaced_key(self._original, owner.get("name")))
        )
        found |= {"remote-copy"} if dig(resource, "spec", "remoteWrite") else set()
        return found | {ALWAYS, *(SHOWN_BY_A_CLAIM if self._storage.claims else ())}

    def _stated(self, annotation: str) -> str | None:
        return annotations_of(self._body).get(annotation)

    def _stated_locations(self) -> _DataLocations | None:
        """Return where on the node the volumes named in the annotation kube-rehearsal/data-volumes are.

        Return None without that annotation. A name that is no volume of the pods is refused.
        """
        if (stated := self._stated(annotations.DATA_VOLUMES)) is None:
            return None
        named = [name for each in stated.split(",") if (name := each.strip()) != "none"]
        if unknown := [each for each in named if each not in self._storage.names]:
            raise InputError(
                f"{annotations.DATA_VOLUMES} of {self._body['kind']} {key_of(self._body)} names "
                f"{unknown[0]}, which is no volume of its pods",
                self._source,
            )
        return _DataLocations(self._storage.on_the_node(named))

    def _is_server(self, known: KnownImage | None, settings: set[str]) -> bool:
        """Return whether the workload surely is a database server, and no client, router or arbiter."""
        is_whole = known is not None and (not known.needs_majority_if or self._replicas == 1)
        return is_whole and "own-command" not in settings and self._has_service()

    def _has_all_members(self, known: KnownImage) -> bool:
        """Return whether this workload's pods are all the voting members of their cluster."""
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

    def _unseals(self, known: KnownImage | None, has_auto_unseal: bool) -> bool | None:
        """Return whether the pods get ready after a restart without anyone unsealing them, as Vault may need.

        Return None if the image starts sealed and nothing shows whether it unseals itself.
        """
        if (stated := self._stated(annotations.AUTO_UNSEAL)) is not None:
            return stated == "true"
        return True if has_auto_unseal or not (known and known.starts_sealed) else None

    def _priority(self) -> int:
        spec = self._pod["spec"]
        priority_class = self._state.get("PriorityClass", spec.get("priorityClassName") or "")
        return int(dig(priority_class, "value", default=spec.get("priority") or 0))

    def _is_placeholder(self, settings: set[str]) -> bool:
        """Return whether its pods do nothing but reserve capacity, as in overprovisioning."""
        names = (name_of(self._body), _repository_of(self._main))
        does_nothing = "sleeps" in settings or any(map(_PLACEHOLDER.search, names))
        return does_nothing and not self._has_service() and self._stated(annotations.MIN_READY) is None

    def _has_service(self) -> bool:
        metadata = {"namespace": namespace_of(self._body), "labels": labels_of(self._pod)}
        return bool(self._state.services_of({"metadata": metadata}))


def _is_topmost(state: ClusterState, body: KubeObject) -> bool:
    runs = body["kind"] in ("Pod", *CONTROLLERS) and bool(_containers(body))
    return runs and state.owner(body) is None and not is_mirror(body)


def _containers(body: KubeObject) -> list[KubeObject]:
    return list(dig(pod_spec_of(body), "containers", default=[]))


def _main_container(pod: KubeObject) -> KubeObject:
    """Return the container whose image says what the pod is.

    That is the first one that is not named like a sidecar. If its image is unknown, a later container that
    runs a known database is preferred.
    """
    containers: list[KubeObject] = dig(pod, "spec", "containers", default=[])
    own = [each for each in containers if not _SIDECAR.fullmatch(str(each.get("name")))] or containers
    if not own or known_image(str(own[0].get("image"))):
        return own[0] if own else {}
    return next(filter(_is_a_database, own), own[0])


def _repository_of(container: KubeObject) -> str:
    return repository_and_tag(str(container.get("image")))[0]


def _command_line_of(container: KubeObject) -> str:
    words = map(str, (*(container.get("command") or ()), *(container.get("args") or ())))
    return _COMMENT.sub("", "\n".join(words)).replace("\n", " ")


def _config_map_names(spec: KubeObject) -> Iterator[str]:
    volumes = spec.get("volumes") or ()
    projected = [each for volume in volumes for each in dig(volume, "projected", "sources", default=[])]
    imported = [each for container in spec["containers"] for each in container.get("envFrom") or ()]
    names = (
        *(dig(each, "configMap", "name") for each in (*volumes, *projected)),
        *(dig(each, "configMapRef", "name") for each in imported),
    )
    yield from map(str, filter(None, names))


def _is_a_database(container: KubeObject) -> bool:
    known = known_image(str(container.get("image")))
    keeps_data = known is not None and bool(known.data_folders) and known.keeps_data_if == ALWAYS
    return keeps_data and any(not each.get("readOnly") for each in container.get("volumeMounts") or ())
