"""Substitutes the variables of a Flux Kustomization's `postBuild` into an object.

Flux does that on the object's YAML, so `${replicas}` becomes a number, and a variable that is not set becomes
empty. A variable that may be set where the input does not show stays as it is, or takes its default.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace

import yaml

from kube_rehearsal.documents.document import Document, parse_as_helm_does
from kube_rehearsal.inputs.sources.rendering.source_types import NotRenderedError
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig

_SWITCH = "kustomize.toolkit.fluxcd.io/substitute"
_EXPRESSION = re.compile(r"\$\$|\$\{([A-Za-z_]\w*+)((?:[^{}]|\{[^{}]*+\})*+)\}", re.ASCII)
_DEFAULT = re.compile(r"(?::=|:-|=|-)(.*)", re.DOTALL)
_SLICE = re.compile(r":(\d+)(?::(\d+))?")
_REPLACEMENT = re.compile(r"(//?)([^/#%\\][^/\\]*)/([^\\]*)")
_CASES: dict[str, Callable[[str], str]] = {"": str, "^^": str.upper, ",,": str.lower}

# This gives a variable's value, "" if it is not set, or None if that is not known.
Variables = Callable[[str], str | None]


def substitute(
    document: Document, variables: Variables, *, takes_defaults: bool = True
) -> tuple[Document, set[str]]:
    """Return the object with its variables filled in, and the names of those whose values are not known."""
    value, unknown = document.value, set[str]()
    is_off = "disabled" in (dig(value, "metadata", each, _SWITCH) for each in ("labels", "annotations"))
    if is_off or not _EXPRESSION.search(repr(value)):
        return document, unknown

    def evaluate(found: re.Match[str]) -> str:
        name, operation = found.groups()
        if name is None:
            return "$"
        text, default = variables(name), _DEFAULT.fullmatch(operation)
        if text is None:
            unknown.add(name)
        if default and (takes_defaults or text is not None):
            return text or _EXPRESSION.sub(evaluate, default[1])
        if text is not None and (result := _apply(operation, text)) is not None:
            return result
        unknown.add(name)
        return f"${{{name}}}"

    text = _EXPRESSION.sub(evaluate, yaml.dump(value, Dumper=_Dumper, width=math.inf, sort_keys=False))
    try:
        [filled] = parse_as_helm_does(text, document.file)
    except (InputError, ValueError):
        # The parser's own message could quote a value of a Secret.
        name = f"{dig(value, 'kind')} {dig(value, 'metadata', 'name')}"
        raise NotRenderedError(f"{name} is no longer valid YAML once its variables are filled in") from None
    return replace(document, value=filled.value), unknown


def _apply(operation: str, text: str) -> str | None:
    """Evaluate what follows a variable's name, as in `${name:0:3}`. Return None for any other form."""
    if found := _SLICE.fullmatch(operation):
        return text[int(found[1]) :][: int(found[2]) if found[2] else None]
    if found := _REPLACEMENT.fullmatch(operation):
        return text.replace(found[2], found[3], 1 if found[1] == "/" else -1)
    return _CASES[operation](text) if operation in _CASES else None


class _Dumper(yaml.SafeDumper):
    """Quotes text as Go's YAML library does, since the quotes decide what a substituted value becomes."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_ambiguous = re.fullmatch(r"[yYnN]|[-+.\d][\w.+-]*", text)
        style = "|" if "\n" in text else '"' if is_ambiguous else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
