"""`rehearse clean` removes the clusters and images that the kind engine has left in Docker.

With --sources it removes the cached charts and git repositories instead.
"""

from collections.abc import Callable, Sequence
from functools import partial

from kube_rehearsal.binaries import cache
from kube_rehearsal.cli.status import Status
from kube_rehearsal.engines.kind.host import cleanup
from kube_rehearsal.engines.kind.host.capacity import read_docker_host
from kube_rehearsal.engines.kind.host.cleanup import ClusterUsage, FoundCluster
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.wording import count, listing, printable
from kube_rehearsal.report.text.console import plain_console


def clean_up(*, images: bool, dry_run: bool) -> Status:
    # This raises an error that says what to do if Docker does not answer.
    read_docker_host()
    return remove_all(cleanup.find_clusters(), cleanup.find_images() if images else [], dry_run=dry_run)


def remove_sources(*, dry_run: bool) -> Status:
    entries = cache.cached_sources()
    if not dry_run:
        cache.remove_entries(entries)
    what = f"{count(len(entries), 'cached source')} from {cache.cache_folder()}"
    _say(f"{'Would remove' if dry_run else 'Removed'} {what}" if entries else "Nothing to remove.")
    return Status.GOOD


def remove_all(clusters: Sequence[FoundCluster], images: Sequence[str], *, dry_run: bool) -> Status:
    removals: list[tuple[str, Callable[[], None]]] = []
    in_use = [each for each in clusters if each.state is not ClusterUsage.IDLE]
    for cluster in clusters:
        if cluster in in_use:
            _say(f"Left {cluster.name}: the rehearsal is {cluster.state}.")
        else:
            removals.append((f"{cluster.name}: {_parts(cluster)}", partial(cleanup.remove_cluster, cluster)))
    if images and in_use:
        # Docker would not refuse to remove an image that a running rehearsal has yet to upgrade to.
        _say(f"Left {count(len(images), 'image')}, which a rehearsal may still need.")
    else:
        removals += [(f"the image {each}", partial(cleanup.remove_image, each)) for each in images]
    status = Status.GOOD
    for what, remove in removals:
        try:
            if not dry_run:
                remove()
        except EngineError as error:
            _say(f"error: {error}", stderr=True)
            status = Status.UNKNOWN
        else:
            _say(f"{'Would remove' if dry_run else 'Removed'} {what}")
    if not removals:
        _say("Nothing to remove.")
    return status


def _parts(cluster: FoundCluster) -> str:
    kinds = {"container": cluster.containers, "volume": cluster.volumes, "network": cluster.networks}
    counted = [count(len(names), noun) for noun, names in kinds.items() if names]
    return listing([*counted, *map(str, cluster.folders)])


def _say(text: str, *, stderr: bool = False) -> None:
    plain_console(stderr=stderr).print(printable(text), soft_wrap=True)
