"""Checks, for `rehearse doctor`, whether the kind engine can run here.

`gather_facts` asks Docker and the file system. `judge` grades those facts, and needs no Docker.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from kube_rehearsal.binaries.cache import CACHE_VARIABLE, cache_folder
from kube_rehearsal.engines.kind.host import capacity
from kube_rehearsal.engines.kind.host.capacity import GIB, ClusterSize, DockerHost, gibibytes
from kube_rehearsal.engines.kind.host.cleanup import ClusterUsage, find_clusters, list_images
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.wording import count, listing

_BUILT, _OFFICIAL = "kube-rehearsal/base:v", "kindest/node:v"
_PODS_A_WORKER = 5
# _SMALL is the smallest cluster to upgrade. _ROOMY has three control-plane nodes, and enough workers for a
# blue-green upgrade.
_SMALL, _ROOMY = (
    ClusterSize(control_plane_nodes, workers, workers * _PODS_A_WORKER, workers * _PODS_A_WORKER)
    for control_plane_nodes, workers in ((1, 2), (3, 6))
)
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
class HostFacts:
    # This is None if Docker could not be asked. `docker_trouble` then says why, and what to do.
    host: DockerHost | None
    docker_trouble: str = ""
    cache: str = ""
    cache_trouble: str = ""
    images: tuple[str, ...] = ()
    leftovers: tuple[str, ...] = ()
    running: tuple[str, ...] = ()


def gather_facts() -> HostFacts:
    cache, cache_trouble = str(cache_folder()), _cache_trouble()
    try:
        host, images, clusters = capacity.read_docker_host(), list_images(), find_clusters()
    except EngineError as error:
        return HostFacts(None, str(error), cache, cache_trouble)
    return HostFacts(
        host,
        cache=cache,
        cache_trouble=cache_trouble,
        images=tuple(images),
        leftovers=tuple(each.name for each in clusters if each.state is ClusterUsage.IDLE),
        running=tuple(each.name for each in clusters if each.state is not ClusterUsage.IDLE),
    )


def _cache_trouble() -> str:
    """Returns why the cache folder cannot be written to, or "" if it can.

    If the folder does not exist, it tries the nearest parent that does, and creates none.
    """
    try:
        nearest = next(each for each in (cache_folder(), *cache_folder().parents) if each.exists())
        with tempfile.TemporaryFile(dir=nearest):
            return ""
    except OSError as error:
        return error.strerror or str(error)


def judge(facts: HostFacts) -> list[Check]:
    host = facts.host
    if host is None:
        return [Check(Level.PROBLEM, "Docker", facts.docker_trouble), _cache(facts)]
    return [
        *_engine(host),
        _memory(host),
        _disk(host),
        _inotify(host),
        _leftovers(facts),
        _cache(facts),
        _images(facts),
        _size(host),
    ]


def _engine(host: DockerHost) -> Iterator[Check]:
    engine = f"engine {host.docker_version}"
    if host.os_type != "linux":
        advice = "Switch it to Linux containers."
        yield Check(Level.PROBLEM, "Docker", f"{engine} runs {host.os_type} containers", advice)
    elif host.rootless:
        advice = "Use an engine that runs as root, as with `docker context use default`."
        yield Check(Level.PROBLEM, "Docker", f"{engine} is rootless, which is not supported", advice)
    else:
        yield Check(Level.OK, "Docker", f"{engine}, not rootless, {count(host.cpus, 'CPU')}")
    cgroups = f"version {host.cgroup_version}"
    if host.missing_controllers:
        advice = "A kubelet needs the cpu, memory and pids controllers. Enable them in the kernel."
        yield Check(
            Level.PROBLEM, "cgroups", f"{cgroups}, without {listing(host.missing_controllers)}", advice
        )
    elif host.cgroup_version == "1":
        advice = "Kubernetes is phasing it out. For 1.35 and later, boot with cgroup version 2."
        yield Check(Level.WARNING, "cgroups", cgroups, advice)
    else:
        yield Check(Level.OK, "cgroups", cgroups)
    if host.architecture in ("amd64", "arm64"):
        yield Check(Level.OK, "architecture", host.architecture)
    else:
        advice = "Node images exist for amd64 and arm64. Use an engine on one of those."
        yield Check(Level.PROBLEM, "architecture", host.architecture, advice)


def _graded(subject: str, finding: str, has: float, least: float, roomy: float, advice: str) -> Check:
    """Grades an amount: below `least` it is a problem, and below `roomy` a warning."""
    if has >= roomy:
        return Check(Level.OK, subject, finding)
    return Check(Level.PROBLEM if has < least else Level.WARNING, subject, finding, advice)


def _memory(host: DockerHost) -> Check:
    has = host.usable_memory
    least, roomy = _SMALL.cost.memory, _ROOMY.cost.memory
    finding = gibibytes(host.memory)
    if host.available_memory is not None:
        finding = f"{gibibytes(has)} available of {finding}"
    advice = (
        f"A small cluster needs {gibibytes(least)}, and one with three control-plane nodes "
        f"{gibibytes(roomy)}. End other programs, or give Docker more memory."
    )
    return _graded("memory", finding, has, least, roomy, advice)


def _disk(host: DockerHost) -> Check:
    least, roomy = _SMALL.cost.disk, _ROOMY.cost.disk + _IMAGES_DISK
    if host.free_disk is None:
        advice = f"See that Docker has {gibibytes(roomy)} free."
        return Check(Level.WARNING, "disk", "cannot be seen from outside the engine's machine", advice)
    advice = (
        f"A small cluster needs {gibibytes(least)}, and a larger one with its images {gibibytes(roomy)}. "
        "Free some; `docker system df` shows what Docker holds."
    )
    finding = f"{gibibytes(host.free_disk)} free at {host.root_dir}"
    return _graded("disk", finding, host.free_disk, least, roomy, advice)


def _inotify(host: DockerHost) -> Check:
    instances, watches = host.inotify_instances, host.inotify_watches
    command = capacity.inotify_command(host)
    if instances is None or watches is None:
        advice = f"If nodes fail with 'too many open files', run there: {command}"
        return Check(Level.WARNING, "inotify", "cannot be seen from outside the engine's machine", advice)
    a_node = capacity.INOTIFY_INSTANCES_A_NODE
    least, roomy = ((each.control_plane_nodes + each.workers) * a_node for each in (_SMALL, _ROOMY))
    finding = f"{instances} instances, enough for {count(instances // a_node, 'node')}, and {watches} watches"
    advice = f"Raise the limits: {command}"
    if instances >= least and watches < _ROOMY_WATCHES:
        return Check(Level.WARNING, "inotify", finding, advice)
    return _graded("inotify", finding, instances, least, roomy, advice)


def _leftovers(facts: HostFacts) -> Check:
    running = f"; {count(len(facts.running), 'rehearsal')} running" if facts.running else ""
    if facts.leftovers:
        finding = f"kept or left behind: {listing(facts.leftovers)}{running}"
        return Check(Level.WARNING, "leftovers", finding, "`rehearse clean` removes them.")
    return Check(Level.OK, "leftovers", f"none{running}")


def _cache(facts: HostFacts) -> Check:
    if facts.cache_trouble:
        finding = f"{facts.cache} cannot be written to: {facts.cache_trouble}"
        return Check(Level.PROBLEM, "cache", finding, f"Set {CACHE_VARIABLE} to a writable folder.")
    return Check(Level.OK, "cache", f"{facts.cache} is writable")


def _images(facts: HostFacts) -> Check:
    parts = [
        f"{origin} for {listing(versions, most=12)}"
        for origin, prefix in (("built", _BUILT), ("official", _OFFICIAL))
        if (versions := [each.removeprefix(prefix) for each in facts.images if each.startswith(prefix)])
    ]
    if parts:
        return Check(Level.OK, "node images", "; ".join(parts))
    advice = "A rehearsal will pull kindest/node. With no registry, run `rehearse image build VERSION...`."
    return Check(Level.WARNING, "node images", "none", advice)


def _most_workers(host: DockerHost, control_plane_nodes: int) -> int:
    def fits(workers: int) -> bool:
        pods = workers * _PODS_A_WORKER
        return not capacity.shortages(host, ClusterSize(control_plane_nodes, workers, pods, pods))

    return max(filter(fits, range(1, capacity.MAX_NODES)), default=0)


def _size(host: DockerHost) -> Check:
    with_one, with_three = _most_workers(host, 1), _most_workers(host, 3)
    if not with_one:
        return Check(Level.PROBLEM, "size", "no cluster fits", "Fix the problems above.")
    three = f"{with_three} with three" if with_three else "three do not fit"
    services = min(capacity.MAX_SERVICES, capacity.SERVICES_A_CORE * host.cpus)
    one = f"{count(with_one, 'worker')} of {_PODS_A_WORKER} pods each with one control-plane node"
    return Check(Level.OK, "size", f"up to {one}, {three}; {services} probed Services")
