"""Reads a file as a list of Documents, each a plain JSON value that can give the line of any of its fields.

The bytes are decoded here. Text that begins with a brace or a bracket is tried as JSON first, and all other
text is parsed as YAML.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from kube_rehearsal.documents.json_text import parse_json
from kube_rehearsal.documents.limits import MAX_BYTES, MAX_DEPTH, TOO_DEEP, TOO_LARGE
from kube_rehearsal.documents.places import FieldPath, Place, show_path
from kube_rehearsal.documents.yaml_text import parse_yaml
from kube_rehearsal.model.errors import InputError, Source

_PIECE_BYTES = 1024**2
_CUT_OFF = "the file ends in the middle of a character; was it cut off?"
_NOT_TEXT = "this is not UTF-8 or UTF-16 text; unless it is a binary file, save it as UTF-8"
_ZIP = (
    "this is a binary file, a zip archive; unpack it, "
    "or for a saved Terraform plan pass what `terraform show -json` prints of it"
)


@dataclass(frozen=True)
class Document:
    """A value that was read from a file. The paths that its methods take start at that value."""

    value: Any
    file: str
    locate: Callable[[FieldPath], Place]
    is_json: bool = False

    def source(self, path: FieldPath = ()) -> Source:
        """Return the file and line of a field, or of its nearest parent if the field is absent."""
        return Source(self.file, self.locate(path).line)

    def error(self, path: FieldPath, problem: str) -> InputError:
        """Make an error about a field. `problem` follows the field's name, as in "is missing"."""
        return InputError(f"{show_path(path)} {problem}".strip(), self.source(path))

    def spelling(self, path: FieldPath) -> str | None:
        """Return the number or boolean at a path as it was typed, such as "1.30" for the float 1.3.

        It is None for text, and where the spelling is not kept, as in TOML or in an alias of a YAML list.
        """
        return self.locate(path).spelling

    def part(self, *prefix: str | int) -> "Document":
        """Return the value at a path as a Document of its own, with the same line numbers."""
        value = self.value
        for step in prefix:
            value = value[step]
        return Document(value, self.file, lambda path: self.locate((*prefix, *path)), self.is_json)


def read_documents(path: Path) -> list[Document]:
    return parse_documents(read_text(path), str(path))


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), str(path))


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"this file {TOO_LARGE}", Source(str(path)))
        with path.open("rb") as stream:
            return read_stream(stream, str(path))
    except OSError as error:
        raise unreadable(path, error) from None


def read_stream(stream: IO[bytes], file: str) -> bytes:
    """Read a whole stream, and raise an InputError as soon as it exceeds MAX_BYTES.

    It is read in pieces, since the size of a pipe is not known in advance.
    """
    pieces, size = [], 0
    while piece := stream.read(_PIECE_BYTES):
        size += len(piece)
        if size > MAX_BYTES:
            raise InputError(f"this input {TOO_LARGE}", Source(file))
        pieces.append(piece)
    return b"".join(pieces)


def decode_text(data: bytes, file: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, as JSON and YAML allow, and turn all line ends into newlines."""
    not_text = _ZIP if data.startswith(b"PK\3\4") else _NOT_TEXT
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        is_cut_off = error.reason in ("unexpected end of data", "truncated data")
        raise InputError(_CUT_OFF if is_cut_off else not_text, Source(file, line)) from None
    # Zero bytes decode without an error, but a file that a crash has filled with them must not be skipped.
    if "\0" in text[:1024]:
        raise InputError(not_text, Source(file))
    # Files that were joined with `cat` have a byte order mark where each began.
    return text.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff").replace("\n\ufeff", "\n")


def unreadable(path: Path, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError("there is no such file or folder", Source(str(path)))
    return InputError(f"cannot be read: {error.strerror}", Source(str(path)))


def parse_documents(text: str, file: str, *, last_key_wins: bool = False) -> list[Document]:
    """Parse JSON or YAML, and skip empty YAML documents.

    A key that occurs twice in a mapping is an error, unless `last_key_wins` is set.
    """
    if not text.lstrip().startswith(("{", "[")):
        return _yaml_documents(text, file, last_key_wins)
    try:
        parsed = parse_json(text, file, last_key_wins=last_key_wins)
        return [Document(value, file, locate, is_json=True) for value, locate in parsed]
    except InputError as json_error:
        if file.lower().endswith(".json"):
            raise
        # It may still be YAML in flow style, which also begins with a brace or a bracket.
        try:
            return _yaml_documents(text, file, last_key_wins)
        except InputError:
            if text.lstrip("{[ \t\n").startswith('"') and "\n---" not in text:
                raise json_error from None
            raise


def parse_as_helm_does(text: str, file: str) -> list[Document]:
    """Parse YAML or JSON, keeping the last value of a repeated key. Helm does so, and charts rely on it."""
    return parse_documents(text, file, last_key_wins=True)


def refuse_deep_nesting(document: Document) -> None:
    """Raise an InputError if the value is nested deeper than MAX_DEPTH.

    The JSON parser accepts far deeper values than our recursive code can walk.
    """
    level = [document.value]
    for _ in range(MAX_DEPTH + 2):
        containers = (
            each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)
        )
        if not (level := [member for each in containers for member in each]):
            return
    raise document.error((), TOO_DEEP)


def _yaml_documents(text: str, file: str, last_key_wins: bool) -> list[Document]:
    parsed = parse_yaml(text, file, last_key_wins=last_key_wins)
    return [Document(value, file, locate) for value, locate in parsed if value is not None]
