"""Apply a ClusterClass's inline patches to its templates, as far as they bear on nodes."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kube_rehearsal.documents.document import parse_documents
from kube_rehearsal.inputs.nodegroups.capi import go_template, json_patch
from kube_rehearsal.inputs.nodegroups.capi.catalogue import kind_of
from kube_rehearsal.inputs.nodegroups.template_fields import Field
from kube_rehearsal.model.errors import InputError

# A patch that has none of these words changes nothing that is read.
_BEARING = re.compile(
    r"label|taint|max-?pods|instanceType|machineType|vmSize|flavor|sku|cpu|cores|sockets|memory|className"
    r"|/type\b|/size\b|region|location|zone|failureDomain|rollout|scaling|allowScheduling|nodeDrain"
    r"|/nodeRegistration\"|/kubeletExtraArgs\"|/spec\"",
    re.IGNORECASE,
)
_UNREAD = re.compile(r"/(files|users|p(re|ost)KubeadmCommands|clusterConfiguration|network|image\w*)(/|$)")
GENERATED_OBJECTS = (
    "give the objects that were made from it, as `kubectl get -o yaml` prints the cluster's control plane, "
    "MachineDeployments and their templates"
)


@dataclass(frozen=True)
class Target:
    """What a template is used for, as a patch's selector names it."""

    # infrastructureCluster, controlPlane, machineDeploymentClass or machinePoolClass
    role: str
    variables: Mapping[str, Any]
    class_name: str = ""


def variables_of(cluster_class: Field, stated: Iterable[Field]) -> dict[str, Any]:
    """A later statement wins, and the class's defaults fill what is left."""
    values = {each.key("name").spelled(): each.key("value").value for each in stated}
    for variable in cluster_class.at("spec.variables").items():
        name = variable.key("name").spelled()
        values[name] = _defaulted(values.get(name), variable.at("schema.openAPIV3Schema"))
    return values


def patched(template: Field, cluster_class: Field, target: Target) -> Field:
    if not template:
        return template
    # Through JSON, so that YAML's aliases no longer share what a patch changes.
    value = json.loads(json.dumps(template.value))
    for patch in cluster_class.at("spec.patches").items():
        for definition in patch.key("definitions").items():
            if _selects(definition.key("selector"), kind_of(template), target):
                for step in filter(_bears, definition.key("jsonPatches").items()):
                    _apply(value, step, patch.key("enabledIf"), target.variables)
    return Field.of(replace(template.document, value=value), template.missing)


def _defaulted(value: Any, schema: Field) -> Any:
    value = schema.key("default").value if value is None else value
    if not isinstance(value, dict):
        return value
    members = {name: _defaulted(value.get(name), each) for name, each in schema.key("properties").entries()}
    return value | {name: each for name, each in members.items() if each is not None}


def _selects(selector: Field, kind: str, target: Target) -> bool:
    if kind_of(selector) != kind:
        return False
    match = selector.key("matchResources").key(target.role)
    if not target.role.endswith("Class"):
        return match.is_true()
    return any(
        name == target.class_name
        or (name.startswith("*") and target.class_name.endswith(name[1:]))
        or (name.endswith("*") and target.class_name.startswith(name[:-1]))
        for name in (each.spelled() for each in match.key("names").items())
    )


def _bears(step: Field) -> bool:
    return not _UNREAD.search(step.key("path").spelled()) and bool(_BEARING.search(json.dumps(step.value)))


def _apply(root: dict[str, Any], step: Field, condition: Field, variables: Mapping[str, Any]) -> None:
    if condition and _rendered(condition, variables) is not True:
        return
    if variable := step.at("valueFrom.variable"):
        value = go_template.look_up(variables, variable.spelled())
    elif template := step.at("valueFrom.template"):
        value = _rendered(template, variables)
    else:
        value = step.key("value").value
    json_patch.apply(root, step, value)


def _rendered(template: Field, variables: Mapping[str, Any]) -> Any:
    try:
        documents = parse_documents(go_template.render(template.spelled(), variables), "")
    except (go_template.UnsupportedError, InputError):
        problem = "bears on the nodes, but needs more of Go's templates than variables, comparisons and `if`"
        raise template.error(f"{problem}; beside the ClusterClass, {GENERATED_OBJECTS}") from None
    return documents[0].value if documents else None
