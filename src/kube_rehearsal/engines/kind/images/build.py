"""Builds the base images for `rehearse image build`, in place of those that would come from a registry.

It makes one for the nodes of each Kubernetes version, and one for the tools. Both consist of Debian packages
and cached binaries.
"""

import logging
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from kube_rehearsal.binaries.cache import cache_folder
from kube_rehearsal.binaries.control_plane import control_plane_binaries, kubeadms_etcd
from kube_rehearsal.binaries.publishers import this_platform
from kube_rehearsal.binaries.tools import coredns_binary, debian_root, kind_binary, node_binaries
from kube_rehearsal.engines.kind.host.docker import IMAGE_LABEL, docker
from kube_rehearsal.engines.kind.images.archives import (
    Files,
    Image,
    Link,
    write_archive,
    write_layer,
    write_part,
)
from kube_rehearsal.engines.kind.images.bases import BUILT_BASE
from kube_rehearsal.engines.kind.images.node_images import (
    BUILT_TOOLS,
    INSIDE,
    Images,
    has_image,
    scratch_container,
)
from kube_rehearsal.model.errors import EngineError, InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

_log = logging.getLogger(__name__)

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
# Debian's etcd 3.5 serves where kubeadm's own cannot be downloaded. From 1.34, kubeadm passes two flags by
# the names that they have in etcd 3.6, so this script gives them their earlier names.
_ETCD_3_6_FROM = 34
ETCD_3_5_SCRIPT = f"""\
#!/bin/sh
for flag; do
  shift
  case $flag in
    --feature-gates=InitialCorruptCheck=*) flag=--experimental-initial-corrupt-check=${{flag##*=}} ;;
    --watch-progress-notify-interval=*) flag=--experimental-${{flag#--}} ;;
  esac
  set -- "$@" "$flag"
done
exec {_ETCD} "$@"
"""
# Debian has containerd 1, which the kubelet supports up to this minor version, by the release notes of 1.37.
_LAST_ON_CONTAINERD_1 = 37
# Every node unpacks the tools image as it joins, so the files that nothing uses are left out of it.
_UNUSED = re.compile(
    r"/usr/bin/(etcd|perl)|/usr/lib/[^/]+/(gconv|perl-base)/|/usr/share/(perl5|zoneinfo)/|/var/(cache|lib/dpkg)/"
    r"|/usr/lib/python3[^/]*/(pydoc_data|test|unittest)/"
)
# kubeadm's health check runs `pause -v`.
_PAUSE = '#!/bin/sh\n[ "${1:-}" = -v ] || exec sleep infinity\n'

_ENTRYPOINT = ("/usr/local/bin/entrypoint", "/sbin/init")

# These systemd units would touch the host's kernel, clock, devices or consoles.
_MASKED_UNITS = (
    "console-getty.service",
    "getty-static.service",
    "getty@.service",
    "proc-sys-fs-binfmt_misc.automount",
    "proc-sys-fs-binfmt_misc.mount",
    "sys-kernel-config.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "systemd-binfmt.service",
    "systemd-logind.service",
    "systemd-modules-load.service",
    "systemd-pstore.service",
    "systemd-random-seed.service",
    "systemd-sysctl.service",
    "systemd-timesyncd.service",
    "systemd-udevd.service",
    "fstrim.timer",
)
_KUBELET_UNIT = """\
[Unit]
Description=kubelet
After=containerd.service
ConditionPathExists=/var/lib/kubelet/config.yaml
StartLimitIntervalSec=0

[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStartPre=/usr/local/bin/entrypoint --delegate-cgroups
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \\
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
Slice=kubelet.slice
KillMode=process
Restart=always
RestartSec=1

[Install]
WantedBy=multi-user.target
"""
# Debian's own unit raises limits, which needs a capability that some hosts withhold.
_CONTAINERD_UNIT = """\
[Unit]
Description=containerd

[Service]
Type=notify
ExecStart=/usr/bin/containerd
Delegate=yes
KillMode=process
TasksMax=infinity
Restart=always
RestartSec=1
"""
_CONTAINERD_CONFIG = """\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
tolerate_missing_hugetlb_controller = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d" }}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = true }}
"""
# kubeadm before 1.31 asks crictl whether an image is there, and Debian has no crictl.
_CRICTL = """\
#!/bin/sh
for image; do :; done
case " $* " in
  *" inspecti "*) ctr --namespace k8s.io images list --quiet | grep -qxF "$image" ;;
  *" info "*) ctr version ;;
  *) echo "this crictl knows only inspecti and info" >&2; exit 1 ;;
esac
"""


