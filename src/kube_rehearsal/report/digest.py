"""Warnings ranked and grouped, so that any number of them fits on a page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.model.outcomes import OUTCOMES
from kube_rehearsal.model.result import RehearsalWarning
from kube_rehearsal.model.wording import count, listing

_RANKS = {kind: at for at, kind in enumerate(OUTCOMES)}

# The workloads that each message is about.
_Messages = dict[str, list[str]]


def digest(warnings: Sequence[RehearsalWarning], most: int) -> list[str]:
    """At most `most` lines. Every kind gets one before any gets a second."""
    kinds: dict[str, _Messages] = defaultdict(lambda: defaultdict(list))
    for each in sorted(warnings, key=lambda each: _RANKS.get(each.kind, len(_RANKS))):
        kinds[each.kind][each.message] += [each.workload] if each.workload else []
    shown = list(kinds) if len(kinds) <= most else list(kinds)[: most - 1]
    turns = sorted((turn, at) for at, kind in enumerate(shown) for turn in range(len(kinds[kind])))
    granted = [at for _, at in turns[: most - (len(shown) < len(kinds))]]
    lines = [line for at, kind in enumerate(shown) for line in _lines(kinds[kind], granted.count(at))]
    if rest := [each.kind for each in warnings if each.kind not in shown]:
        lines.append(f"result.json has {count(len(rest), 'more warning')}: {listing(rest, most=len(rest))}.")
    return lines


def _lines(messages: _Messages, room: int) -> Iterator[str]:
    told, untold = list(messages.items())[:room], list(messages.values())[room:]
    for at, (message, workloads) in enumerate(told, 1):
        is_named = not workloads or (len(workloads) == 1 and workloads[0] in message)
        line = message if is_named else f"{listing(workloads, most=4)}: {message}"
        if untold and at == room:
            others = listing((each for names in untold for each in names), most=4)
            number = sum(len(names) or 1 for names in untold)
            line += f" (result.json has {number} more like this{f', for {others}' if others else ''}.)"
        yield line
