"""Renders the subset of Go's template language that most ClusterClass patches use.

That is variables, `if` and `else`, pipelines, and the functions in _FUNCTIONS. Anything else raises an error.
"""

import json
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

from kube_rehearsal.documents.placeholders import has_placeholder

_ACTION = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_TOKEN = re.compile(r'"[^"\\]*"|\(|\)[.\w]*|[^\s()]+')
_LONGEST_ACTION = 300


class GoTemplateError(Exception):
    """The template uses an unsupported part of the language, or depends on a value that is not known."""


def render(template: str, variables: Any) -> str:
    pieces = _ACTION.split(template)
    output: list[str] = []
    conditions: list[bool] = []
    for index in range(0, len(pieces), 2):
        text, action = pieces[index], "".join(pieces[index + 1 : index + 2])
        text = text.lstrip() if index and pieces[index - 1].endswith(" -") else text
        if all(conditions):
            output.append(text.rstrip() if action.startswith("- ") else text)
        if len(action) > _LONGEST_ACTION:
            raise GoTemplateError
        match _TOKEN.findall(action.removeprefix("- ").removesuffix(" -")):
            case []:
                pass
            case ["if", *tokens]:
                conditions.append(all(conditions) and bool(_evaluate(tokens, variables)))
            case ["else"] if conditions:
                conditions[-1] = not conditions[-1]
            case ["end"] if conditions:
                conditions.pop()
            case ["range" | "with" | "else" | "end" | "define" | "block", *_]:
                raise GoTemplateError
            case tokens if all(conditions):
                output.append(_shown(_evaluate(tokens, variables)))
    return "".join(output)


def look_up(value: Any, dotted: str) -> Any:
    """Follow a path such as `network.subnets[0].name`. Return None if nothing is there."""
    steps = re.findall(r"[^.\[\]]+", dotted)
    return reduce(_member, (int(each) if re.fullmatch("[0-9]{1,9}", each) else each for each in steps), value)


def _member(value: Any, step: Any) -> Any:
    if has_placeholder(value):
        # The placeholder is passed on in place of its member, and is asked for if the result is read.
        return value
    try:
        return value[step] if isinstance(value, dict | list) else None
    except (LookupError, TypeError):
        return None


def _equal(first: Any, *others: Any) -> bool:
    if any(map(has_placeholder, (first, *others))):
        raise GoTemplateError
    return first in others


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "eq": _equal,
    "ne": lambda one, other: not _equal(one, other),
    "not": lambda value: not value,
    "and": lambda *values: reduce(lambda one, other: one and other, values),
    "or": lambda *values: reduce(lambda one, other: one or other, values),
    "index": lambda value, *steps: reduce(_member, steps, value),
    "default": lambda fallback, value: value or fallback,
    "quote": lambda value: json.dumps(_shown(value)),
    "toJson": json.dumps,
}


def _itself(value: Any) -> Any:
    return value


def _evaluate(tokens: list[str], variables: Any) -> Any:
    value = _pipeline(tokens, variables)
    if tokens:
        raise GoTemplateError
    return value


def _pipeline(tokens: list[str], variables: Any) -> Any:
    """Evaluate commands that are joined by |. It consumes the tokens up to a closing parenthesis."""
    piped: list[Any] = []
    while True:
        function: Callable[..., Any] = (
            _FUNCTIONS[tokens.pop(0)] if tokens and tokens[0] in _FUNCTIONS else _itself
        )
        operands = []
        while tokens and tokens[0][0] not in "|)":
            operands.append(_operand(tokens, variables))
        try:
            piped = [function(*operands, *piped)]
        except TypeError:
            raise GoTemplateError from None
        if tokens[:1] != ["|"]:
            return piped[0]
        tokens.pop(0)


def _operand(tokens: list[str], variables: Any) -> Any:
    token = tokens.pop(0)
    if token == "(":
        value = _pipeline(tokens, variables)
        if not tokens:
            raise GoTemplateError
        return look_up(value, tokens.pop(0)[1:])
    if token.startswith("."):
        value = look_up(variables, token)
        if value is None and token.startswith(".builtin"):
            raise GoTemplateError
        return value
    try:
        return json.loads(token)
    except ValueError:
        raise GoTemplateError from None


def _shown(value: Any) -> str:
    """Return a scalar as the text that Go's templates print. A mapping or a list raises GoTemplateError."""
    if isinstance(value, dict | list):
        raise GoTemplateError
    return "<no value>" if value is None else value if isinstance(value, str) else json.dumps(value)
