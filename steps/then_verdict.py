"""Defines the Then steps about findings, open questions, warnings and the verdict."""

from dataclasses import replace
from fnmatch import fnmatchcase

import pytest

from kube_rehearsal import EngineError, Finding, InputError, Rehearsal, RehearsalSoFar, Result, Workloads

from .phrases import (
    EVERY_CHANGE,
    NAMES,
    WORKLOAD,
    Selection,
    describe_findings,
    describe_questions,
    findings_of,
    is_one_name,
    judged,
    mentions,
    phrase,
    require,
    require_despite_lost_pods,
    require_no_open_question,
    require_no_warning,
    require_real_traffic,
    unanswerable,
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
_PLURALS = {
    "block the drain": "blocked",
    "have an outage": "outage",
    "are stranded": "stranded",
    "lose data": "data-loss",
    "drop requests": "dropped-requests",
    "lose their quorum": "quorum-loss",
}
OUTSIDE = rf"outside (?:{NAMES}|(?!\"){WORKLOAD})"
_CONTROL_PLANE = {"API": "kube-system/kube-apiserver", "etcd": "kube-system/etcd"}


@pytest.fixture
def expected_findings() -> set[Finding]:
    """Collect the findings that earlier steps have accounted for. One that got worse counts as new."""
    return set()


@phrase(
    "Then",
    rf"the rehearsal finds that {WORKLOAD} (?P<what>{'|'.join(_EFFECTS | _PLURALS)})(?:, naming {NAMES})?",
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
    rehearsal: Rehearsal, expected_findings: set[Finding], workload: Selection, what: str, names: list[str]
) -> None:
    """A finding is expected. With "naming", its cause must contain those words.
    "API", "etcd", "cluster" and the name of a node or a node group can stand in place of a workload."""
    effect = (_EFFECTS | _PLURALS)[what]
    result = judged(rehearsal, "etcd" if workload == "etcd" else effect)
    if effect == "dropped-requests":
        require_real_traffic(result)
    if is_one_name(workload):
        subjects = [_name_in_findings(rehearsal, result, workload, effect)]
    else:
        subjects = [each.reported_as for each in rehearsal.workloads(workload)]
    for name in subjects:
        expected_findings.update(_expected(result, name, effect, names))


def _expected(result: Result, name: str, effect: str, names: list[str]) -> list[Finding]:
    effect = "api-outage" if (name, effect) == (_CONTROL_PLANE["API"], "outage") else effect
    found = [each for each in result.findings if (each.effect, each.workload) == (effect, name)]
    if effect == "dropped-requests" and not found:
        require_no_warning(result, "stalled")
        if result.watch and not result.traffic:
            raise unanswerable(result, "it had no --probe")
    if not found:
        require_no_warning(result, "unseen")
    require(found, f"there is no {effect} finding for {name}{findings_of(result)}")
    causes = " ".join(each.cause for each in found)
    for words in names:
        require(mentions(causes, words), f'the cause does not name "{words}": {causes}')
    return found


@phrase(
    "Then",
    rf'the question "(?P<kind>[^"]+)" is open for {WORKLOAD}',
    'the question "finalizer" is open for "shop/uploads"',
)
def question_is_open(rehearsal: Rehearsal, kind: str, workload: Selection) -> None:
    """An open question is expected, and accepted from here on. The workload may be a pattern. The verdict
    stays unknown, so end with "nothing else was disrupted"."""
    patterns = _patterns(rehearsal, workload)
    for pattern in patterns:
        rehearsal.accept_question(kind, pattern, f'the scenario expects it for "{pattern}".')
    result = judged(rehearsal)
    questions = result.open_questions
    # A question about a rehearsal's input does not arise in the real upgrade.
    is_moot = result.watch and not any(each.kind == kind for each in questions)
    require(
        is_moot or any(each.kind == kind and _is_named(each.workload, *patterns) for each in questions),
        f"there is no open question {kind} for {', '.join(patterns)}{describe_questions(questions)}",
    )


@phrase(
    "Then",
    rf'there is (?P<bound>a|no) warning "(?P<kind>[^"]+)"(?: for {WORKLOAD})?',
    'there is no warning "no-prestop"',
    'there is no warning "no-budget" for "shop/*"',
    'there is a warning "no-readiness-probe" for "web"',
)
def there_is_a_warning(rehearsal: Rehearsal, bound: str, kind: str, workload: Selection | None) -> None:
    """Checks for warnings of that kind. Most are given only for workloads whose pods have had to move."""
    found = rehearsal.warnings(kind)
    result = judged(rehearsal)
    if workload is not None:
        named = _subjects(rehearsal, workload)
        found = [each for each in found if each.workload in named]
    if bound == "a":
        require(found, f"there is no warning {kind}")
    else:
        require(
            not found, "\n".join(f"{kind} {each.workload or 'cluster'}: {each.message}" for each in found)
        )
        if result.watch and kind == "lost-over-half":
            for seen in rehearsal.workloads(workload or Workloads()):
                fewest, most = seen.lowest_unseen or (0, 0)
                require_despite_lost_pods(fewest * 2 >= most, seen)
        elif kind in ("forced", "drain-held", "api-down"):
            judged(rehearsal, EVERY_CHANGE)


@phrase("Then", "no add-on is unsupported")
def no_addon_is_unsupported(rehearsal: Rehearsal) -> None:
    """No release in the table of add-ons lacks support for the target version, or for one that it ran on. It
    cannot be judged if a step has taken an add-on to a release that the table does not have.
    """
    result = judged(rehearsal, "unsupported-addon")
    if "to" not in result.upgrade:
        raise InputError("add-ons are judged on the versions of an upgrade, so put this step after one")
    found = [each for each in result.findings if each.effect == "unsupported-addon"]
    # It is only a warning if the version does not change, or if no later release is known to fit.
    warned = [
        f"\n{each.kind} {each.workload}: {each.message}"
        for each in result.warnings
        if each.kind.startswith("addon-") and " supports Kubernetes " in each.message
    ]
    require(
        not (found or warned), f"there are unsupported add-ons:{describe_findings(found)}{''.join(warned)}"
    )
    for each in result.warnings:
        if each.kind == "addon-untested" and "is not in the table" in each.message:
            raise EngineError(f"This could not be judged: {each.message}")


@phrase(
    "Then",
    rf"nothing {OUTSIDE} was disrupted",
    'nothing outside "dev" and "stage" was disrupted',
    'nothing outside the workloads labelled "tier=batch" was disrupted',
)
def nothing_outside(
    rehearsal: Rehearsal, expected_findings: set[Finding], names: list[str], workload: Selection | None
) -> None:
    """As `nothing else was disrupted`, but allows for all that happens to these, except that they block the
    upgrade. A name is that of a namespace, or else a workload's name or a pattern. The control plane is
    always outside. After `the cluster is upgraded`, it must hold in the worst order too.
    """
    check_outside(rehearsal, expected_findings, names, workload)
    # What earlier steps expected of this run is no news in another order.
    seen = {each.identity for each in rehearsal.result().findings}
    worst = rehearsal.worst_result()
    expected = {each for each in worst.findings if each.identity in seen}
    check_outside(rehearsal, expected, names, workload, worst)


def check_outside(
    rehearsal: RehearsalSoFar,
    expected_findings: set[Finding],
    names: list[str],
    workload: Selection | None,
    worst: Result | None = None,
) -> None:
    result, everything = worst or judged(rehearsal), rehearsal.workloads()
    namespaces = {each.name.partition("/")[0] for each in everything}
    selections = [Workloads(namespace=each) if each in namespaces else each for each in names]
    inside = {seen for each in selections or [workload or ""] for seen in rehearsal.workloads(each)}
    # Workloads under one owner, or of different kinds, may share a name in findings. All must be inside.
    shared = {each.reported_as for each in everything if each not in inside}
    subjects = {name for each in inside for name in (each.name, each.reported_as)} - shared

    def is_inside(subject: str) -> bool:
        is_named = subject in subjects or subject.rpartition("/")[0] in namespaces.intersection(names)
        return is_named and subject not in _CONTROL_PLANE.values()

    allowed = {each for each in result.findings if is_inside(each.workload) and each.effect != "blocked"}
    others = [each for each in result.findings if each not in allowed and each not in expected_findings]
    blocks = "; a blocker counts wherever it is" * any(is_inside(each.workload) for each in others)
    require(not others, f"there are findings outside them{blocks}:{describe_findings(others)}")
    # It is no matter what may have happened unseen to those inside.
    outside = tuple(it for it in result.warnings if it.kind != "unseen" or not is_inside(it.workload or ""))
    require_no_warning(replace(result, warnings=outside), "untried", "stalled", "unseen")
    require_no_open_question(result)
    expected_findings.update(allowed)


@phrase("Then", "nothing else was disrupted")
def nothing_else(rehearsal: Rehearsal, expected_findings: set[Finding]) -> None:
    """An earlier step expected every finding and every open question, or allowed for the finding with an "at
    most" or a "longer than".
    """
    result = judged(rehearsal)
    others = [each for each in result.findings if each not in expected_findings]
    require(not others, f"there are findings that no step expects:{describe_findings(others)}")
    require_no_warning(result, "untried", "stalled", "unseen")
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


def _patterns(rehearsal: Rehearsal, workload: Selection) -> list[str]:
    """Return the names or patterns for the subjects of open questions, which need not have any pod."""
    if isinstance(workload, str):
        return [workload]
    return sorted(_subjects(rehearsal, workload))


def _subjects(rehearsal: Rehearsal, workload: Selection) -> set[str]:
    """Return the names under which warnings and open questions may speak of these workloads."""
    return {name for each in rehearsal.workloads(workload) for name in (each.name, each.reported_as)}


def _is_named(subject: str, *patterns: str) -> bool:
    return any(fnmatchcase(each, it) for each in (subject, subject.rpartition("/")[2]) for it in patterns)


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
