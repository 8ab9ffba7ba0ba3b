"""Runs the rounds of `--fix`, and writes out the fixes that pass.

The fixes/ package proposes changes and chooses which to try together. Each round here writes a copy of the
inputs with those changes, and rehearses it in the same way as the original. Those that pass are written as
patches, and as a diff against the repository.
"""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path, PurePosixPath

from kube_rehearsal.fixes.changes import Alternatives, ProposedFix, by_ref, changed_objects
from kube_rehearsal.fixes.diff.assembly import DiffMaker, RepositoryDiff
from kube_rehearsal.fixes.output import folders
from kube_rehearsal.fixes.output.patches import BY_HAND, Patch, patch_files, patches_of
from kube_rehearsal.fixes.output.undo import how_to_undo, undo_files, undo_patches
from kube_rehearsal.fixes.propose.by_finding import propose_fixes
from kube_rehearsal.fixes.propose.facts import ClusterFacts
from kube_rehearsal.fixes.propose.pdbs import disable_blocking_pdbs
from kube_rehearsal.fixes.propose.safeguards import broken_rule, what_would_undo
from kube_rehearsal.fixes.search import Conclusion, FixSearch, RoundResult
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.values.supplied import values_in
from kube_rehearsal.model.cluster import NodeGroup
from kube_rehearsal.model.errors import InputError, RehearsalError
from kube_rehearsal.model.events import NeverStarted
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import NOT_ASKED_FOR, Effect, Finding, Fix, Fixing, Result, Unfixed, Verdict
from kube_rehearsal.model.wording import count, listing, suggestion
from kube_rehearsal.run.fixed_inputs import FixedCopy, FixedInputs
from kube_rehearsal.run.one_rehearsal import Attempt, Rehearsed, Trial
from kube_rehearsal.run.repeating import upgrade_command
from kube_rehearsal.run.spec import RunSpec

_DIFF = PurePosixPath("fixes.diff")


def rehearse_fixes(
    spec: RunSpec,
    first: Trial,
    attempt: Attempt,
    is_excused: Callable[[Finding], bool],
    progress: Progress,
) -> Fixing:
    result = first.result
    if result.other_errors:
        return _untried(result, "The rehearsal could not be judged, so no fix could pass.", 0)
    if result.verdict is Verdict.UNKNOWN:
        return Fixing(result.verdict, f"There is no finding to fix, {_but_questions(result)}.", 0)
    if not result.findings:
        return Fixing(result.verdict, "There is nothing to fix.", 0)
    if not any(_is_asked_for(spec, each) for each in result.findings):
        unfixed = tuple(Unfixed(each, NOT_ASKED_FOR) for each in result.findings)
        return Fixing(result.verdict, _nothing_asked_for(spec, first), 0, unfixed=unfixed)
    rounds = _Rounds(spec, first, attempt, progress)
    try:
        return _fixing(spec, first, rounds, is_excused, progress)
    except RehearsalError as error:
        # The error is not raised, so that the verdict on the unfixed cluster is still reported.
        for name in (folders.PATCHED, folders.PATCHES):
            with suppress(InputError):
                folders.clear(spec.out / name)
        return _untried(result, f"The search for fixes broke off: {error}.", rounds.number)


def _is_asked_for(spec: RunSpec, finding: Finding) -> bool:
    namespace, slash, _ = finding.workload.partition("/")
    is_there = not spec.fix_namespaces or (bool(slash) and namespace in spec.fix_namespaces)
    return is_there and (not spec.fix_only or finding.effect in spec.fix_only)


def _nothing_asked_for(spec: RunSpec, first: Trial) -> str:
    known = {ref.namespace for ref in by_ref(first.runs[0].description.originals)}
    unknown = (each for each in spec.fix_namespaces if each not in known)
    hints = (f" The input has no namespace {each}; {suggestion(each, sorted(known))}" for each in unknown)
    return "No finding is among those that were asked for, so no fix was tried." + next(hints, "")


