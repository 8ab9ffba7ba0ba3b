"""Tries remedies for all workloads at once, for a few rounds, and keeps those that pass."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kube_rehearsal.fixes.changes import Options, ProposedFix
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.result import Effect, Finding, OpenQuestion, Result, Unfixed
from kube_rehearsal.model.wording import listing

# Rounds in which something new is tried. Two more may confirm what is left without the failures.
ROUNDS = 6
_MOST_COMBINATIONS = 4
# A group is enlarged by an estimate, and once more if that falls short. Further steps would be guesses.
_MOST_ENLARGEMENTS = 2
_BY_LUCK = "It did not recur, but no change was aimed at it: that may be luck."
_UNSTARTED = "not all of its pods started, as when there is no room for them"
_Identity = tuple[str, ...]
_Chain = tuple[ProposedFix, ...]


@dataclass(frozen=True)
class Outcome:
    result: Result
    options: Callable[[Finding], Sequence[Options]]
    # The workloads that did not start in full.
    unstarted: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Conclusion:
    # Of the rehearsal of exactly these remedies.
    result: Result
    answers: Mapping[ProposedFix, Sequence[Finding]]
    unfixed: Sequence[Unfixed]
    # Findings that only came to light once a drain was no longer blocked, and are still there.
    uncovered: Sequence[Finding]


@dataclass(frozen=True)
class _Case:
    """How far the remedies for one workload have come."""

    # The last that passed, what they left, and where that was seen.
    proved: _Chain
    left: frozenset[_Identity]
    seen_in: Outcome
    # Those of the latest round, and what the last of them were put on top of.
    chain: _Chain = ()
    base: _Chain = ()
    base_seen_in: Outcome | None = None


@dataclass(frozen=True)
class _State:
    outcome: Outcome
    cases: Mapping[str, _Case] = field(default_factory=dict)

    @property
    def remedies(self) -> list[ProposedFix]:
        return list(dict.fromkeys(each for case in self.cases.values() for each in case.chain))


class Search:
    def __init__(
        self,
        first: Outcome,
        rehearse: Callable[[Sequence[ProposedFix]], Outcome],
        find_hidden: Callable[[], Sequence[Finding]],
        is_excused: Callable[[Finding], bool],
    ) -> None:
        """`find_hidden` gives what happens to the unchanged cluster if no drain is blocked."""
        self._first, self._rehearse, self._is_excused = first, rehearse, is_excused
        self._find_hidden, self._hidden = find_hidden, dict[_Identity, Finding]()
        self._has_looked = False
        self._known = {each.identity: each for each in first.result.findings}
        self._tried: set[frozenset[ProposedFix]] = set()
        self._aims: set[tuple[ProposedFix, _Identity]] = set()
        # For each workload: the remedies that failed together, and a sentence that says how.
        self._failures: dict[str, dict[frozenset[ProposedFix], str]] = {}
        self._now = self._passed = _State(first)
        # While the cause of some harm is sought: the remedies that wait for a later round.
        self._deferred: set[ProposedFix] = set()

    def run(self) -> Conclusion:
        for number in range(ROUNDS + 2):
            planned = self._plan(explores=number < ROUNDS)
            if planned.remedies == self._now.remedies:
                break
            if planned.remedies == self._passed.remedies:
                self._now = self._passed
            elif not self._try(planned):
                break
        return self._conclusion()

    def _plan(self, *, explores: bool) -> _State:
        now, cases = self._now, dict(self._now.cases)
        for name in dict.fromkeys((*cases, *(each.workload for each in now.outcome.result.findings))):
            left = frozenset(each.identity for each in _of(now.outcome, name))
            case = cases.get(name) or _Case((), left, now.outcome)
            further = next(self._further(name, case), None) if explores else None
            if further is None or not self._deferred.isdisjoint(further.chain):
                further = replace(case, chain=case.proved, base_seen_in=None)
            if further.chain or name in cases:
                cases[name] = further
        return _State(now.outcome, cases)

    def _further(self, name: str, case: _Case) -> Iterator[_Case]:
        """After a failure: another remedy in its place, or else one more on top of it."""
        starts = [(case.chain, self._now.outcome)]
        if case.chain != case.proved:
            starts = [(case.base, case.base_seen_in or case.seen_in), *starts, (case.proved, case.seen_in)]
        for base, outcome in starts:
            open_findings = (each for each in _of(outcome, name) if not self._is_excused(each))
            causes = []
            for finding in open_findings:
                for options in outcome.options(finding):
                    causes.append(
                        tuple(it for it in options if isinstance(it, ProposedFix) and _may_follow(it, base))
                    )
                    self._aims.update((each, finding.identity) for each in causes[-1])
            combinations = itertools.product(*dict.fromkeys(filter(None, causes)))
            for step in itertools.islice(combinations, _MOST_COMBINATIONS):
                chain = tuple(dict.fromkeys((*base, *step)))
                if step and frozenset(chain) not in self._tried:
                    yield replace(case, chain=chain, base=base, base_seen_in=outcome)

    def _try(self, planned: _State) -> bool:
        """Returns whether there is a way on."""
        try:
            outcome = self._rehearse(planned.remedies)
        except InputError as error:
            return self._blame(planned, f"the patched inputs could not be rehearsed ({error})")
        if doubt := self._doubt(outcome.result):
            unstarted = dict.fromkeys(sorted(outcome.unstarted - self._now.outcome.unstarted), _UNSTARTED)
            questioned = {each.workload: _raised(each) for each in self._new_questions(outcome.result)}
            return self._blame_each(planned, questioned | unstarted) or self._blame(planned, doubt)
        treated = {name for name, case in planned.cases.items() if case.chain}
        self._look_behind_blockers(outcome, treated)
        added = [each for each in outcome.result.findings if self._is_added(each)]
        if elsewhere := [each for each in added if each.workload not in treated]:
            return self._blame(planned, f"it added {_named(elsewhere)}")
        harmed = {each.workload for each in added}
        cases = {
            name: self._judged(name, case, outcome, is_harmed=name in harmed)
            for name, case in planned.cases.items()
        }
        self._now, self._deferred = _State(outcome, cases), set()
        if all(each.chain == each.proved for each in cases.values()):
            self._passed = self._now
        return True

    def _judged(self, name: str, case: _Case, outcome: Outcome, *, is_harmed: bool) -> _Case:
        findings = _of(outcome, name)
        left = frozenset(each.identity for each in findings)
        if not case.chain:
            return _Case((), left, outcome)
        self._tried.add(frozenset(case.chain))
        is_new = case.chain != case.proved
        # What was hidden is not held against a remedy.
        counted = left - (self._hidden.keys() - case.left)
        if not is_harmed and (counted < case.left if is_new else counted <= case.left):
            return _Case(case.chain, left, outcome, case.chain)
        added = list(filter(self._is_added, findings))
        self._note(name, case, f"it added {_named(added)}" if added else "the finding stayed")
        if is_new:
            return case
        known = frozenset(key for key, each in self._known.items() if each.workload == name)
        return _Case((), known, self._first, case.chain)

    def _blame_each(self, planned: _State, harms: Mapping[str, str]) -> bool:
        """Holds what happened to a workload against its own new remedies. Returns whether any had some."""
        cases = {
            name: case for name, case in planned.cases.items() if name in harms and case.chain != case.proved
        }
        for name, case in cases.items():
            self._tried.add(frozenset(case.chain))
            self._note(name, case, harms[name])
            # The cause is found, so the remedies that were waiting get their turn.
            self._deferred = set()
        return bool(cases)

    def _blame(self, planned: _State, harm: str) -> bool:
        """Goes back a round. Of several remedies that may be at fault, half wait their turn."""
        fresh = [each for each in planned.remedies if each not in self._now.remedies]
        suspects = [each for each in fresh if each.is_shared or each.takes_room] or fresh
        if len(suspects) > 1 and (half := self._other_half(planned, suspects)):
            self._deferred |= half
            return True
        self._deferred = set()
        for name, case in planned.cases.items():
            if not set(suspects).isdisjoint(case.chain):
                self._tried.add(frozenset(case.chain))
                self._note(name, case, harm)
        return bool(suspects)

    @staticmethod
    def _other_half(planned: _State, suspects: Sequence[ProposedFix]) -> set[ProposedFix]:
        """One workload's remedies stay together."""
        steps = (frozenset(case.chain).intersection(suspects) for case in planned.cases.values())
        distinct = sorted(dict.fromkeys(filter(None, steps)), key=len)
        middle = (len(distinct) + 1) // 2
        return set[ProposedFix]().union(*distinct[middle:]).difference(*distinct[:middle])

    def _doubt(self, result: Result) -> str | None:
        first = self._first.result
        if errors := result.other_errors:
            return f"its rehearsal could not be judged ({errors[0]})"
        if questions := self._new_questions(result):
            return _raised(questions[0])
        for each in result.warnings:
            if each.kind == "untried" and each not in first.warnings:
                return f"its rehearsal left something untried ({each.message})"
        # What is down before the upgrade begins has no outage.
        ready = {(each.workload, each.kind): each.ready_before for each in result.workloads}
        for summary in first.workloads:
            if ready.get((summary.workload, summary.kind), 0) < summary.ready_before:
                return f"it left {summary.workload} with fewer ready pods before the upgrade began"
        return None

    def _new_questions(self, result: Result) -> list[OpenQuestion]:
        asked = {each.identity for each in self._first.result.open_questions}
        return [each for each in result.open_questions if each.identity not in asked]

    def _look_behind_blockers(self, outcome: Outcome, treated: set[str]) -> None:
        blocked = {each.workload for each in self._first.result.findings if each.effect is Effect.BLOCKED}
        in_doubt = (
            each.workload not in blocked
            and (each.workload not in treated or each.effect is not Effect.BLOCKED)
            for each in filter(self._is_added, outcome.result.findings)
        )
        if blocked and not self._has_looked and any(in_doubt):
            self._has_looked = True
            self._hidden = {each.identity: each for each in self._find_hidden() if self._is_added(each)}

    def _is_added(self, finding: Finding) -> bool:
        """Or made worse."""
        return not any(
            before.for_good >= finding.for_good and self._is_excused(before) <= self._is_excused(finding)
            for known in (self._known, self._hidden)
            if (before := known.get(finding.identity))
        )

    def _note(self, name: str, case: _Case, harm: str) -> None:
        """A try that was built on an earlier one takes its place, so that each remedy is told once."""
        tried = [each for each in case.chain if each not in case.proved] or case.chain
        told = " ".join(each.sentence for each in tried if not any(it.outgrows(each) for it in tried))
        earlier = self._failures.get(name, {})
        kept = {chain: text for chain, text in earlier.items() if not chain < frozenset(tried)}
        self._failures[name] = kept | {frozenset(tried): f"Tried, but {harm}: {told}"}

    def _conclusion(self) -> Conclusion:
        passed = self._passed
        remaining = passed.outcome.result.findings
        left = {each.identity for each in remaining}
        answers: dict[ProposedFix, list[Finding]] = {each: [] for each in passed.remedies}
        unfixed = [Unfixed(each, self._why(each)) for each in remaining]
        gone = [
            it for it in (*self._first.result.findings, *self._hidden.values()) if it.identity not in left
        ]
        for name, findings in _by_workload(gone).items():
            if chain := passed.cases[name].chain if name in passed.cases else ():
                for remedy in chain:
                    answers[remedy] += self._credited(remedy, chain, findings)
                continue
            seen = [each for each in findings if each.identity in self._known]
            for remedy in (shared := [each for each in answers if each.is_shared]):
                answers[remedy] += seen
            unfixed += (Unfixed(each, _BY_LUCK) for each in seen if not shared)
        uncovered = [each for each in remaining if each.identity not in self._known]
        return Conclusion(passed.outcome.result, _without_outgrown(answers), unfixed, uncovered)

    def _credited(self, remedy: ProposedFix, chain: _Chain, gone: Sequence[Finding]) -> Sequence[Finding]:
        def is_its(finding: Finding) -> bool:
            aimed = [each for each in chain if (each, finding.identity) in self._aims]
            return remedy in aimed or not aimed

        return list(filter(is_its, gone)) or gone

    def _why(self, finding: Finding) -> str:
        if self._is_excused(finding):
            return "It is accepted or tolerated, so no fix was tried."
        options = [each for some in self._passed.outcome.options(finding) for each in some]
        told = [
            *(each for each in options if isinstance(each, str)),
            *self._failures.get(finding.workload, {}).values(),
        ]
        if not told and (untried := [each for each in options if isinstance(each, ProposedFix)]):
            told = [f"The rounds ran out before this passed: {untried[0].sentence}"]
        hidden = [] if finding.identity in self._known else ["A blocked drain hid this; no fix caused it."]
        return " ".join(dict.fromkeys((*hidden, *(told or ["No change that --fix can make answers it."]))))


def _raised(question: OpenQuestion) -> str:
    return f"it raised an open question about {question.workload} ({question.fact.removesuffix('.')})"


def _may_follow(remedy: ProposedFix, base: _Chain) -> bool:
    return remedy not in base and sum(map(remedy.outgrows, base)) < _MOST_ENLARGEMENTS


def _by_workload(findings: Sequence[Finding]) -> dict[str, list[Finding]]:
    grouped: dict[str, list[Finding]] = {}
    for each in findings:
        grouped.setdefault(each.workload, []).append(each)
    return grouped


def _without_outgrown(answers: dict[ProposedFix, list[Finding]]) -> dict[ProposedFix, list[Finding]]:
    for remedy in [each for each in answers if each.groups]:
        if larger := next((each for each in answers if each.outgrows(remedy)), None):
            answers[larger] = list(dict.fromkeys((*answers.pop(remedy), *answers[larger])))
    return answers


def _of(outcome: Outcome, workload: str) -> list[Finding]:
    return [each for each in outcome.result.findings if each.workload == workload]


def _named(findings: Sequence[Finding]) -> str:
    return listing(f"{each.effect} {each.workload}" for each in findings)
