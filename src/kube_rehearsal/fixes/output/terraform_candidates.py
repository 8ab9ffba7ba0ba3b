"""Lists the edits that might change one field of a node group in Terraform source, the best first.

Most of them have no effect or a wrong one. terraform_edits.py finds that out by evaluating each.
"""

import re
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kube_rehearsal.fixes.output import hcl_edits as hcl
from kube_rehearsal.inputs.nodegroups.terraform.hcl.syntax import Expression

_LITERALS = ("int_lit", "string", "literal_value")
# This is the text before a fallback value, as in `size = optional(number, 2)` or `try(each.value.size, 2)`.
_BEFORE_FALLBACK = re.compile(
    r'(?:(\w+)\s*=\s*optional\([\w()]+|(?:try|lookup|coalesce)\(.*[."](\w+)"?),\s*\[?\Z'
)
# A subnet's reference ends in what tells it from those in other zones, as in aws_subnet.private_a.id.
_SUBNET = re.compile(r"(.*(?:[._-]|\[\"?|[a-z](?=\d)))(\d?[a-f]|\d)((?:\"?\])?(?:\.id)?)")


@dataclass(frozen=True)
class FieldChange:
    """Says how one field of a node group may be written in Terraform, now and as it should be."""

    # Pairs of a literal's present value and its new one.
    literals: Sequence[tuple[int | str, int | str]] = ()
    # Pairs of a key that may be absent so far and its value.
    keys: Sequence[tuple[str, Any]] = ()
    # The block that holds those keys, if it may be absent too.
    block: str | None = None
    # A zone that is listed already, and the one to add beside it.
    zones: tuple[str, str] | None = None
    adds_subnet: bool = False


@dataclass(frozen=True)
class Candidate:
    file: Path
    text: str


@dataclass(frozen=True)
class _Site:
    """A node of a file, and the block or attribute at the top of the file that it is in."""

    node: Expression
    top: Expression

    @property
    def file(self) -> Path:
        return Path(self.node.file)

    @property
    def fallback_for(self) -> str | None:
        """The key for whose absence this value stands in, if it does."""
        start = hcl.span(self.node)[0]
        found = _BEFORE_FALLBACK.search(self.node.file_text[max(start - 200, 0) : start])
        return (found[1] or found[2]) if found else None


