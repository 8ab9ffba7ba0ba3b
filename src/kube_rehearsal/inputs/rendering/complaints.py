"""What Helm or Kustomize said when it failed, without the values that it may quote."""

import base64
import re
from typing import Any

from kube_rehearsal.binaries.addresses import without_passwords

_HIDDEN = "…"
_SHORTEST_SECRET = 4
_MOST_CHARACTERS = 700
_HOLDS_SECRETS = re.compile(
    r"(?i)^(data|stringData|binaryData|literals|value|valuesInline|args|command|patch)$|pass|secret|token|key$|env$"
)
# A configuration, or the beginning of a value that the YAML parser could not use.
_BACKQUOTED = re.compile(r"`[^`]*`")
# Both programs print whole objects and patches as Go does.
_QUOTED_VALUES = re.compile(
    r"""(?:map\[|\{|\[\w+=|\[patch: ).*[\]}]|"(?:[^"\\]|\\[^n])*\\n(?:[^"\\]|\\.)*\""""
)
_EXPLANATION = re.compile(
    r"- at '|- [\w.()]+: ([A-Z][a-z]+ |\w+ is required)|executing |error calling |nil pointer "
    r"|fatal: |line \d|kind should be|apiVersion for|\S+\.(yaml|tpl|txt):\d"
)
_NOISE = re.compile(r"(?i)#? ?warning|level=(warn|info)|Use --debug|\S+\.go:\d+: ")


class Confidences:
    """Values from the user's files that must reach no message."""

    def __init__(self) -> None:
        self._values: set[str] = set()

    def add(self, value: Any) -> None:
        """Every text and number in the value."""
        if isinstance(value, dict | list):
            for each in value.values() if isinstance(value, dict) else value:
                self.add(each)
        elif value is not None and not isinstance(value, bool):
            text = str(value)
            encoded = base64.b64encode(text.encode(errors="replace")).decode()
            for line in map(str.strip, text.splitlines()):
                forms = (line, line.partition("=")[2], repr(line)[1:-1].replace('"', '\\"'), encoded)
                if len(line) >= _SHORTEST_SECRET:
                    self._values.update(each for each in forms if len(each) >= _SHORTEST_SECRET)

    def add_secret_fields(self, value: Any) -> None:
        if isinstance(value, list):
            for each in value:
                self.add_secret_fields(each)
        elif isinstance(value, dict):
            for key, each in value.items():
                (self.add if _HOLDS_SECRETS.search(key) else self.add_secret_fields)(each)

    def gist(self, said: str) -> str:
        said = _BACKQUOTED.sub(_HIDDEN, said)
        lines = [line.strip() for line in said.splitlines() if line.strip() and not _NOISE.match(line)]
        first = next((index for index, line in enumerate(lines) if line.lower().startswith("error")), 0)
        # Lines in the form of YAML are the object that the program could not use.
        told = [lines[first], *filter(_EXPLANATION.match, lines[first + 1 :])] if lines else []
        text = _QUOTED_VALUES.sub(_HIDDEN, " ".join(told)[:100_000])
        for value in sorted((each for each in self._values if each in text), key=len, reverse=True):
            # A value that is also the name of a folder does not spoil a path.
            text = re.sub(
                rf"(?<![\w/]){re.escape(value)}(?![\w/])" if value.isalpha() else re.escape(value),
                _HIDDEN,
                text,
            )
        text = without_passwords(text).removeprefix("Error: ")
        if len(text) > _MOST_CHARACTERS:
            # Go puts the cause last.
            text = f"{text[:200]} {_HIDDEN} {text[200 - _MOST_CHARACTERS :]}"
        return text or "it printed nothing"
