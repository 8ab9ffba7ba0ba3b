"""What the Docker engine's machine has, and whether a cluster fits on it."""

import json
import os
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

from kube_rehearsal.engines.kind.docker import DockerError, docker
from kube_rehearsal.model.errors import EngineError, InputError
from kube_rehearsal.model.wording import count

MIB, GIB = 2**20, 2**30


@dataclass(frozen=True)
class Cost:
    memory: float
    disk: float = 0


MEMBER = Cost(memory=900 * MIB, disk=1.2 * GIB)
WORKER = Cost(memory=250 * MIB, disk=1 * GIB)
POD = Cost(memory=15 * MIB)
CONTAINER = Cost(memory=25 * MIB)
INOTIFY_INSTANCES_A_NODE = 16
NODES_A_CORE, PODS_A_CORE, SERVICES_A_CORE = 6, 40, 8
MOST_NODES, MOST_SERVICES = 100, 32


@dataclass(frozen=True)
class Machine:
    """Sizes are in bytes. None stands for what cannot be seen from here, as with an engine in a VM."""

    cpus: int
    memory: int
    architecture: str = "amd64"
    os_type: str = "linux"
    cgroup_version: str = "2"
    rootless: bool = False
    root_dir: str = "/var/lib/docker"
    docker_version: str = ""
    # The controllers that the engine says it lacks.
    missing_controllers: tuple[str, ...] = ()
    available_memory: int | None = None
    free_disk: int | None = None
    inotify_instances: int | None = None
    inotify_watches: int | None = None

    @property
    def usable_memory(self) -> int:
        return self.memory if self.available_memory is None else self.available_memory


def read_machine() -> Machine:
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
    # Some clients end with status 0 when no engine answers.
    if not isinstance(info, dict) or info.get("ServerErrors") or not info.get("NCPU"):
        errors = info.get("ServerErrors") if isinstance(info, dict) else None
        raise _no_engine(" ".join(errors or ["`docker info` does not describe a Docker engine"]))
    root, architecture = info.get("DockerRootDir", ""), str(info.get("Architecture", ""))
    # The engine's address would not tell: Docker Desktop has a local socket, and runs in a VM.
    local = (info.get("KernelVersion"), info.get("Name")) == (platform.release(), platform.node())
    controllers = {"memory": "MemoryLimit", "cpu": "CPUShares", "pids": "PidsLimit"}
    return Machine(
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


def inotify_command(machine: Machine, instances: int = 0) -> str:
    """It lowers neither limit."""
    return (
        f"sudo sysctl fs.inotify.max_user_instances={max(512, instances, machine.inotify_instances or 0)} "
        f"fs.inotify.max_user_watches={max(524288, machine.inotify_watches or 0)}"
    )


def cost_of(*, members: int, nodes: int, pods: int, containers: int) -> Cost:
    units = ((MEMBER, members), (WORKER, nodes), (POD, pods), (CONTAINER, containers))
    return Cost(
        memory=sum(cost.memory * number for cost, number in units),
        disk=sum(cost.disk * number for cost, number in units),
    )


def shortages(
    machine: Machine, *, members: int, nodes: int, pods: int, containers: int, services: int
) -> list[str]:
    """Each thing of which the cluster needs more than there is. `nodes` is the peak number of workers."""
    cost = cost_of(members=members, nodes=nodes, pods=pods, containers=containers)
    memory, disk, available = cost.memory, cost.disk, machine.usable_memory
    all_nodes, found = members + nodes, []
    if memory > available:
        found.append(f"it needs {gibibytes(memory)} of memory, and {gibibytes(available)} is available")
    if machine.free_disk is not None and disk > machine.free_disk:
        found.append(
            f"it needs {gibibytes(disk)} of disk, and {gibibytes(machine.free_disk)} is free "
            f"at {machine.root_dir}"
        )
    for noun, number, a_core, most in (
        ("node", all_nodes, NODES_A_CORE, MOST_NODES),
        ("pod", pods, PODS_A_CORE, None),
        ("probed Service", services, SERVICES_A_CORE, MOST_SERVICES),
    ):
        if most is not None and number > most <= a_core * machine.cpus:
            found.append(f"it has {count(number, noun)}, and the kind engine runs at most {most}")
        elif number > a_core * machine.cpus:
            found.append(
                f"it has {count(number, noun)}, and {count(machine.cpus, 'CPU')} can carry "
                f"{a_core * machine.cpus}"
            )
    instances = all_nodes * INOTIFY_INSTANCES_A_NODE
    if machine.inotify_instances is not None and instances > machine.inotify_instances:
        found.append(
            f"it needs {instances} inotify instances, and the limit is {machine.inotify_instances} "
            f"(raise it with `{inotify_command(machine, instances)}`)"
        )
    return found


def check_fits(
    machine: Machine, *, members: int, nodes: int, pods: int, containers: int, services: int
) -> None:
    """`nodes` is the peak number of workers."""
    found = shortages(
        machine, members=members, nodes=nodes, pods=pods, containers=containers, services=services
    )
    if found:
        raise InputError(
            f"a cluster of {count(members, 'control-plane node')}, up to {count(nodes, 'worker')} and "
            f"{count(pods, 'pod')} is too large for the kind engine on this machine: {'; '.join(found)}. "
            "Use --engine embedded, which models the nodes, or rehearse with fewer nodes and workloads."
        )
