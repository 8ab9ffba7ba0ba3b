"""Defines the steps for a cluster that Cluster API manages, and for the move of its objects (the pivot)."""

from kube_rehearsal import InputError, Rehearsal

from .phrases import NAMES, NUMBER, VERSION, is_on, judged, phrase, refused, require

_DEPLOYMENT = r'the MachineDeployment "(?P<deployment>[^"]+)"'


@phrase("Given", "a bootstrap cluster holds the Cluster API objects")
def bootstrap_holds_objects(rehearsal: Rehearsal) -> None:
    """Starts a second API server, with custom resources that describe the cluster as it is now."""
    rehearsal.cluster_api().bootstrap()


@phrase("When", "the Cluster API objects are moved into the cluster")
def objects_are_moved(rehearsal: Rehearsal) -> None:
    """Does the pivot as `clusterctl move` does: it pauses, copies, deletes and unpauses the objects."""
    rehearsal.cluster_api().move()


@phrase("When", "the bootstrap cluster is deleted")
def bootstrap_is_deleted(rehearsal: Rehearsal) -> None:
    """Its processes end, and what it still holds is lost."""
    rehearsal.cluster_api().delete_bootstrap()


@phrase("When", rf"the TalosControlPlane is patched to {VERSION}", "the TalosControlPlane is patched to 1.34")
def control_plane_is_patched(rehearsal: Rehearsal, version: str) -> None:
    """Its machines are replaced one at a time, with their etcd members."""
    rehearsal.cluster_api().patch_control_plane(version)


@phrase(
    "When",
    rf"{_DEPLOYMENT} is patched to (?:{NUMBER} replicas?|{VERSION}|a new template(?: without {NAMES})?)",
    'the MachineDeployment "workers" is patched to 3 replicas',
    'the MachineDeployment "workers" is patched to 1.34',
    'the MachineDeployment "gpu" is patched to a new template without "nvidia.com/gpu"',
)
def deployment_is_patched(
    rehearsal: Rehearsal, deployment: str, number: int | None, version: str | None, names: list[str]
) -> None:
    """Scales it, or replaces its machines. A MachineDeployment has the name of its node group."""
    if number is not None:
        rehearsal.cluster_api().scale(deployment, number)
    elif version:
        rehearsal.cluster_api().patch_version(deployment, version)
    else:
        rehearsal.cluster_api().patch_template(deployment, without=names)


@phrase("Then", "no machine was replaced")
def no_machine_was_replaced(rehearsal: Rehearsal) -> None:
    """No node was added, cordoned or removed, and no control-plane node went down or came up."""
    judged(rehearsal, "machines")
    members = {name.partition(" (")[0] for name in rehearsal.control_plane()}
    changes = [
        f"{each.subject} was {each.what}"
        for each in rehearsal.story()
        if each.what in ("added", "cordoned", "removed") or each.subject in members
    ]
    require(not changes, ", ".join(changes))


@phrase("Then", "no Cluster API object was lost")
def no_object_was_lost(rehearsal: Rehearsal) -> None:
    """The cluster holds all that the bootstrap cluster last held, with the same specs, labels and owners."""
    before, now = rehearsal.cluster_api().last_in_bootstrap(), rehearsal.cluster_api().objects()
    present = {(each.kind, each.name) for each in now}
    faults = [
        f"{each.kind} {each.name} {'has changed' if (each.kind, each.name) in present else 'is gone'}"
        for each in before
        if each not in now
    ]
    require(not faults, ", ".join(faults))


@phrase(
    "Then",
    rf"{_DEPLOYMENT} has {NUMBER} ready machines? on {VERSION}",
    'the MachineDeployment "workers" has 3 ready machines on 1.34',
)
def deployment_has_machines(rehearsal: Rehearsal, deployment: str, number: int, version: str) -> None:
    """It owns exactly that many Machines, each of that version and with a node in service."""
    objects, nodes = rehearsal.cluster_api().objects(), {node.name: node for node in rehearsal.nodes()}
    exists = any((each.kind, each.name) == ("MachineDeployment", deployment) for each in objects)
    require(exists, f'there is no MachineDeployment "{deployment}"')
    machines = [each for each in objects if f"MachineDeployment/{deployment}" in each.owners]
    require(len(machines) == number, f"it has {', '.join(each.name for each in machines) or 'none'}")
    for machine in machines:
        node = nodes.get(machine.status.get("nodeRef", {}).get("name"))
        if node is None or node.cordoned or not node.ready:
            raise AssertionError(f"{machine.name} has no node in service")
        for running in (machine.spec["version"], node.version):
            require(is_on(running, version), f"{machine.name} is on {running}")


@phrase("Then", rf"etcd never had fewer than {NUMBER} members?", "etcd never had fewer than 3 members")
def etcd_kept_members(rehearsal: Rehearsal, number: int) -> None:
    """Counts the voting members that etcd itself listed. It does not work on kind, which replaces none."""
    if judged(rehearsal, "etcd").clock != "modelled":
        raise InputError("this step needs the embedded engine: on kind, no etcd member is replaced")
    sizes = rehearsal.cluster_api().etcd_sizes()
    require(min(sizes) >= number, f"it had {', then '.join(map(str, sizes))}")


@phrase(
    "Then",
    rf"(?:moving the Cluster API objects|patching {_DEPLOYMENT} to {VERSION}) is refused"
    rf"(?:, naming {NAMES})?",
    'moving the Cluster API objects is refused, naming "deleted before the move"',
    'patching the MachineDeployment "workers" to 1.34 is refused, naming "newer than the API server"',
)
def move_or_patch_is_refused(
    rehearsal: Rehearsal, deployment: str | None, version: str | None, names: list[str]
) -> None:
    """Tries the move or the patch, which must be refused before it changes anything."""
    with refused(names, otherwise="it went ahead"):
        if deployment and version:
            rehearsal.cluster_api().patch_version(deployment, version)
        else:
            rehearsal.cluster_api().move()
