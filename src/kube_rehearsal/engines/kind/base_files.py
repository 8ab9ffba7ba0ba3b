"""What turns a Debian system into a base that kind can run as a node, as it runs kindest/node."""

from pathlib import Path

from kube_rehearsal.engines.kind.archives import Files, Link
from kube_rehearsal.model.version import Version

INSIDE = Path(__file__).with_name("inside")
ENTRYPOINT = ("/usr/local/bin/entrypoint", "/sbin/init")

# These would touch the host's kernel, clock, devices or consoles.
_MASKED = (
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


def base_files(release: Version, programs: Path, pause: str) -> Files:
    units = "/etc/systemd/system"
    return {
        **{f"/usr/bin/{name}": programs / name for name in ("kubeadm", "kubelet", "kubectl")},
        **{f"{units}/{name}": Link("/dev/null") for name in _MASKED},
        f"{units}/kubelet.service": _KUBELET_UNIT,
        f"{units}/multi-user.target.wants/kubelet.service": Link("../kubelet.service"),
        f"{units}/containerd.service": _CONTAINERD_UNIT,
        "/etc/containerd/config.toml": _CONTAINERD_CONFIG.format(pause=pause),
        "/etc/kubernetes/manifests/.keep": "",
        "/etc/systemd/journald.conf.d/node.conf": "[Journal]\nReadKMsg=no\nAudit=\nStorage=volatile\n",
        "/kind/version": f"v{release}",
        "/usr/local/bin/crictl": _CRICTL,
        ENTRYPOINT[0]: INSIDE / "entrypoint.sh",
    }
