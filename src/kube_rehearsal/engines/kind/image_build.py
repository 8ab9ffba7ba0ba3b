"""Builds, with no registry, what is otherwise pulled from one: a node's base image and the tools' base."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from kube_rehearsal.binaries.cache import cache_folder
from kube_rehearsal.binaries.control_plane import control_plane_programs
from kube_rehearsal.binaries.for_nodes import coredns_program, debian_root, kind_program, node_programs
from kube_rehearsal.binaries.platforms import this_platform
from kube_rehearsal.engines.kind.archives import Image, write_archive, write_layer, write_part
from kube_rehearsal.engines.kind.base_files import ENTRYPOINT, base_files
from kube_rehearsal.engines.kind.docker import IMAGE_LABEL, docker
from kube_rehearsal.engines.kind.images import BUILT_BASE, BUILT_TOOLS, Images, has_image
from kube_rehearsal.engines.kind.workbench import workbench
from kube_rehearsal.model.errors import EngineError, InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

# Debian 13's systemd refuses cgroup v1, and Debian 12's etcd lacks the health endpoints that kubeadm probes.
_NODE_ROOT = (
    "bookworm",
    (
        *("systemd", "containerd", "runc", "systemd-sysv", "dbus", "containernetworking-plugins"),
        *("iptables", "iproute2", "conntrack", "ethtool", "kmod", "procps", "util-linux", "mount"),
    ),
)
_TOOLS_ROOT = ("trixie", ("python3", "haproxy", "etcd-server", "iptables", "conntrack"))
_ETCD = "/usr/bin/etcd"
# Every node unpacks the tools' system as it joins, so what nothing uses is left out.
_UNUSED = re.compile(
    r"/usr/bin/(etcd|perl)|/usr/lib/[^/]+/(gconv|perl-base)/|/usr/share/(perl5|zoneinfo)/|/var/(cache|lib/dpkg)/"
    r"|/usr/lib/python3[^/]*/(pydoc_data|test|unittest)/"
)
# kubeadm's health check runs `pause -v`.
_PAUSE = '#!/bin/sh\n[ "${1:-}" = -v ] || exec sleep infinity\n'


def build_images(
    versions: Sequence[Version], progress: Progress, *, save: Path | None = None, fetch_only: bool = False
) -> list[str]:
    if this_platform().system != "linux":
        raise InputError("images can only be built on Linux; elsewhere, the official ones are pulled")
    if save is not None and not save.parent.is_dir():
        raise InputError("there is no such folder to save the images in", Source(str(save.parent)))
    releases = [control_plane_programs(version, progress).version for version in versions]
    kind_program(progress, None)
    coredns_program(progress)
    for release in releases:
        node_programs(release, progress)
    debian_root(*_NODE_ROOT, progress)
    tools_root = debian_root(*_TOOLS_ROOT, progress)
    if fetch_only:
        return []
    with TemporaryDirectory(dir=cache_folder(), prefix=".image-") as scratch:
        write_part(Path(scratch, "etcd.tar"), tools_root, _ETCD.__eq__)
        system = write_part(Path(scratch, "system.tar"), tools_root, lambda path: not _UNUSED.match(path))
        tools = Image(BUILT_TOOLS, [system], {"Labels": {IMAGE_LABEL: "tools"}})
        docker("load", stdin=write_archive(Path(scratch, "image.tar"), [tools]))
        names = [BUILT_TOOLS, *(_build_base(release, Path(scratch), progress) for release in releases)]
    for release in releases:
        Images(progress).obtain(release)
    if save is not None:
        progress.say(f"Writing {save}")
        docker("save", f"--output={save}", *names)
    return names


def _build_base(release: Version, scratch: Path, progress: Progress) -> str:
    name, bare = f"{BUILT_BASE}:v{release}", f"{BUILT_BASE}:unfinished-{scratch.name[1:]}"
    if has_image(name):
        return name
    progress.say(f"Building {name}")
    programs = node_programs(release, progress)
    names = _component_names(programs / "kubeadm", release)
    layer = write_layer(scratch / "files.tar", base_files(release, programs, names["pause"]))
    settings = {"Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "container=docker"]}
    config = {**settings, "StopSignal": "SIGRTMIN+3", "Labels": {IMAGE_LABEL: "node"}}
    image = Image(bare, [debian_root(*_NODE_ROOT, progress), layer], config)
    docker("load", stdin=write_archive(scratch / "image.tar", [image]))
    try:
        with workbench(bare) as bench:
            bench.add_images(
                write_archive(scratch / "image.tar", _components(names, release, scratch, progress))
            )
            bench.save_as(name, ENTRYPOINT)
    finally:
        docker("rmi", "--no-prune", bare)
    return name


def _components(names: dict[str, str], release: Version, scratch: Path, progress: Progress) -> list[Image]:
    """Each is the tools' system, which has iptables, and one more file."""
    servers = control_plane_programs(release, progress)
    programs: dict[str, Path | str] = {
        "kube-apiserver": servers.api_server,
        "kube-controller-manager": servers.controller_manager,
        "kube-scheduler": servers.scheduler,
        "kube-proxy": node_programs(release, progress) / "kube-proxy",
        "coredns": coredns_program(progress),
        "pause": _PAUSE,
    }
    root = scratch / "system.tar"
    images = [Image(names["etcd"], [root, scratch / "etcd.tar"])]
    for name, program in programs.items():
        layer = write_layer(scratch / f"{name}.tar", {f"/usr/local/bin/{name}": program})
        images.append(Image(names[name], [root, layer], {"Entrypoint": [f"/usr/local/bin/{name}"]}))
    return images


def _component_names(kubeadm: Path, release: Version) -> dict[str, str]:
    asked = [str(kubeadm), "config", "images", "list", f"--kubernetes-version={release}"]
    ran = subprocess.run(asked, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if ran.returncode:
        raise EngineError(f"kubeadm {release} does not list its images: {ran.stderr.strip()[-400:]}")
    return {each.rpartition("/")[2].partition(":")[0]: each for each in ran.stdout.split()}
