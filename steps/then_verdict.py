"""Claims about findings."""

import pytest

from kube_rehearsal import EngineError, Finding, InputError, Rehearsal, Result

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
    "loses its quorum": "quorum-loss",
    "has a split brain": "split-brain",
    "stops the upgrade": "blocked",
    "uses a removed API": "removed-api",
}
_CONTROL_PLANE = {"API": "kube-system/kube-apiserver", "etcd": "kube-system/etcd"}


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
    'the rehearsal finds that "etcd" loses its quorum',
    'the rehearsal finds that "workers-1" has a split brain, naming "two writers"',
    'the rehearsal finds that "etcd" stops the upgrade, naming "member 3"',
    'the rehearsal finds that "flowschema/batch" uses a removed API, naming "v1beta3"',
)
def finds(
    rehearsal: Rehearsal, expected_findings: set[Finding], workload: str, what: str, names: list[str]
) -> None:
    """A finding is expected. With "naming", its cause must contain those words.
    "API", "etcd" and a node's name can stand in place of a workload. Name a removed API's user in full."""
    result, effect = judged(rehearsal), _EFFECTS[what]
    if effect == "dropped-requests":
        require_real_traffic(result)
    # What uses an API need be no workload.
    name = workload if effect == "removed-api" else _name_in_findings(rehearsal, result, workload)
    effect = "api-outage" if (name, effect) == (_CONTROL_PLANE["API"], "outage") else effect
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
    "the (?:upgrade|loss) is (?P<verdict>safe|disruptive|blocked)",
    "the upgrade is safe",
    "the upgrade is disruptive",
    "the upgrade is blocked",
    "the loss is safe",
)
def verdict_is(rehearsal: Rehearsal, verdict: str) -> None:
    """The verdict: safe, disruptive or blocked."""
    result = judged(rehearsal)
    if result.verdict == "unknown":
        raise EngineError(result.headline)
    require(result.verdict == verdict, f"the upgrade is {result.verdict}{findings_of(result)}")


def _name_in_findings(rehearsal: Rehearsal, result: Result, name: str) -> str:
    """A finding may be about an owner, a node or the control plane, and none of these is a workload."""
    reported = {each.workload for each in result.findings}
    if found := next((each for each in (name, f"node/{name}") if each in reported), None):
        return found
    try:
        return rehearsal.workload(name).reported_as
    except InputError:
        if name in _CONTROL_PLANE:
            return _CONTROL_PLANE[name]
        if name.startswith("member ") or any(each.name == name for each in rehearsal.nodes()):
            return f"node/{name}"
        raise


def _require_no_doubt(result: Result, *kinds: str) -> None:
    if doubts := [each.message for each in result.warnings if each.kind in kinds]:
        raise EngineError(f"This could not be judged: {doubts[0]}.")
