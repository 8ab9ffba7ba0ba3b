"""What a launch template's user data and the vpc-cni add-on change about a node."""

import base64
import re
from dataclasses import replace
from typing import Any

from kube_rehearsal.inputs.blueprint import GroupBlueprint
from kube_rehearsal.inputs.documents import parse_documents
from kube_rehearsal.inputs.terraform.functions import Encoded
from kube_rehearsal.inputs.terraform.groups import read_labels, text_taint
from kube_rehearsal.inputs.terraform.resources import Fields
from kube_rehearsal.inputs.terraform.values import Unknown, leaves
from kube_rehearsal.model.errors import InputError

_MAX_PODS = re.compile(r"""(?<!use-)(?:max-pods|maxPods)["']?\s*[=: ]\s*["']?(\d{1,4})\b""")
_FLAG = r"""--{}[= ]["']?([^\s"'\\]+)"""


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
    lines = "\n".join(each for each in parts if isinstance(each, str)).splitlines()
    text = "\n".join(line for line in lines if not line.lstrip().startswith("#"))

    def listed(flag: str) -> list[str]:
        # What the shell fills in cannot be known.
        found = (each for match in re.findall(_FLAG.format(flag), text) for each in match.split(","))
        return [each for each in found if each and not re.search(r"[$`(){}]", each)]

    stated = dict(each.partition("=")[::2] for each in listed("node-labels"))
    labels = read_labels(replace(fields, values={"user_data": stated}), "user_data")
    taints = [text_taint(fields, "user_data", each) for each in listed("register-with-taints")]
    slots = _MAX_PODS.findall(text)
    if any(isinstance(each, Unknown) for each in parts):
        outcome = "that could not be worked out, and was taken to leave the kubelet's settings alone"
    else:
        outcome = "of which only max-pods, --node-labels and --register-with-taints were read"
    fields.reading.assume(f"Node group {group.name} has user data {outcome}.")
    return replace(
        group,
        labels={**labels, **group.labels},
        taints=tuple(dict.fromkeys((*group.taints, *taints))),
        max_pods=int(slots[-1]) if slots else None,
    )


def delegates_prefixes(addon: Fields) -> bool:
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
    return (settings.block("env").text("ENABLE_PREFIX_DELEGATION") or "").lower() == "true"
