"""The keys of a cluster definition that put nodes on hosts, as virtual machines."""

from collections.abc import Sequence

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.schema import MapOf, check_shape, one_of
from kube_rehearsal.inputs.nodegroups import group_fields as fields
from kube_rehearsal.model.cluster import ControlPlane, Guest, HostLayout, without_zone
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.wording import suggestion

_HA_STATES = ("managed", "ignored", "unmanaged")


def read_layout(document: Document) -> HostLayout:
    check_shape(document, {"hosts": [{"guests": MapOf(one_of(*_HA_STATES))}]})
    hosts: list[str] = []
    guests: dict[str, Guest] = {}
    for index, stated in enumerate(document.value.get("hosts", ())):
        host = fields.read_name(document, ("hosts", index, "name"))
        if host in hosts:
            raise document.error(("hosts", index, "name"), f"is {host}, as that of an earlier host is")
        hosts.append(host)
        for name, state in stated.get("guests", {}).items():
            path = ("hosts", index, "guests", name)
            if name in guests:
                raise document.error(path, f"is on the host {guests[name].host} already")
            guests[name] = Guest(name, host, state == "managed", document.source(path))
    has_device = document.value.get("quorumDevice", False)
    if has_device and not hosts:
        raise document.error(("quorumDevice",), "has no effect without hosts")
    return HostLayout(tuple(hosts), tuple(guests.values()), has_device)


def check_guests(layout: HostLayout, nodes: Sequence[str], control_plane: ControlPlane) -> None:
    """A member that has a Node goes by that one's name."""
    has_own_names = not (control_plane.managed or control_plane.nodes)
    known = [*nodes, *(map(without_zone, control_plane.names) if has_own_names else ())]
    for guest in layout.guests:
        if guest.name not in known:
            hint = suggestion(guest.name, known)
            raise InputError(f'the guest "{guest.name}" is no node of the cluster; {hint}', guest.source)
