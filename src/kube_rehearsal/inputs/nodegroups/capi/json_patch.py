"""JSON patches of which only a part is applied, to a document of which only a part is known."""

import copy
import itertools
from typing import Any

from kube_rehearsal.documents.places import MAX_DEPTH
from kube_rehearsal.inputs.nodegroups.template_fields import Field


def apply(root: dict[str, Any], patch: Field, value: Any) -> None:
    """Unlike RFC 6902, it makes the parents that are missing, since a patch that was skipped may add them."""
    operation, pointer = patch.key("op").spelled(), patch.key("path").spelled()
    if operation not in ("add", "replace", "remove"):
        raise patch.key("op").error(f"must be add, replace or remove, not {operation!r}")
    steps = [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]
    if not 0 < len(steps) < MAX_DEPTH:
        raise patch.key("path").error("must be a path such as /spec/template")
    holder: Any = root
    try:
        for step, following in itertools.pairwise(steps):
            if isinstance(holder, dict) and holder.get(step) is None:
                holder[step] = [] if following in ("-", "0") else {}
            holder = holder[int(step) if isinstance(holder, list) else step]
        _change(holder, steps[-1], operation, copy.deepcopy(value))
    except (LookupError, TypeError, ValueError):
        raise patch.key("path").error("leads to no place in what it patches") from None


def _change(holder: Any, step: str, operation: str, value: Any) -> None:
    if not isinstance(holder, list):
        holder[step] = value
        if operation == "remove":
            del holder[step]
    elif operation == "add":
        holder.insert(len(holder) if step == "-" else int(step), value)
    elif operation == "replace":
        holder[int(step)] = value
    else:
        del holder[int(step)]
