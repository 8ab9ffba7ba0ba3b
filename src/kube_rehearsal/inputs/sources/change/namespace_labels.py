"""Decides what becomes of a dumped Namespace's label that its manifest lacks.

Either the change drops it, or someone else has set it. That matters if a selector names the label, as when it
exempts the namespace from a webhook.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from kube_rehearsal.inputs.prepare.applied import last_applied
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, labels_of, name_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.wording import listing
from kube_rehearsal.operators import CUSTOM_RESOURCES

_GITOPS_MANAGERS = tuple({each.pruning.manager for each in CUSTOM_RESOURCES.values() if each.pruning})
# The API server sets this on every namespace.
_NAME_LABEL = "kubernetes.io/metadata.name"


def selected_labels(bodies: Sequence[KubeObject]) -> set[str]:
    """Return the labels that the objects' namespace selectors name, or that Pod Security reads."""
    selectors = (each for body in bodies if body["kind"] != "Pod" for each in _selectors_in(body))
    keys = {key for each in selectors for key in _keys_of(each)}
    return keys - {_NAME_LABEL} | {"pod-security.kubernetes.io/enforce"}


def dropped_labels(
    dumped: KubeObject, stated: KubeObject, selected: set[str]
) -> tuple[set[str], list[Remark]]:
    """Return the selected labels that a GitOps tool will remove, and ask about any of unknown origin."""
    lacking = (
        set() if last_applied(dumped) else labels_of(dumped).keys() & selected - labels_of(stated).keys()
    )
    entries = dig(dumped, "metadata", "managedFields")
    managers = {
        label: [
            str(dig(each, "manager"))
            for each in (entries if isinstance(entries, list) else ())
            if dig(each, "fieldsV1", "f:metadata", "f:labels", f"f:{label}") is not None
        ]
        for label in lacking
    }
    dropped = {
        it for it, own in managers.items() if own and all(each.startswith(_GITOPS_MANAGERS) for each in own)
    }
    if not (unknown := sorted(label for label, own in managers.items() if not own)):
        return dropped, []
    return dropped, [
        remark(
            "change-not-applied",
            f"The manifest of Namespace {name_of(dumped)} lacks the label {listing(unknown)}, and the dump "
            "does not show who set it. It was kept, although the change may remove it.",
            f"namespace/{name_of(dumped)}",
            "Take a new snapshot, or dump with --show-managed-fields, or state the label in the manifest.",
        )
    ]


def _selectors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from [value["namespaceSelector"]] if "namespaceSelector" in value else ()
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _selectors_in(each)


def _keys_of(selector: Any) -> Iterator[str]:
    labels, expressions = dig(selector, "matchLabels"), dig(selector, "matchExpressions")
    yield from labels if isinstance(labels, dict) else ()
    yield from (str(dig(each, "key")) for each in (expressions if isinstance(expressions, list) else ()))
