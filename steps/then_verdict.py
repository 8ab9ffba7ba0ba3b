"""Defines the Then steps about findings, open questions and the verdict."""

from fnmatch import fnmatchcase

import pytest

from kube_rehearsal import EngineError, Finding, InputError, Rehearsal, Result

from .phrases import (
    NAMES,
    WORKLOAD,
    describe_findings,
    describe_questions,
    findings_of,
    judged,
    mentions,
    phrase,
    require,
    require_no_open_question,
    require_real_traffic,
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
    "is a Job that fails": "job-failed",
    "is an unsupported add-on": "unsupported-addon",
}
_CONTROL_PLANE = {"API": "kube-system/kube-apiserver", "etcd": "kube-system/etcd"}


@pytest.fixture
def expected_findings() -> set[Finding]:
    """Collect the findings that earlier steps have accounted for. One that got worse counts as new."""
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
    'the rehearsal finds that "backup" is a Job that fails',
    'the rehearsal finds that "cert-manager" is an unsupported add-on, naming "1.34"',
)
def finds(
    rehearsal: Rehearsal, expected_findings: set[Finding], workload: str, what: str, names: list[str]
) -> None:
    """A finding is expected. With "naming", its cause must contain those words.
    "API", "etcd", "cluster" and the name of a node or a node group can stand in place of a workload."""
    result, effect = judged(rehearsal), _EFFECTS[what]
    if effect == "dropped-requests":
        require_real_traffic(result)
    name = _name_in_findings(rehearsal, result, workload, effect)
    effect = "api-outage" if (name, effect) == (_CONTROL_PLANE["API"], "outage") else effect
    found = [each for each in result.findings if (each.effect, each.workload) == (effect, name)]
    if effect == "dropped-requests" and not found:
        _require_no_warning(result, "stalled")
    require(found, f"there is no {effect} finding for {name}{findings_of(result)}")
    causes = " ".join(each.cause for each in found)
    for words in names:
        require(mentions(causes, words), f'the cause does not name "{words}": {causes}')
    expected_findings.update(found)


@phrase(
    "Then",
    rf'the question "(?P<kind>[^"]+)" is open for {WORKLOAD}',
    'the question "finalizer" is open for "shop/uploads"',
)
def question_is_open(rehearsal: Rehearsal, kind: str, workload: str) -> None:
    """An open question is expected, and accepted from here on. The workload may be a pattern. The verdict
    stays unknown, so end with "nothing else was disrupted"."""
    reason = f'the scenario expects it for "{workload}".'
    rehearsal.accept_question(kind, workload, reason)
    result = judged(rehearsal)
    found = [
        each for each in result.open_questions if each.kind == kind and _is_named(each.workload, workload)
    ]
    require(
        found, f"there is no open question {kind} for {workload}{describe_questions(result.open_questions)}"
    )


@phrase("Then", "nothing else was disrupted")
def nothing_else(rehearsal: Rehearsal, expected_findings: set[Finding]) -> None:
    """An earlier step expected every finding and every open question, or allowed for the finding with an "at
    most" or a "longer than".
    """
    result = judged(rehearsal)
    others = [each for each in result.findings if each not in expected_findings]
    require(not others, f"there are findings that no step expects:{describe_findings(others)}")
    _require_no_warning(result, "untried", "stalled")
    require_no_open_question(result)


@phrase(
    "Then",
    "the (?:upgrade|loss) is (?P<verdict>safe|disruptive|blocked)",
    "the upgrade is safe",
    "the upgrade is disruptive",
    "the upgrade is blocked",
    "the loss is safe",
)
def verdict_is(rehearsal: Rehearsal, verdict: str) -> None:
    """Checks the verdict. After `the cluster is upgraded`, that is the verdict in the worst order."""
    judged(rehearsal)
    result = rehearsal.worst_result()
    if result.verdict == "unknown":
        raise EngineError(result.headline + describe_questions(result.open_questions))
    require(result.verdict == verdict, f"the upgrade is {result.verdict}{findings_of(result)}")


def _is_named(subject: str, pattern: str) -> bool:
    return any(fnmatchcase(each, pattern) for each in (subject, subject.rpartition("/")[2]))


def _name_in_findings(rehearsal: Rehearsal, result: Result, name: str, effect: str) -> str:
    """Return the name that findings use for a workload, its owner, a node, a node group, the API or etcd."""
    reported = {each.workload for each in result.findings if each.effect == effect}
    if found := next(
        (each for each in (name, f"node/{name}", f"nodegroup/{name}") if each in reported), None
    ):
        return found
    try:
        return rehearsal.workload(name).reported_as
    except InputError:
        if name in _CONTROL_PLANE:
            return _CONTROL_PLANE[name]
        # An object in a removed API, a pinned add-on or a Job that has ended need have no pod.
        if len(short := [each for each in reported if each.rpartition("/")[2] == name]) == 1:
            return short[0]
        is_known = name == "cluster" or any(each.workload == name for each in result.findings)
        if is_known or effect in ("removed-api", "unsupported-addon") or name.startswith("nodegroup/"):
            return name
        if name.startswith("member ") or any(each.name == name for each in rehearsal.nodes()):
            return f"node/{name}"
        if any(each.group == name for each in rehearsal.nodes()):
            return f"nodegroup/{name}"
        raise


def _require_no_warning(result: Result, *kinds: str) -> None:
    if messages := [each.message for each in result.warnings if each.kind in kinds]:
        raise EngineError(f"This could not be judged: {messages[0]}.")
