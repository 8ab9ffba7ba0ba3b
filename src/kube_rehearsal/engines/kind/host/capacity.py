"""Reads what the Docker host has, and estimates whether a cluster of a given size fits on it."""

import json
import os
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

from kube_rehearsal.engines.kind.host.docker import DockerError, docker
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.wording import count

MIB, GIB = 2**20, 2**30


@dataclass(frozen=True)
class Cost:
    """What something takes of the host's memory and disk, in bytes."""

    memory: float
    disk: float = 0


CONTROL_PLANE_NODE = Cost(memory=900 * MIB, disk=1.2 * GIB)
WORKER = Cost(memory=250 * MIB, disk=1 * GIB)
POD = Cost(memory=15 * MIB)
CONTAINER = Cost(memory=25 * MIB)
INOTIFY_INSTANCES_A_NODE = 16
NODES_A_CORE, PODS_A_CORE, SERVICES_A_CORE = 6, 40, 8
MAX_NODES, MAX_SERVICES = 100, 32


@dataclass(frozen=True)
class ClusterSize:
    control_plane_nodes: int
    # This is the peak number, which includes the nodes that an upgrade adds for a while.
    workers: int
    pods: int
    containers: int
    services: int = 1

    @property
    def cost(self) -> Cost:
        nodes = ((CONTROL_PLANE_NODE, self.control_plane_nodes), (WORKER, self.workers))
        units = (*nodes, (POD, self.pods), (CONTAINER, self.containers))
        return Cost(
            memory=sum(cost.memory * number for cost, number in units),
            disk=sum(cost.disk * number for cost, number in units),
        )


@dataclass(frozen=True)
class DockerHost:
    """The machine on which the Docker engine runs.

    Sizes are in bytes. A value is None if it cannot be seen from here, as when Docker runs in a VM.
    """

    cpus: int
    memory: int
    architecture: str = "amd64"
    os_type: str = "linux"
    cgroup_version: str = "2"
    rootless: bool = False
    root_dir: str = "/var/lib/docker"
    docker_version: str = ""
    # These are the cgroup controllers that Docker says it lacks.
    missing_controllers: tuple[str, ...] = ()
    available_memory: int | None = None
    free_disk: int | None = None
    inotify_instances: int | None = None
    inotify_watches: int | None = None

    @property
    def usable_memory(self) -> int:
        return self.memory if self.available_memory is None else self.available_memory


def read_docker_host() -> DockerHost:
    """Asks Docker about its host. If no engine answers, the error says what to do."""
    if not shutil.which("docker"):
        raise EngineError(
            "the kind engine needs Docker, and there is no docker command on the PATH. Install Docker "
            "(https://docs.docker.com/engine/install/), or use --engine embedded, which needs none."
        )
    try:
        info = json.loads(docker("info", "--format", "{{json .}}", seconds=30))
    except DockerError as error:
        raise _no_engine(str(error)) from error
    except ValueError as error:
        raise _no_engine("`docker info` printed no JSON") from error
    # Some Docker clients exit with status 0 even when no engine answers.
    if not isinstance(info, dict) or info.get("ServerErrors") or not info.get("NCPU"):
        errors = info.get("ServerErrors") if isinstance(info, dict) else None
        raise _no_engine(" ".join(errors or ["`docker info` does not describe a Docker engine"]))
    root, architecture = info.get("DockerRootDir", ""), str(info.get("Architecture", ""))
    # The engine's address does not show whether it is local: Docker Desktop has a local socket, and runs in a
    # VM.
    local = (info.get("KernelVersion"), info.get("Name")) == (platform.release(), platform.node())
    controllers = {"memory": "MemoryLimit", "cpu": "CPUShares", "pids": "PidsLimit"}
    return DockerHost(
        cpus=info["NCPU"],
        memory=info.get("MemTotal", 0),
        architecture={"x86_64": "amd64", "aarch64": "arm64"}.get(architecture, architecture),
        os_type=info.get("OSType", ""),
        cgroup_version=info.get("CgroupVersion") or "1",
        rootless="name=rootless" in (info.get("SecurityOptions") or ()),
        root_dir=root,
        docker_version=info.get("ServerVersion", ""),
        missing_controllers=tuple(name for name, key in controllers.items() if info.get(key) is False),
        available_memory=_available_memory() if local else None,
        free_disk=_free_disk(root) if local else None,
        inotify_instances=_inotify("max_user_instances") if local else None,
        inotify_watches=_inotify("max_user_watches") if local else None,
    )


def _no_engine(said: str) -> EngineError:
    if "permission denied" in said.lower():
        advice = "Let your user reach Docker's socket (the group docker)"
    elif os.environ.get("DOCKER_HOST"):
        advice = "Start Docker, or check DOCKER_HOST"
    else:
        advice = "Start Docker"
    return EngineError(
        f"the kind engine needs Docker, and no Docker engine answers ({' '.join(said.split())[-400:]}). "
        f"{advice}, or use --engine embedded, which needs none."
    )


def _available_memory() -> int | None:
    try:
        return int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) * 1024
    except (OSError, IndexError, ValueError):
        return None


def _free_disk(folder: str) -> int | None:
    try:
        return shutil.disk_usage(folder).free
    except OSError:
        return None


def _inotify(setting: str) -> int | None:
    try:
        return int(Path("/proc/sys/fs/inotify", setting).read_text())
    except (OSError, ValueError):
        return None


def gibibytes(size: float) -> str:
    return f"{size / GIB:.1f} GiB"


def inotify_command(host: DockerHost, instances: int = 0) -> str:
    """Returns the sysctl command that raises the host's inotify limits. It lowers neither of them."""
    return (
        f"sudo sysctl fs.inotify.max_user_instances={max(512, instances, host.inotify_instances or 0)} "
        f"fs.inotify.max_user_watches={max(524288, host.inotify_watches or 0)}"
    )


def shortages(host: DockerHost, size: ClusterSize) -> list[str]:
    """Says in which ways the cluster is too large for the host, or returns an empty list if it fits.

    Each is a clause such as "it needs 9.0 GiB of memory, and 4.0 GiB is available".
    """
    memory, disk, available = size.cost.memory, size.cost.disk, host.usable_memory
    all_nodes, found = size.control_plane_nodes + size.workers, []
    if memory > available:
        found.append(f"it needs {gibibytes(memory)} of memory, and {gibibytes(available)} is available")
    if host.free_disk is not None and disk > host.free_disk:
        found.append(
            f"it needs {gibibytes(disk)} of disk, and {gibibytes(host.free_disk)} is free at {host.root_dir}"
        )
    for noun, number, a_core, most in (
        ("node", all_nodes, NODES_A_CORE, MAX_NODES),
        ("pod", size.pods, PODS_A_CORE, None),
        ("probed Service", size.services, SERVICES_A_CORE, MAX_SERVICES),
    ):
        if most is not None and number > most <= a_core * host.cpus:
            found.append(f"it has {count(number, noun)}, and the kind engine runs at most {most}")
        elif number > a_core * host.cpus:
            found.append(
                f"it has {count(number, noun)}, and {count(host.cpus, 'CPU')} can carry {a_core * host.cpus}"
            )
    instances = all_nodes * INOTIFY_INSTANCES_A_NODE
    if host.inotify_instances is not None and instances > host.inotify_instances:
        found.append(
            f"it needs {instances} inotify instances, and the limit is {host.inotify_instances} "
            f"(raise it with `{inotify_command(host, instances)}`)"
        )
    return found
