"""Changes values in YAML text, and keeps the comments and the layout of everything else.

It compares the old values with the new ones, and replaces only the characters that the parser's node
positions give for each difference.
"""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import yaml

_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WIDE = 2**30
# PyYAML would leave these strings unquoted, such as y or 1e3, and Kubernetes would read a boolean or number.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+.]?\d[\d_]*(\.\d*)?[eE][-+]?\d+|0o[0-7]+|0\d+")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if _AMBIGUOUS.fullmatch(text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


class _Splice(NamedTuple):
    """Replaces the characters from `start` to `end` with `text`."""

    start: int
    end: int
    text: str


def as_yaml(*documents: Any) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=_WIDE, allow_unicode=True)


def edited(text: str, old: Sequence[Any], new: Sequence[Any], *, as_json: bool = False) -> str:
    """Return the text with its documents changed from `old` to `new`. Extra documents are appended.

    Anchors and aliases can make the result wrong, so the caller must parse it and check.
    """
    text = text if text.endswith("\n") or not text else f"{text}\n"
    editor = _Editor(text, as_json)
    roots = [each for each in yaml.compose_all(text, _Loader) if not each.tag.endswith(":null")]
    splices = [one for each in zip(roots, old, new, strict=False) for one in editor.changes(*each)]
    pieces, position = [], 0
    # The sort is stable, so of two insertions at one place the more deeply nested comes first.
    for splice in sorted(splices, key=lambda each: (each.start, each.end)):
        pieces += [text[position : splice.start], splice.text]
        position = splice.end
    further = "".join(f"---\n{as_yaml(each)}" for each in new[len(old) :])
    return "".join([*pieces, text[position:], further if old else further.removeprefix("---\n")])


class _Editor:
    def __init__(self, text: str, as_json: bool) -> None:
        self._text = text
        self._in_flow = partial(json.dumps, ensure_ascii=False) if as_json else _in_flow
        self._lines = [0, *itertools.accumulate(len(each) + 1 for each in text.split("\n"))]

    def changes(self, node: Any, old: Any, new: Any) -> Iterator[_Splice]:
        if old == new:
            return
        is_block = isinstance(node, yaml.CollectionNode) and not node.flow_style
        if is_block and isinstance(old, dict) and isinstance(new, dict) and new:
            yield from self._of_mapping(node, old, new)
        elif is_block and isinstance(old, list) and isinstance(new, list) and len(new) >= len(old):
            for each in zip(node.value, old, new, strict=False):
                yield from self.changes(*each)
            yield self._after(node, new[len(old) :])
        elif isinstance(node, yaml.MappingNode) and old and isinstance(new, dict) and new:
            yield from self._of_flow_mapping(node, old, new)
        elif isinstance(node, yaml.SequenceNode) and old and isinstance(new, list) and len(new) >= len(old):
            for each in zip(node.value, old, new, strict=False):
                yield from self.changes(*each)
            yield self._after_in_flow(node.value[-1], node.value[-1], new[len(old) :])
        else:
            start, end = self._offset(node.start_mark), self._end(node)
            written = self._in_style_of(node, new)
            yield _Splice(start, end, written if end > start else f" {written}")

    def _in_style_of(self, node: Any, new: Any) -> str:
        style = getattr(node, "style", None) if isinstance(new, str) else None
        if style == "|":
            head, _, body = self._text[self._offset(node.start_mark) : self._end(node)].partition("\n")
            indent = re.findall(r"(?m)^ *(?=\S)", body)[0]
            lines = (each and indent + each for each in new.rstrip("\n").split("\n"))
            return "\n".join((head, *lines)) + body[len(body.rstrip("\n")) :]
        if style == "'" and "\n" not in new:
            return "'{}'".format(new.replace("'", "''"))
        return json.dumps(new, ensure_ascii=False) if style == '"' else self._in_flow(new)

    def _of_flow_mapping(self, node: Any, old: dict[str, Any], new: dict[str, Any]) -> Iterator[_Splice]:
        added = _added(node, old, new)
        for at, (name, value) in enumerate(node.value):
            key, start = name.value, self._offset(name.start_mark)
            if key in new:
                yield from self.changes(value, old[key], new[key])
            elif key in old and added:
                other = next(iter(added))
                yield _Splice(start, self._end(value), self._in_flow({other: added.pop(other)})[1:-1])
            elif key in old and at:
                yield _Splice(self._end(node.value[at - 1][1]), self._end(value), "")
            elif key in old:
                yield _Splice(start, self._offset(node.value[1][0].start_mark), "")
        yield self._after_in_flow(node.value[-1][0], node.value[-1][1], added)

    def _after_in_flow(self, first: Any, last: Any, further: Any) -> _Splice:
        """Add entries after the last one, which reaches from the node `first` to the node `last`."""
        before = self._text[self._lines[first.start_mark.line] : self._offset(first.start_mark)]
        gap = " " if before.strip() else f"\n{before}"
        end = self._end(last)
        return _Splice(end, end, f",{gap}{self._in_flow(further)[1:-1]}" if further else "")

    def _of_mapping(self, node: Any, old: dict[str, Any], new: dict[str, Any]) -> Iterator[_Splice]:
        added = _added(node, old, new)
        if "replicas" in added and "template" in old:
            # That is where one looks for it, and not below the pod template.
            line = self._lines[node.value[0][0].start_mark.line]
            yield _Splice(line, line, _in_block({"replicas": added.pop("replicas")}, node))
        for name, value in node.value:
            key, start = name.value, self._offset(name.start_mark)
            if key in new and new[key] and not old[key] and isinstance(new[key], dict | list):
                yield _Splice(start, self._end(value), _in_block({key: new[key]}, node).strip())
            elif key in new:
                yield from self.changes(value, old[key], new[key])
            elif key in old and added:
                # A new key takes the place of one that goes, as maxUnavailable does for minAvailable.
                other = next(iter(added))
                yield _Splice(start, self._end(value), _in_block({other: added.pop(other)}, node).strip())
            elif key in old:
                yield _Splice(self._lines[name.start_mark.line], self._next_line(value), "")
        yield self._after(node, added)

    def _after(self, node: Any, further: Any) -> _Splice:
        place = self._next_line(node)
        return _Splice(place, place, _in_block(further, node) if further else "")

    def _offset(self, mark: Any) -> int:
        return int(self._lines[mark.line] + mark.column)

    def _end(self, node: Any) -> int:
        """Return the offset in the text at which a YAML node's last value ends.

        The parser's own end of a block will not do, because it includes the comments that follow.
        """
        while isinstance(node, yaml.CollectionNode) and not node.flow_style:
            node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
        return self._offset(node.end_mark)

    def _next_line(self, node: Any) -> int:
        return self._text.index("\n", self._end(node) - 1) + 1


def _added(node: Any, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Return the keys to add to a mapping: the new ones, and those that now override what `<<` merges in."""
    stated = {name.value for name, _ in node.value}
    return {key: it for key, it in new.items() if key not in old or (key not in stated and it != old[key])}


def _in_flow(value: Any) -> str:
    written = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=_WIDE)
    return written.strip()[1:-1]


def _in_block(value: Any, like: Any) -> str:
    column = (like.value[0][0] if isinstance(like, yaml.MappingNode) else like).start_mark.column
    return "".join(" " * column + line for line in as_yaml(value).splitlines(keepends=True))
