"""What a launch template's user data and the vpc-cni add-on change about a node."""

import base64
from dataclasses import replace
from typing import Any

from kube_rehearsal.documents.document import parse_documents
from kube_rehearsal.inputs.nodegroups.blueprint import GroupBlueprint
from kube_rehearsal.inputs.nodegroups.group_fields import unread_settings
from kube_rehearsal.inputs.nodegroups.terraform.functions import Encoded
from kube_rehearsal.inputs.nodegroups.terraform.groups import read_labels, text_taint
from kube_rehearsal.inputs.nodegroups.terraform.resources import Fields
from kube_rehearsal.inputs.nodegroups.terraform.values import Unknown, leaves
from kube_rehearsal.inputs.nodegroups.user_data import read_user_data
from kube_rehearsal.inputs.supplied import MissingValues
from kube_rehearsal.model.errors import InputError


def decoded(user_data: Any) -> Any:
    try:
        return (
            base64.b64decode(user_data).decode(errors="replace") if isinstance(user_data, str) else user_data
        )
    except ValueError:
        return user_data


def with_user_data(group: GroupBlueprint, fields: Fields, user_data: Any) -> GroupBlueprint:
    parts = [each for each in leaves(user_data) if each]
    if not parts:
        return group
    stated = read_user_data([each for each in parts if isinstance(each, str)])
    labels = read_labels(replace(fields, values={"user_data": stated.labels}), "user_data")
    taints = [text_taint(fields, "user_data", each) for each in stated.taints]
    if any(isinstance(each, Unknown) for each in parts):
        fields.reading.assume(unread_settings(group.name, "has user data that could not be worked out"))
    else:
        fields.reading.assume(
            f"Node group {group.name} has user data of which only the pod slots, labels and taints were read."
        )
    return replace(
        group,
        labels={**labels, **group.labels},
        taints=tuple(dict.fromkeys((*group.taints, *taints))),
        max_pods=stated.max_pods,
    )


def delegates_prefixes(addon: Fields) -> bool:
    return _is_on(addon, "ENABLE_PREFIX_DELEGATION")


def has_custom_networking(addon: Fields) -> bool:
    """Settings that are not known may turn it on, and no variable is asked for to find out."""
    quiet = replace(addon.reading, missing=MissingValues(), assumptions=[])
    try:
        is_on = _is_on(replace(addon, reading=quiet), "AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG")
    except InputError:
        return True
    return is_on or bool(quiet.missing or quiet.assumptions)


def _is_on(addon: Fields, variable: str) -> bool:
    stated = addon.raw("configuration_values")
    if isinstance(stated, Encoded):
        content = stated.content
    elif isinstance(stated, Unknown) and stated.obstacle:
        addon.reading.assume(
            "The vpc-cni add-on's settings are not known, so prefix delegation was taken to be off."
        )
        return False
    else:
        try:
            text = addon.text("configuration_values") or ""
            content = next((each.value for each in parse_documents(text, "")), None)
        except InputError:
            raise addon.error("configuration_values", "must be JSON or YAML") from None
    settings = addon.within("configuration_values", content)
    return (settings.block("env").text(variable) or "").lower() == "true"
