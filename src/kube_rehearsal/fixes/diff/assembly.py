"""Chooses a change to the repository for each fix, and writes them all as one diff.

A change is kept only if a scratch copy of the repository, read with it and with all those kept before, gives
the objects and the node groups that passed rehearsal. Reading a repository is slow, so the likeliest changes
for all fixes are tried at once, and are halved only if that fails.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from kube_rehearsal.documents.document import parse_as_helm_does, read_text
from kube_rehearsal.documents.places import show_path
from kube_rehearsal.fixes.changes import (
    Addition,
    Edit,
    EditType,
    ProposedFix,
    Ref,
    by_ref,
    changed_objects,
    ref_of,
)
from kube_rehearsal.fixes.diff.comparison import Goal, bodies_of
from kube_rehearsal.fixes.diff.file_changes import (
    WHOLE_FILE,
    Candidate,
    FileChange,
    NewContent,
    in_file,
    new_contents,
    old_content,
    value_at,
)
from kube_rehearsal.fixes.diff.origins import Origins
from kube_rehearsal.fixes.diff.repository import Repository, root_of
from kube_rehearsal.fixes.diff.scratch import ScratchCopy
from kube_rehearsal.fixes.diff.unified import file_diff
from kube_rehearsal.fixes.output.file_edits import Patcher, changed_groups, gives_the_same_nodes
from kube_rehearsal.fixes.output.terraform_edits import edited_terraform
from kube_rehearsal.inputs.nodegroups.reader import is_definition
from kube_rehearsal.inputs.prepare.field_copies import plain_copy
from kube_rehearsal.inputs.reader import read_definition, read_inputs, read_renderings
from kube_rehearsal.inputs.sources.files import STANDARD_INPUT, find_inputs
from kube_rehearsal.inputs.sources.object_patches import changed_fields
from kube_rehearsal.inputs.sources.rendering.source_types import RenderSettings
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.cluster import Inputs, NodeGroup
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig, uid_of
from kube_rehearsal.model.result import Finding, OpenQuestion
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing

# The repository is read again at most this often, and a few times more for each fix.
_MOST_READINGS, _READINGS_FOR_A_FIX = 12, 4
_A_SETTING = "It is a setting of the upgrade, which no file holds."


@dataclass(frozen=True)
class RepositoryDiff:
    root: Path
    text: bytes = field(repr=False)
    # For each fix in it: the files that it changes, each with its keys. Each other fix has a reason.
    changed: Mapping[ProposedFix, Sequence[str]]
    left_out: Mapping[ProposedFix, str]


@dataclass
class _Unit:
    """Fixes that change the same objects, and so go into the diff together or not at all."""

    fixes: list[ProposedFix]
    edits: list[Edit] = field(default_factory=list)
    additions: list[Addition] = field(default_factory=list)
    groups: list[NodeGroup] = field(default_factory=list)
    # The first is the one that is tried, or that was kept.
    candidates: list[Candidate] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)


class DiffMaker:
    def __init__(
        self, paths: Sequence[Path], new_groups: Path | None, supplied: Supplied, version: Version
    ) -> None:
        self._paths, self._new_groups, self._supplied = paths, new_groups, supplied
        self._inputs = read_inputs(paths, supplied)
        self._objects = by_ref(self._inputs.manifests)
        self._before = bodies_of(each.body for each in self._inputs.manifests)
        self._renderings = read_renderings(paths, supplied) if self._kept_paths else []
        self._repository = Repository(root_of(self._kept_paths, self._renderings), self._renderings)
        settings = RenderSettings(supplied.allow_remote, version, supplied.local_sources)
        self._origins = Origins(self._objects, self._renderings, self._repository, settings)

    def diff(self, fixes: Sequence[ProposedFix], secrets: Collection[str] = ()) -> RepositoryDiff:
        """Return the diff for as many of the fixes as files can make. It never shows one of the `secrets`."""
        # With nothing but a dump, there is no repository to miss a diff for.
        units = _units(fixes) if self._kept_paths else []
        for unit in units:
            self._prepare(unit)
        kept: list[_Unit] = []
        if pending := [each for each in units if each.candidates]:
            is_gitops = any(each.deployer for each in self._renderings)
            root = self._repository.root
            with TemporaryDirectory(prefix="kube-rehearsal-") as folder:
                scratch = ScratchCopy(Path(folder), root, [root] if is_gitops else self._kept_paths)
                kept = self._choose(pending, scratch)
        changed = {fix: self._described(each.candidates[0]) for each in kept for fix in each.fixes}
        left_out = {
            fix: " ".join(dict.fromkeys(each.reasons[:3])) or "No change to a file gives it."
            for each in units
            for fix in each.fixes
            if fix not in changed
        }
        return RepositoryDiff(self._repository.root, self._text(kept, secrets), changed, left_out)

    @cached_property
    def _kept_paths(self) -> list[Path]:
        """Return the paths that the user named, apart from standard input, dumps and snapshots."""
        kinds = ("Node", "Pod", "ReplicaSet")
        dumped = (each for each in self._inputs.manifests if each.kind in kinds and uid_of(each.body))
        dumps = {STANDARD_INPUT, *(Path(each.source.file) for each in dumped if each.source)}
        paths = [each for each in (*self._paths, self._new_groups) if each and each not in dumps]
        # A chart's or a kustomization's own file stands for its folder, and a .tf file needs the others.
        found = find_inputs(paths, self._supplied)
        modules = (each.folder for each in found.terraform if each.only)
        return [*found.named, *modules, *self._supplied.helm_values, *self._supplied.variable_files]

    def _prepare(self, unit: _Unit) -> None:
        """Work out what a unit changes in the end, and the candidates for that."""
        if any(each.settings for each in unit.fixes):
            unit.reasons.append(_A_SETTING)
            return
        changed = changed_objects(self._objects, unit.fixes, following=False)
        for addition in (each for fix in unit.fixes for each in fix.additions):
            unit.additions.append(replace(addition, body=changed[ref_of(addition.body)]))
        for edit in (each for fix in unit.fixes for each in fix.edits if not each.follows):
            if edit.target in self._objects:
                value = value_at(changed[edit.target], edit.path)
                net = Edit(edit.target, edit.path, value, EditType.DROP if value is None else EditType.SET)
                if value != value_at(self._objects[edit.target].body, edit.path) and net not in unit.edits:
                    unit.edits.append(net)
        self._origins.obstacles = unit.reasons
        unit.candidates = self._origins.candidates(unit.edits, unit.additions)
        if any(each.groups for each in unit.fixes):
            for_groups = self._for_groups(unit)
            unit.candidates = [(*each, *for_groups) for each in unit.candidates if for_groups]
        unit.candidates = list(filter(None, unit.candidates))

    @cached_property
    def _groups(self) -> Sequence[NodeGroup]:
        return self._groups_of(self._inputs, self._new_groups, self._supplied)

    @staticmethod
    def _groups_of(inputs: Inputs, new_groups: Path | None, supplied: Supplied) -> Sequence[NodeGroup]:
        definition = read_definition(new_groups, supplied) if new_groups else inputs.definition
        return definition.groups if definition else ()

    def _for_groups(self, unit: _Unit) -> Candidate:
        """Return the changes to the Terraform, eksctl config or cluster definition of a unit's groups."""
        changes = [each for fix in unit.fixes for each in fix.groups]
        unit.groups = list(changed_groups(self._groups, changes))
        paths = [self._new_groups] if self._new_groups else self._paths
        contents, done = edited_terraform(paths, self._supplied, unit.groups)
        found = [
            FileChange(file.resolve(), NewContent(data, _assigned(old_content(file) or b"", data)))
            for file, data in contents.items()
        ]
        patcher = Patcher(unit.fixes, unit.groups)
        for file in (Path(str(each.entry)) for each in find_inputs(paths, self._supplied).files):
            found += _of_definition(file, patcher)
        if others := sorted({each.group for each in changes} - done - patcher.changed_groups):
            unit.reasons.append(
                f"No file that can be edited states that of the node group {listing(others)}."
            )
        elif outside := [str(each.file) for each in found if not self._repository.holds(each.file)]:
            unit.reasons.append(f"{listing(outside)} is not kept in the repository.")
        else:
            return tuple(found)
        return ()

    def _choose(self, units: Sequence[_Unit], scratch: ScratchCopy) -> list[_Unit]:
        kept: list[_Unit] = []
        batches, readings = [list(units)], _MOST_READINGS + _READINGS_FOR_A_FIX * len(units)
        while batches and readings:
            batch, readings = batches.pop(0), readings - 1
            if (fault := self._fault([*kept, *batch], scratch)) is None:
                kept += batch
            elif batch[1:]:
                batches[:0] = [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
            else:
                [unit] = batch
                tried = "; ".join(self._described(unit.candidates.pop(0)))
                unit.reasons.insert(0, f"A change was tried ({tried}), but {fault}.")
                batches += [batch] if unit.candidates else []
        for unit in (each for batch in batches for each in batch):
            unit.reasons.insert(0, "The limit on tries was reached before its turn.")
        return kept

    def _fault(self, units: Sequence[_Unit], scratch: ScratchCopy) -> str | None:
        """Read the repository with the first candidate of each unit, and say what is wrong with that."""
        supplied = scratch.supplied(self._supplied)
        try:
            scratch.put(new_contents(each for unit in units for each in unit.candidates[0]))
            inputs = read_inputs(
                [it if it == STANDARD_INPUT else scratch.path_of(it) for it in self._paths], supplied
            )
            groups = self._groups_of(inputs, self._new_groups and scratch.path_of(self._new_groups), supplied)
        except InputError as error:
            return error.cause.replace(str(scratch.path_of(self._repository.root)), ".")
        edits = [each for unit in units for each in unit.edits]
        # An autoscaler with a higher minimum scales its workload up, in a dump too.
        following = (each for unit in units for fix in unit.fixes for each in fix.edits if each.follows)
        edits += (each for each in following if each.how is EditType.RAISE and each.path[-1] == "replicas")
        goal = Goal(self._before, edits, [each for unit in units for each in unit.additions])
        for ref, path in sorted(goal.differences(bodies_of(each.body for each in inputs.manifests)), key=str):
            return f"{f'{show_path(path)} of ' if path else ''}{ref} then differs from what was rehearsed"
        wanted = {it.name: it for it in (*self._groups, *(each for unit in units for each in unit.groups))}
        if [each.name for each in groups] != list(wanted) or not all(
            map(gives_the_same_nodes, groups, wanted.values())
        ):
            return "the node groups then differ from those that were rehearsed"
        return "it raises an open question" if _doubts(inputs) - _doubts(self._inputs) else None

    def _described(self, candidate: Candidate) -> list[str]:
        keys: dict[str, dict[str, dict[str, None]]] = {}
        for each in candidate:
            by_owner = keys.setdefault(self._repository.name_of(each.file), {})
            by_owner.setdefault(each.owner, {})[each.what] = None
        return [
            f"{name}: " + ", and ".join(listing(list(own), len(own)) + of for of, own in by_owner.items())
            for name, by_owner in keys.items()
        ]

    def _text(self, units: Sequence[_Unit], secrets: Collection[str]) -> bytes:
        changes = [each for unit in units for each in unit.candidates[0]]
        # Only a manifest's fields tell what may be secret. In values and variables, anything may.
        edited = (
            each.file
            for each in changes
            if isinstance(each.change, Edit) and each.change.target == WHOLE_FILE
        )
        values = {each for each in edited if not each.name.lower().startswith("kustomization")}
        values |= {each.file for each in changes if isinstance(each.change, NewContent)}
        return b"".join(
            file_diff(self._repository.name_of(file), old, new, is_values=file in values, secrets=secrets)
            for file, new in sorted(new_contents(changes).items())
            if (old := old_content(file)) != new
        )


def _units(fixes: Sequence[ProposedFix]) -> list[_Unit]:
    def subjects(fix: ProposedFix) -> set[Ref | None]:
        # All changes to node groups go together, since they may be to the same variable.
        return {*fix.targets, *([None] if fix.groups else [])}

    units: list[_Unit] = []
    for fix in fixes:
        joined = [unit for unit in units if any(subjects(each) & subjects(fix) for each in unit.fixes)]
        own = sorted([*(each for unit in joined for each in unit.fixes), fix], key=fixes.index)
        units = [*(each for each in units if each not in joined), _Unit(own)]
    return units


def _of_definition(file: Path, patcher: Patcher) -> Iterator[FileChange]:
    """Yield the changes to a file if it is an eksctl config or a cluster definition."""
    try:
        text = read_text(file)
        documents = parse_as_helm_does(text, str(file)) if "odeGroups" in text else []
    except InputError:
        return
    for document in documents:
        old = plain_copy(document.value)
        changes = changed_fields(old, patcher.documents([document])[0]) if is_definition(document) else ()
        yield from in_file(
            file,
            [Edit(WHOLE_FILE, path, value) for path, value in changes],
            ref_of(old) if dig(old, "kind") else WHOLE_FILE,
        )


def _assigned(old: bytes, new: bytes) -> str:
    """Name the attributes and variables whose lines differ in a Terraform file."""
    lines = (
        each for each in new.decode(errors="replace").splitlines() if each.encode() not in old.splitlines()
    )
    names = dict.fromkeys(name.strip() for each in lines if (name := each.partition("=")[0]) != each)
    return listing([each for each in names if each.isidentifier()], len(names)) or "the node groups"


def _doubts(inputs: Inputs) -> set[tuple[str, ...]]:
    return {each.identity for each in inputs.notes if isinstance(each, Finding | OpenQuestion)}
