"""The records of several clusters, and the one table that tells of them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kube_rehearsal.model.result import Passage, Verdict
from kube_rehearsal.model.wording import count, duration, listing
from kube_rehearsal.report.decisions import is_new, named, passage_of, strict_failures, why_unknown
from kube_rehearsal.report.record import Record

FLEET_FORMAT = 1
FLEET_TITLE = "Upgrades of the fleet"
FLEET_HEADINGS = ("Cluster", "Verdict", "Gate", "Upgrade", "Duration", "What needs a decision")
_WORST_FIRST = (Passage.UNKNOWN, Passage.FAILED, Passage.PASSED)
_TOLD = {Passage.UNKNOWN: "could not be judged", Passage.FAILED: "failed", Passage.PASSED: "passed"}


@dataclass(frozen=True)
class FleetRecord:
    # By name, in the order of the settings.
    clusters: Mapping[str, Record]
    # Those whose input was bad. Their verdict is unknown.
    refused: tuple[str, ...] = ()
    # Sentences on the shared entries that need looking after.
    notes: tuple[str, ...] = ()

    @property
    def worst_first(self) -> list[str]:
        return sorted(self.clusters, key=lambda name: _WORST_FIRST.index(self._passage(name)))

    @property
    def outcome(self) -> Passage:
        return self._passage(self.worst_first[0])

    @property
    def headline(self) -> str:
        tally = Counter(map(self._passage, self.worst_first))
        told = listing(f"{number} {_TOLD[passage]}" for passage, number in tally.items())
        return f"Of {count(len(self.clusters), 'cluster')}, {told}."

    def cells(self, name: str) -> list[str]:
        result = self.clusters[name].result
        hop = " to ".join(result.upgrade[key] for key in ("from", "to") if key in result.upgrade)
        # A blocked upgrade does not end, so it must not look like a quick one.
        takes = {Verdict.BLOCKED: "does not finish", Verdict.UNKNOWN: ""}.get(
            result.verdict, duration(result.duration_seconds)
        )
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

    def _passage(self, name: str) -> Passage:
        return passage_of(self.clusters[name].result)

    def _to_decide(self, name: str) -> str:
        result = self.clusters[name].result
        if self._passage(name) is Passage.UNKNOWN:
            return why_unknown(result)
        new = [named(each) for each in result.findings if is_new(each)]
        new += (f"warning {each.kind}" for each in strict_failures(result))
        excused = sum(not is_new(each) for each in result.findings)
        besides = f" ({count(excused, 'finding')} accepted, known or tolerated)" if excused else ""
        return (listing(new, most=3) if new else "nothing") + besides
