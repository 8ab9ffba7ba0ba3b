"""The resources in the output of `terraform show -json`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.inputs.nodegroups.terraform.clusters import ADDITIONS, CLUSTERS, GROUPS
from kube_rehearsal.inputs.nodegroups.terraform.resources import Resource
from kube_rehearsal.inputs.nodegroups.terraform.values import ChosenLater, Obstacle, marked_sensitive
from kube_rehearsal.model.errors import Source

_LOOKED_UP = {"aws_subnet", "aws_default_subnet", "aws_launch_template", "azurerm_subnet"}
_READ = {*CLUSTERS, *GROUPS, *ADDITIONS, *_LOOKED_UP}


def _at(document: Document, path: FieldPath, kind: type[Any]) -> Any:
    value = document.value
    for step in path:
        value = value[step] if isinstance(step, int) else value.get(step) if isinstance(value, dict) else None
    if value is not None and not isinstance(value, kind):
        raise document.error(path, "is not as `terraform show -json` writes it")
    return value or kind()


def changes(document: Document) -> dict[str, dict[str, Any]]:
    """What a plan does, by address."""
    found = {}
    for index in range(len(_at(document, ("resource_changes",), list))):
        path = ("resource_changes", index)
        # A deposed object is the remainder of an earlier replacement.
        if not _at(document, path, dict).get("deposed"):
            found[_at(document, (*path, "address"), str)] = {
                **_at(document, (*path, "change"), dict),
                "actions": _at(document, (*path, "change", "actions"), list),
            }
    return found


def resources(document: Document, *values: str, planned: Mapping[str, Any] | None = None) -> list[Resource]:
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
    if isinstance(value, dict) and isinstance(marks, dict):
        return {key: _with_sensitive(each, marks.get(key)) for key, each in value.items()}
    if isinstance(value, list) and isinstance(marks, list):
        return [
            _with_sensitive(each, marks[at] if at < len(marks) else None) for at, each in enumerate(value)
        ]
    return marked_sensitive(value) if marks is True else value


def _with_unknown(value: Any, marks: Any, path: str, source: Source) -> Any:
    if marks is True:
        return ChosenLater((), Obstacle(f"{path} is known only after the plan is applied", source))
    if isinstance(marks, dict) and marks and isinstance(value := value or {}, dict):
        return value | {
            key: _with_unknown(value.get(key), each, f"{path}.{key}", source) for key, each in marks.items()
        }
    if isinstance(marks, list) and marks and isinstance(value := value or [], list):
        padded = value + [None] * (len(marks) - len(value))
        known = padded[len(marks) :]
        return [
            _with_unknown(each, mark, path, source) for each, mark in zip(padded, marks, strict=False)
        ] + known
    return value


def after_plan(before: list[Resource], planned: list[Resource], changed: Mapping[str, Any]) -> list[Resource]:
    """planned_values lacks data sources and what -target left out, and has a GKE cluster's old pools."""
    addresses = {each.address for each in planned}
    untouched = [each for each in before if each.address not in addresses and each.address not in changed]
    own = [each.values.get("name") for each in before if each.kind == "google_container_node_pool"]

    def without_stale_pools(resource: Resource) -> Resource:
        if not isinstance(pools := resource.values.get("node_pool"), list):
            return resource
        inline = [each for each in pools if not (isinstance(each, dict) and each.get("name") in own)]
        return replace(resource, values={**resource.values, "node_pool": inline})

    return [without_stale_pools(each) for each in planned + untouched]
