"""The parts of a node group that every format of cluster definition states alike."""

import re
from collections.abc import Iterable

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.documents.schema import filled_text, one_of
from kube_rehearsal.inputs.shapes import TAINT_EFFECTS
from kube_rehearsal.model.cluster import Taint, group_workload
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.version import Version

# The regions of AWS and Google Cloud whose zones are not just a, b and c.
_ZONE_LETTERS = {
    "us-east-1": "abcdef",
    "us-west-2": "abcd",
    "ap-northeast-1": "acd",
    "ap-northeast-2": "abcd",
    "ca-central-1": "abd",
    "us-east1": "bcd",
    "europe-west1": "bcd",
}
_LABEL_VALUE = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_LABEL_VALUE}"
LABEL_RULE = "use up to 63 letters, digits, dashes, dots and underscores, with a letter or digit at each end"
FARGATE_PROFILES = remark(
    "virtual-nodes",
    "Fargate profiles were passed over: only node groups give nodes. The upgrade leaves pods on Fargate on "
    "their old version.",
    action="Restart them afterwards, before the next upgrade.",
)


def typed_text(document: Document, path: FieldPath) -> str:
    """A value as text, also where YAML took it for a number."""
    value = document.part(*path).value
    if isinstance(value, int | float):
        return document.spelling(path) or str(value)
    if problem := filled_text(value):
        raise document.error(path, problem)
    return str(value)


def read_version(document: Document, path: FieldPath) -> Version:
    text = typed_text(document, path)
    try:
        return Version.parse(text)
    except InputError:
        raise document.error(path, f"must be a Kubernetes version such as 1.31, not {text!r}") from None


def is_label_value(text: str) -> bool:
    return re.fullmatch(_LABEL_VALUE, text, re.ASCII) is not None


def is_label_key(text: str) -> bool:
    return re.fullmatch(_LABEL_KEY, text, re.ASCII) is not None


def label_value(document: Document, path: FieldPath, value: str | None = None) -> str:
    """Text that ends up in a node's label or taint. It is read from the path unless it is given."""
    value = typed_text(document, path) if value is None else value
    if value and not is_label_value(value):
        raise document.error(path, f"cannot have the value {value!r}; {LABEL_RULE}")
    return value


def label_key(document: Document, path: FieldPath, key: str) -> str:
    if not is_label_key(key):
        raise document.error(path, filled_text(key) or f"cannot have the key {key!r}; {LABEL_RULE}")
    return key


def read_name(document: Document, path: FieldPath) -> str:
    if name := label_value(document, path):
        return name
    raise document.error(path, "is empty")


def read_zones(document: Document, path: FieldPath) -> tuple[str, ...]:
    return tuple(read_name(document, (*path, index)) for index in range(len(document.part(*path).value)))


def zone_letters(region: str | None) -> str:
    return _ZONE_LETTERS.get(region or "", "abc")


def assumed_zones(region: str | None, cloud: str | None = None) -> tuple[str, ...]:
    """AWS names a zone us-west-2a, Azure westeurope-1, and others us-central1-a."""
    is_aws = region is not None and re.search(r"-\d+$", region)
    marks = "123" if cloud == "azure" and region else zone_letters(region)[:3]
    return tuple(f"{region or 'zone'}{'' if is_aws else '-'}{mark}" for mark in marks)


def is_aws_zone(name: str) -> bool:
    return re.fullmatch(r"[a-z]{2}(-[a-z]+)+-\d[a-z]", name) is not None


def split_taint(text: str) -> tuple[str, str, str]:
    """The parts of key=value:Effect, unchecked."""
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return key, value, effect


def make_taint(document: Document, path: FieldPath, key: str, value: str, effect: str) -> Taint:
    if problem := one_of(*TAINT_EFFECTS)(effect):
        raise document.error(path, f"has an effect that {problem}")
    return Taint(label_key(document, path, key), label_value(document, path, value), effect)


def refuse_repeated_names(document: Document, groups: Iterable[FieldPath]) -> None:
    first_paths: dict[str, FieldPath] = {}
    for group in groups:
        path = (*group, "name")
        first = first_paths.setdefault(read_name(document, path), path)
        if first != path:
            raise document.error(
                path, f"is already the name of the group on line {document.source(first).line}"
            )


def unread_settings(group: str, predicate: str) -> Remark:
    """Most launch templates and user data leave the kubelet alone, so this is no open question."""
    return remark(
        "unread-node-settings",
        f"Node group {group} {predicate}, so the rehearsal lacks any labels, taints or pod limit that are "
        "set there.",
        group_workload(group),
    )
