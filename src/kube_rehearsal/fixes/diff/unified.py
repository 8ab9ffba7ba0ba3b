"""Writes changed files as a diff in git's format, and keeps out of it each line that may hold a secret.

A hunk's context stops before such a line. But `git apply` needs the lines that go, and one line after them.
If one of those may be secret, the file gets git's binary patch, which has offsets in place of the old text.
"""

import base64
import hashlib
import os
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate

_CONTEXT = 3
_SECRET_WORD = re.compile(r"(?i)pass|pwd|\bpw\b|secret|token|credential|\bpin\b|(?<!topology)key\b|://\S*@")
# In a manifest, free text is suspect only below these keys.
_HOLDS_FREE_TEXT = re.compile(
    r"(?i)\b(data|stringData|binaryData|literals|env|value|values|valuesObject|valuesInline|parameters|args"
    r"|command|annotations|substitute|elements|patch|clientConfig)[\"']?\s*:"
)
_ASSIGNMENT = re.compile(
    r"""[\s-]*(?:["']?(?P<key>[\w./-]+)["']?\s*(?::(?=\s|$)|=)\s*)?(?P<value>.*?),?\s*"""
)
_PLAIN_VALUE = re.compile(
    r"""(?i)[][{}()|>+\s-]*|["']?(true|false|null|\d{1,4}(\.\d+)?(%|[a-z]{1,2})?)["']?"""
)
_HARMLESS_KEY = re.compile(
    r"(?i)apiVersion|kind|name|namespace|image|repository|tag|digest|\w*policy|\w*type|\w*types|\w*zones"
    r"|vm_size|region|version|chart|path|op|source|\w*className|\w*NameOverride|app|app\.kubernetes\.io/\w+"
)
# Git skips any text between the patches of two files.
_WHY_BINARY = (
    b"# The next patch is binary, since a line beside the change may be a secret.\n"
    b"# `git diff` shows the change once it is applied.\n"
)
_ESCAPES = {ord('"'): b'\\"', ord("\\"): b"\\\\"}
_LONGEST_COPY, _LONGEST_INSERT, _BYTES_IN_A_LINE = 0xFFFF, 0x7F, 52


def file_diff(
    name: str, old: bytes | None, new: bytes, *, is_values: bool, secrets: Collection[str]
) -> bytes:
    """Return the diff of one file, which is new if `old` is None. It shows none of the `secrets`."""
    source, target = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    head = b"diff --git %s %s\n%s" % (source, target, b"new file mode 100644\n" if old is None else b"")
    before, after = _lines(old or b""), _lines(new)
    hunks = _hunks(before, after, set(_private_lines(before, is_values, secrets)))
    if hunks is None:
        return _WHY_BINARY + head + _binary_patch(old or b"", new)
    # A tab tells where a name with a space ends.
    end = b"\t\n" if " " in name else b"\n"
    return b"".join(
        (head, b"--- ", b"/dev/null\n" if old is None else source + end, b"+++ ", target, end, hunks)
    )


def _quoted(name: str) -> bytes:
    raw = os.fsencode(name)
    escaped = b"".join(_ESCAPES.get(it) or (bytes([it]) if 32 <= it < 127 else b"\\%03o" % it) for it in raw)
    return raw if escaped == raw else b'"%s"' % escaped