def _untried(result: Result, why: str, rehearsals: int) -> Fixing:
    return Fixing(
        result.verdict, why, rehearsals, unfixed=tuple(Unfixed(each, why) for each in result.findings)
    )


def _fixing(
    spec: RunSpec,
    first: Trial,
    rounds: "_Rounds",
    is_excused: Callable[[Finding], bool],
    progress: Progress,
) -> Fixing:
    folder = spec.out
    outcome = _outcome(first, rounds.inputs.new_groups)
    try:
        is_asked_for = partial(_is_asked_for, spec)
        conclusion = FixSearch(outcome, rounds.rehearse, rounds.find_hidden, is_excused, is_asked_for).run()
    finally:
        # The copy that the last round left in this folder may hold fixes that did not pass.
        folders.clear(folder / folders.PATCHED)
    fixes: tuple[Fix, ...] = ()
    command = apply_command = None
    if conclusion.answers:
        written = rounds.inputs.write(list(conclusion.answers), folder / folders.PATCHED)
        diff = _diff_of(list(conclusion.answers), spec, first.runs[0], progress)
        fixes = _publish(conclusion, rounds.first_facts, written, diff, spec)
        apply_command = _git_apply(diff.root, folder / folders.PATCHES / _DIFF) if diff.text else None
        command = upgrade_command(written.spec, folder / "afresh")
    else:
        # With no fix, the user gets an unchanged copy to try changes in, unless the input cannot be read
        # twice.
        with suppress(InputError):
            rounds.inputs.write((), folder / folders.PATCHED)
    verdict = conclusion.result.verdict
    return Fixing(
        verdict,
        _headline(conclusion),
        rounds.number,
        fixes,
        tuple(conclusion.unfixed),
        command,
        apply_command and f"{folders.PATCHES}/{_DIFF}",
        apply_command,
    )


def _diff_of(
    proposals: Sequence[ProposedFix], spec: RunSpec, run: Rehearsed, progress: Progress
) -> RepositoryDiff:
    progress.say("Finding the files that the fixes belong in")
    withheld = (each for each in values_in(spec.supplied) if each not in spec.disclosure.public)
    secrets = {
        *run.redactor.texts,
        *(each.text for each in withheld if len(each.text) > 3 and not each.is_switch),
    }
    try:
        maker = DiffMaker(spec.paths, spec.new_groups, spec.supplied, run.description.version)
        return maker.diff(proposals, secrets)
    except (RehearsalError, OSError) as error:
        # The fixes have passed, and their patches are still of use.
        why = f"The search for its source broke off: {error}."
        return RepositoryDiff(Path.cwd(), b"", {}, dict.fromkeys(proposals, why))


def _git_apply(root: Path, diff: Path) -> str:
    """Return the command that applies the diff. It names the root, since elsewhere git would skip files."""
    if root == Path.cwd():
        return shlex.join(["git", "apply", f"./{diff}" if str(diff).startswith("-") else str(diff)])
    is_near = all(
        each.is_relative_to(root) or each.is_relative_to(Path.cwd()) for each in (root, diff.resolve())
    )
    there = os.path.relpath(diff.resolve(), root) if is_near else str(diff.resolve())
    top = os.path.relpath(root) if is_near else str(root)
    return shlex.join(["git", "-C", top, "apply", f"./{there}" if there.startswith("-") else there])


