"""Claims about findings."""

import pytest

from kube_rehearsal import Rehearsal

from .phrases import NAMES, WORKLOAD, findings_of, judged, phrase, require, told

_EFFECTS = {
    "blocks the drain": "blocked",
    "has an outage": "outage",
    "is stranded": "stranded",
    "loses data": "data-loss",
}


@pytest.fixture
def expected_findings() -> set[tuple[str, str]]:
    """The effect and workload of each finding that an earlier step has accounted for."""
    return set()


@phrase(
    "Then",
    rf"the rehearsal finds that {WORKLOAD} (?P<what>{'|'.join(_EFFECTS)})(?:, naming {NAMES})?",
    'the rehearsal finds that "orders" blocks the drain, naming "orders-budget"',
    'the rehearsal finds that "web" has an outage',
    'the rehearsal finds that "database" is stranded, naming "us-west-2a"',
    'the rehearsal finds that "queue" loses data',
)
def finds(
    rehearsal: Rehearsal, expected_findings: set[tuple[str, str]], workload: str, what: str, names: list[str]
) -> None:
    """A finding is expected. With "naming", its cause must contain those words."""
    result, effect, name = judged(rehearsal), _EFFECTS[what], rehearsal.workload(workload).reported_as
    causes = " ".join(
        each.cause for each in result.findings if (each.effect, each.workload) == (effect, name)
    )
    require(causes, f"there is no {effect} finding for {name}{findings_of(result)}")
    for word in names:
        require(word in causes, f'the cause does not name "{word}": {causes}')
    expected_findings.add((effect, name))


@phrase("Then", "nothing (?:else )?was disrupted", "nothing else was disrupted")
def nothing_else(rehearsal: Rehearsal, expected_findings: set[tuple[str, str]]) -> None:
    """Every finding was expected, or allowed for by "was down for at most", in an earlier step."""
    others = [
        each for each in judged(rehearsal).findings if (each.effect, each.workload) not in expected_findings
    ]
    require(not others, f"there are findings that no step expects:{told(others)}")


@phrase(
    "Then",
    "the upgrade is (?P<verdict>safe|disruptive|blocked)",
    "the upgrade is safe",
    "the upgrade is blocked",
)
def verdict_is(rehearsal: Rehearsal, verdict: str) -> None:
    """The verdict: safe, disruptive or blocked."""
    result = judged(rehearsal)
    require(result.verdict == verdict, f"the upgrade is {result.verdict}{findings_of(result)}")