@dataclass(frozen=True)
class Configuration:
    """The files of a root module and of the modules that it calls, by their resolved paths."""

    root: Path
    texts: Mapping[Path, str]
    # The file and the span of each expression that was evaluated for the node groups.
    evaluated: Collection[tuple[Path, tuple[int, int]]]
    # The last --var-file, which is where an environment overrides a variable's default.
    variable_file: Path | None
    # Tells whether other environments use a file too.
    is_shared: Callable[[Path], bool]

    def candidates(self, change: FieldChange) -> Iterator[Candidate]:
        sites = list(self._sites())
        edits = [(site, text, True) for site in sites for text in _changed_values(site, change)]
        fallbacks = {key for site, _, _ in edits if (key := site.fallback_for)}
        keys = [*change.keys, *((key, value) for key in sorted(fallbacks) for value in _values(change))]
        edits += [
            (site, text, False)
            for pair in keys
            for site in sites
            for text in _added(site, *pair, change.block)
        ]
        edits += [
            (site, hcl.replaced(site.node, hcl.as_hcl(value, site.node.file)), False)
            for site in sites
            if site.node.text == "null"
            for value in _values(change)
        ]
        ranked: list[tuple[int, Candidate]] = []
        for site, text, is_stated in edits:
            is_default = site.top.parts[0].text == "variable" or site.fallback_for is not None
            ranked += [(1, each) for each in self._as_override(site, text)]
            if self.is_shared(site.file):
                ranked += [(4, Candidate(site.file, text))] if is_stated and not is_default else []
            else:
                is_at_home = not is_default or (site.file.parent == self.root and not site.fallback_for)
                rank = 3 if not is_at_home else 2 if is_default or not is_stated else 0
                ranked.append((rank, Candidate(site.file, text)))
        ranked.sort(key=lambda each: (each[0], each[1].file.parent != self.root))
        return iter(dict.fromkeys(each for _, each in ranked))

    def _tops(self) -> Iterator[Expression]:
        for file, text in self.texts.items():
            yield from hcl.parsed(text, str(file)).parts

    def _sites(self) -> Iterator[_Site]:
        """Yield the nodes that the node groups may depend on. In a file of variables, any may count."""
        for top in self._tops():
            nodes = [top, *hcl.descendants(top)]
            used = [
                each
                for each in nodes
                if each.kind in (*_LITERALS, "tuple", "object", "identifier")
                and (top.kind != "block" or (Path(each.file), hcl.span(each)) in self.evaluated)
            ]
            if used and top.parts[0].text in ("resource", "module"):
                used += [each for each in nodes if each.kind == "block"]
            yield from (_Site(each, top) for each in used)

    def _as_override(self, site: _Site, text: str) -> Iterator[Candidate]:
        """Turn an edit of a variable's default into an argument of the module call, or a tfvars line."""
        default = hcl.member(site.top, "default") if site.top.parts[0].text == "variable" else None
        if default is None or site.top.kind != "block":
            return
        start, end = hcl.span(default.parts[-1])
        if not start <= hcl.span(site.node)[0] < end:
            return
        first, newline, rest = text[start : end + len(text) - len(self.texts[site.file])].partition("\n")
        name, code = site.top.parts[1].text.strip('"'), first + newline + textwrap.dedent(rest)
        holders = list(self._calls_of(site.file.parent))
        if not holders and self.variable_file and self.variable_file.suffix != ".json":
            holders = [hcl.parsed(self.texts[self.variable_file], str(self.variable_file))]
        for holder in holders:
            if not (self.is_shared(Path(holder.file)) or hcl.member(holder, name)):
                yield Candidate(Path(holder.file), hcl.with_member(holder, name, code))

    def _calls_of(self, folder: Path) -> Iterator[Expression]:
        for top in self._tops():
            is_call = top.kind == "block" and top.parts[0].text == "module"
            source = hcl.member(top, "source") if is_call else None
            if source and (Path(top.file).parent / source.parts[-1].text.strip('"')).resolve() == folder:
                yield top


def _values(change: FieldChange) -> list[Any]:
    return [*(value for _, value in change.keys), *(new for _, new in change.literals)]


def _changed_values(site: _Site, change: FieldChange) -> Iterator[str]:
    """Yield the file's text for each way in which the site may state the field already."""
    node = site.node
    items = [each.text.strip('"') for each in node.parts] if node.kind == "tuple" else []
    for old, new in change.literals:
        if node.kind in _LITERALS and node.text.strip('"') == str(old):
            yield hcl.replaced(node, f'"{new}"' if node.kind == "string" else hcl.as_hcl(new, node.file))
        elif isinstance(old, str) and old in items and len(items) > 1:
            # Any of several machine types may be started, so none of the small ones can stay.
            yield hcl.replaced(node, hcl.as_hcl([new], node.file))
    if change.zones and change.zones[0] in items:
        yield hcl.with_item(node, node.parts[items.index(change.zones[0])].text.replace(*change.zones))
    if change.adds_subnet and items and (subnet := _SUBNET.fullmatch(node.parts[-1].text)):
        for last in "012345" if subnet[2].isdigit() else "abcdef":
            yield hcl.with_item(node, subnet[1] + subnet[2][:-1] + last + subnet[3])


def _added(site: _Site, key: str, value: Any, block: str | None) -> Iterator[str]:
    """Yield the file's text with a key added to the site, if that is a block or an object that lacks it."""
    node = site.node
    can_hold = node.kind == "object" or (node.kind == "block" and key.isidentifier())
    if can_hold and not hcl.member(node, key):
        code = hcl.as_hcl(value, node.file)
        yield hcl.with_member(node, key, code)
        if block and node.kind == "block" and not hcl.member(node, block):
            yield hcl.with_member(node, block, f"{key} = {code}", is_block=True)