def build_images(
    versions: Sequence[Version], progress: Progress, *, save: Path | None = None, fetch_only: bool = False
) -> list[str]:
    """Builds the base images for these versions, and returns their names.

    `save` names an archive to write them to. `fetch_only` only fills the cache, needs no Docker, and returns
    an empty list.
    """
    if this_platform().system != "linux":
        raise InputError("images can only be built on Linux; elsewhere, the official ones are pulled")
    if save is not None and not save.parent.is_dir():
        raise InputError("there is no such folder to save the images in", Source(str(save.parent)))
    if too_new := [each for each in versions if each.minor > _LAST_ON_CONTAINERD_1]:
        raise InputError(
            f"no image can be built for {too_new[0]}: its kubelet needs containerd 2, and built images have "
            "containerd 1. Without a built image, a rehearsal pulls the official one."
        )
    releases = [control_plane_binaries(version, progress).version for version in versions]
    coredns_binary(progress)
    for release in releases:
        kind_binary(release, progress, None)
        node_binaries(release, progress)
        kubeadms_etcd(release, progress)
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
    binaries = node_binaries(release, progress)
    names = _component_names(binaries / "kubeadm", release)
    layer = write_layer(scratch / "files.tar", _base_files(release, binaries, names["pause"]))
    settings = {"Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "container=docker"]}
    config = {**settings, "StopSignal": "SIGRTMIN+3", "Labels": {IMAGE_LABEL: "node"}}
    image = Image(bare, [debian_root(*_NODE_ROOT, progress), layer], config)
    docker("load", stdin=write_archive(scratch / "image.tar", [image]))
    try:
        with scratch_container(bare) as editor:
            editor.add_images(
                write_archive(scratch / "image.tar", _components(names, release, scratch, progress))
            )
            editor.save_as(name, _ENTRYPOINT)
    finally:
        docker("rmi", "--no-prune", bare)
    return name


def _components(names: dict[str, str], release: Version, scratch: Path, progress: Progress) -> list[Image]:
    """Makes the images of etcd, the API server and the other components that kubeadm runs.

    Each is the Debian system of the tools image, which has iptables, plus one executable.
    """
    servers = control_plane_binaries(release, progress)
    binaries: dict[str, Path | str] = {
        "kube-apiserver": servers.api_server,
        "kube-controller-manager": servers.controller_manager,
        "kube-scheduler": servers.scheduler,
        "kube-proxy": node_binaries(release, progress) / "kube-proxy",
        "coredns": coredns_binary(progress),
        "pause": _PAUSE,
    }
    root = scratch / "system.tar"
    images = [Image(names["etcd"], [root, *_etcd_layers(release, scratch, progress)])]
    for name, binary in binaries.items():
        layer = write_layer(scratch / f"{name}.tar", {f"/usr/local/bin/{name}": binary})
        images.append(Image(names[name], [root, layer], {"Entrypoint": [f"/usr/local/bin/{name}"]}))
    return images


def _etcd_layers(release: Version, scratch: Path, progress: Progress) -> list[Path]:
    """Returns the layers that hold the etcd which kubeadm takes for this release, or else Debian's."""
    debians, own, path = scratch / "etcd.tar", scratch / "own-etcd.tar", "/usr/local/bin/etcd"
    if official := kubeadms_etcd(release, progress):
        return [write_layer(own, {path: official})]
    if release.minor < _ETCD_3_6_FROM:
        return [debians]
    return [debians, write_layer(own, {path: ETCD_3_5_SCRIPT})]


def _component_names(kubeadm: Path, release: Version) -> dict[str, str]:
    """Asks kubeadm which images it will run, and returns their full names by component."""
    asked = [str(kubeadm), "config", "images", "list", f"--kubernetes-version={release}"]
    _log.debug("Running kubeadm config")
    ran = subprocess.run(asked, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if ran.returncode:
        raise EngineError(f"kubeadm {release} does not list its images: {ran.stderr.strip()[-400:]}")
    return {each.rpartition("/")[2].partition(":")[0]: each for each in ran.stdout.split()}


def _base_files(release: Version, binaries: Path, pause: str) -> Files:
    """Returns the files that turn a Debian system into an image that kind can run like kindest/node."""
    units = "/etc/systemd/system"
    return {
        **{f"/usr/bin/{name}": binaries / name for name in ("kubeadm", "kubelet", "kubectl")},
        **{f"{units}/{name}": Link("/dev/null") for name in _MASKED_UNITS},
        f"{units}/kubelet.service": _KUBELET_UNIT,
        f"{units}/multi-user.target.wants/kubelet.service": Link("../kubelet.service"),
        f"{units}/containerd.service": _CONTAINERD_UNIT,
        "/etc/containerd/config.toml": _CONTAINERD_CONFIG.format(pause=pause),
        "/etc/kubernetes/manifests/.keep": "",
        "/etc/systemd/journald.conf.d/node.conf": "[Journal]\nReadKMsg=no\nAudit=\nStorage=volatile\n",
        "/kind/version": f"v{release}",
        "/usr/local/bin/crictl": _CRICTL,
        _ENTRYPOINT[0]: INSIDE / "entrypoint.sh",
    }
