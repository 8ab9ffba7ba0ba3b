"""Claims about findings."""

import pytest

from kube_rehearsal import EngineError, Finding, Rehearsal, Result

from .phrases import (
    NAMES,
    WORKLOAD,
    findings_of,
    judged,
    mentions,
    phrase,
    require,
    require_real_traffic,
    told,
)

_EFFECTS = {
    "blocks the drain": "blocked",
    "has an outage": "outage",
    "is stranded": "stranded",
    "loses data": "data-loss",
    "drops requests": "dropped-requests",
}


@pytest.fixture
def expected_findings() -> set[Finding]:
    """The findings that an earlier step has accounted for. One that has got worse since is another."""
    return set()


@phrase(
    "Then",
    rf"the rehearsal finds that {WORKLOAD} (?P<what>{'|'.join(_EFFECTS)})(?:, naming {NAMES})?",
    'the rehearsal finds that "orders" blocks the drain, naming "orders-budget"',
    'the rehearsal finds that "web" has an outage',
    'the rehearsal finds that "database" is stranded, naming "us-west-2a"',
    'the rehearsal finds that "queue" loses data',
    'the rehearsal finds that "web" drops requests, naming "SIGTERM"',
)
def finds(
    rehearsal: Rehearsal, expected_findings: set[Finding], workload: str, what: str, names: list[str]
) -> None:
    """A finding is expected. With "naming", its cause must contain those words."""
    result, effect = judged(rehearsal), _EFFECTS[what]
    if effect == "dropped-requests":
        require_real_traffic(result)
    # A finding may carry the name of an owner that is no workload itself.
    is_reported = any(each.workload == workload for each in result.findings)
    name = workload if is_reported else rehearsal.workload(workload).reported_as
    found = [each for each in result.findings if (each.effect, each.workload) == (effect, name)]
    if effect == "dropped-requests" and not found:
        _require_no_doubt(result, "stalled")
    require(found, f"there is no {effect} finding for {name}{findings_of(result)}")
    causes = " ".join(each.cause for each in found)
    for words in names:
        require(mentions(causes, words), f'the cause does not name "{words}": {causes}')
    expected_findings.update(found)


@phrase("Then", "nothing else was disrupted", "nothing else was disrupted")
def nothing_else(rehearsal: Rehearsal, expected_findings: set[Finding]) -> None:
    """Every finding was expected, or allowed for by an "at most" or a "longer than", in an earlier step."""
    result = judged(rehearsal)
    others = [each for each in result.findings if each not in expected_findings]
    require(not others, f"there are findings that no step expects:{told(others)}")
    _require_no_doubt(result, "untried", "stalled")


@phrase(
    "Then",
    "the upgrade is (?P<verdict>safe|disruptive|blocked)",
    "the upgrade is safe",
    "the upgrade is disruptive",
    "the upgrade is blocked",
)
def verdict_is(rehearsal: Rehearsal, verdict: str) -> None:
    """The verdict: safe, disruptive or blocked."""
    result = judged(rehearsal)
    if result.verdict == "unknown":
        raise EngineError(result.headline)
    require(result.verdict == verdict, f"the upgrade is {result.verdict}{findings_of(result)}")


def _require_no_doubt(result: Result, *kinds: str) -> None:
    if doubts := [each.message for each in result.warnings if each.kind in kinds]:
        raise EngineError(f"This could not be judged: {doubts[0]}.")
