"""Fills the parameters of an ApplicationSet into its fields, in the form `{{name}}` or as Go templates."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import FieldPath, show_path
from kube_rehearsal.inputs.gitops import go_templates
from kube_rehearsal.inputs.sources.rendering.source_types import NotRenderedError, RenderSettings
from kube_rehearsal.model.errors import InputError

Parameters = Mapping[str, Any]

GENERATE_ADVICE = (
    "Save what `argocd appset generate FILE -o yaml` prints for the ApplicationSet, and pass that file too."
)
_TAG = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)


@dataclass(frozen=True)
class Part:
    """A field of an ApplicationSet. Its value may have parameters filled in already."""

    application_set: Document
    path: FieldPath
    value: Any

    def __getitem__(self, step: str | int) -> "Part":
        value = self.value[step] if isinstance(step, int) else (self.value or {}).get(step)
        return Part(self.application_set, (*self.path, step), value)

    def items(self) -> list["Part"]:
        return [self[index] for index in range(len(self.value or ()))]

    def error(self, problem: str) -> InputError:
        return self.application_set.error(self.path, problem)

    def not_rendered(self, problem: str) -> NotRenderedError:
        source = self.application_set.source(self.path)
        return NotRenderedError(f"{show_path(self.path)} {problem}", source, answer=GENERATE_ADVICE)

    def templates(self) -> Iterator[tuple[str, "Part"]]:
        """Yield each key and text in the value that holds a template, with its field."""
        if isinstance(self.value, str) and "{{" in self.value:
            yield self.value, self
        elif isinstance(self.value, list):
            for item in self.items():
                yield from item.templates()
        elif isinstance(self.value, dict):
            for key in self.value:
                if "{{" in key:
                    yield key, self[key]
                yield from self[key].templates()


@dataclass(frozen=True)
class Templating:
    """Holds how one ApplicationSet evaluates its templates."""

    settings: RenderSettings
    is_go: bool
    missing_key: str

    def fill(self, jobs: Sequence[tuple[Part, Parameters]]) -> list[Part]:
        """Fill each part with its parameters, in at most one run of Helm."""
        # Argo CD leaves a template as it is if there are no parameters at all.
        templates = [dict(part.templates()) if parameters else {} for part, parameters in jobs]
        pairs = [(list(each), parameters) for each, (_, parameters) in zip(templates, jobs, strict=True)]
        if not self.is_go:
            results = [{text: _with_tags(text, parameters) for text in texts} for texts, parameters in pairs]
        else:
            try:
                results = go_templates.evaluate(pairs, self.missing_key, self.settings)
            except go_templates.TemplateError as error:
                fields = (each[error.template] for each in templates if error.template in each)
                field = next(fields, jobs[0][0])
                raise (field.error if error.fails_in_argo_cd else field.not_rendered)(error.problem) from None
        return [
            replace(part, value=_replaced(part.value, texts))
            for (part, _), texts in zip(jobs, results, strict=True)
        ]


def _with_tags(text: str, parameters: Parameters) -> str:
    """Replace each `{{name}}` whose parameter is text, and leave any other as it is."""
    return _TAG.sub(
        lambda tag: value if isinstance(value := parameters.get(tag[1].strip()), str) else tag[0], text
    )


def _replaced(value: Any, texts: Mapping[str, str]) -> Any:
    """Copy a value with the texts replaced. Like Argo CD, this drops the keys whose value is null."""
    if isinstance(value, dict):
        return {
            texts.get(key, key): _replaced(each, texts) for key, each in value.items() if each is not None
        }
    if isinstance(value, list):
        return [_replaced(each, texts) for each in value]
    return texts.get(value, value) if isinstance(value, str) else value
