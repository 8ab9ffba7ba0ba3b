"""Changes node groups in Terraform source, at the place that each field's value comes from.

It tries the edits of terraform_candidates.py in memory, and evaluates the source again after each. One is
kept if it brings a group closer to its wanted state, and changes no other group and no sensitive value.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cache
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import read_bytes, read_text
from kube_rehearsal.fixes.output import hcl_edits
from kube_rehearsal.fixes.output.terraform_candidates import Configuration, FieldChange
from kube_rehearsal.inputs.gitops.selection import select_inputs
from kube_rehearsal.inputs.nodegroups.machines.sizing import definition_of
from kube_rehearsal.inputs.nodegroups.terraform.hcl.modules import Folders
from kube_rehearsal.inputs.nodegroups.terraform.hcl.syntax import Expression
from kube_rehearsal.inputs.nodegroups.terraform.reader import read_terraform_folder
from kube_rehearsal.inputs.nodegroups.terraform.source import texts_by_folder
from kube_rehearsal.inputs.sources.files import TerraformRoot, find_inputs
from kube_rehearsal.inputs.values.sensitive import SensitiveMark, collecting_marks
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import NodeGroup
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL
from kube_rehearsal.model.progress import Progress

# No more edits than this are tried for one field.
_MOST_TRIES = 300
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass(frozen=True)
class _Arguments:
    """Names the arguments that a cloud's node groups may leave to their defaults."""

    size: str
    labels: str
    machine_type: str
    zones: str = ""
    maximum: str = ""
    # The block that holds the labels and the machine type.
    block: str | None = None


_ARGUMENTS = {
    "aws": _Arguments("desired_size", "labels", "instance_type", maximum="max_size"),
    "gcp": _Arguments("node_count", "labels", "machine_type", "node_locations", block="node_config"),
    "azure": _Arguments("node_count", "node_labels", "vm_size", "zones"),
}


@dataclass(frozen=True)
class _State:
    """The files of a root module with some edits, and what they evaluate to."""

    texts: Mapping[Path, str]
    groups: Mapping[str, NodeGroup]
    evaluated: set[tuple[Path, tuple[int, int]]]
    marks: set[SensitiveMark]


def edited_terraform(
    paths: Sequence[Path], supplied: Supplied, wanted: Sequence[NodeGroup]
) -> tuple[dict[Path, bytes], set[str]]:
    """Return the new content of each changed file, and the names of the groups that are then as wanted.

    The files are named by their resolved paths, and are not written to. A group is changed wholly or not at
    all. GKE counts nodes for each zone, so the size of its pools is rounded up to a multiple of their zones.
    """
    if not wanted or not (inputs := find_inputs(paths, supplied)).terraform:
        return {}, set()
    chosen = select_inputs(inputs, supplied, Progress()).found.terraform
    searches = [_Search(root, supplied, inputs.terraform) for root in chosen]
    found = [(search, state) for search in searches if (state := search.evaluate({}))]
    found = [(search, state) for search, state in found if any(each.name in state.groups for each in wanted)]
    # Nothing tells which of two environments with such groups is meant.
    if len(found) != 1:
        return {}, set()
    search, start = found[0]
    end, names = search.run(start, {each.name: each for each in wanted if each.name in start.groups})
    changed = {file: text for file, text in end.texts.items() if text != start.texts.get(file)}
    return {file: _with_line_ends(read_bytes(file), text) for file, text in changed.items()}, names


