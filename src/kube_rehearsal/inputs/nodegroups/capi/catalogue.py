"""Cluster API's objects, and the references between them."""

from collections.abc import Iterable
from dataclasses import dataclass

from kube_rehearsal.inputs.nodegroups.template_fields import Field
from kube_rehearsal.model.outcomes import Remark

# Stands for an object that names no namespace, and so lands wherever it is applied.
_ANYWHERE = ""


def kind_of(body: Field) -> str:
    return body.key("kind").spelled()


def name_of(body: Field) -> str:
    return body.at("metadata.name").spelled()


def namespace_of(body: Field) -> str:
    return body.at("metadata.namespace").spelled()


def spec_of(body: Field) -> Field:
    """The spec of an object, or of the objects that a template makes."""
    return body.at("spec.template.spec" if kind_of(body).endswith("Template") else "spec")


def is_same_place(one: str, other: str) -> bool:
    return one == other or _ANYWHERE in (one, other)


class Catalogue:
    def __init__(self, bodies: Iterable[Field]) -> None:
        self._bodies: dict[tuple[str, str, str], Field] = {}
        for body in bodies:
            if not name_of(body):
                raise body.at("metadata.name").error("is missing")
            first = self._bodies.setdefault((kind_of(body), namespace_of(body), name_of(body)), body)
            if first.key("spec").value != body.key("spec").value:
                raise body.error(f"{kind_of(body)} {name_of(body)} is also at {first.source}, and differs")

    def all(self, *kind_endings: str) -> list[Field]:
        return [body for (kind, _, _), body in self._bodies.items() if kind.endswith(kind_endings)]

    def of_kind(self, *kinds: str) -> list[Field]:
        return [body for (kind, _, _), body in self._bodies.items() if kind in kinds]

    def find(self, kind: str, name: str, namespace: str) -> Field | None:
        if exact := self._bodies.get((kind, namespace, name)):
            return exact
        named = (each for each in self.of_kind(kind) if name_of(each) == name)
        return next((each for each in named if is_same_place(namespace_of(each), namespace)), None)

    def follow(self, reference: Field, holder: Field) -> Field:
        """The object that is referred to. It is absent if the input does not have it."""
        name, namespace = reference.key("name"), reference.key("namespace").spelled() or namespace_of(holder)
        if found := self.find(kind_of(reference), name.spelled(), namespace):
            return found
        if self.of_kind(kind_of(reference)):
            # Once it is filled in, it may name one of them.
            name.text()
        return reference.standing_for(None)


@dataclass(frozen=True)
class Machines:
    """A MachineDeployment, a MachinePool or a control plane, whether written out or made from a class."""

    kind: str
    # With any placeholders.
    name: str
    # Where replicas, the rollout, timeouts and taints are stated. The first that has a field counts.
    specs: tuple[Field, ...]
    # Each holds labels and annotations, and a later one wins.
    metadata: tuple[Field, ...]
    machine_metadata: tuple[Field, ...]
    infrastructure: Field
    bootstrap: Field
    # Whether it refers to a bootstrap object that the input does not have.
    lacks_bootstrap: bool = False
    # A topology's name for it is only the beginning of the real one.
    has_random_suffix: bool = False

    def stated(self, *paths: str) -> Field:
        fields = [spec.at(*paths) for spec in self.specs]
        return next(filter(None, fields), fields[0])

    def annotation(self, key: str) -> Field:
        fields = [each.key("annotations").key(key) for each in reversed(self.metadata)]
        return next(filter(None, fields), fields[0])


@dataclass(frozen=True)
class Layout:
    """All the machines of one cluster."""

    infrastructure: Field
    control_plane: Machines | None
    workers: tuple[Machines, ...]
    notes: tuple[Remark, ...] = ()
