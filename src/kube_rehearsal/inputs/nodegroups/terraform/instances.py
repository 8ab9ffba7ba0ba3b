"""A block of the source as a mapping, whose attributes are worked out on first use."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kube_rehearsal.inputs.nodegroups.terraform.expressions import Scope, beyond, evaluate
from kube_rehearsal.inputs.nodegroups.terraform.syntax import Block
from kube_rehearsal.inputs.nodegroups.terraform.values import (
    Obstacle,
    Unknown,
    as_whole,
    entries,
    unknown_among,
)
from kube_rehearsal.model.errors import Source

_MAX_COUNT = 5000


class Memo:
    """Works each value out once, and notices one that depends on itself."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def get(self, name: str, source: Source, work_out: Callable[[], Any]) -> Any:
        if name not in self._values:
            self._values[name] = Unknown(obstacle=Obstacle(f"{name} depends on itself", source))
            self._values[name] = work_out()
        return self._values[name]


class Body(Mapping[str, Any]):
    """Nested blocks are lists of bodies, as in Terraform's JSON."""

    def __init__(self, block: Block, scope: Scope) -> None:
        self.block, self.scope, self._memo = block, scope, Memo()
        nested = (
            each.labels[0] if each.kind == "dynamic" and each.labels else each.kind for each in block.blocks
        )
        self._names = dict.fromkeys((*block.attributes, *nested))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._memo.get(name, self.source_of(name), lambda: self._work_out(name))

    def source_of(self, name: str) -> Source:
        return self.block.attributes[name].source if name in self.block.attributes else self.block.source

    def _work_out(self, name: str) -> Any:
        if name in self.block.attributes:
            return evaluate(self.block.attributes[name], self.scope)
        bodies = [Body(each, self.scope) for each in self.block.nested(name)]
        for dynamic in self.block.nested("dynamic"):
            if dynamic.labels == (name,):
                iterator = dynamic.attributes["iterator"].text if "iterator" in dynamic.attributes else name
                if isinstance(scopes := repetitions(dynamic, self.scope, iterator), Unknown):
                    return scopes
                bodies += [Body(content, each) for _, each in scopes for content in dynamic.nested("content")]
        return bodies


def repetitions(block: Block, scope: Scope, iterator: str = "each") -> list[tuple[Any, Scope]] | Unknown:
    """The key and the scope of each instance. A block with no count and no for_each has the key None."""
    if not (expression := block.attributes.get("for_each") or block.attributes.get("count")):
        return [(None, scope)]
    if unknown := unknown_among([value := evaluate(expression, scope)]):
        return unknown
    try:
        if "for_each" in block.attributes:
            return [
                (key, scope.binding({iterator: {"key": key, "value": each}})) for key, each in entries(value)
            ]
        if 0 <= as_whole(value) <= _MAX_COUNT:
            return [(index, scope.binding({"count": {"index": index}})) for index in range(as_whole(value))]
    except (TypeError, ValueError, ArithmeticError):
        pass
    return beyond(expression, f"is neither a collection nor a count of at most {_MAX_COUNT}")