class _Rounds:
    def __init__(self, spec: RunSpec, first: Trial, attempt: Attempt, progress: Progress) -> None:
        self._first, self._attempt, self._folder, self._progress = first, attempt, spec.out, progress
        self.inputs = FixedInputs(spec, first.runs[0])
        self.number = 0

    @cached_property
    def first_facts(self) -> ClusterFacts:
        run = self._first.runs[0]
        return ClusterFacts(run.description, run.record.events, run.record.result, self.inputs.new_groups)

    def rehearse(self, proposals: Sequence[ProposedFix]) -> RoundResult:
        if broken := broken_rule(self.inputs.objects, self.first_facts.images, proposals):
            raise InputError(f"together the changes {broken}")
        self._progress.say(f"Rehearsing with {count(len(proposals), 'change')}")
        try:
            spec = self.inputs.write(proposals, self._folder / folders.PATCHED).spec
            return _outcome(self._trial(spec, proposals), self.inputs.groups_in(spec.new_groups))
        except InputError:
            self._check_unchanged_copy()
            raise

    def _check_unchanged_copy(self) -> None:
        """End the search if the inputs cannot be read even with no change, since no fix is to blame then."""
        try:
            spec = self.inputs.write((), self._folder / folders.PATCHED).spec
            read_inputs(spec.paths, spec.supplied)
        except InputError as error:
            raise RehearsalError(f"the input could not be read again ({error})") from error

    def find_hidden(self) -> list[Finding]:
        """Rehearses with the blocking PodDisruptionBudgets disabled, to find what the blocked drains hid.

        It returns that rehearsal's findings, apart from those about the workloads that these budgets protect.
        """
        lifting, exposed = disable_blocking_pdbs(self.first_facts)
        if not lifting.edits:
            return []
        self._progress.say("Rehearsing with no drain blocked, to see what that hid")
        copy = self._folder / folders.UNBLOCKED
        try:
            result = self._trial(self.inputs.write([lifting], copy).spec, [lifting]).result
        except InputError:
            return []
        finally:
            folders.clear(copy)
        return [] if result.errors else [each for each in result.findings if each.workload not in exposed]

    def _trial(self, spec: RunSpec, proposals: Sequence[ProposedFix]) -> Trial:
        trial = self._attempt(spec)
        self.number += 1
        _check_copy(self.inputs, proposals, trial.runs[0])
        return trial


def _check_copy(inputs: FixedInputs, proposals: Sequence[ProposedFix], run: Rehearsed) -> None:
    """Raises `InputError` if the rehearsed copy of the inputs lacks an object, or did not take a change.

    Such a copy would pass for the wrong reason.
    """
    read, changed = by_ref(run.description.originals), changed_objects(inputs.objects, proposals)
    # A chart may give some objects a random name, but not those that pods depend on.
    vital = (ref for ref in (*inputs.objects, *changed) if ref.kind not in ("Secret", "ConfigMap", "Job"))
    if lost := [str(ref) for ref in vital if ref not in read]:
        raise InputError(f"the copy lacks {listing(lost)}")
    same = (ref for ref in changed if ref in inputs.objects and changed[ref] != inputs.objects[ref].body)
    if missed := [str(ref) for ref in same if read[ref].body == inputs.objects[ref].body]:
        raise InputError(f"{listing(missed)} cannot be changed in the file that holds it")


def _outcome(trial: Trial, new_groups: Sequence[NodeGroup]) -> RoundResult:
    @cache
    def facts(index: int) -> ClusterFacts:
        run = trial.runs[index]
        return ClusterFacts(run.description, run.record.events, run.record.result, new_groups)

    @cache
    def options(finding: Finding) -> Sequence[Alternatives]:
        """Proposes fixes from the rehearsal of the seed that showed the finding."""
        seeds = [each.record.seed for each in trial.runs]
        return propose_fixes(facts(seeds.index(finding.seed) if finding.seed in seeds else 0), finding)

    unstarted = (
        each.workload.reported_as for each in trial.runs[0].record.events if isinstance(each, NeverStarted)
    )
    return RoundResult(trial.result, options, frozenset(unstarted))


