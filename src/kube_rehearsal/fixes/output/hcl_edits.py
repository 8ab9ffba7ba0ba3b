"""Edits the text of a Terraform file in one place, and keeps its comments and layout.

Each function takes a node of the parse tree, and returns the new text of the node's whole file. New lines are
laid out as `terraform fmt` would, where that needs no change to other lines.
"""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from kube_rehearsal.inputs.nodegroups.terraform.hcl.syntax import Expression, parse_body

# JSON is a valid expression, so a .tfvars.json file is parsed as the value of an attribute.
_BEFORE_JSON = "json = "
_NAME = re.compile(r"[A-Za-z_][\w-]*")
_KEYWORDS = ("for", "if", "in", "true", "false", "null")


def parsed(text: str, file: str) -> Expression:
    return parse_body(_BEFORE_JSON + text if file.endswith(".json") else text, file)


def descendants(node: Expression) -> Iterator[Expression]:
    for part in node.parts:
        yield part
        yield from descendants(part)


def span(node: Expression) -> tuple[int, int]:
    return node.node.meta.start_pos, node.node.meta.end_pos


def members(holder: Expression) -> list[Expression]:
    """Return the attributes and blocks in a block or a file, or the elements of an object."""
    return holder.parts[-1].parts if holder.kind == "block" else holder.parts


def member(holder: Expression, key: str) -> Expression | None:
    return next((each for each in members(holder) if each.parts[0].text.strip('"') == key), None)


def as_hcl(value: Any, file: str) -> str:
    """Write a number, or a name or label that needs no escaping, or a list or a mapping of those."""
    if not isinstance(value, dict) or file.endswith(".json"):
        return json.dumps(value)
    return "{ " + ", ".join(f"{_key(key)} = {as_hcl(each, file)}" for key, each in value.items()) + " }"


def replaced(node: Expression, code: str) -> str:
    return _spliced(node, *span(node), code)


def with_item(items: Expression, code: str) -> str:
    """Add an item to the end of a list that has some already."""
    last = items.parts[-1]
    if (closing := _closing_line(items)) is None:
        return _spliced(items, span(last)[1], span(last)[1], f", {code}")
    between = items.file_text[span(last)[1] : closing]
    comma = "," if between.lstrip().startswith(",") else ""
    added = f"{'' if comma else ','}{between}{_indent(last)}{code}{comma}\n"
    return _spliced(items, span(last)[1], closing, added)


def with_member(holder: Expression, key: str, code: str, *, is_block: bool = False) -> str:
    """Add an attribute to a block, a file or an object. With `is_block`, add a block that holds `code`."""
    (start, end), existing = span(holder), members(holder)
    if holder.file.endswith(".json"):
        at = span(existing[-1])[1] if existing else start + 1
        gap = "" if not existing else f",\n{_indent(existing[-1])}" if _closing_line(holder) else ", "
        return _spliced(holder, at, at, f"{gap}{json.dumps(key)}: {code}")
    key, last = _key(key), existing[-1] if existing else None
    # `terraform fmt` aligns the equals signs of neighbouring lines, so a longer key starts a paragraph.
    aligned = re.fullmatch(r"([^=\n{]*) =[^\n]*", last.text) if last else None
    fits = aligned is not None and len(key) <= len(aligned[1]) and "\n" not in code and not is_block
    gap = "\n" if last and not fits else ""
    lines = (
        f"{key} {{\n  {code}\n}}"
        if is_block
        else f"{key.ljust(len(aligned[1]) if aligned and fits else 0)} = {code}"
    )
    if holder.kind == "body":
        text = holder.file_text[:-1]
        return text + ("\n" if text and not text.endswith("\n") else "") + f"{gap}{lines}\n"
    outer = _indent(holder)
    if (closing := _closing_line(holder)) is not None:
        indent = _indent(last) if last and _indent(last) != outer else f"{outer}  "
        return _spliced(holder, closing, closing, gap + textwrap.indent(lines, indent) + "\n")
    if holder.kind == "object":
        if last:
            return _spliced(holder, span(last)[1], span(last)[1], f", {key} = {code}")
        return _spliced(holder, end - 1, end - 1, f" {key} = {code} ")
    # A block on one line may hold only one attribute.
    opening = holder.file_text.index("{", span(holder.parts[-2])[1]) + 1
    content = holder.file_text[opening : end - 1].strip()
    first = f"{outer}  {content}\n" if content else ""
    return _spliced(
        holder, opening, end - 1, f"\n{first}{gap}{textwrap.indent(lines, f'{outer}  ')}\n{outer}"
    )


def _key(key: str) -> str:
    return key if _NAME.fullmatch(key) and key not in _KEYWORDS else json.dumps(key)


def _indent(node: Expression) -> str:
    """Return the indentation of the line on which the node starts."""
    line = node.file_text[node.file_text.rfind("\n", 0, span(node)[0]) + 1 : span(node)[0]]
    return line[: len(line) - len(line.lstrip())]


def _closing_line(node: Expression) -> int | None:
    """Return where the line of the node's closing bracket starts, if nothing else is before it there."""
    end = span(node)[1] - 1
    start = node.file_text.rfind("\n", 0, end) + 1
    return None if node.file_text[start:end].strip() else start


def _spliced(node: Expression, start: int, end: int, code: str) -> str:
    # The parser has added a line end.
    text = (node.file_text[:start] + code + node.file_text[end:])[:-1]
    return text.removeprefix(_BEFORE_JSON) if node.file.endswith(".json") else text
