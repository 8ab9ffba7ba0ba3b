"""What a rehearsal must leave as it found it."""

import re
import tempfile
from contextlib import suppress
from pathlib import Path

from kube_rehearsal.engines.kind.host.docker import docker

# Counters and gauges, which are not settings.
_READINGS = re.compile(
    r"fs/(aio-nr|dentry-|file-nr|inode-|quota/|binfmt_misc/)|kernel/(ns_last_pid|pty/nr|random/)"
    r"|net/netfilter/nf_conntrack_count|vm/stat_refresh"
    # The kernel lowers this by itself when interrupts take long.
    r"|kernel/perf_event_max_sample_rate"
)


def kernel_settings():
    settings = {}
    for path in Path("/proc/sys").rglob("*"):
        name = str(path.relative_to("/proc/sys"))
        if not _READINGS.match(name):
            with suppress(OSError):
                settings[name] = path.read_bytes()
    return settings


def everything():
    return {
        "kernel": kernel_settings(),
        "containers": set(docker("ps", "--all", "--format={{.Names}}").split()),
        "networks": set(docker("network", "ls", "--format={{.Name}}").split()),
        "volumes": set(docker("volume", "ls", "--quiet").split()),
        "folders": set(Path(tempfile.gettempdir()).glob("kube-rehearsal-??????-*")),
    }
