"""Takes a snapshot of a live cluster, and says what it holds and lacks.

Unlike a rehearsal, this must also work on systems other than Linux.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

from kube_rehearsal.inputs.sources.snapshot_file import DEPRECATED_CALLS, HELM_RELEASES, by_reason
from kube_rehearsal.model.objects import KINDS
from kube_rehearsal.model.wording import count, printable
from kube_rehearsal.snapshot.collection import FORBIDDEN, Snapshot
from kube_rehearsal.snapshot.resources import LOADED, NOT_LOADED
from kube_rehearsal.snapshot.saving import save_snapshot


def take_snapshot(
    file: Path, tell: Callable[[str], None], *, context: str | None = None, kubeconfig: Path | None = None
) -> None:
    """Saves a snapshot of a live cluster to `file`, and tells the user what it holds and lacks."""
    snapshot = save_snapshot(file, context=context, kubeconfig=kubeconfig)
    for line in _summary(snapshot, file):
        tell(printable(line))


def _summary(snapshot: Snapshot, file: Path) -> Iterator[str]:
    releases = {each.release for each in snapshot.released}
    yield (
        f"Saved {count(len(snapshot.objects), 'object')}"
        f"{f' and {count(len(releases), HELM_RELEASES)}' if releases else ''} "
        f'of context "{snapshot.context}" (Kubernetes {snapshot.version}) to {file}.'
    )
    for each in by_reason(snapshot.not_collected):
        yield f"Not collected: {each}."
    if any(each.kind in KINDS for each in snapshot.not_collected):
        yield "A rehearsal without these can miss what would stop or disrupt the upgrade."
    if forbidden := {each.kind for each in snapshot.not_collected if each.reason == FORBIDDEN}:
        flags = "--print-role --with-helm" if HELM_RELEASES in forbidden else "--print-role"
        yield f"`rehearse snapshot {flags}` prints the role that a snapshot needs."
        if forbidden - {DEPRECATED_CALLS, HELM_RELEASES, *(each.kind for each in (*LOADED, *NOT_LOADED))}:
            yield "Add `list` on the custom resources above to it: they own workloads."