class _Search:
    def __init__(self, root: TerraformRoot, supplied: Supplied, roots: Sequence[TerraformRoot]) -> None:
        self._root, self._supplied, self._roots = root, supplied, roots
        self._read, self._resolved = cache(read_text), cache(lambda file: Path(file).resolve())
        self._is_shared = cache(self._is_used_elsewhere)

    def evaluate(self, edited: Mapping[Path, str]) -> _State | None:
        """Evaluate the root module with some files replaced. Return None if that gives no cluster."""
        texts: dict[Path, str] = {}
        evaluated: set[tuple[Path, tuple[int, int]]] = set()

        def read(file: Path) -> str:
            real = self._resolved(file)
            return texts.setdefault(real, edited[real] if real in edited else self._read(file))

        def on_step(expression: Expression) -> None:
            if not expression.fixed_source:
                evaluated.add((self._resolved(expression.file), hcl_edits.span(expression)))

        root, missing = self._root, MissingValues()
        with suppress(InputError), collecting_marks() as marks:
            found = read_terraform_folder(
                root.folder, self._supplied, missing, root.only, Folders(read, on_step)
            )
            groups = definition_of(found.now, self._supplied, missing).groups if found else ()
            if groups and not missing:
                return _State(texts, {each.name: each for each in groups}, evaluated, marks)
        return None

    def run(self, start: _State, wanted: Mapping[str, NodeGroup]) -> tuple[_State, set[str]]:
        state = start
        for name, group in wanted.items():
            while _differences(state.groups[name], group):
                if not (closer := self._step(state, name, wanted)):
                    # An edit so far may have changed this group too, so the others start again without it.
                    return self.run(start, {key: each for key, each in wanted.items() if key != name})
                state = closer
        return state, set(wanted)

    def _step(self, state: _State, name: str, wanted: Mapping[str, NodeGroup]) -> _State | None:
        """Return the state after one edit that brings the group `name` closer to how it is wanted."""
        variable_file = next((each.resolve() for each in reversed(self._supplied.variable_files)), None)
        root, group = self._root.folder.resolve(), state.groups[name]
        configuration = Configuration(root, state.texts, state.evaluated, variable_file, self._is_shared)
        for field in _differences(group, wanted[name]):
            change, second_best = _change(field, group, wanted[name]), None
            for candidate in islice(configuration.candidates(change), _MOST_TRIES):
                after = self.evaluate({**state.texts, candidate.file: candidate.text})
                if not (after and _is_allowed(state, after, wanted) and _is_utf8(candidate.file)):
                    continue
                if field in _differences(after.groups[name], wanted[name]) or _is_sensitive(change, after):
                    continue
                if after.groups[name].settings.get("min-size") == group.settings.get("min-size"):
                    return after
                # The minimum changes too if it is all that states the size, or if both are one variable.
                second_best = second_best or after
            if second_best:
                return second_best
            if field[0] == "type":
                # Some of the wanted labels are the provider's, which come with the type.
                break
        return None

    def _is_used_elsewhere(self, file: Path) -> bool:
        """Return whether another root module uses the file: one of the input, or one beside this one."""
        root = self._root.folder.resolve()
        if file.suffix != ".tf" or file.parent == root:
            return False
        try:
            own = texts_by_folder(root)
            others = {*(each.folder.resolve() for each in self._roots), *root.parent.iterdir()} - own.keys()
            # A file in no folder of this root is the target of a link.
            return file.parent not in own or any(file.parent in texts_by_folder(each) for each in others)
        except (InputError, OSError):
            return True


def _size(group: NodeGroup, size: int) -> int:
    return ceil(size / len(group.zones)) * len(group.zones) if group.cloud == "gcp" else size


def _differences(group: NodeGroup, wanted: NodeGroup) -> list[tuple[str, str]]:
    """List the fields in which a group is not as wanted, in the order in which they can be changed."""
    labels = [key for key, value in wanted.labels.items() if group.labels.get(key) != value]
    most, wanted_most = (each.settings.get("max-size") for each in (group, wanted))
    is_capped = isinstance(most, int) and most < max(
        wanted.size, wanted_most if isinstance(wanted_most, int) else 0
    )
    return [
        *([("type", "")] if INSTANCE_TYPE_LABEL in labels else []),
        *(("zone", zone) for zone in wanted.zones if zone not in group.zones),
        *(("unwanted zone", zone) for zone in group.zones if zone not in wanted.zones),
        *([("maximum", "")] if is_capped else []),
        *([("size", "")] if not wanted.size <= group.size <= _size(group, wanted.size) else []),
        *(("label", key) for key in labels if key != INSTANCE_TYPE_LABEL),
    ]


