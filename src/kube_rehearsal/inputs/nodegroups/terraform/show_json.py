"""Reads the output of `terraform show -json`.

A state describes the cluster as it is. A plan is read twice, for the cluster before and after it is applied,
and its list of changes says which node groups are replaced and which get new nodes in place.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.inputs.nodegroups.declared import Provisioned, Replacement
from kube_rehearsal.inputs.nodegroups.terraform import clusters
from kube_rehearsal.inputs.nodegroups.terraform.clouds.groups import TerraformCluster
from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import (
    EvaluationFailure,
    KnownAfterApply,
    marked_sensitive,
)
from kube_rehearsal.inputs.nodegroups.terraform.resources import Reading, Resource
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.errors import InputError, Source

# Node groups refer to these types, which are read both as resources and as data sources.
_LOOKED_UP = {"aws_subnet", "aws_default_subnet", "aws_launch_template", "azurerm_subnet"}
_READ = {*clusters.CLUSTERS, *clusters.GROUPS, *clusters.ADDITIONS, *_LOOKED_UP}
# Changing these fields of a node group keeps its nodes. A change to any other is assumed to replace them.
_KEEP_THE_NODES = {
    *("tag", "tags", "tags_all", "timeouts", "labels", "node_labels", "taint", "node_taints"),
    *("scaling_config", "desired_capacity", "min_size", "max_size", "node_count", "min_count", "max_count"),
    *("autoscaling", "auto_scaling_enabled", "enable_auto_scaling", "node_locations", "vpc_zone_identifier"),
    *("update_config", "upgrade_settings", "force_update_version", "management", "node_repair_config"),
}


def read_show_json(document: Document, supplied: Supplied, missing: MissingValues) -> Provisioned | None:
    reading_of = partial(Reading, supplied=supplied, missing=missing, is_source=False)
    if "planned_values" not in document.value:
        return clusters.read_chosen_cluster(reading_of(_resources_in(document, "values")))
    if document.value.get("errored"):
        raise document.error(("errored",), "says that planning failed, so the plan is not whole; plan again")
    changes = _changes_in(document)
    before = reading_of(_resources_in(document, "prior_state", "values"))
    planned = _resources_in(document, "planned_values", planned=changes)
    after = reading_of(_after_plan(before.resources, planned, changes))
    if not (existing := clusters.find_clusters(before)):
        after.assume("The plan creates the cluster, so it was read as the plan leaves it.")
        return clusters.read_chosen_cluster(after)
    if not (old := clusters.choose(existing, before)):
        return None
    new = _successor(old, clusters.find_clusters(after), changes)
    now, old_names = clusters.read_cluster(old, before)
    then, new_names = clusters.read_cluster(new, after)
    if before.is_incomplete or after.is_incomplete:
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
    """Return whether a planned change keeps the node group but replaces its nodes, as a new image does."""
    parts = (change.get(key) for key in ("before", "after", "after_unknown"))
    before, after, unknown = (each if isinstance(each, dict) else {} for each in parts)
    changed = {key for key in before if before[key] != after.get(key) or unknown.get(key) is True}
    return change.get("actions") == ["update"] and bool(changed - _KEEP_THE_NODES)


def _successor(
    old: TerraformCluster, planned: list[TerraformCluster], changes: Mapping[str, Any]
) -> TerraformCluster:
    """Find the cluster `old` among the `planned` ones. A plan that destroys or replaces it is refused."""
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
    """Yield the node groups that the plan destroys and creates again.

    `old` and `new` give the groups' names by address, before and after the plan.
    """
    by_name = {name: address for address, name in new.items()}
    for address, name in old.items():
        actions = changes.get(address, {}).get("actions", [])
        if "delete" in actions and address in new:
            yield Replacement(name, new[address], new_first=actions[0] == "create")
        elif "delete" in actions and name in by_name:
            # It moved to another address without a `moved` block. Two groups cannot have the same name,
            # so the old one must be deleted first.
            yield Replacement(name, name, new_first=False)


def _at(document: Document, path: FieldPath, kind: type[Any]) -> Any:
    """Return the value at `path`, or an empty `kind` if there is none. Raise if it has another type."""
    value = document.value
    for step in path:
        value = value[step] if isinstance(step, int) else value.get(step) if isinstance(value, dict) else None
    if value is not None and not isinstance(value, kind):
        raise document.error(path, "is not as `terraform show -json` writes it")
    return value or kind()


def _changes_in(document: Document) -> dict[str, dict[str, Any]]:
    """Return the change that a plan makes to each resource, by the resource's address."""
    found = {}
    for index in range(len(_at(document, ("resource_changes",), list))):
        path = ("resource_changes", index)
        # A deposed object is one that an earlier replacement failed to destroy.
        if not _at(document, path, dict).get("deposed"):
            found[_at(document, (*path, "address"), str)] = {
                **_at(document, (*path, "change"), dict),
                "actions": _at(document, (*path, "change", "actions"), list),
            }
    return found


