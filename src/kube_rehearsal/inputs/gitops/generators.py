"""Works out the parameters that the generators of an ApplicationSet give, one set for each Application."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

from kube_rehearsal.documents import limits, schema
from kube_rehearsal.documents.document import parse_as_helm_does, refuse_deep_nesting
from kube_rehearsal.documents.schema import MapOf, Required, Shape, boolean, text
from kube_rehearsal.inputs.gitops.git_generator import GitGenerators, as_go_prints, flattened
from kube_rehearsal.inputs.gitops.go_templates import lacks_a_key
from kube_rehearsal.inputs.gitops.set_templates import GENERATE_ADVICE, Parameters, Part, Templating
from kube_rehearsal.inputs.sources.rendering.source_types import NotRenderedError, RepositoryError
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import deep_merge
from kube_rehearsal.model.selectors import selects

TEMPLATE: Shape = {
    "metadata": {"name": text, "labels": MapOf(text), "annotations": MapOf(text), "finalizers": [text]},
    "spec": {},
}
_PATHS: Shape = [{"path": Required(text), "exclude": boolean}]
_OPERATOR = Required(schema.one_of("In", "NotIn", "Exists", "DoesNotExist"))
_COMBINING = ("matrix", "merge")
_KNOWN = ("list", "git", *_COMBINING)


def generator_shape(depth: int = 0) -> Shape:
    def too_deep(_: Any) -> str:
        return "is nested too deeply; Argo CD allows only one matrix or merge generator inside another"

    inner = [generator_shape(depth + 1)] if depth < 2 else []
    combined: Shape = {"generators": Required(inner), "template": TEMPLATE, "mergeKeys": [text]}
    return {
        "list": {"elements": [{}], "elementsYaml": text, "template": TEMPLATE},
        "git": {
            "repoURL": Required(text),
            "revision": text,
            "directories": _PATHS,
            "files": _PATHS,
            "pathParamPrefix": text,
            "values": MapOf(text),
            "template": TEMPLATE,
        },
        **dict.fromkeys(_COMBINING, combined if inner else too_deep),
        "selector": {
            "matchLabels": MapOf(text),
            "matchExpressions": [{"key": Required(text), "operator": _OPERATOR, "values": [text]}],
        },
    }


def kinds_of(generator: Part) -> list[Part]:
    """Return the field `list`, `git` and so on of an entry in `generators`. There may be several."""
    if kinds := [generator[key] for key in generator.value if key != "selector"]:
        return kinds
    raise generator.error("names no generator, such as list or git")


def refuse_too_many(count: int, generator: Part) -> None:
    if count > limits.MAX_APPLICATIONS:
        cause = (
            f"this ApplicationSet generates more than the limit of {limits.MAX_APPLICATIONS:,} Applications"
        )
        raise RepositoryError(cause, generator.application_set.source(generator.path))


class Generators:
    """Evaluates the generators of one ApplicationSet."""

    def __init__(self, checkout: Callable[[str, str], Path], templating: Templating) -> None:
        self._templating, self._is_go = templating, templating.is_go
        self._git = GitGenerators(checkout, is_go=templating.is_go)

    def least_count(self, generator: Part) -> int:
        """Count the sets of parameters that a generator is certain to give, and evaluate no template."""
        if generator["selector"].value:
            return 0
        count = 0
        for kind in kinds_of(generator):
            if kind.path[-1] == "list":
                is_plain = not any(kind["elementsYaml"].templates())
                count += len(kind["elements"].value or ()) + (len(_yaml_elements(kind)) if is_plain else 0)
            elif kind.path[-1] == "git":
                fields = (kind[key] for key in ("repoURL", "revision", "directories", "files"))
                if not any(any(field.templates()) for field in fields):
                    count += len(_limited(self._git.parameters(kind), kind))
            elif kind.path[-1] in _COMBINING:
                counts = [self.least_count(each) for each in _children(kind)]
                count += prod(counts) if kind.path[-1] == "matrix" else counts[0]
        return count

    def parameters(self, kinds: Sequence[Part], selector: Part) -> list[list[Parameters]]:
        """Return the sets of parameters for each of `kinds`, which are one generator filled in many ways."""
        results: list[list[Parameters]] = []
        count = 0
        for kind in kinds:
            results.append(_limited(self._unselected(kind), kind))
            count += len(results[-1])
            refuse_too_many(count, kind)
        if kinds and kinds[0].path[-1] == "git" and kinds[0]["values"].value:
            jobs = [
                (kind["values"], each) for kind, sets in zip(kinds, results, strict=True) for each in sets
            ]
            filled = ({"values": each.value} for each in self._templating.fill(jobs))
            values = filled if self._is_go else map(flattened, filled)
            results = [[{**each, **next(values)} for each in sets] for sets in results]
        return [[each for each in sets if selects(selector.value or {}, flattened(each))] for sets in results]

    def _unselected(self, kind: Part) -> Iterable[Parameters]:
        match kind.path[-1]:
            case "list":
                elements = kind["elements"].items()
                return [each.value if self._is_go else _flat(each) for each in elements] + _yaml_elements(
                    kind
                )
            case "git":
                return self._git.parameters(kind)
            case "matrix":
                return self._matrix(kind)
            case "merge":
                return self._merge(kind)
        source = kind.application_set.source(kind.path)
        cause = f"its {kind.path[-1]} generator cannot be worked out from the repository"
        raise NotRenderedError(cause, source, answer=GENERATE_ADVICE)

    def _of_child(self, child: Part) -> list[Parameters]:
        return self.parameters(kinds_of(child), child["selector"])[0]

    def _matrix(self, matrix: Part) -> Iterable[Parameters]:
        first, second = _children(matrix)
        firsts = self._of_child(first)
        seconds = self.parameters(self._filled(kinds_of(second)[0], firsts), second["selector"])
        for one, others in zip(firsts, seconds, strict=True):
            for other in others:
                if self._is_go:
                    yield deep_merge(other, one)
                    continue
                texts = [{key: as_go_prints(value) for key, value in each.items()} for each in (one, other)]
                if clashes := [key for key, value in texts[0].items() if texts[1].get(key, value) != value]:
                    raise matrix.error(f"has two generators that give different values for {clashes[0]}")
                yield texts[0] | texts[1]

    def _filled(self, kind: Part, firsts: Sequence[Parameters]) -> list[Part]:
        """Fill each set of parameters of a matrix's first generator into its second."""
        if kind.path[-1] not in _KNOWN:
            return [kind] * len(firsts)
        # Argo CD does not use the template of a generator inside another.
        rest = replace(kind, value={key: each for key, each in kind.value.items() if key != "template"})
        if not (self._is_go and kind.path[-1] == "git" and kind["values"].value):
            if self._is_go and any(field.path[-2] == "values" for _, field in _inner_git_templates(rest)):
                raise kind.not_rendered("has a git generator with templates in its values")
            return self._templating.fill([(rest, each) for each in firsts])
        # A value that needs a key which the first generator lacks is left for the git generator's own.
        values = rest.value.pop("values")
        known = [{key: each for key, each in values.items() if not lacks_a_key(each, one)} for one in firsts]
        jobs = [(replace(kind["values"], value=each), one) for each, one in zip(known, firsts, strict=True)]
        try:
            filled = replace(self._templating, missing_key="error").fill(jobs)
        except InputError:
            raise kind["values"].not_rendered("cannot be evaluated with the first generator's keys") from None
        return [
            replace(each, value={**each.value, "values": values | some.value})
            for each, some in zip(self._templating.fill([(rest, one) for one in firsts]), filled, strict=True)
        ]

    def _merge(self, merge: Part) -> Iterable[Parameters]:
        if not (keys := merge["mergeKeys"].value):
            raise merge["mergeKeys"].error("is missing")
        merged: dict[str, Parameters] | None = None
        for child in _children(merge):
            sets = self._of_child(child)
            by_key = {json.dumps([each.get(key) for key in keys], sort_keys=True): each for each in sets}
            if len(by_key) < len(sets):
                raise child.error("gives two sets of parameters with the same mergeKeys")
            if merged is None:
                merged = by_key
            else:
                merged = {key: deep_merge(each, by_key.get(key, {})) for key, each in merged.items()}
        return (merged or {}).values()


