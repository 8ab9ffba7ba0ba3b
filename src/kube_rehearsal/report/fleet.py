"""The records of several clusters, and the one table that tells of them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kube_rehearsal.history.record import RunRecord
from kube_rehearsal.model.result import GateOutcome, Verdict
from kube_rehearsal.model.wording import count, duration, listing
from kube_rehearsal.report.decisions import (
    gate_outcome_of,
    is_new,
    named,
    strict_failures,
    was_measured,
    why_unknown,
)
from kube_rehearsal.report.questions import grouped, unaccepted

FLEET_FORMAT = 1
FLEET_TITLE = "Upgrades of the fleet"
FLEET_HEADINGS = ("Cluster", "Verdict", "Gate", "Upgrade", "Duration", "What needs a decision")
_WORST_FIRST = (GateOutcome.UNKNOWN, GateOutcome.FAILED, GateOutcome.PASSED)
_TOLD = {
    GateOutcome.UNKNOWN: "could not be judged",
    GateOutcome.FAILED: "failed",
    GateOutcome.PASSED: "passed",
}


@dataclass(frozen=True)
class FleetRecord:
    # By name, in the order of the settings. Without a fleet there is one, and its name is empty.
    clusters: Mapping[str, RunRecord]
    # Those whose input was bad. Their verdict is unknown.
    refused: tuple[str, ...] = ()
    # Sentences on the shared entries that need looking after.
    notes: tuple[str, ...] = ()
    # It leads to the cluster that --keep has left up.
    kept_kubeconfig: Path | None = None

    @property
    def title(self) -> str:
        return self.clusters[""].title if "" in self.clusters else FLEET_TITLE

    @property
    def worst_first(self) -> list[str]:
        return sorted(self.clusters, key=lambda name: _WORST_FIRST.index(self._passage(name)))

    @property
    def outcome(self) -> GateOutcome:
        return self._passage(self.worst_first[0])

    @property
    def headline(self) -> str:
        tally = Counter(map(self._passage, self.worst_first))
        told = listing(f"{number} {_TOLD[passage]}" for passage, number in tally.items())
        return f"Of {count(len(self.clusters), 'cluster')}, {told}."

    @property
    def open_questions(self) -> list[str]:
        """A sentence for each group of those that nobody has accepted."""
        return [
            f"{name}: {group.sentence()}"
            for name in self.worst_first
            for group in grouped(unaccepted(self.clusters[name].result.open_questions))
        ]

    def cells(self, name: str) -> list[str]:
        result = self.clusters[name].result
        hop = " to ".join(result.upgrade[key] for key in ("from", "to") if key in result.upgrade)
        # A blocked upgrade does not end, so it must not look like a quick one.
        measured = duration(result.duration_seconds) if was_measured(result) else ""
        takes = "does not finish" if result.verdict is Verdict.BLOCKED else measured
        return [name, result.verdict, self._passage(name), hop, takes, self._to_decide(name)]

    def as_json(self, folder: str) -> dict[str, Any]:
        rows = [
            {
                "name": name,
                "verdict": each.result.verdict,
                "outcome": self._passage(name),
                "bad_input": name in self.refused,
                "headline": each.result.headline,
                "result": f"{folder}/{name}/result.json",
            }
            for name, each in self.clusters.items()
        ]
        told = {"outcome": self.outcome, "headline": self.headline}
        return {"format": FLEET_FORMAT, **told, "clusters": rows, "notes": self.notes}

    def _passage(self, name: str) -> GateOutcome:
        return gate_outcome_of(self.clusters[name].result)

    def _to_decide(self, name: str) -> str:
        result = self.clusters[name].result
        if self._passage(name) is GateOutcome.UNKNOWN:
            return why_unknown(result)
        new = [named(each) for each in result.findings if is_new(each)]
        new += (f"warning {each.kind}" for each in strict_failures(result))
        excused = sum(not is_new(each) for each in result.findings)
        asked = len(unaccepted(result.open_questions))
        accepted = len(result.open_questions) - asked
        to_decide = (listing(new, most=3), count(asked, "open question") if asked else "")
        decided = (
            f"{count(excused, 'finding')} accepted, known or tolerated" if excused else "",
            f"{count(accepted, 'open question')} accepted" if accepted else "",
        )
        besides = "; ".join(filter(None, decided))
        return ("; ".join(filter(None, to_decide)) or "nothing") + (f" ({besides})" if besides else "")
