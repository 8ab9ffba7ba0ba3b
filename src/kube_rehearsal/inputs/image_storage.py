"""Works out where on its node a pod keeps data that must last, from its image and its volumes."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from kube_rehearsal.inputs.image_settings import command_line_of, main_container
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.known_images import ALWAYS, KnownImage
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.placement import FILE_SERVERS, INLINE_DISKS, node_storage

# Where a database keeps its data if no volume is mounted there.
CONTAINER_FILES = "the container's own file system"

_NETWORK_VOLUMES = {*INLINE_DISKS, *FILE_SERVERS, "csi"}
_DATA_FLAG = re.compile(r"--(?:data-?dir|dbpath|store[_-]dir|storage\.tsdb\.path)[= ]+(/[\w./-]+)")
_NAMED_FOR_DATA = re.compile(r"data|storage|persist|\b(db|store)\b")
# What the node itself keeps there, and what is scratch space by its name.
_NO_DATA = re.compile(
    r"^/($|(etc|usr|lib|lib64|boot|tmp|var/tmp|var/log|var/lib/(docker|containerd|containers|cni)|opt/cni|"
    r"home/kubernetes)(/|$))|cache|scratch|\b(te?mp|logs?|crash)\b|\.sock$",
    re.IGNORECASE,
)


class Places(NamedTuple):
    """Each is told as "emptyDir data" or "hostPath /mnt/data"."""

    data: tuple[str, ...] = ()
    may_be_data: tuple[str, ...] = ()


class PodStorage:
    def __init__(self, pod: KubeObject, claim_templates: Iterable[KubeObject]) -> None:
        self._main = main_container(pod)
        self._volumes: list[KubeObject] = pod["spec"].get("volumes") or []
        self.claims = {
            *(dig(each, "metadata", "name") for each in claim_templates),
            *(each["name"] for each in self._volumes if "persistentVolumeClaim" in each),
        }
        self.names = {*self.claims, *(each.get("name") for each in self._volumes)}
        # A generic ephemeral volume may be on the network, but it is deleted with its pod all the same.
        self._places = node_storage(pod["spec"]) | {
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
        return tuple(dict.fromkeys(self._places[each] for each in names if each in self._places))

    def places(self, known: KnownImage | None, settings: Collection[str], *, is_server: bool) -> Places:
        """`is_server` tells whether a database that has no volume is known to be one, and not a client."""
        if known is None or not known.data_folders:
            return Places(may_be_data=self._unexplained_host_paths())
        is_kept, is_not_kept = known.keeps_data_if in settings, known.keeps_no_data_if in settings
        if is_not_kept and (known.keeps_data_if == ALWAYS or not is_kept):
            return Places()
        found = self._of_a_database(known, is_server=is_server)
        if is_kept and not is_not_kept:
            return found
        return Places(may_be_data=tuple(each for part in found for each in part if each != CONTAINER_FILES))

    def _of_a_database(self, known: KnownImage, *, is_server: bool) -> Places:
        stated = self._stated_folders(known)
        folders = stated or [*map(PurePosixPath, known.data_folders.split())]
        holders = [name for each in folders for name in self._holders_of(each)]
        lasting = {*self.claims, *(each["name"] for each in self._volumes if each.keys() & _NETWORK_VOLUMES)}
        if not lasting.isdisjoint(holders):
            return Places()
        if lasting and not stated:
            # Settings that we cannot see may point to the claim, unless the usual folder has its own volume.
            exact = self.on_the_node(self._mounts.get(each, "") for each in folders)
            return Places(exact, self.on_the_node(self._mounts.get(each.parent, "") for each in folders))
        if holders or lasting:
            return Places(self.on_the_node(holders))
        # It has nowhere else to keep its data, so it does not matter which folder that is in.
        named = (name for name in self._mounts.values() if _NAMED_FOR_DATA.search(name))
        return Places(
            self._unexplained_host_paths() or self.on_the_node(named) or (CONTAINER_FILES,) * is_server
        )

    def _stated_folders(self, known: KnownImage) -> list[PurePosixPath]:
        variables = (each for each in self._main.get("env") or () if each.get("name") == known.data_variable)
        paths = [path for each in variables for path in str(each.get("value")).split(",") if path[:1] == "/"]
        return [*map(PurePosixPath, _DATA_FLAG.findall(command_line_of(self._main)) or paths)]

    def _holders_of(self, folder: PurePosixPath) -> list[str]:
        """The deepest volume at or above the folder, or else those in it or beside it, such as data-0."""
        above = [self._mounts[each] for each in (folder, *folder.parents) if each in self._mounts][:1]
        beginnings = (f"{folder}/", f"{folder}-")
        within = (name for path, name in self._mounts.items() if str(path).startswith(beginnings))
        return above or [name for name in within if name in self.claims or _NAMED_FOR_DATA.search(name)]

    def _unexplained_host_paths(self) -> tuple[str, ...]:
        paths = {name: place.removeprefix("hostPath ") for name, place in self._places.items()}
        return self.on_the_node(
            name
            for name, path in paths.items()
            if path.startswith("/") and not (_NO_DATA.search(path) or _NO_DATA.search(name))
        )
