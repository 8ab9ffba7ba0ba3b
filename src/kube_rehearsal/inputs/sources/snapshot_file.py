"""Reads the file that `rehearse snapshot` writes.

Beside the objects, it has the cluster's version, the kinds that could not be collected, the objects in Helm
releases and the calls of deprecated APIs. snapshot/saving.py writes it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.schema import Required, Shape, check_shape, text
from kube_rehearsal.inputs.sources.objects import ObjectSet
from kube_rehearsal.model.cluster import DeprecatedCall, Inputs, ReleasedObject
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing

KIND = "RehearsalSnapshot"
FORMAT = 1
# These two are no Kubernetes kinds, but can be listed among the kinds that were not collected. The first
# means the releases that Helm stores in Secrets, and not Flux's HelmRelease.
HELM_RELEASES = "Helm release"
DEPRECATED_CALLS = "calls of deprecated APIs"

_SHAPE: dict[str, Shape] = {
    "version": Required(text),
    "notCollected": [{"kind": Required(text), "reason": Required(text)}],
    "released": [dict.fromkeys(("release", "apiVersion", "kind", "name"), Required(text))],
    "objects": Required([{}]),
}
_CALLS: dict[str, Shape] = {
    "deprecatedCalls": [{**dict.fromkeys(("apiVersion", "resource"), Required(text)), "removedIn": text}]
}


@dataclass(frozen=True)
class NotCollected:
    kind: str
    reason: str


def is_snapshot(document: Document) -> bool:
    value = document.value
    return isinstance(value, dict) and value.get("kind") == KIND and "apiVersion" not in value


def read_snapshot(document: Document) -> Inputs:
    _check_format(document)
    check_shape(document, _SHAPE | _CALLS)
    value = document.value
    # Each field must be present. `Required` cannot check that for the lists that may be empty.
    for field in sorted(_SHAPE.keys() - value.keys()):
        raise document.error((field,), "is missing")
    objects = ObjectSet()
    objects.add(document.part("objects"))
    missing = [NotCollected(each["kind"], each["reason"]) for each in value["notCollected"]]
    return Inputs(
        manifests=objects.manifests(),
        notes=tuple(f"The snapshot did not collect {each}." for each in by_reason(missing)),
        version=Version.parse(value["version"], document.source(("version",))),
        not_collected=frozenset(each.kind for each in missing),
        released=tuple(
            ReleasedObject(
                each["release"],
                each["apiVersion"],
                each["kind"],
                each["name"],
                document.source(("released", index)),
            )
            for index, each in enumerate(value["released"])
        ),
        deprecated_calls=None if value.get("deprecatedCalls") is None else tuple(_calls(document)),
    )


def _calls(document: Document) -> Iterator[DeprecatedCall]:
    for index, each in enumerate(document.value["deprecatedCalls"]):
        stated = each.get("removedIn")
        removed_in = Version.parse(stated, document.source(("deprecatedCalls", index))) if stated else None
        yield DeprecatedCall(each["apiVersion"], each["resource"], removed_in)


def by_reason(missing: Iterable[NotCollected]) -> Iterator[str]:
    """Yield one phrase for each reason, such as "Job and CronJob (forbidden)"."""
    kinds = defaultdict(list)
    for each in missing:
        kinds[each.reason].append(each.kind)
    for reason, names in kinds.items():
        yield f"{listing(names, most=len(names))} ({reason})"


def _check_format(document: Document) -> None:
    stated = document.value.get("format")
    if type(stated) is int and stated > FORMAT:
        raise document.error(
            ("format",), f"is {stated}, and this kube-rehearsal reads {FORMAT}; upgrade kube-rehearsal"
        )
    if type(stated) is not int or stated != FORMAT:
        raise document.error(("format",), f"must be {FORMAT}; take the snapshot again")
