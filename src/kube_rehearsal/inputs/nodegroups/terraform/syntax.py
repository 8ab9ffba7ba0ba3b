"""Parse HCL into blocks whose attributes are still expressions."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from hcl2.parser import parser
from lark import Token, Tree, UnexpectedInput

from kube_rehearsal.inputs.nodegroups.terraform.values import SHOW_JSON
from kube_rehearsal.model.errors import InputError, Source

Node = Tree[Token]
_SHOWN_CHARACTERS = 100


@dataclass(frozen=True)
class Expression:
    node: Node
    file: str
    file_text: str
    # For one that was parsed out of a heredoc or a flag.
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
        """Without the grammar's wrapper, unless that is a pair of parentheses."""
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
    text += "\n"
    try:
        tree = parser().parse(text)
    except UnexpectedInput as error:
        # The parser's own message quotes the text, which may be a password.
        line = min(error.line, text.count("\n")) if error.line > 0 else text.count("\n")
        cause = f"this cannot be read as Terraform; mend it, or if Terraform takes it, {SHOW_JSON}"
        raise InputError(cause, Source(file, line)) from None
    return _filled(Block("", (), Source(file)), Expression(tree, file, text).parts[0])


def parse_expression(text: str, source: Source) -> Expression | None:
    try:
        parsed = parse_file(f"value = ({text}\n)", source.file).attributes["value"]
    except InputError:
        return None
    return Expression(parsed.node, parsed.file, parsed.file_text, source)


def _filled(block: Block, body: Expression) -> Block:
    for statement in body.parts:
        name, *labels, content = statement.parts
        if statement.kind == "block":
            inner = Block(name.text, tuple(label.text.strip('"') for label in labels), statement.source)
            block.blocks.append(_filled(inner, content))
        elif block.attributes.setdefault(name.text, content) is not content:
            first = block.attributes[name.text].source.line
            raise InputError(f"{name.text} is already set on line {first}", statement.source)
    return block