def _limited(sets: Iterable[Parameters], kind: Part) -> list[Parameters]:
    taken = []
    for each in sets:
        taken.append(each)
        refuse_too_many(len(taken), kind)
    return taken


def _children(kind: Part) -> list[Part]:
    children = kind["generators"].items()
    is_matrix = kind.path[-1] == "matrix"
    if len(children) < 2 or (is_matrix and len(children) > 2):
        raise kind["generators"].error(f"must list {'exactly' if is_matrix else 'at least'} two generators")
    for child in children:
        if len(kinds_of(child)) > 1:
            raise child.error("must name only one generator")
    return children


def _inner_git_templates(kind: Part) -> Iterable[tuple[str, Part]]:
    return (each for child in kind["generators"].items() for each in child["git"].templates())


def _flat(element: Part) -> Parameters:
    """Return the parameters of a list's element without goTemplate, where all must be text."""
    fields = {key: element[key] for key in element.value if key != "values"}
    if not isinstance(values := element.value.get("values", {}), dict):
        raise element["values"].error(schema.must_be("a mapping", values))
    fields |= {f"values.{key}": element["values"][key] for key in values}
    for field in fields.values():
        if problem := text(field.value):
            raise field.error(f"{problem}, or set goTemplate: true")
    return {key: field.value for key, field in fields.items()}


def _yaml_elements(kind: Part) -> list[Parameters]:
    field = kind["elementsYaml"]
    try:
        documents = parse_as_helm_does(field.value or "", "elementsYaml")
        for document in documents:
            refuse_deep_nesting(document)
    except InputError:
        raise field.error("is not valid YAML") from None
    elements = documents[0].value if documents else []
    if not isinstance(elements, list) or not all(isinstance(each, dict) for each in elements):
        raise field.error("must hold a list of mappings")
    return elements
