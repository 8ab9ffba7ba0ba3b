"""Finds mistakes in a feature file before any cluster starts.

pytest-bdd would report them only when the step is reached, or not at all. The public functions yield errors
that name the file and, where there is one, the line.
"""

import inspect
import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_bdd import exceptions
from pytest_bdd import gherkin_parser as written
from pytest_bdd.parser import FeatureParser, ScenarioTemplate, Step
from pytest_bdd.steps import StepFunctionContext

from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.wording import near_miss, printable
from kube_rehearsal.plugin.suite import shown

ENCODING = "utf-8-sig"
_KEYWORDS = ("given", "when", "then", "and", "but")
# A word processor or a web page puts these in place of a space or a quote.
_LOOKALIKES = re.compile(r"[\u00a0\u200b\u202f\u201c-\u201e]")
_Part = written.Feature | written.Rule | written.Background | written.Scenario


def gherkin_faults(path: Path) -> Iterator[InputError]:
    """Yield an error if the file cannot be read or parsed as Gherkin.

    If it can, yield one for a feature without scenarios, a repeated scenario name or an empty Examples table.
    """
    try:
        if b"\0" in path.read_bytes():
            raise UnicodeError
        FeatureParser(str(path.parent), path.name, ENCODING).parse()
    except OSError as error:
        yield _fault(f"the file cannot be read: {error.strerror}", path, None)
    except UnicodeError:
        yield _fault("the file is not UTF-8 text; save it as UTF-8", path, None)
    except exceptions.GherkinParseError as error:
        yield _fault(_parse_error_text(error) + _lookalike_in(error.line_content), path, error.line)
    except KeyError:
        yield _fault("there is no `Feature:` line", path, 1)
    else:
        yield from _scenario_faults(path)


def swallowed_steps(path: Path, definitions: list[StepFunctionContext]) -> Iterator[InputError]:
    """Yield an error for each description under a heading that holds what looks like a step.

    Gherkin takes a step whose keyword is mistyped for such a description, so the step would never run.
    """
    lines = [line.strip() for line in path.read_text(encoding=ENCODING).split("\n")]
    for part in _parts(written.get_gherkin_document(str(path), ENCODING).feature):
        for position, text in enumerate(filter(None, map(str.strip, part.description.split("\n")))):
            first, *rest = text.split()
            opens_steps = position == 0 and isinstance(part, written.Scenario | written.Background)
            if (opens_steps and first.lower().rstrip(":") in _KEYWORDS) or any(
                each.parser.is_matching(words) for each in definitions for words in (text, " ".join(rest))
            ):
                cause = f"this line would be taken for a description, and not run: {text}"
                advice = "check its keyword, and that of the heading above it"
                yield _fault(f"{cause}\n    {advice}", path, lines.index(text, part.location.line) + 1)
                break


def step_faults(
    template: ScenarioTemplate, definitions: list[StepFunctionContext], known: Mapping[str, str]
) -> Iterator[InputError]:
    """Yield a scenario's faults: no Then step, an unfilled placeholder, or an undefined or misused step.

    `known` maps the step texts that can be suggested to their keywords.
    """
    path = Path(template.feature.filename)
    if not any(step.type == "then" and step.background is None for step in template.steps):
        yield _fault("the scenario has no Then step, so it cannot fail", path, template.line_number)
    rows = [row for table in template.examples for row in table.as_contexts()] or [{}]
    for step in (step for row in rows for step in template.render(row).steps):
        if is_outline(template) and (unfilled := re.search(r"<[\w -]+>", step.name)):
            yield _fault(f"no column of the Examples fills {unfilled[0]}", path, step.line_number)
        elif cause := _why_unusable(step, definitions, known):
            yield _fault(cause, path, step.line_number)


def is_outline(template: ScenarioTemplate) -> bool:
    return template.templated or template.keyword.endswith((" Outline", " Template"))


def _scenario_faults(path: Path) -> Iterator[InputError]:
    feature = written.get_gherkin_document(str(path), ENCODING).feature
    scenarios = [part for part in _parts(feature) if isinstance(part, written.Scenario)]
    if not scenarios:
        yield _fault("the feature has no scenario", path, feature.location.line)
    lines: dict[str, int] = {}
    for scenario in scenarios:
        name, line = scenario.name, scenario.location.line
        if lines.setdefault(name, line) != line:
            yield _fault(f'the scenario on line {lines[name]} is called "{name}" too', path, line)
        for examples in scenario.examples:
            if not examples.table_body:
                yield _fault("this Examples table has no rows", path, examples.location.line)


def _why_unusable(step: Step, definitions: list[StepFunctionContext], known: Mapping[str, str]) -> str | None:
    matching = [each for each in definitions if each.parser.is_matching(step.name)]
    if not matching:
        nearest = near_miss(step.name, known, likeness=0)
        hint = f"\n    the nearest is: {known[nearest]} {nearest}" if nearest else ""
        return f"no step is defined for: {step.keyword} {step.name}{_lookalike_in(step.name)}{hint}"
    usable = [each for each in matching if each.type in (None, step.type)]
    if not usable:
        kinds = " or ".join(sorted({str(each.type).title() for each in matching}))
        return f"this is a {kinds} step, not a {step.type.title()} step: {step.name}"
    taken = {name for each in usable for name in inspect.signature(each.step_func).parameters}
    for name, given, noun in (("datatable", step.datatable, "table"), ("docstring", step.docstring, "text")):
        if given is not None and name not in taken:
            return f"the {noun} under this step would be ignored: {step.name}"
    return None


def _parts(parent: written.Feature | written.Rule) -> Iterator[_Part]:
    yield parent
    for child in parent.children:
        yield from filter(None, (child.background, child.scenario))
        if child.rule:
            yield from _parts(child.rule)


def _parse_error_text(error: exceptions.GherkinParseError) -> str:
    if isinstance(error, exceptions.TokenError) or "expected: " in error.message:
        return f"Gherkin does not allow this line here: {error.line_content.strip()}"
    return re.sub(r"^Unknown parsing error: Parser errors:\s*\(\d+:\d+\): ", "", error.message)


def _lookalike_in(line: str) -> str:
    if found := _LOOKALIKES.search(line):
        return f"\n    it has a {unicodedata.name(found[0]).lower()}; type plain spaces and quotes"
    return ""


def _fault(cause: str, path: Path, line: int | None) -> InputError:
    return InputError(printable(cause), Source(str(shown(path)), line))
