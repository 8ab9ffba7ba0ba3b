"""Searches for a set of fixes that removes findings and adds none.

Each round rehearses one candidate for every workload at once, so a hundred findings can take a single round.
A workload's fixes pass if it has fewer findings afterwards and no new one. If they fail, the next round tries
an alternative, or a further fix on top. If a round does harm that cannot be traced to one workload, the
suspected fixes are halved until the cause is found. Only a set that was rehearsed as a whole is reported.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kube_rehearsal.fixes.changes import Alternatives, ProposedFix
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.result import NOT_ASKED_FOR, Effect, Finding, OpenQuestion, Result, Unfixed
from kube_rehearsal.model.wording import listing

# New fixes are tried for this many rounds. Up to two more rehearse only the fixes that passed, as one set.
ROUNDS = 6
_MOST_COMBINATIONS = 4
# A group is enlarged by an estimate, and once more if that falls short. Further steps would be guesses.
_MOST_ENLARGEMENTS = 2
_NOT_ADDRESSED = "It did not recur, but no change addressed it, so that may be chance."
_RAN_OUT = "The rounds ran out before this passed"
_UNSTARTED = "not all of its pods started, as when there is no room for them"
_Identity = tuple[str, ...]
_Chain = tuple[ProposedFix, ...]


@dataclass(frozen=True)
class RoundResult:
    """The result of rehearsing one set of fixes, and a function that proposes fixes for its findings."""

    result: Result
    alternatives: Callable[[Finding], Sequence[Alternatives]]
    # Not all the pods of these workloads started.
    unstarted: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Conclusion:
    """What the search found. `answers` maps each fix that passed to the findings that it removed."""

    # This is the result of the rehearsal with exactly these fixes.
    result: Result
    answers: Mapping[ProposedFix, Sequence[Finding]]
    unfixed: Sequence[Unfixed]
    # These findings appeared only once a drain was no longer blocked, and are still there.
    uncovered: Sequence[Finding]


@dataclass(frozen=True)
class _WorkloadState:
    """How far the search has come for one workload."""

    # These are the last fixes that passed, the findings that remained with them, and that round's result.
    proven: _Chain
    left: frozenset[_Identity]
    seen_in: RoundResult
    # `chain` is all its fixes in the latest round: those of `base`, and then the newest ones. The newest were
    # proposed for the findings in `base_seen_in`.
    chain: _Chain = ()
    base: _Chain = ()
    base_seen_in: RoundResult | None = None


@dataclass(frozen=True)
class _Plan:
    """The fixes of one round, by workload.

    `outcome` is the result of the latest round that was not rejected as a whole.
    """

    outcome: RoundResult
    states: Mapping[str, _WorkloadState] = field(default_factory=dict)

    @property
    def fixes(self) -> list[ProposedFix]:
        return list(dict.fromkeys(each for state in self.states.values() for each in state.chain))


class FixSearch:
    """Runs the rounds. It starts no cluster itself, but calls `rehearse` with each set of fixes."""

    def __init__(
        self,
        first: RoundResult,
        rehearse: Callable[[Sequence[ProposedFix]], RoundResult],
        find_hidden: Callable[[], Sequence[Finding]],
        is_excused: Callable[[Finding], bool],
        is_asked_for: Callable[[Finding], bool] = lambda _finding: True,
    ) -> None:
        """Start from the `first` rehearsal, which had no fixes.

        `find_hidden` returns the findings of the unchanged cluster when no drain is blocked. No fix is tried
        for a finding that `is_excused`, or unless it `is_asked_for`.
        """
        self._is_asked_for = is_asked_for
        self._first, self._rehearse, self._is_excused = first, rehearse, is_excused
        self._find_hidden, self._hidden = find_hidden, dict[_Identity, Finding]()
        self._has_looked = False
        self._known = {each.identity: each for each in first.result.findings}
        self._tried: set[frozenset[ProposedFix]] = set()
        self._intended: set[tuple[ProposedFix, _Identity]] = set()
        # For each workload, this maps the fixes that failed together to a sentence that says how.
        self._failures: dict[str, dict[frozenset[ProposedFix], str]] = {}
        self._now = self._passed = _Plan(first)
        # These fixes wait for a later round, while the cause of some harm is being narrowed down.
        self._deferred: set[ProposedFix] = set()
        # For each fix, this has what went wrong in the last round that was rejected as a whole.
        self._harm_with: dict[ProposedFix, str] = {}

    def run(self) -> Conclusion:
        for number in range(ROUNDS + 2):
            planned = self._plan(explores=number < ROUNDS)
            if planned.fixes == self._now.fixes:
                break
            if planned.fixes == self._passed.fixes:
                self._now = self._passed
            elif not self._try(planned):
                break
        return self._conclusion()

    def _plan(self, *, explores: bool) -> _Plan:
        """Choose each workload's fixes for the next round.

        If `explores` is false, each workload gets only the fixes that have already passed.
        """
        now, states = self._now, dict(self._now.states)
        for name in dict.fromkeys((*states, *(each.workload for each in now.outcome.result.findings))):
            left = frozenset(each.identity for each in _findings_of(now.outcome, name))
            state = states.get(name) or _WorkloadState((), left, now.outcome)
            next_try = next(self._next_tries(name, state), None) if explores else None
            if next_try is None or not self._deferred.isdisjoint(next_try.chain):
                next_try = replace(state, chain=state.proven, base_seen_in=None)
            if next_try.chain or name in states:
                states[name] = next_try
        return _Plan(now.outcome, states)

    def _next_tries(self, name: str, state: _WorkloadState) -> Iterator[_WorkloadState]:
        """Yield a state for each untried set of fixes for a workload, best first.

        If its latest fixes failed, alternatives to them come first, then further fixes on top of them, and
        then further fixes on top of the last ones that passed.
        """
        starts = [(state.chain, self._now.outcome)]
        if state.chain != state.proven:
            starts = [
                (state.base, state.base_seen_in or state.seen_in),
                *starts,
                (state.proven, state.seen_in),
            ]
        for base, outcome in starts:
            asked_for = filter(self._is_asked_for, _findings_of(outcome, name))
            open_findings = (each for each in asked_for if not self._is_excused(each))
            causes = []
            for finding in open_findings:
                for alternatives in outcome.alternatives(finding):
                    fixes = (each for each in alternatives if isinstance(each, ProposedFix))
                    causes.append(tuple(each for each in fixes if _may_follow(each, base)))
                    self._intended.update((each, finding.identity) for each in causes[-1])
            combinations = itertools.product(*dict.fromkeys(filter(None, causes)))
            for step in itertools.islice(combinations, _MOST_COMBINATIONS):
                chain = tuple(dict.fromkeys((*base, *step)))
                if step and frozenset(chain) not in self._tried:
                    yield replace(state, chain=chain, base=base, base_seen_in=outcome)

    def _try(self, planned: _Plan) -> bool:
        """Rehearse a plan, and record which fixes passed or failed. Return whether the search can go on."""
        try:
            outcome = self._rehearse(planned.fixes)
        except InputError as error:
            return self._blame(planned, f"the patched inputs could not be rehearsed ({error})")
        if doubt := self._why_untrustworthy(outcome.result):
            unstarted = dict.fromkeys(sorted(outcome.unstarted - self._now.outcome.unstarted), _UNSTARTED)
            raised = {each.workload: _raised_question(each) for each in self._new_questions(outcome.result)}
            return self._blame_each(planned, raised | unstarted) or self._blame(planned, doubt)
        treated = {name for name, state in planned.states.items() if state.chain}
        self._look_behind_blockers(outcome, treated)
        added = [each for each in outcome.result.findings if self._is_added(each)]
        if elsewhere := [each for each in added if each.workload not in treated]:
            return self._blame(planned, f"it added {_named(elsewhere)}")
        harmed = {each.workload for each in added}
        states = {
            name: self._state_after(name, state, outcome, is_harmed=name in harmed)
            for name, state in planned.states.items()
        }
        self._now, self._deferred = _Plan(outcome, states), set()
        if all(each.chain == each.proven for each in states.values()):
            self._passed = self._now
        return True

    def _state_after(
        self, name: str, state: _WorkloadState, outcome: RoundResult, *, is_harmed: bool
    ) -> _WorkloadState:
        """Decide whether a workload's fixes passed in this round, and return its new state."""
        findings = _findings_of(outcome, name)
        left = frozenset(each.identity for each in findings)
        if not state.chain:
            return _WorkloadState((), left, outcome)
        self._tried.add(frozenset(state.chain))
        is_new = state.chain != state.proven
        # A finding that a blocked drain had hidden is not held against a fix.
        counted = left - (self._hidden.keys() - state.left)
        if not is_harmed and (counted < state.left if is_new else counted <= state.left):
            return _WorkloadState(state.chain, left, outcome, state.chain)
        added = list(filter(self._is_added, findings))
        self._note_failure(name, state, f"it added {_named(added)}" if added else "the finding stayed")
        if is_new:
            return state
        known = frozenset(key for key, each in self._known.items() if each.workload == name)
        return _WorkloadState((), known, self._first, state.chain)

    def _blame_each(self, planned: _Plan, harms: Mapping[str, str]) -> bool:
        """Mark the new fixes of each workload in `harms` as failed. Return whether there were any.

        `harms` maps a workload's name to a phrase that says what went wrong for it.
        """
        states = {
            name: state
            for name, state in planned.states.items()
            if name in harms and state.chain != state.proven
        }
        for name, state in states.items():
            self._note_failure(name, state, harms[name])
            # The cause is found, so the fixes that were waiting get their turn.
            self._deferred = set()
        return bool(states)

    def _blame(self, planned: _Plan, harm: str) -> bool:
        """Reject a round whose harm cannot be traced to one workload. Return whether any fix is suspected.

        The suspects are the round's new fixes that change node groups, settings or replicas, or else all its
        new fixes. If they can be split, half of them wait for a later round. Otherwise they are marked as
        failed.
        """
        fresh = [each for each in planned.fixes if each not in self._now.fixes]
        self._harm_with |= dict.fromkeys(fresh, harm)
        suspects = [each for each in fresh if each.is_shared or each.adds_replicas] or fresh
        if len(suspects) > 1 and (half := self._other_half(planned, suspects)):
            self._deferred |= half
            return True
        self._deferred = set()
        for name, state in planned.states.items():
            if not set(suspects).isdisjoint(state.chain):
                self._note_failure(name, state, harm)
        return bool(suspects)

    @staticmethod
    def _other_half(planned: _Plan, suspects: Sequence[ProposedFix]) -> set[ProposedFix]:
        """Return about half of the suspects, without separating the fixes of one workload."""
        steps = (frozenset(state.chain).intersection(suspects) for state in planned.states.values())
        distinct = sorted(dict.fromkeys(filter(None, steps)), key=len)
        middle = (len(distinct) + 1) // 2
        return set[ProposedFix]().union(*distinct[middle:]).difference(*distinct[:middle])

    def _why_untrustworthy(self, result: Result) -> str | None:
        """Say why a round proves nothing, such as an error or a new open question, or return None."""
        first = self._first.result
        if errors := result.other_errors:
            return f"its rehearsal could not be judged ({errors[0]})"
        if questions := self._new_questions(result):
            return _raised_question(questions[0])
        for each in result.warnings:
            if each.kind == "untried" and each not in first.warnings:
                return f"its rehearsal left something untried ({each.message})"
        # A workload that is down before the upgrade begins has no outage, so its fix would seem to pass.
        ready = {(each.workload, each.kind): each.ready_before for each in result.workloads}
        for summary in first.workloads:
            if ready.get((summary.workload, summary.kind), 0) < summary.ready_before:
                return f"it left {summary.workload} with fewer ready pods before the upgrade began"
        return None

    def _new_questions(self, result: Result) -> list[OpenQuestion]:
        asked = {each.identity for each in self._first.result.open_questions}
        return [each for each in result.open_questions if each.identity not in asked]

    def _look_behind_blockers(self, outcome: RoundResult, treated: set[str]) -> None:
        """Call `find_hidden`, at most once, if a blocked drain may have hidden a finding that is new now.

        Such a finding appears when a fix unblocks the drain, but is not caused by the fix. `treated` names
        the workloads that have fixes in this round.
        """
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
        """Return whether a finding is new, or worse than it was without any fix.

        It is worse if it has become permanent, or is no longer accepted or tolerated.
        """
        return not any(
            before.for_good >= finding.for_good and self._is_excused(before) <= self._is_excused(finding)
            for known in (self._known, self._hidden)
            if (before := known.get(finding.identity))
        )

    def _note_failure(self, name: str, state: _WorkloadState, harm: str) -> None:
        """Record a sentence that says why a workload's latest fixes failed.

        It replaces the sentences about any subset of those fixes, so that a fix is not reported again each
        time that another is added to it.
        """
        self._tried.add(frozenset(state.chain))
        tried = [each for each in state.chain if each not in state.proven] or state.chain
        changes = " ".join(each.sentence for each in tried if not any(it.outgrows(each) for it in tried))
        earlier = self._failures.get(name, {})
        kept = {chain: text for chain, text in earlier.items() if not chain < frozenset(tried)}
        self._failures[name] = kept | {frozenset(tried): f"Tried, but {harm}: {changes}"}

    def _conclusion(self) -> Conclusion:
        passed = self._passed
        remaining = passed.outcome.result.findings
        left = {each.identity for each in remaining}
        answers: dict[ProposedFix, list[Finding]] = {each: [] for each in passed.fixes}
        unfixed = [Unfixed(each, self._why_unfixed(each)) for each in remaining]
        gone = [
            it for it in (*self._first.result.findings, *self._hidden.values()) if it.identity not in left
        ]
        for name, findings in _by_workload(gone).items():
            if chain := passed.states[name].chain if name in passed.states else ():
                for fix in chain:
                    answers[fix] += self._credited(fix, chain, findings)
                continue
            seen = [each for each in findings if each.identity in self._known]
            for fix in (shared := [each for each in answers if each.is_shared]):
                answers[fix] += seen
            unfixed += (Unfixed(each, _NOT_ADDRESSED) for each in seen if not shared)
        uncovered = [each for each in remaining if each.identity not in self._known]
        return Conclusion(passed.outcome.result, _without_outgrown(answers), unfixed, uncovered)

    def _credited(self, fix: ProposedFix, chain: _Chain, gone: Sequence[Finding]) -> Sequence[Finding]:
        """Return the findings in `gone` to report as removed by `fix`, which is one of the fixes in `chain`.

        They are those that it was proposed for, and those that no fix in `chain` was proposed for. If there
        are none, it is credited with all of `gone`.
        """

        def is_its(finding: Finding) -> bool:
            intended = [each for each in chain if (each, finding.identity) in self._intended]
            return fix in intended or not intended

        return list(filter(is_its, gone)) or gone

    def _why_unfixed(self, finding: Finding) -> str:
        if self._is_excused(finding):
            return "It is accepted or tolerated, so no fix was tried."
        hidden = [] if finding.identity in self._known else ["A blocked drain hid this; no fix caused it."]
        if not self._is_asked_for(finding):
            return " ".join((*hidden, NOT_ASKED_FOR))
        alternatives = [each for some in self._passed.outcome.alternatives(finding) for each in some]
        reasons = [
            *(each for each in alternatives if isinstance(each, str)),
            *self._failures.get(finding.workload, {}).values(),
        ]
        if not reasons and (untried := [each for each in alternatives if isinstance(each, ProposedFix)]):
            harm = self._harm_with.get(untried[0])
            why = f"Tried only with other fixes, and {harm}" if harm else _RAN_OUT
            reasons = [f"{why}: {untried[0].sentence}"]
        return " ".join(dict.fromkeys((*hidden, *(reasons or ["No change that --fix can make answers it."]))))


def _raised_question(question: OpenQuestion) -> str:
    return f"it raised an open question about {question.workload} ({question.fact.removesuffix('.')})"


def _may_follow(fix: ProposedFix, base: _Chain) -> bool:
    return fix not in base and sum(map(fix.outgrows, base)) < _MOST_ENLARGEMENTS


def _by_workload(findings: Sequence[Finding]) -> dict[str, list[Finding]]:
    grouped: dict[str, list[Finding]] = {}
    for each in findings:
        grouped.setdefault(each.workload, []).append(each)
    return grouped


def _without_outgrown(answers: dict[ProposedFix, list[Finding]]) -> dict[ProposedFix, list[Finding]]:
    """Of the fixes that enlarge a node group in the same way, keep the largest, with all their findings."""
    for fix in [each for each in answers if each.groups]:
        if larger := next((each for each in answers if each.outgrows(fix)), None):
            answers[larger] = list(dict.fromkeys((*answers.pop(fix), *answers[larger])))
    return answers


def _findings_of(outcome: RoundResult, workload: str) -> list[Finding]:
    return [each for each in outcome.result.findings if each.workload == workload]


def _named(findings: Sequence[Finding]) -> str:
    return listing(f"{each.effect} {each.workload}" for each in findings)
