"""Whether the kind engine can run here: the facts, and then, apart from them, the judging."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from kube_rehearsal.binaries.cache import CACHE_VARIABLE, cache_folder
from kube_rehearsal.engines.kind import capacity
from kube_rehearsal.engines.kind.capacity import GIB, Machine, gibibytes
from kube_rehearsal.engines.kind.cleanup import State, find_clusters, list_images
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.wording import count, listing

_BUILT, _OFFICIAL = "kube-rehearsal/base:v", "kindest/node:v"
# What the smallest upgrade needs, and what leaves room for three control-plane nodes and blue-green.
_SMALL = {"members": 1, "nodes": 2}
_ROOMY = {"members": 3, "nodes": 6}
_PODS_A_WORKER = 5
_IMAGES_DISK = 4 * GIB
_ROOMY_WATCHES = 65536


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


@dataclass(frozen=True)
class Check:
    level: Level
    subject: str
    finding: str
    advice: str = ""


@dataclass(frozen=True)
class Facts:
    # None if Docker could not be asked, and then `docker_trouble` says why and what to do.
    machine: Machine | None
    docker_trouble: str = ""
    cache: str = ""
    cache_trouble: str = ""
    images: tuple[str, ...] = ()
    leftovers: tuple[str, ...] = ()
    running: tuple[str, ...] = ()


def gather_facts() -> Facts:
    cache, cache_trouble = str(cache_folder()), _cache_trouble()
    try:
        machine, images, clusters = capacity.read_machine(), list_images(), find_clusters()
    except EngineError as error:
        return Facts(None, str(error), cache, cache_trouble)
    return Facts(
        machine,
        cache=cache,
        cache_trouble=cache_trouble,
        images=tuple(images),
        leftovers=tuple(each.name for each in clusters if each.state is State.IDLE),
        running=tuple(each.name for each in clusters if each.state is not State.IDLE),
    )


def _cache_trouble() -> str:
    """Tried in the nearest folder that exists, so that nothing is left."""
    try:
        nearest = next(each for each in (cache_folder(), *cache_folder().parents) if each.exists())
        with tempfile.TemporaryFile(dir=nearest):
            return ""
    except OSError as error:
        return error.strerror or str(error)


def judge(facts: Facts) -> list[Check]:
    machine = facts.machine
    if machine is None:
        return [Check(Level.PROBLEM, "Docker", facts.docker_trouble), _cache(facts)]
    return [
        *_engine(machine),
        _memory(machine),
        _disk(machine),
        _inotify(machine),
        _leftovers(facts),
        _cache(facts),
        _images(facts),
        _size(machine),
    ]


def _engine(machine: Machine) -> Iterator[Check]:
    engine = f"engine {machine.docker_version}"
    if machine.os_type != "linux":
        yield Check(
            Level.PROBLEM,
            "Docker",
            f"{engine} runs {machine.os_type} containers",
            "Switch it to Linux containers.",
        )
    elif machine.rootless:
        advice = "Use an engine that runs as root, as with `docker context use default`."
        yield Check(Level.PROBLEM, "Docker", f"{engine} is rootless, which is not supported", advice)
    else:
        yield Check(Level.OK, "Docker", f"{engine}, not rootless, {count(machine.cpus, 'CPU')}")
    cgroups = f"version {machine.cgroup_version}"
    if machine.missing_controllers:
        advice = "A kubelet needs the cpu, memory and pids controllers. Enable them in the kernel."
        yield Check(
            Level.PROBLEM, "cgroups", f"{cgroups}, without {listing(machine.missing_controllers)}", advice
        )
    elif machine.cgroup_version == "1":
        advice = "Kubernetes is phasing it out. For 1.35 and later, boot with cgroup version 2."
        yield Check(Level.WARNING, "cgroups", cgroups, advice)
    else:
        yield Check(Level.OK, "cgroups", cgroups)
    if machine.architecture in ("amd64", "arm64"):
        yield Check(Level.OK, "architecture", machine.architecture)
    else:
        advice = "Node images exist for amd64 and arm64. Use an engine on one of those."
        yield Check(Level.PROBLEM, "architecture", machine.architecture, advice)


def _need(members: int, nodes: int) -> capacity.Cost:
    pods = nodes * _PODS_A_WORKER
    return capacity.cost_of(members=members, nodes=nodes, pods=pods, containers=pods)


def _graded(subject: str, finding: str, has: float, least: float, roomy: float, advice: str) -> Check:
    if has >= roomy:
        return Check(Level.OK, subject, finding)
    return Check(Level.PROBLEM if has < least else Level.WARNING, subject, finding, advice)


def _memory(machine: Machine) -> Check:
    has = machine.usable_memory
    least, roomy = _need(**_SMALL).memory, _need(**_ROOMY).memory
    finding = gibibytes(machine.memory)
    if machine.available_memory is not None:
        finding = f"{gibibytes(has)} available of {finding}"
    advice = (
        f"A small cluster needs {gibibytes(least)}, and one with three control-plane nodes "
        f"{gibibytes(roomy)}. End other programs, or give Docker more memory."
    )
    return _graded("memory", finding, has, least, roomy, advice)


def _disk(machine: Machine) -> Check:
    least, roomy = _need(**_SMALL).disk, _need(**_ROOMY).disk + _IMAGES_DISK
    if machine.free_disk is None:
        advice = f"See that Docker has {gibibytes(roomy)} free."
        return Check(Level.WARNING, "disk", "cannot be seen from outside the engine's machine", advice)
    advice = (
        f"A small cluster needs {gibibytes(least)}, and a larger one with its images {gibibytes(roomy)}. "
        "Free some; `docker system df` shows what Docker holds."
    )
    finding = f"{gibibytes(machine.free_disk)} free at {machine.root_dir}"
    return _graded("disk", finding, machine.free_disk, least, roomy, advice)


def _inotify(machine: Machine) -> Check:
    instances, watches = machine.inotify_instances, machine.inotify_watches
    command = capacity.inotify_command(machine)
    if instances is None or watches is None:
        advice = f"If nodes fail with 'too many open files', run there: {command}"
        return Check(Level.WARNING, "inotify", "cannot be seen from outside the engine's machine", advice)
    least, roomy = (sum(each.values()) * capacity.INOTIFY_INSTANCES_A_NODE for each in (_SMALL, _ROOMY))
    finding = (
        f"{instances} instances, enough for {count(instances // capacity.INOTIFY_INSTANCES_A_NODE, 'node')}"
    )
    finding += f", and {watches} watches"
    advice = f"Raise the limits: {command}"
    if instances >= least and watches < _ROOMY_WATCHES:
        return Check(Level.WARNING, "inotify", finding, advice)
    return _graded("inotify", finding, instances, least, roomy, advice)


def _leftovers(facts: Facts) -> Check:
    running = f"; {count(len(facts.running), 'rehearsal')} running" if facts.running else ""
    if facts.leftovers:
        finding = f"kept or left behind: {listing(facts.leftovers)}{running}"
        return Check(Level.WARNING, "leftovers", finding, "`rehearse clean` removes them.")
    return Check(Level.OK, "leftovers", f"none{running}")


def _cache(facts: Facts) -> Check:
    if facts.cache_trouble:
        finding = f"{facts.cache} cannot be written to: {facts.cache_trouble}"
        return Check(Level.PROBLEM, "cache", finding, f"Set {CACHE_VARIABLE} to a writable folder.")
    return Check(Level.OK, "cache", f"{facts.cache} is writable")


def _images(facts: Facts) -> Check:
    parts = [
        f"{origin} for {listing(versions, most=12)}"
        for origin, prefix in (("built", _BUILT), ("official", _OFFICIAL))
        if (versions := [each.removeprefix(prefix) for each in facts.images if each.startswith(prefix)])
    ]
    if parts:
        return Check(Level.OK, "node images", "; ".join(parts))
    advice = "A rehearsal will pull kindest/node. With no registry, run `rehearse image build VERSION...`."
    return Check(Level.WARNING, "node images", "none", advice)


def _most_workers(machine: Machine, members: int) -> int:
    def fits(nodes: int) -> bool:
        pods = nodes * _PODS_A_WORKER
        return not capacity.shortages(
            machine, members=members, nodes=nodes, pods=pods, containers=pods, services=1
        )

    return max(filter(fits, range(1, capacity.MOST_NODES)), default=0)


def _size(machine: Machine) -> Check:
    with_one, with_three = _most_workers(machine, 1), _most_workers(machine, 3)
    if not with_one:
        return Check(Level.PROBLEM, "size", "no cluster fits", "Mend the problems above.")
    three = f"{with_three} with three" if with_three else "three do not fit"
    services = min(capacity.MOST_SERVICES, capacity.SERVICES_A_CORE * machine.cpus)
    return Check(
        Level.OK,
        "size",
        f"up to {count(with_one, 'worker')} of {_PODS_A_WORKER} pods each with one control-plane node, "
        f"{three}; {services} probed Services",
    )