def _publish(
    conclusion: Conclusion, facts: ClusterFacts, written: FixedCopy, diff: RepositoryDiff, spec: RunSpec
) -> tuple[Fix, ...]:
    patches = patches_of(facts.objects, list(conclusion.answers))
    by_hand = {each: list(_by_hand(each, facts, written, spec)) for each in conclusion.answers}
    sentences = [sentence for each in by_hand.values() for sentence in each]
    warning = f"This assumes: {_first_of_all(conclusion)}" if conclusion.uncovered else ""
    undo = undo_patches(facts.objects, list(conclusion.answers))
    files = dict((*patch_files(patches, sentences, warning), *undo_files(undo)))
    folders.write(
        spec.out / folders.PATCHES, files | ({_DIFF: diff.text} if diff.text else {}), private=False
    )
    return tuple(
        Fix(
            proposal.sentence,
            tuple(answers),
            tuple(dict.fromkeys(_files(proposal, patches, written, by_hand=bool(by_hand[proposal])))),
            (*proposal.assumes, *_caveats(proposal, answers, conclusion, written, diff)),
            what_would_undo(facts, proposal, is_in_diff=proposal in diff.changed),
            how_to_undo(facts.objects, proposal, undo),
            tuple(diff.changed.get(proposal, ())),
            diff.left_out.get(proposal),
        )
        for proposal, answers in conclusion.answers.items()
    )


def _by_hand(proposal: ProposedFix, facts: ClusterFacts, written: FixedCopy, spec: RunSpec) -> Iterator[str]:
    """Describes the parts of a fix that are not a patch to an object, and so must be made by hand."""
    if proposal.groups:
        yield f"In {spec.new_groups or 'the definition of the node groups'}: {proposal.sentence}"
    if proposal.settings:
        yield f"In the provider's settings, or the runbook: {proposal.sentence}"
    for edit in proposal.edits:
        if edit.path == ("apiVersion",):
            yield f"In {facts.objects[edit.target].source}: {proposal.sentence}"


def _files(
    proposal: ProposedFix, patches: Sequence[Patch], written: FixedCopy, *, by_hand: bool
) -> Iterator[str]:
    own = [BY_HAND] if by_hand else [each.file for each in patches if each.ref in proposal.targets]
    yield from (f"{folders.PATCHES}/{each}" for each in own)
    held = (*proposal.targets, *(each.beside for each in proposal.additions))
    copies = [written.of_objects[each] for each in held if each in written.of_objects]
    yield from (
        f"{folders.PATCHED}/{each}" for each in (*copies, *(written.of_groups if proposal.groups else ()))
    )


def _caveats(
    proposal: ProposedFix,
    answers: Sequence[Finding],
    conclusion: Conclusion,
    written: FixedCopy,
    diff: RepositoryDiff,
) -> Iterator[str]:
    if proposal.groups and written.groups_written_out and proposal not in diff.changed:
        yield (
            "The group's own source says the same once it is changed. It could not be edited, so a cluster "
            "definition with the same nodes was rehearsed."
        )
    if conclusion.uncovered and any(each.effect is Effect.BLOCKED for each in answers):
        yield _first_of_all(conclusion)


def _first_of_all(conclusion: Conclusion) -> str:
    named = listing(f"{each.effect} {each.workload}" for each in conclusion.uncovered)
    return f"You have dealt with what the blocked drains hid, since they will now go on to it: {named}."


def _headline(conclusion: Conclusion) -> str:
    fixes, left = len(conclusion.answers), len(conclusion.result.findings)
    if not fixes:
        return f"No fix passed rehearsal, so {count(left, 'finding')} {'stays' if left == 1 else 'stay'}."
    passed = (
        "1 fix passed rehearsal, and with it"
        if fixes == 1
        else f"{fixes} fixes passed rehearsal, and with them"
    )
    if conclusion.result.verdict is Verdict.UNKNOWN:
        return f"{passed} no finding is left, {_but_questions(conclusion.result)}."
    rest = f": {count(left, 'finding')} {'stays' if left == 1 else 'stay'}" if left else ""
    if conclusion.uncovered:
        rest += f", of which a blocked drain had hidden {len(conclusion.uncovered)}"
    return f"{passed} the upgrade is {conclusion.result.verdict}{rest}."


def _but_questions(result: Result) -> str:
    questions = count(len(result.open_questions), "open question")
    return f"but the verdict stays unknown until you answer {questions}"
