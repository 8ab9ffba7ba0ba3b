"""Writes a copy of the inputs with some fixes applied, and gives the spec that rehearses that copy.

A repository that cannot be copied is read where it is, and the copy has only patches to its objects.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from kube_rehearsal.fixes.changes import ProposedFix, Ref, by_ref, changed_objects
from kube_rehearsal.fixes.output import folders
from kube_rehearsal.fixes.output.copies import Copier, can_be_copied
from kube_rehearsal.fixes.output.file_edits import (
    Patcher,
    as_cluster_definition,
    changed_groups,
    gives_the_same_nodes,
)
from kube_rehearsal.fixes.output.yaml_edits import as_yaml
from kube_rehearsal.inputs.reader import read_definition
from kube_rehearsal.inputs.sources.files import STANDARD_INPUT
from kube_rehearsal.inputs.sources.object_patches import as_patches
from kube_rehearsal.inputs.values.supplied import values_in
from kube_rehearsal.model.cluster import NodeGroup
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import uid_of
from kube_rehearsal.model.wording import listing
from kube_rehearsal.run.one_rehearsal import Rehearsed
from kube_rehearsal.run.spec import RunSpec

_WRITTEN_OUT = PurePosixPath("fixed-node-groups.yaml")
_PATCHES = PurePosixPath("patches.yaml")


@dataclass(frozen=True)
class FixedCopy:
    spec: RunSpec
    # The edited files: the one that holds each changed object, and those that define changed node groups.
    of_objects: dict[Ref, PurePosixPath]
    of_groups: tuple[PurePosixPath, ...]
    # Whether the groups' own files could not be edited, so that a cluster definition was written instead.
    groups_written_out: bool


class FixedInputs:
    def __init__(self, spec: RunSpec, first: Rehearsed) -> None:
        self._spec, self._first = spec, first
        self.objects = by_ref(first.description.originals)

    @cached_property
    def new_groups(self) -> Sequence[NodeGroup]:
        return self.groups_in(self._spec.new_groups)

    @cached_property
    def _is_copied(self) -> bool:
        has_dump = any(uid_of(each.body) for each in self.objects.values())
        return can_be_copied(self._spec.paths, self._spec.supplied, has_dump=has_dump)

    def groups_in(self, path: Path | None) -> Sequence[NodeGroup]:
        if path is None:
            return ()
        definition = read_definition(path, self._spec.supplied)
        return [
            replace(each, settings={**definition.settings, **each.settings}) for each in definition.groups
        ]

    def write(self, proposals: Sequence[ProposedFix], folder: Path) -> FixedCopy:
        spec, description = self._spec, self._first.description
        defined = self.new_groups or description.groups
        groups = list(changed_groups(defined, [each for one in proposals for each in one.groups]))
        # With --new-groups, a group of the same name in the other inputs defines the old nodes, and stays as
        # it is.
        of_groups = Patcher(proposals, groups)
        of_objects = Patcher(proposals) if spec.new_groups else of_groups
        # Files of variables and Helm values may hold secrets, and are read where they are.
        hidden = [each for each in values_in(spec.supplied) if each not in spec.disclosure.public]
        copier = Copier(self.objects, spec.supplied, description.version, hidden)
        if self._is_copied:
            paths = tuple(folder / copier.add(each, of_objects) for each in spec.paths)
        else:
            changed = changed_objects(self.objects, proposals).items()
            pairs = [(self.objects[ref].body if ref in self.objects else None, it) for ref, it in changed]
            copier.contents[_PATCHES] = as_yaml(as_patches(pairs)).encode()
            kept = (folder / copier.add(it, Patcher(())) if it == STANDARD_INPUT else it for it in spec.paths)
            paths = (*kept, folder / _PATCHES)
        new_groups = spec.new_groups and folder / copier.add(spec.new_groups, of_groups)
        settings = {
            ".".join(filter(None, (it.group, it.name))): it.value for one in proposals for it in one.settings
        }
        is_written_out = any(each.name not in of_groups.changed_groups for each in groups)
        if is_written_out:
            now = {each.name: each for each in (*defined, *groups)}
            copier.contents[_WRITTEN_OUT] = as_yaml(as_cluster_definition(list(now.values()))).encode()
            new_groups, settings = folder / _WRITTEN_OUT, self._strategies() | settings
        changes = repr((proposals, copier.contents.get(_WRITTEN_OUT)))
        if any(each in changes for each in self._first.redactor.texts):
            raise InputError("the change would write out a value that Terraform marks as sensitive")
        folders.write(folder, copier.contents, private=True)
        if is_written_out:
            _check_written_out(list(now.values()), self.groups_in(new_groups))
        sources = {ref: self.objects[ref].source for ref in of_objects.targets if ref in self.objects}
        copies = {
            ref: copier.patched[at.file] for ref, at in sources.items() if at and at.file in copier.patched
        }
        defining = (place for name, place in copier.patched.items() if name in of_groups.defining)
        return FixedCopy(
            replace(spec, paths=paths, new_groups=new_groups, settings={**spec.settings, **settings}),
            copies if self._is_copied else dict.fromkeys(sources, _PATCHES),
            (_WRITTEN_OUT,) if is_written_out else tuple(defining),
            is_written_out,
        )

    def _strategies(self) -> dict[str, str]:
        """Returns settings that keep each group's strategy as it was, such as {"workers.strategy": "surge"}.

        They are needed when a fix adds --new-groups, which would make blue-green the default. It raises
        `InputError` if the run applied a Terraform plan, which cannot be edited.
        """
        if self._spec.new_groups:
            return {}
        if self._first.applied or not self._spec.to:
            raise InputError("a Terraform plan cannot be edited: change its source, and plan again")
        groups = self._first.record.result.groups
        return {f"{each.group}.strategy": each.strategy for each in groups if each.strategy != "blue-green"}


def _check_written_out(meant: Sequence[NodeGroup], read: Sequence[NodeGroup]) -> None:
    pairs = zip(meant, read, strict=True)
    if others := [one.name for one, other in pairs if not gives_the_same_nodes(one, other)]:
        raise InputError(f"a cluster definition cannot state the nodes of {listing(others)} exactly")
