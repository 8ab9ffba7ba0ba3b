"""Refuses a step or a call that would take the cluster beyond the limits on nodes and pods."""

from collections.abc import Collection, Sequence

from kube_rehearsal.api.session import Session
from kube_rehearsal.inputs.prepare.cluster_size import check_cluster_size, check_node_count
from kube_rehearsal.model.cluster import Manifest, NodeGroup
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import CONTROLLERS, name_of
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.nodes import new_nodes


def check_objects_fit(session: Session, objects: Sequence[Manifest]) -> None:
    """Raises `InputError` if these objects would take the cluster beyond the limits on nodes and pods.

    An object that the cluster has already is counted once, in its new form.
    """
    check_cluster_size([*_present(session), *objects])


def check_groups_fit(
    session: Session,
    groups: Sequence[NodeGroup],
    replaced: Collection[str] = (),
    source: Source | None = None,
) -> None:
    """Raises `InputError` if these new groups would take the cluster beyond the limits on nodes and pods.

    The nodes of the `replaced` groups do not count, as they go away.
    """
    kept = [each for each in _present(session) if each.kind != "Node" or group_of(each.body) not in replaced]
    names = {name_of(each.body) for each in kept if each.kind == "Node"}
    cause = f"the new nodes of {listing(each.name for each in groups)}"
    check_node_count(len(names) + sum(each.size for each in groups), cause, source)
    # Each new node gets a pod of the DaemonSets.
    added = (node for each in groups for node in new_nodes(each, session.description.version, taken=names))
    try:
        check_cluster_size([*kept, *map(Manifest, added)])
    except InputError as error:
        raise InputError(f"with {cause}, {error.cause}", source) from None


def _present(session: Session) -> Sequence[Manifest]:
    if not session.started:
        return session.description.prepared.manifests
    state = session.engine.state
    return [Manifest(body) for kind in ("Node", "Pod", *CONTROLLERS) for body in state.all(kind)]
