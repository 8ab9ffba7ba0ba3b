"""Matches paths against the globs of Argo CD and Flux. Python's fnmatch knows neither `**` nor `{a,b}`."""

import re
from collections.abc import Iterator

_TOKEN = re.compile(r"(?<![^/{,])\*\*/|\*+|\[[!^]?(?:\\.|[^\]\\])+\]|\\.|.", re.DOTALL)
_RANGE = re.compile(r"(?:\\(.)|(.))(?:-\\?(.))?", re.DOTALL)


def matches(pattern: str, path: str, *, separators: bool = True) -> bool:
    """Return whether the whole path matches a glob with `*`, `**`, `?`, `[a-z]`, `[!a-z]` and `{a,b}`.

    Only `**` matches a slash, and `**/` also matches no folder at all. With `separators=False` a slash is a
    character like any other, as in the `include` of an Argo CD directory. An unclosed `{` matches nothing.
    """
    # The offsets in the path that the pattern so far can reach. Unlike a regex, this never backtracks.
    reached = {0}
    # For each open brace, the offsets at which it starts and those that its alternatives have reached.
    braces: list[tuple[set[int], set[int]]] = []
    for token in _TOKEN.findall(pattern):
        if token == "{":
            braces.append((reached, set()))
        elif token == "," and braces:
            braces[-1][1].update(reached)
            reached = braces[-1][0]
        elif token == "}" and braces:
            reached = reached | braces.pop()[1]
        else:
            reached = {end for start in reached for end in _ends(token, path, start, separators)}
    return not braces and len(path) in reached


def _ends(token: str, path: str, start: int, separators: bool) -> Iterator[int]:
    """Yield each offset at which the token can end, if it starts at `start`."""
    if token == "**/":
        if separators:
            yield start
        yield from (index + 1 for index in range(start, len(path)) if path[index] == "/")
    elif token[0] == "*":
        slash = path.find("/", start) if separators and token == "*" else -1
        yield from range(start, (len(path) if slash < 0 else slash) + 1)
    elif start < len(path) and _matches_character(token, path[start], separators):
        yield start + 1


def _matches_character(token: str, character: str, separators: bool) -> bool:
    if token != "?" and (token[0] != "[" or len(token) == 1):
        return character == token[-1]
    if separators and character == "/":
        return False
    if token == "?":
        return True
    is_negated = token[1] in "!^"
    ranges = _RANGE.findall(token[1 + is_negated : -1])
    return is_negated != any(
        (escaped or plain) <= character <= (last or escaped or plain) for escaped, plain, last in ranges
    )
