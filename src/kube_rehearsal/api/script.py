"""Keeps the calls that were made to a `Rehearsal`, so that its upgrade can be repeated with other seeds."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")


class Script:
    def __init__(self) -> None:
        self._calls: list[Callable[[Any], object]] = []
        self.is_in_a_call = False

    def __len__(self) -> int:
        return len(self._calls)

    def note(self, call: Callable[[Any], object]) -> None:
        self._calls.append(call)

    def play(self, rehearsal: object) -> None:
        for call in self._calls:
            call(rehearsal)


class _Scripted(Protocol):
    _script: Script


_Rehearsal = TypeVar("_Rehearsal", bound=_Scripted)


def repeatable(
    method: Callable[Concatenate[_Rehearsal, _Arguments], _Answer],
) -> Callable[Concatenate[_Rehearsal, _Arguments], _Answer]:
    """Marks a method of `Rehearsal` whose calls belong to its script."""

    @wraps(method)
    def noted(rehearsal: _Rehearsal, /, *values: _Arguments.args, **named: _Arguments.kwargs) -> _Answer:
        script = rehearsal._script
        is_outermost, script.is_in_a_call = not script.is_in_a_call, True
        try:
            answer = method(rehearsal, *values, **named)
        finally:
            script.is_in_a_call = not is_outermost
        if is_outermost:
            script.note(lambda other: method(other, *values, **named))
        return answer

    return noted
