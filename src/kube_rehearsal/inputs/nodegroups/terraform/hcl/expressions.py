"""Evaluates HCL expressions, and the blocks that hold them.

`evaluate` looks up the expression's grammar rule in `_RULES`. An expression that fails or is not implemented
gives an `Unknown` and not an exception. `Body` presents a block as a mapping that evaluates each attribute on
first use, and `repetitions` expands `count` and `for_each`.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from kube_rehearsal.inputs.nodegroups.terraform.hcl import functions
from kube_rehearsal.inputs.nodegroups.terraform.hcl.syntax import Block, Expression, template_parts
from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import (
    CONVERSION_ERRORS,
    MAX_PARTS,
    SHOW_JSON,
    NotModelledError,
    ResourceId,
    Sensitive,
    Unknown,
    as_bool,
    as_list,
    as_number,
    as_text,
    as_whole,
    entries,
    failed,
    leaves,
    unknown_among,
)
from kube_rehearsal.model.errors import InputError, Source

_MAX_STEPS = 500_000
_MAX_COUNT = 5000
_ON_NUMBERS: dict[str, Callable[[Any, Any], Any]] = {
    "PLUS": operator.add,
    "MINUS": operator.sub,
    "ASTERISK": operator.mul,
    "SLASH": operator.truediv,
    "PERCENT": operator.mod,
    "LT": operator.lt,
    "GT": operator.gt,
    "LEQ": operator.le,
    "GEQ": operator.ge,
}


class Namespace(ABC):
    """An object such as `var` or a module, whose attributes are evaluated only when they are used."""

    @abstractmethod
    def attribute(self, name: str, use: Expression) -> Any: ...


@dataclass
class StepLimit:
    """Counts down the expressions that may still be evaluated. All modules of a configuration share one."""

    steps: int = _MAX_STEPS
    # --fix is told of each expression, to learn which ones the node groups may depend on.
    on_step: Callable[[Expression], None] | None = None


@dataclass(frozen=True)
class HclScope:
    """Holds what names refer to: the module, and the variables that `for`, `each` and `count` bind."""

    # This is None in a .tfvars file or a --var flag, which cannot refer to anything.
    module: Namespace | None = None
    limit: StepLimit = field(default_factory=StepLimit)
    bound: Mapping[str, Any] = field(default_factory=dict)

    def binding(self, names: Mapping[str, Any]) -> "HclScope":
        return replace(self, bound={**self.bound, **names})


def unevaluated(expression: Expression, why: str = "cannot be worked out from the source") -> Unknown:
    """Return an unknown value whose failure quotes the expression and says why it has no value."""
    return failed(f"`{expression.shown}` {why}", expression.source)


def evaluate(expression: Expression, scope: HclScope) -> Any:
    scope.limit.steps -= 1
    if scope.limit.on_step:
        scope.limit.on_step(expression)
    if scope.limit.steps < 0:
        raise InputError(f"the Terraform takes too long to work out; {SHOW_JSON}", expression.source)
    try:
        return (
            _RULES[expression.kind](expression, scope)
            if expression.kind in _RULES
            else unevaluated(expression)
        )
    except NotModelledError:
        return unevaluated(expression)
    except CONVERSION_ERRORS:
        cause = f"`{expression.shown}` fails: a key or an index is missing, or a value does not fit"
        return failed(cause, expression.source, is_error=True)


def _name(expression: Expression, scope: HclScope) -> Any:
    if expression.text in scope.bound:
        return scope.bound[expression.text]
    return scope.module.attribute(expression.text, expression) if scope.module else unevaluated(expression)


def _template(expression: Expression, scope: HclScope) -> Any:
    values = [each if isinstance(each, str) else evaluate(each, scope) for each in template_parts(expression)]
    if len(values) == 1:
        return values[0]
    if unknown := unknown_among(values):
        return unknown
    if len(text := "".join(map(as_text, values))) > MAX_PARTS:
        raise NotModelledError
    return Sensitive(text) if any(isinstance(each, Sensitive) for each in values) else text


def object_key(element: Expression, scope: HclScope) -> Any:
    """Return the key of an object's element. A bare word is taken literally and not evaluated."""
    key = element.parts[0].parts[0].bare
    return key.text if key.kind in ("identifier", "keyword", "literal_value") else evaluate(key, scope)


