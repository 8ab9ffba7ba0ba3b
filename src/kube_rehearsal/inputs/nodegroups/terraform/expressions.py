"""Work out an expression's value."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from kube_rehearsal.inputs.nodegroups.terraform import functions, templates
from kube_rehearsal.inputs.nodegroups.terraform.syntax import Expression
from kube_rehearsal.inputs.nodegroups.terraform.values import (
    MAX_PARTS,
    MISFITS,
    SHOW_JSON,
    Obstacle,
    Reference,
    Sensitive,
    Unknown,
    as_bool,
    as_list,
    as_number,
    as_text,
    as_whole,
    entries,
    leaves,
    unknown_among,
)
from kube_rehearsal.model.errors import InputError

_MAX_STEPS = 500_000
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
    """Something whose members are worked out only when they are used."""

    @abstractmethod
    def member(self, name: str, use: Expression) -> Any: ...


@dataclass
class Budget:
    steps: int = _MAX_STEPS


@dataclass(frozen=True)
class Scope:
    # None in a file of values, which may refer to nothing.
    module: Namespace | None = None
    budget: Budget = field(default_factory=Budget)
    bound: Mapping[str, Any] = field(default_factory=dict)

    def binding(self, names: Mapping[str, Any]) -> "Scope":
        return replace(self, bound={**self.bound, **names})


def beyond(expression: Expression, why: str = "cannot be worked out from the source") -> Unknown:
    return Unknown(obstacle=Obstacle(f"`{expression.shown}` {why}", expression.source))


def evaluate(expression: Expression, scope: Scope) -> Any:
    scope.budget.steps -= 1
    if scope.budget.steps < 0:
        raise InputError(f"the Terraform takes too long to work out; {SHOW_JSON}", expression.source)
    try:
        return _RULES.get(expression.kind, _unsupported)(expression, scope)
    except functions.UnsupportedError:
        return beyond(expression)
    except MISFITS:
        cause = f"`{expression.shown}` fails: a key or an index is missing, or a value does not fit"
        return Unknown(obstacle=Obstacle(cause, expression.source, is_error=True))


def _unsupported(_expression: Expression, _scope: Scope) -> Any:
    raise functions.UnsupportedError


def _name(expression: Expression, scope: Scope) -> Any:
    if expression.text in scope.bound:
        return scope.bound[expression.text]
    return (
        scope.module.member(expression.text, expression) if scope.module else _unsupported(expression, scope)
    )


def _template(expression: Expression, scope: Scope) -> Any:
    values = [
        each if isinstance(each, str) else evaluate(each, scope) for each in templates.pieces(expression)
    ]
    if len(values) == 1:
        return values[0]
    if unknown := unknown_among(values):
        return unknown
    if len(text := "".join(map(as_text, values))) > MAX_PARTS:
        raise functions.UnsupportedError
    return Sensitive(text) if any(isinstance(each, Sensitive) for each in values) else text


def object_key(element: Expression, scope: Scope) -> Any:
    key = element.parts[0].parts[0].bare
    return key.text if key.kind in ("identifier", "keyword", "literal_value") else evaluate(key, scope)


def _object(expression: Expression, scope: Scope) -> Any:
    keys = [object_key(element, scope) for element in expression.parts]
    values = (evaluate(element.parts[1], scope) for element in expression.parts)
    return unknown_among(keys) or dict(zip(map(as_text, keys), values, strict=True))


def _conditional(expression: Expression, scope: Scope) -> Any:
    condition, if_true, if_false = expression.parts
    holds = evaluate(condition, scope)
    return unknown_among([holds]) or evaluate(if_true if as_bool(holds) else if_false, scope)


def _unary(expression: Expression, scope: Scope) -> Any:
    value = evaluate(expression.parts[0], scope)
    return unknown_among([value]) or (
        not as_bool(value) if expression.tokens[0] == "!" else -as_number(value)
    )


def _binary(expression: Expression, scope: Scope) -> Any:
    first, (sign, second) = expression.parts[0], expression.parts[1].parts
    kind, sides = sign.tokens[0].type, [evaluate(first, scope), evaluate(second, scope)]
    if kind in ("DOUBLE_AMP", "DOUBLE_PIPE"):
        decisive = kind == "DOUBLE_PIPE"
        if any(not isinstance(side, Unknown) and as_bool(side) == decisive for side in sides):
            return decisive
        return unknown_among(sides) or not decisive
    if kind in ("DOUBLE_EQ", "NEQ"):
        if None in sides and any(isinstance(side, dict | list | Reference) for side in sides):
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
        # An empty list is not equal to [], which is a tuple, and types are not followed here.
        raise functions.UnsupportedError
    return True


def _step(value: Any, step: Expression, whole: Expression, scope: Scope) -> Any:
    if step.kind == "braces_index":
        key = evaluate(step.parts[0], scope)
    else:
        key = step.text.removeprefix(".").strip()
    if unknown := unknown_among([value, key]):
        return unknown
    if isinstance(value, Namespace):
        return value.member(as_text(key), whole)
    if isinstance(value, Mapping):
        return value[as_text(key)]
    if as_whole(key) < 0:
        raise IndexError
    return functions.in_order(value)[as_whole(key)]


def _access(expression: Expression, scope: Scope) -> Any:
    holder, step = expression.parts
    return _step(evaluate(holder, scope), step, expression, scope)


def _splat(expression: Expression, scope: Scope) -> Any:
    holder, splat = expression.parts
    if isinstance(value := evaluate(holder, scope), Unknown):
        return [value] if isinstance(value, Reference) else value
    value = value if isinstance(value, list) else [] if value is None else [value]
    on_each = True
    for step in splat.parts:
        # After the older `.*`, brackets index the resulting list.
        on_each &= splat.kind == "full_splat" or step.kind != "braces_index"
        if on_each:
            value = [_step(each, step, expression, scope) for each in value]
        else:
            value = _step(value, step, expression, scope)
    return value


def _for(expression: Expression, scope: Scope) -> Any:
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
    return any(
        isinstance(each, Unknown) and each.obstacle and each.obstacle.is_error for each in leaves(value)
    )


def _call(expression: Expression, scope: Scope) -> Any:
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
        raise functions.UnsupportedError
    return functions.call(name, arguments)


_RULES: dict[str, Callable[[Expression, Scope], Any]] = {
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
