"""Holds the results of a command's clusters, and words the table that compares them.

The terminal, summary.md and report.html all show this table, with the worst cluster first.
`FleetRecord.as_json` gives the content of fleet.json.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kube_rehearsal.history.record import RunRecord
from kube_rehearsal.model.result import GateOutcome, Verdict
from kube_rehearsal.model.wording import count, duration, listing
from kube_rehearsal.report import wording
from kube_rehearsal.report.grouping import grouped, unaccepted

FLEET_FORMAT = 1
FLEET_TITLE = "Upgrades of the fleet"
FLEET_HEADINGS = ("Cluster", "Verdict", "Gate", "Upgrade", "Duration", "What needs a decision")
_WORST_FIRST = (GateOutcome.UNKNOWN, GateOutcome.FAILED, GateOutcome.PASSED)
_OUTCOME_WORDS = {
    GateOutcome.UNKNOWN: "could not be judged",
    GateOutcome.FAILED: "failed",
    GateOutcome.PASSED: "passed",
}


@dataclass(frozen=True)
class FleetRecord:
    """The records of all the clusters of one command. A single cluster is a fleet of one."""

    # They are keyed by name, in the order of rehearsal.toml. A single cluster has the name "".
    clusters: Mapping[str, RunRecord]
    # These clusters had bad input, so their verdict is unknown.
    refused: tuple[str, ...] = ()
    # Each of these sentences names an entry of rehearsal.toml that the clusters share, and that none uses.
    notes: tuple[str, ...] = ()
    # This is the kubeconfig of the cluster that --keep has left running.
    kept_kubeconfig: Path | None = None

    @property
    def title(self) -> str:
        return self.clusters[""].title if "" in self.clusters else FLEET_TITLE

    @property
    def worst_first(self) -> list[str]:
        return sorted(self.clusters, key=lambda name: _WORST_FIRST.index(self._outcome_of(name)))

    @property
    def outcome(self) -> GateOutcome:
        return self._outcome_of(self.worst_first[0])

    @property
    def headline(self) -> str:
        tally = Counter(map(self._outcome_of, self.worst_first))
        counts = listing(f"{number} {_OUTCOME_WORDS[outcome]}" for outcome, number in tally.items())
        in_part = [name for name, each in self.clusters.items() if each.result.focus]
        caveat = f" Of {listing(in_part)}, only the workloads in focus were rehearsed." if in_part else ""
        return f"Of {count(len(self.clusters), 'cluster')}, {counts}.{caveat}"

    @property
    def open_questions(self) -> list[str]:
        """Return a sentence for each group of open questions that nobody has accepted."""
        return [
            f"{name}: {group.sentence()}"
            for name in self.worst_first
            for group in grouped(unaccepted(self.clusters[name].result.open_questions))
        ]

    def cells(self, name: str) -> list[str]:
        """Return one cluster's row of the table, in the order of `FLEET_HEADINGS`."""
        result = self.clusters[name].result
        versions = " to ".join(result.upgrade[key] for key in ("from", "to") if key in result.upgrade)
        # A blocked upgrade does not end, so it must not look like a quick one.
        measured = duration(result.duration_seconds) if wording.was_measured(result) else ""
        takes = "does not finish" if result.verdict is Verdict.BLOCKED else measured
        return [name, result.verdict, self._outcome_of(name), versions, takes, self._to_decide(name)]

    def as_json(self, folder: str) -> dict[str, Any]:
        rows = [
            {
                "name": name,
                "verdict": each.result.verdict,
                "outcome": self._outcome_of(name),
                "bad_input": name in self.refused,
                "headline": each.result.headline,
                "result": f"{folder}/{name}/result.json",
            }
            for name, each in self.clusters.items()
        ]
        overall = {"outcome": self.outcome, "headline": self.headline}
        return {"format": FLEET_FORMAT, **overall, "clusters": rows, "notes": self.notes}

    def _outcome_of(self, name: str) -> GateOutcome:
        return wording.gate_outcome_of(self.clusters[name].result)

    def _to_decide(self, name: str) -> str:
        result = self.clusters[name].result
        if self._outcome_of(name) is GateOutcome.UNKNOWN:
            return wording.why_unknown(result)
        new = [wording.named(each) for each in result.findings if wording.is_new(each)]
        new += (f"warning {each.kind}" for each in wording.strict_failures(result))
        excused = sum(not wording.is_new(each) for each in result.findings)
        asked = len(unaccepted(result.open_questions))
        accepted = len(result.open_questions) - asked
        to_decide = (listing(new, most=3), count(asked, "open question") if asked else "")
        decided = (
            f"{count(excused, 'finding')} accepted, known or tolerated" if excused else "",
            f"{count(accepted, 'open question')} accepted" if accepted else "",
        )
        besides = "; ".join(filter(None, decided))
        return ("; ".join(filter(None, to_decide)) or "nothing") + (f" ({besides})" if besides else "")
