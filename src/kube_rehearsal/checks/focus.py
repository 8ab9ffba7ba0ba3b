"""Limits a result to the workloads that --focus named, and says what was cut.

A rehearsal of part of a cluster must never read as a verdict on the whole of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.model.events import Focused
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.result import Focus, Result
from kube_rehearsal.model.wording import count, listing


def within_focus(remarks: Sequence[Remark], focused: Focused | None) -> list[Remark]:
    """Drop the remarks about what was cut, and put the lines that describe the cut first."""
    if focused is None:
        return list(remarks)
    cut = set(focused.cut_names)
    kept = (each for each in remarks if isinstance(each, str) or each.workload not in cut)
    return [*_what_was_cut(focused.focus), *kept]


def with_its_focus(result: Result, focus: Focus | None) -> Result:
    """Begin the headline with the workloads that it holds for, and end it with how much was cut."""
    if focus is None:
        return result
    verdict = result.headline[:1].lower() + result.headline[1:]
    cut = f"{count(len(focus.cut_workloads), 'workload')} and {count(len(focus.cut_nodes), 'node')}"
    return replace(
        result,
        focus=focus,
        headline=f"For {listing(focus.workloads, 4)} only: {verdict} The focus cut {cut}.",
    )


def _what_was_cut(focus: Focus) -> Iterator[str]:
    workloads, nodes = focus.cut_workloads, focus.cut_nodes
    if workloads:
        yield (
            f"{count(len(workloads), 'workload')} outside the focus: {listing(workloads)}. The room and "
            "quota that their pods take stayed taken, but those pods did not move, hold up a drain or "
            "preempt others."
        )
    if nodes:
        yield (
            f"{len(nodes)} of {count(len(nodes) + len(focus.nodes), 'node')}, which the focus does not need: "
            f"{listing(nodes, 4)}. So the upgrade's duration, the addresses that it needs and how often a "
            "pod moves are not those of the whole cluster."
        )
    for name, why in focus.also_kept.items():
        yield f"The focus kept {name} too, because {why}."
