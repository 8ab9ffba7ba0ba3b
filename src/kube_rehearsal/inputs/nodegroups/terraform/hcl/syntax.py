"""Parses HCL into blocks whose attributes are unevaluated expressions, and splits strings into their parts.

It uses only the Lark parse tree of python-hcl2, so every expression keeps its exact text and its line number.
"""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from hcl2.parser import parser
from lark import Token, Tree, UnexpectedInput

from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import SHOW_JSON, NotModelledError
from kube_rehearsal.model.errors import InputError, Source

Node = Tree[Token]
_SHOWN_CHARACTERS = 100
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}
_MARKER = re.compile(r"\$\$\{|%%\{|\$\{|%\{")


@dataclass(frozen=True)
class Expression:
    """A node of the parse tree, with the file that it came from. `kind` is the name of its grammar rule."""

    node: Node
    file: str
    file_text: str
    # The place to report for an expression inside a heredoc or a flag, whose own line numbers mean nothing.
    fixed_source: Source | None = None

    @property
    def kind(self) -> str:
        return str(self.node.data)

    @property
    def source(self) -> Source:
        return self.fixed_source or Source(self.file, self.node.meta.line)

    @property
    def text(self) -> str:
        return self.file_text[self.node.meta.start_pos : self.node.meta.end_pos]

    @property
    def shown(self) -> str:
        """The text on one line, shortened for use in a message."""
        text = " ".join(self.text.split())
        return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"

    @property
    def parts(self) -> list["Expression"]:
        return [
            Expression(child, self.file, self.file_text, self.fixed_source)
            for child in self.node.children
            if isinstance(child, Tree) and child.data != "new_line_or_comment"
        ]

    @property
    def tokens(self) -> list[Token]:
        return [child for child in self.node.children if isinstance(child, Token)]

    @property
    def bare(self) -> "Expression":
        """The expression inside the grammar's `expr_term` wrapper. Parentheses are not removed."""
        return self.parts[0] if self.kind == "expr_term" and not self.tokens else self


@dataclass
class Block:
    kind: str
    labels: tuple[str, ...]
    source: Source
    attributes: dict[str, Expression] = field(default_factory=dict)
    blocks: list["Block"] = field(default_factory=list)

    def nested(self, kind: str) -> Iterator["Block"]:
        return (block for block in self.blocks if block.kind == kind)


def parse_file(text: str, file: str) -> Block:
    """Parse an HCL file into one Block, whose kind is "" and which holds the file's attributes and blocks."""
    return _filled(Block("", (), Source(file)), parse_body(text, file))


# --fix evaluates a configuration many times, with one file changed.
@lru_cache(maxsize=256)
def parse_body(text: str, file: str) -> Expression:
    """Parse an HCL file into the node whose parts are its attributes and blocks."""
    text += "\n"
    try:
        tree = parser().parse(text)
    except UnexpectedInput as error:
        # The parser's own message quotes the text, which may be a password.
        line = min(error.line, text.count("\n")) if error.line > 0 else text.count("\n")
        cause = f"this cannot be read as Terraform; fix it, or if Terraform accepts it, {SHOW_JSON}"
        raise InputError(cause, Source(file, line)) from None
    return Expression(tree, file, text).parts[0]


def parse_expression(text: str, source: Source) -> Expression | None:
    """Parse a single expression. Return None if the text is not one."""
    try:
        parsed = parse_file(f"value = ({text}\n)", source.file).attributes["value"]
    except InputError:
        return None
    return Expression(parsed.node, parsed.file, parsed.file_text, source)


def _filled(block: Block, body: Expression) -> Block:
    """Add the attributes and nested blocks of `body` to the block, and return the block."""
    for statement in body.parts:
        name, *labels, content = statement.parts
        if statement.kind == "block":
            inner = Block(name.text, tuple(label.text.strip('"') for label in labels), statement.source)
            block.blocks.append(_filled(inner, content))
        elif block.attributes.setdefault(name.text, content) is not content:
            first = block.attributes[name.text].source.line
            raise InputError(f"{name.text} is already set on line {first}", statement.source)
    return block


def template_parts(template: Expression) -> list[str | Expression]:
    """Split a quoted string or a heredoc into literal text and the expressions of its `${...}`.

    Directives such as `%{ if }` raise NotModelledError.
    """
    return list(_of_string(template) if template.kind == "string" else _of_heredoc(template))


def _of_string(string: Expression) -> Iterator[str | Expression]:
    for part in string.parts:
        if part.tokens:
            token = part.tokens[0]
            yield _unescaped(token) if token.type == "STRING_CHARS" else token[1:]
        elif part.parts[0].kind == "interpolation":
            yield part.parts[0].parts[0]
        else:
            raise NotModelledError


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
            raise NotModelledError
        yield expression
    yield rest