def _object(expression: Expression, scope: HclScope) -> Any:
    keys = [object_key(element, scope) for element in expression.parts]
    values = (evaluate(element.parts[1], scope) for element in expression.parts)
    return unknown_among(keys) or dict(zip(map(as_text, keys), values, strict=True))


def _conditional(expression: Expression, scope: HclScope) -> Any:
    condition, if_true, if_false = expression.parts
    holds = evaluate(condition, scope)
    return unknown_among([holds]) or evaluate(if_true if as_bool(holds) else if_false, scope)


def _unary(expression: Expression, scope: HclScope) -> Any:
    value = evaluate(expression.parts[0], scope)
    return unknown_among([value]) or (
        not as_bool(value) if expression.tokens[0] == "!" else -as_number(value)
    )


def _binary(expression: Expression, scope: HclScope) -> Any:
    first, (sign, second) = expression.parts[0], expression.parts[1].parts
    kind, sides = sign.tokens[0].type, [evaluate(first, scope), evaluate(second, scope)]
    if kind in ("DOUBLE_AMP", "DOUBLE_PIPE"):
        decisive = kind == "DOUBLE_PIPE"
        if any(not isinstance(side, Unknown) and as_bool(side) == decisive for side in sides):
            return decisive
        return unknown_among(sides) or not decisive
    if kind in ("DOUBLE_EQ", "NEQ"):
        if None in sides and any(isinstance(side, dict | list | ResourceId) for side in sides):
            return kind == "NEQ"
        return unknown_among(leaves(sides)) or _are_equal(*sides) == (kind == "DOUBLE_EQ")
    if unknown := unknown_among(sides):
        return unknown
    result = _ON_NUMBERS[kind](*(Decimal(as_number(side)) for side in sides))
    return result if isinstance(result, bool) else as_number(result)


def _are_equal(first: Any, second: Any) -> bool:
    if first != second or isinstance(first, bool) != isinstance(second, bool):
        return False
    if isinstance(first, dict | list):
        # Terraform also compares types (an empty list differs from the tuple []), and we do not track them.
        raise NotModelledError
    return True


def _step(value: Any, step: Expression, whole: Expression, scope: HclScope) -> Any:
    """Apply one `.name` or `[index]` to a value. `whole` is the full expression, for messages."""
    if step.kind == "braces_index":
        key = evaluate(step.parts[0], scope)
    else:
        key = step.text.removeprefix(".").strip()
    if unknown := unknown_among([value, key]):
        return unknown
    if isinstance(value, Namespace):
        return value.attribute(as_text(key), whole)
    if isinstance(value, Mapping):
        return value[as_text(key)]
    if as_whole(key) < 0:
        raise IndexError
    return functions.in_order(value)[as_whole(key)]


def _access(expression: Expression, scope: HclScope) -> Any:
    holder, step = expression.parts
    return _step(evaluate(holder, scope), step, expression, scope)


def _splat(expression: Expression, scope: HclScope) -> Any:
    holder, splat = expression.parts
    if isinstance(value := evaluate(holder, scope), Unknown):
        return [value] if isinstance(value, ResourceId) else value
    value = value if isinstance(value, list) else [] if value is None else [value]
    on_each = True
    for step in splat.parts:
        # After the legacy splat `.*`, brackets index the resulting list and not each of its elements.
        on_each &= splat.kind == "full_splat" or step.kind != "braces_index"
        if on_each:
            value = [_step(each, step, expression, scope) for each in value]
        else:
            value = _step(value, step, expression, scope)
    return value


