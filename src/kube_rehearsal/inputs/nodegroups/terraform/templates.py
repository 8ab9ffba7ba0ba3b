"""Split quoted strings and heredocs into literal text and interpolations."""

import re
import textwrap
from collections.abc import Iterator

from kube_rehearsal.inputs.nodegroups.terraform.functions import UnsupportedError
from kube_rehearsal.inputs.nodegroups.terraform.syntax import Expression, parse_expression

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}
_MARKER = re.compile(r"\$\$\{|%%\{|\$\{|%\{")


def pieces(template: Expression) -> list[str | Expression]:
    return list(_of_string(template) if template.kind == "string" else _of_heredoc(template))


def _of_string(string: Expression) -> Iterator[str | Expression]:
    for part in string.parts:
        if part.tokens:
            token = part.tokens[0]
            yield _unescaped(token) if token.type == "STRING_CHARS" else token[1:]
        elif part.parts[0].kind == "interpolation":
            yield part.parts[0].parts[0]
        else:
            raise UnsupportedError


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else _ESCAPES[escape[1]]

    return re.sub(r"\\(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", character, text)


def _of_heredoc(heredoc: Expression) -> Iterator[str | Expression]:
    rest = "".join(f"{line}\n" for line in heredoc.tokens[0].split("\n")[1:-2])
    if heredoc.kind == "heredoc_template_trim":
        rest = textwrap.dedent(rest)
    while marker := _MARKER.search(rest):
        yield rest[: marker.start()]
        rest = rest[marker.end() :]
        if len(marker[0]) == 3:
            yield marker[0][1:]
            continue
        inner, _, rest = rest.partition("}")
        if marker[0] == "%{" or not (expression := parse_expression(inner, heredoc.source)):
            raise UnsupportedError
        yield expression
    yield rest