def _change(field: tuple[str, str], group: NodeGroup, wanted: NodeGroup) -> FieldChange:
    arguments = _ARGUMENTS[group.cloud or ""]
    match field:
        case "type", _:
            old, new = (each.labels[INSTANCE_TYPE_LABEL] for each in (group, wanted))
            keys = [(arguments.machine_type, new), (f"{arguments.machine_type}s", [new])]
            return FieldChange([(old, new)], keys, arguments.block)
        case "zone", _ if group.cloud == "aws":
            return FieldChange(adds_subnet=True)
        case "zone", zone:
            # Azure's zones are written as 1, 2 and 3.
            zones = [
                each.rpartition("-")[2] if group.cloud == "azure" else each for each in (*group.zones, zone)
            ]
            return FieldChange(keys=[(arguments.zones, zones)], zones=(zones[-2], zones[-1]))
        case "maximum", _:
            most, wanted_most = (each.settings.get("max-size") for each in (group, wanted))
            count = max(wanted.size, wanted_most if isinstance(wanted_most, int) else 0)
            return _count_change(group, most if isinstance(most, int) else 0, count, arguments.maximum)
        case "size", _:
            return _count_change(group, group.size, wanted.size, arguments.size)
        case "label", key:
            value = wanted.labels[key]
            literals = [(group.labels[key], value)] if key in group.labels else []
            return FieldChange(literals, [(key, value), (arguments.labels, {key: value})], arguments.block)
    return FieldChange()


def _count_change(group: NodeGroup, old: int, new: int, key: str) -> FieldChange:
    zones = len(group.zones) if group.cloud == "gcp" else 1
    literals = dict.fromkeys([(old // zones, ceil(new / zones)), (old, _size(group, new))])
    return FieldChange(list(literals), [(key, ceil(new / zones))] if key else [])


def _is_allowed(before: _State, after: _State, wanted: Mapping[str, NodeGroup]) -> bool:
    """Return whether each group is as it was, or has only come closer to how it is wanted."""
    return (after.groups.keys(), after.marks) == (before.groups.keys(), before.marks) and all(
        after.groups[name] == group
        or (name in wanted and _is_closer(group, after.groups[name], wanted[name]))
        for name, group in before.groups.items()
    )


def _is_closer(before: NodeGroup, after: NodeGroup, wanted: NodeGroup) -> bool:
    def rest(group: NodeGroup) -> Iterator[object]:
        yield {key: each for key, each in group.settings.items() if key not in ("min-size", "max-size")}
        # These follow from the fields that may change.
        derived = {
            key: getattr(before, key) for key in ("allocatable", "subnets", "kubelet", "address_slots")
        }
        yield replace(group, size=0, zones=(), labels={}, settings={}, **derived)

    old, new = (set(_differences(each, wanted)) for each in (before, after))
    if before.cloud == "gcp" and before.zones != after.zones:
        new -= {("size", ""), ("maximum", "")}
    is_kept = list(rest(before)) == list(rest(after)) and after.labels.keys() <= {
        *wanted.labels,
        *before.labels,
    }
    return is_kept and new < old


def _is_sensitive(change: FieldChange, state: _State) -> bool:
    """Return whether a new value is marked as sensitive. The marks alone miss one that was there twice."""
    values: list[Any] = [new for _, new in (*change.literals, *change.keys)]
    return not {each.text for each in state.marks}.isdisjoint(map(str, values))


def _is_utf8(file: Path) -> bool:
    """Terraform reads no other encoding, and of those that we read the others all have zero bytes."""
    return b"\0" not in read_bytes(file)


def _with_line_ends(original: bytes, text: str) -> bytes:
    """Encode the new text with the original's byte order mark, and with each line's own line end."""
    decoded = original.decode()
    old, new = _LINE.findall(decoded.removeprefix("\ufeff")), _LINE.findall(text)
    lines = ["\ufeff"] if decoded.startswith("\ufeff") else []
    matcher = SequenceMatcher(None, [re.sub(r"\r\n?", "\n", each) for each in old], new, autojunk=False)
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        near = next((each for each in reversed(old[: start + 1]) if each.endswith("\n")), "\n")
        ending = "\r\n" if near.endswith("\r\n") else "\n"
        lines += (
            old[start:end]
            if tag == "equal"
            else [each.replace("\n", ending) for each in new[new_start:new_end]]
        )
    return "".join(lines).encode()
