"""A state gives a cluster as it is, and a plan also gives it as it will be."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.nodegroups.blueprint import Provisioned, Replacement
from kube_rehearsal.inputs.nodegroups.terraform import state
from kube_rehearsal.inputs.nodegroups.terraform.clusters import choose, find_clusters, read_cluster
from kube_rehearsal.inputs.nodegroups.terraform.groups import Cluster
from kube_rehearsal.inputs.nodegroups.terraform.resources import Reading
from kube_rehearsal.inputs.supplied import MissingValues, Supplied
from kube_rehearsal.model.errors import InputError

# A change of any other field of a group is taken to give it new nodes.
_LEAVE_NODES_ALONE = {
    *("tag", "tags", "tags_all", "timeouts", "labels", "node_labels", "taint", "node_taints"),
    *("scaling_config", "desired_capacity", "min_size", "max_size", "node_count", "min_count", "max_count"),
    *("autoscaling", "auto_scaling_enabled", "enable_auto_scaling", "node_locations", "vpc_zone_identifier"),
    *("update_config", "upgrade_settings", "force_update_version", "management", "node_repair_config"),
}


def read_shown(document: Document, supplied: Supplied, missing: MissingValues) -> Provisioned | None:
    if "planned_values" not in document.value:
        return _alone(Reading(state.resources(document, "values"), supplied, missing, is_source=False))
    if document.value.get("errored"):
        raise document.error(("errored",), "says that planning failed, so the plan is not whole; plan again")
    changes = state.changes(document)
    before = Reading(state.resources(document, "prior_state", "values"), supplied, missing, is_source=False)
    planned = state.resources(document, "planned_values", planned=changes)
    after = Reading(state.after_plan(before.resources, planned, changes), supplied, missing, is_source=False)
    if not (existing := find_clusters(before)):
        after.assume("The plan creates the cluster, so it was read as the plan leaves it.")
        return _alone(after)
    if not (old := choose(existing, before)):
        return None
    new = _successor(old, find_clusters(after), changes)
    (now, old_names), (then, new_names) = read_cluster(old, before), read_cluster(new, after)
    if before.is_lacking or after.is_lacking:
        return None
    replacements = tuple(_replacements(old_names, new_names, changes))
    sentences = tuple(
        f"The plan replaces node group {each.old}, and "
        + ("makes the new one first." if each.new_first else "deletes it before it makes the new one.")
        for each in replacements
    )
    rolled = frozenset(name for address, name in new_names.items() if _rolls(changes.get(address, {})))
    return Provisioned(now, replace(then, assumptions=then.assumptions + sentences), replacements, rolled)


def _rolls(change: Mapping[str, Any]) -> bool:
    parts = (change.get(key) for key in ("before", "after", "after_unknown"))
    before, after, unknown = (each if isinstance(each, dict) else {} for each in parts)
    changed = {key for key in before if before[key] != after.get(key) or unknown.get(key) is True}
    return change.get("actions") == ["update"] and bool(changed - _LEAVE_NODES_ALONE)


def _alone(reading: Reading) -> Provisioned | None:
    if not (cluster := choose(find_clusters(reading), reading)):
        return None
    blueprint, _ = read_cluster(cluster, reading)
    return None if reading.is_lacking else Provisioned(blueprint)


def _successor(old: Cluster, planned: list[Cluster], changes: Mapping[str, Any]) -> Cluster:
    if old.resource:
        is_deleted = "delete" in changes.get(old.address, {}).get("actions", ())
        same = [each for each in planned if each.address == old.address and not is_deleted]
    else:
        same = [each for each in planned if not each.resource and each.cloud == old.cloud]
    if len(same) != 1:
        cause = f"the plan destroys or replaces {old.address}, which is not an upgrade of its cluster"
        raise InputError(cause, old.first.source)
    return same[0]


def _replacements(
    old: Mapping[str, str], new: Mapping[str, str], changes: Mapping[str, Any]
) -> Iterator[Replacement]:
    by_name = {name: address for address, name in new.items()}
    for address, name in old.items():
        actions = changes.get(address, {}).get("actions", [])
        if "delete" in actions and address in new:
            yield Replacement(name, new[address], new_first=actions[0] == "create")
        elif "delete" in actions and name in by_name:
            # It moved to another address with no `moved` block, and a name can be had only once.
            yield Replacement(name, name, new_first=False)