def _resources_in(
    document: Document, *values: str, planned: Mapping[str, Any] | None = None
) -> list[Resource]:
    """Return the resources that affect nodes from one section of a state or a plan.

    `values` are the keys that lead to the section, such as "prior_state", "values". `planned` holds a plan's
    changes by address, which mark the fields that are sensitive or unknown.
    """
    return list(_of_module(document, (*values, "root_module"), planned or {}))


def _of_module(document: Document, module: FieldPath, planned: Mapping[str, Any]) -> Iterator[Resource]:
    for index in range(len(_at(document, (*module, "resources"), list))):
        path = (*module, "resources", index)
        stated, kind = _at(document, path, dict), _at(document, (*path, "type"), str)
        if kind not in (_LOOKED_UP if stated.get("mode") == "data" else _READ) or stated.get("deposed_key"):
            continue
        address, source = _at(document, (*path, "address"), str), document.source(path)
        change, values = planned.get(address, {}), _at(document, (*path, "values"), dict)
        for marks in (stated.get("sensitive_values"), change.get("after_sensitive")):
            values = _with_sensitive(values, marks)
        if isinstance(unknown := change.get("after_unknown"), dict):
            values = _with_unknown(values, unknown, address, source)
        key, label = stated.get("index"), _at(document, (*path, "name"), str)
        label = key if isinstance(key, str) else f"{label}-{key}" if key else label
        yield Resource(kind, address, label, values, source)
    for index in range(len(_at(document, (*module, "child_modules"), list))):
        yield from _of_module(document, (*module, "child_modules", index), planned)


def _with_sensitive(value: Any, marks: Any) -> Any:
    """Mark the parts of `value` as sensitive at which `marks`, a value of the same shape, is true."""
    if isinstance(value, dict) and isinstance(marks, dict):
        return {key: _with_sensitive(each, marks.get(key)) for key, each in value.items()}
    if isinstance(value, list) and isinstance(marks, list):
        return [
            _with_sensitive(each, marks[at] if at < len(marks) else None) for at, each in enumerate(value)
        ]
    return marked_sensitive(value) if marks is True else value


def _with_unknown(value: Any, marks: Any, path: str, source: Source) -> Any:
    """Make the parts of `value` unknown at which `marks`, a plan's `after_unknown`, is true."""
    if marks is True:
        failure = EvaluationFailure(f"{path} is known only after the plan is applied", source)
        return KnownAfterApply((), failure)
    if isinstance(marks, dict) and marks and isinstance(value := value or {}, dict):
        return value | {
            key: _with_unknown(value.get(key), each, f"{path}.{key}", source) for key, each in marks.items()
        }
    if isinstance(marks, list) and marks and isinstance(value := value or [], list):
        return [_with_unknown(each, mark, path, source) for each, mark in zip_longest(value, marks)]
    return value


def _after_plan(
    before: list[Resource], planned: list[Resource], changed: Mapping[str, Any]
) -> list[Resource]:
    """Return the resources that exist once the plan is applied.

    `planned_values` omits data sources and whatever -target left out, so those are taken from the prior
    state. It also repeats a GKE cluster's old pools in the cluster's `node_pool` field. Those that are
    google_container_node_pool resources are removed from that field.
    """
    addresses = {each.address for each in planned}
    untouched = [each for each in before if each.address not in addresses and each.address not in changed]
    own = [each.values.get("name") for each in before if each.kind == "google_container_node_pool"]

    def without_stale_pools(resource: Resource) -> Resource:
        if not isinstance(pools := resource.values.get("node_pool"), list):
            return resource
        inline = [each for each in pools if not (isinstance(each, dict) and each.get("name") in own)]
        return replace(resource, values={**resource.values, "node_pool": inline})

    return [without_stale_pools(each) for each in planned + untouched]
