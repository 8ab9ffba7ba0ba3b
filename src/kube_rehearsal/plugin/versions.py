"""Fills the versions that the user names into a feature's <from>, <to> and <after-to>.

So one feature serves every pair of versions, as in a nightly matrix. A column of a scenario's Examples with
the same name wins, and a scenario whose steps have none of the three is left as it was written.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pytest
from pytest_bdd.parser import Feature, Scenario, ScenarioTemplate
from pytest_bdd.scenario import scenario_wrapper_template_registry

from kube_rehearsal.api.watched_changes import watched_versions
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.version import NEXT, Version
from kube_rehearsal.plugin.preflight import is_outline
from kube_rehearsal.plugin.watched import record_of_the_watch

# Unless the user names versions, clusters start on this one. Every source of binaries has it, and the next.
DEFAULT_FROM = Version(33)
PLACEHOLDERS = ("from", "to", "after-to")


@dataclass(frozen=True)
class VersionPair:
    """The version that a scenario's cluster starts on, and the one that it is upgraded to."""

    current: Version
    target: Version

    @classmethod
    def named(cls, current: str | None, target: str | None) -> "VersionPair":
        """Return the pair for --from and --to. Either implies the other, and neither gives the default."""
        start = None if current is None else Version.parse(current)
        end = None if target is None or target == NEXT else Version.parse(target)
        start = start or (Version(max(end.minor - 1, 0)) if end else DEFAULT_FROM)
        end = end or Version(start.minor + 1)
        if end.minor != start.minor + 1:
            raise InputError(
                f"the two versions must be one minor apart, and {end} is not the one after {start}; "
                "name only one of the two, and run once for each upgrade"
            )
        return cls(start, end)

    @classmethod
    def of_run(cls, config: pytest.Config) -> "VersionPair":
        """Return the pair that the user named, or else that of the watched upgrade, or else the default."""
        named = config.getoption("rehearsal_from"), config.getoption("rehearsal_to")
        if named == (None, None) and (record := record_of_the_watch(config)):
            start, end = watched_versions(record.parts[0].events)
            if start and end:
                return (
                    cls(start, end) if start.minor == end.minor else cls(start.any_patch(), end.any_patch())
                )
        return cls.named(*named)

    def values(self) -> dict[str, str]:
        versions = (self.current, self.target, Version(self.target.minor + 1))
        return dict(zip(PLACEHOLDERS, map(str, versions), strict=True))


class _WithVersions(ScenarioTemplate):
    """A scenario that takes the versions as it takes a row of its Examples.

    Its steps are not changed, since it shares those of the Background with other scenarios.
    """

    def __init__(self, written: ScenarioTemplate, versions: VersionPair) -> None:
        vars(self).update(vars(written))
        self._versions = versions

    def render(self, context: Mapping[str, object]) -> Scenario:
        return super().render({**self._versions.values(), **context})


def fill_in(feature: Feature, versions: VersionPair) -> None:
    for name, template in feature.scenarios.items():
        rows = [row for table in template.examples for row in table.as_contexts()] or [{}]
        left_open = {f"<{each}>" for each in PLACEHOLDERS for row in rows if each not in row}
        takes_versions = any(each in step.name for each in left_open for step in template.steps)
        if takes_versions and not _lacks_its_column(template, rows[0]):
            feature.scenarios[name] = _WithVersions(template, versions)


def _lacks_its_column(template: ScenarioTemplate, row: Mapping[str, object]) -> bool:
    """Return whether this is a Scenario Outline that uses no column of its Examples.

    Its <to> was then meant to be one, and is left for preflight.py to report.
    """
    texts = [template.name]
    for step in template.steps:
        texts += [step.name, step.docstring or "", str(step.datatable.raw()) if step.datatable else ""]
    return is_outline(template) and not any(f"<{column}>" in text for column in row for text in texts)


def are_ignored(config: pytest.Config, items: Iterable[pytest.Item]) -> bool:
    """Return whether the user named a version, and chose scenarios of which none takes it."""
    if config.getoption("rehearsal_from") is None and config.getoption("rehearsal_to") is None:
        return False
    functions = (each.function for each in items if isinstance(each, pytest.Function))
    chosen = list(filter(None, map(scenario_wrapper_template_registry.get, functions)))
    return bool(chosen) and not any(isinstance(each, _WithVersions) for each in chosen)


def why_ignored(flags: str) -> str:
    return (
        f"{flags} would change nothing, because no chosen scenario has <from> or <to> in its steps; "
        "write those in place of its versions"
    )
