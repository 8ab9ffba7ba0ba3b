"""Takes the control plane back to its previous minor version, and finds the objects that this breaks.

The older servers start on the data that the newer ones left in etcd, as they do on EKS. What they cannot
serve is found by asking: each object is sent as a dry run before and after, and the answers are compared.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from kube_rehearsal.kube.client import ApiError, Client
from kube_rehearsal.model.clock import REST, Procedure, lasting
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import KINDS, key_of, name_of, namespace_of, namespaced_key
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing
from kube_rehearsal.procedures.api_discovery import served_kinds
from kube_rehearsal.procedures.node_groups import NodeGroups
from kube_rehearsal.procedures.operation import Work, require_whole_control_plane
from kube_rehearsal.procedures.upgrade import Upgrade, UpgradeScope, seconds_per_member

_NOT_FOUND, _CONFLICT = 404, 409
# These hold no field that a version adds, and their values have no business in a request.
_NOT_ASKED = ("Secret", "ConfigMap")
# The paths of the fields that a server kept, or else the HTTP status with which it refused the object.
_Answer = frozenset[str] | int


class ControlPlaneRollback(Work):
    """`objects` are those deployed since the upgrade, and the nodes of `groups` go back first."""

    def __init__(
        self, node_groups: NodeGroups, version: Version, objects: Sequence[KubeObject], groups: Sequence[str]
    ) -> None:
        self._node_groups, self._engine, self._version = node_groups, node_groups.engine, version
        self._objects = [each for each in objects if each["kind"] not in _NOT_ASKED]
        self._nodes = Upgrade(node_groups, UpgradeScope([version], False, groups, goes_back=True))

    def run(self) -> Procedure[None]:
        engine, version = self._engine, self._version
        yield from self._nodes.run()
        if self._nodes.has_nodes_left():
            return
        before = _answers(engine.informer.client, self._objects)
        for name, current in engine.members().items():
            if current.minor > version.minor:
                yield from require_whole_control_plane(engine, name, waits=False)
                self._node_groups.progress.say(f"Rolling control-plane {name} back to {version}")
                work = engine.upgrade_control_plane_node(name, version)
                yield from lasting(seconds_per_member(self._node_groups), engine.clock, work)
        yield REST
        after = _answers(engine.informer.client, self._objects)
        for body, newer, older in zip(self._objects, before, after, strict=True):
            engine.history.remark(*_losses(body, newer, older, Version(version.minor)))


def _answers(client: Client, objects: Sequence[KubeObject]) -> list[_Answer]:
    served = {(each.api_version, each.kind): each for each in served_kinds(client)}

    def answer(body: KubeObject) -> _Answer:
        if (kind := served.get((body["apiVersion"], body["kind"]))) is None:
            return _NOT_FOUND
        root = "apis" if "/" in kind.api_version else "api"
        place = f"/namespaces/{namespace_of(body) or 'default'}" if kind.namespaced else ""
        path = f"/{root}/{kind.api_version}{place}/{kind.plural}?dryRun=All"
        # Some kinds prescribe their names, so another is used only if a loaded copy has taken this one.
        for name in (name_of(body), "rollback-check"):
            try:
                kept = client.request("POST", path, {**_content(body), "metadata": {"name": name}})
            except ApiError as error:
                if error.status != _CONFLICT:
                    return error.status
            else:
                return frozenset(_paths(_content(body))) & frozenset(_paths(kept))
        return _CONFLICT

    return list(map(answer, objects))


def _content(body: KubeObject) -> KubeObject:
    return {key: value for key, value in body.items() if key not in ("metadata", "status")}


def _paths(value: Any, path: str = "") -> Iterator[str]:
    """Yields the path of every field, as in spec.containers.name."""
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield f"{path}{key}"
        yield from _paths(inner, f"{path}{key}.")
    for inner in value if isinstance(value, list) else ():
        yield from _paths(inner, path)


def _losses(body: KubeObject, newer: _Answer, older: _Answer, version: Version) -> Iterator[Remark]:
    """Yields a finding if the newer server took more of the object than the older one does.

    The server's own message is not quoted, since it may repeat a value of the object.
    """
    named = f"{body['kind']} {name_of(body)}"
    if isinstance(newer, int):
        # Custom resources are served by their CRDs on any version.
        if newer != _NOT_FOUND:
            yield f"Whether {version} takes {named}: its dry run was refused even before the rollback."
        return
    if older == _NOT_FOUND:
        cause = f"{version} does not serve {body['apiVersion']} {body['kind']}, so {named} is out of reach"
    elif isinstance(older, int):
        cause = f"{version} refuses {named} with the status {older}, so it cannot be deployed again"
    elif lost := newer - older:
        outermost = sorted(each for each in lost if each.rpartition(".")[0] not in lost)
        cause = f"{version} drops {listing(outermost)} from {named}"
    else:
        return
    fix = f"Deploy nothing that needs a version above {version} until you no longer want the way back."
    known = KINDS.get(body["kind"])
    subject = namespaced_key(body) if known and known.namespaced else key_of(body)
    yield remark("lost-in-rollback", f"After the rollback, {cause}.", subject, fix)