def _lines(data: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def _private_lines(lines: Sequence[bytes], is_values: bool, secrets: Collection[str]) -> Iterator[int]:
    """Yield the index of each line that may hold a secret. The lines above it say what it is part of."""
    above: list[tuple[int, str]] = []
    for index, raw in enumerate(lines):
        line = raw.decode("utf-8-sig", "replace").rstrip()
        code, comment = [*re.split(r"(?:^|\s)(?:#|//)", line, maxsplit=1), ""][:2]
        if code.strip():
            depth = len(code) - len(code.lstrip(" \t-"))
            above = [*(each for each in above if each[0] < depth), (depth, code)]
        codes = [each for _, each in above]
        in_text = any(re.search(r"[|>][+-]?\s*$|<<-?\w+$", each) for each in codes[:-1])
        is_suspect = is_values or any(map(_HOLDS_FREE_TEXT.search, codes))
        if (
            any(each in line for each in secrets)
            or _SECRET_WORD.search(comment)
            or (is_suspect and re.search(r"[:=]\s*\S+\s*$|\S{20}|\d\D+\d|[a-z]\d|\d{5}", comment))
            or not _is_harmless(code, is_suspect, any(map(_SECRET_WORD.search, codes)), in_text)
        ):
            yield index


def _is_harmless(code: str, is_suspect: bool, is_named_secret: bool, in_text: bool) -> bool:
    found = _ASSIGNMENT.fullmatch(code)
    if found is None or not (is_suspect or is_named_secret):
        return found is not None
    # A line of base64 may end in =, and so look like a key without a value.
    if in_text and code.rstrip().endswith("="):
        return False
    key, value = found["key"] or "", found["value"]
    if is_named_secret:
        return bool(_PLAIN_VALUE.fullmatch(value)) and not re.search(r"\d", value)
    return bool(_PLAIN_VALUE.fullmatch(value) or (_HARMLESS_KEY.fullmatch(key) and "{" not in value))


def _hunks(before: Sequence[bytes], after: Sequence[bytes], private: set[int]) -> bytes | None:
    """Return the hunks, or None if git could not apply them without one of the `private` lines."""
    # Each row has a mark, a line, and how many lines come before it in the old file and in the new.
    rows: list[tuple[bytes, bytes, int, int]] = []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        if tag == "equal":
            rows += ((b" ", before[at], at, new_start + at - start) for at in range(start, end))
        else:
            rows += ((b"-", before[at], at, new_start) for at in range(start, end))
            rows += ((b"+", after[at], end, at) for at in range(new_start, new_end))
    hidden = {at for at, row in enumerate(rows) if row[0] != b"+" and row[2] in private}
    changed = {at for at, row in enumerate(rows) if row[0] != b" "}
    needed = changed | {at + 1 for at in changed}
    # Git takes a hunk that begins with the second line for one at the very beginning.
    needed |= {0} if len(before) == 1 else set()
    if needed & hidden:
        return None
    shown = set(changed)
    for _ in range(_CONTEXT):
        shown |= {at + step for at in shown for step in (-1, 1) if 0 <= at + step < len(rows)} - hidden
    starts = sorted(at for at in shown if at - 1 not in shown)
    ends = sorted(at + 1 for at in shown if at + 1 not in shown)
    return b"".join(_hunk(rows[start:end]) for start, end in zip(starts, ends, strict=True))


def _hunk(rows: Sequence[tuple[bytes, bytes, int, int]]) -> bytes:
    old, new = (sum(row[0] != other for row in rows) for other in (b"+", b"-"))
    head = b"@@ -%d,%d +%d,%d @@\n" % (rows[0][2] + bool(old), old, rows[0][3] + bool(new), new)
    unended = b"\n\\ No newline at end of file\n"
    return head + b"".join(
        mark + line + (b"" if line.endswith(b"\n") else unended) for mark, line, _, _ in rows
    )


def _binary_patch(old: bytes, new: bytes) -> bytes:
    delta = b"".join((_size(len(old)), _size(len(new)), *_instructions(old, new)))
    packed, lines = zlib.compress(delta), []
    for piece in (packed[at : at + _BYTES_IN_A_LINE] for at in range(0, len(packed), _BYTES_IN_A_LINE)):
        length = ord("A") + len(piece) - 1 if len(piece) <= 26 else ord("a") + len(piece) - 27
        lines.append(bytes([length]) + base64.b85encode(piece, pad=True) + b"\n")
    head = b"index %s..%s\nGIT binary patch\ndelta %d\n" % (_blob_id(old), _blob_id(new), len(delta))
    return b"".join((head, *lines, b"\n"))


def _blob_id(data: bytes) -> bytes:
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest().encode()


def _size(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _size(number >> 7)


def _instructions(old: bytes, new: bytes) -> Iterator[bytes]:
    """Yield git's instructions to copy each part that stays, and to insert each that is new."""
    for start, end, text in _aligned(old, new, 0, (rb"[^\n]*\n|[^\n]+", rb"\w+|\W")):
        for at in range(start, end, _LONGEST_COPY):
            yield b"\xbf" + at.to_bytes(4, "little") + min(end - at, _LONGEST_COPY).to_bytes(2, "little")
        parts = (text[at : at + _LONGEST_INSERT] for at in range(0, len(text), _LONGEST_INSERT))
        yield from (bytes([len(each)]) + each for each in parts)


def _aligned(old: bytes, new: bytes, offset: int, units: Sequence[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """Yield the pieces of `new`, each a range of `old` or new text. It matches lines, then words."""
    if not units:
        yield 0, 0, new
        return
    before, after = (re.findall(units[0], each) for each in (old, new))
    places = list(accumulate(map(len, before), initial=offset))
    matcher = SequenceMatcher(None, before, after, autojunk=bool(units[1:]))
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        if tag == "equal":
            yield places[start], places[end], b""
        else:
            gone, written = b"".join(before[start:end]), b"".join(after[new_start:new_end])
            yield from _aligned(gone, written, places[start], units[1:])