def _for(expression: Expression, scope: HclScope) -> Any:
    intro, *results = expression.parts
    condition = results.pop().parts[0] if results[-1].kind == "for_cond" else None
    *names, over = intro.parts
    if unknown := unknown_among([collection := evaluate(over, scope)]):
        return unknown
    rows, undecided = [], []
    for entry in entries(collection):
        inner = scope.binding({name.text: each for name, each in zip(names[::-1], entry[::-1], strict=False)})
        if isinstance(holds := evaluate(condition, inner) if condition else True, Unknown):
            undecided.append(holds)
        elif as_bool(holds):
            rows.append([evaluate(result, inner) for result in results])
    if expression.kind == "for_tuple_expr":
        return unknown_among(undecided) or [value for (value,) in rows]
    if unknown := unknown_among([*undecided, *(key for key, _ in rows)]):
        return unknown
    grouped: dict[str, list[Any]] = {}
    for key, value in rows:
        grouped.setdefault(as_text(key), []).append(value)
    return grouped if "..." in expression.tokens else {key: only for key, (only,) in grouped.items()}


def _fails(value: Any) -> bool:
    """Return whether Terraform itself would fail on some part of the value, as try() and can() ask."""
    return any(isinstance(each, Unknown) and each.failure and each.failure.is_error for each in leaves(value))


def _call(expression: Expression, scope: HclScope) -> Any:
    name = "::".join(part.text for part in expression.parts if part.kind == "identifier")
    listed = expression.parts[-1]
    arguments = [evaluate(each, scope) for each in listed.parts] if listed.kind == "arguments" else []
    if "..." in listed.tokens:
        if unknown := unknown_among(arguments[-1:]):
            return unknown
        arguments += as_list(arguments.pop())
    if name == "try":
        return next((each for each in arguments if not _fails(each)), arguments[-1])
    if name == "can":
        return not _fails(arguments) and (unknown_among(arguments) or True)
    if any(isinstance(each, Namespace) for each in arguments):
        raise NotModelledError
    return functions.call(name, arguments)


_RULES: dict[str, Callable[[Expression, HclScope], Any]] = {
    "expr_term": lambda expression, scope: evaluate(expression.parts[0], scope),
    "int_lit": lambda expression, _: int(expression.text),
    # A Decimal keeps its spelling, so an unquoted 1.30 is not 1.3.
    "float_lit": lambda expression, _: Decimal(expression.text),
    "literal_value": lambda expression, _: {"true": True, "false": False}.get(expression.text),
    "tuple": lambda expression, scope: [evaluate(each, scope) for each in expression.parts],
    "identifier": _name,
    "object": _object,
    "conditional": _conditional,
    "unary_op": _unary,
    "binary_op": _binary,
    "function_call": _call,
    **dict.fromkeys(("string", "heredoc_template", "heredoc_template_trim"), _template),
    **dict.fromkeys(("index_expr_term", "get_attr_expr_term"), _access),
    **dict.fromkeys(("attr_splat_expr_term", "full_splat_expr_term"), _splat),
    **dict.fromkeys(("for_tuple_expr", "for_object_expr"), _for),
}


class Memo:
    """Computes each named value once. A value that depends on itself becomes unknown."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def get(self, name: str, source: Source, compute: Callable[[], Any]) -> Any:
        if name not in self._values:
            self._values[name] = failed(f"{name} depends on itself", source)
            self._values[name] = compute()
        return self._values[name]


class Body(Mapping[str, Any]):
    """Presents a block as a mapping that evaluates each attribute on first use.

    Nested and `dynamic` blocks appear as lists of bodies, as they do in Terraform's JSON.
    """

    def __init__(self, block: Block, scope: HclScope) -> None:
        self.block, self.scope, self._memo = block, scope, Memo()
        nested = (one.labels[0] if one.kind == "dynamic" and one.labels else one.kind for one in block.blocks)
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
        return self._memo.get(name, self.source_of(name), lambda: self._compute(name))

    def source_of(self, name: str) -> Source:
        return self.block.attributes[name].source if name in self.block.attributes else self.block.source

    def _compute(self, name: str) -> Any:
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


def repetitions(
    block: Block, scope: HclScope, iterator: str = "each"
) -> list[tuple[Any, HclScope]] | Unknown:
    """Expand `count` or `for_each` into the key and the scope of each instance.

    A block with neither has one instance, whose key is None.
    """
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
    return unevaluated(expression, f"is neither a collection nor a count of at most {_MAX_COUNT}")
