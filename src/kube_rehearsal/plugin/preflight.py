"""Faults in a feature that pytest-bdd would meet late, or pass over in silence."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_bdd import exceptions
from pytest_bdd.gherkin_parser import Child, get_gherkin_document
from pytest_bdd.gherkin_parser import Scenario as WrittenScenario
from pytest_bdd.parser import ScenarioTemplate, Step
from pytest_bdd.steps import StepFunctionContext

from kube_rehearsal.model.errors import InputError, Source

ENCODING = "utf-8-sig"


def gherkin_faults(path: Path, shown: str) -> Iterator[InputError]:
    try:
        feature = get_gherkin_document(str(path), ENCODING).feature
    except UnicodeError:
        yield InputError("the file is not UTF-8 text", Source(shown))
        return
    except exceptions.GherkinParseError as error:
        yield InputError(_gist(error), Source(shown, error.line))
        return
    except KeyError:
        yield InputError("there is no `Feature:` line", Source(shown, 1))
        return
    scenarios = list(_scenarios(feature.children))
    if not scenarios:
        yield InputError("the feature has no scenario", Source(shown, feature.location.line))
    lines: dict[str, int] = {}
    for scenario in scenarios:
        name, line = scenario.name, scenario.location.line
        if lines.setdefault(name, line) != line:
            yield InputError(
                f'the scenario on line {lines[name]} is called "{name}" too', Source(shown, line)
            )
        if any(not examples.table_body for examples in scenario.examples):
            yield InputError("an Examples table of this scenario has no rows", Source(shown, line))
        for offset, text in enumerate(scenario.description.splitlines(), 1):
            if '"' in text or text.lower().split()[:1] in (["given"], ["when"], ["then"], ["and"]):
                cause = f"this line would be taken for a description, and not run: {text.strip()}"
                yield InputError(cause, Source(shown, line + offset))


def step_faults(
    template: ScenarioTemplate,
    definitions: list[StepFunctionContext],
    examples: Mapping[str, str],
    shown: str,
) -> Iterator[InputError]:
    """`examples` maps each example of a built-in step to its keyword."""
    if not any(step.type == "then" for step in template.steps):
        yield InputError(
            "the scenario has no Then step, so it cannot fail", Source(shown, template.line_number)
        )
    rows = [row for table in template.examples for row in table.as_contexts()] or [{}]
    for step in (step for row in rows for step in template.render(row).steps):
        matching = [each for each in definitions if each.parser.is_matching(step.name)]
        if not any(each.type in (None, step.type) for each in matching):
            yield InputError(
                _undefined(step, matching, definitions, examples), Source(shown, step.line_number)
            )


def _undefined(
    step: Step,
    matching: list[StepFunctionContext],
    definitions: list[StepFunctionContext],
    examples: Mapping[str, str],
) -> str:
    if matching:
        return f"this is a {str(matching[0].type).title()} step, not a {step.type.title()} step: {step.name}"
    own = {
        each.parser.name: (each.type or "*").title()
        for each in definitions
        if not any(map(each.parser.is_matching, examples))
    }
    known = {**examples, **own}
    [nearest] = difflib.get_close_matches(step.name, known, n=1, cutoff=0)
    return (
        f"no step is defined for: {step.keyword} {step.name}\n    the nearest is: {known[nearest]} {nearest}"
    )


def _scenarios(children: list[Child]) -> Iterator[WrittenScenario]:
    for child in children:
        if child.scenario:
            yield child.scenario
        elif child.rule:
            yield from _scenarios(child.rule.children)


def _gist(error: exceptions.GherkinParseError) -> str:
    if "expected: " in error.message:
        return f"Gherkin does not allow this line here: {error.line_content.strip()}"
    return error.message
