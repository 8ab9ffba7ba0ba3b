"""Finds the values with which a chart gives the wanted objects, by trying likely ones and rendering again.

A value is kept if it brings the objects nearer to the goal and changes nothing else. The candidates come from
the chart's defaults, from the release's own values, and from what the templates mention.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import read_text
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.fixes.changes import Addition, Edit, EditType, Ref, ref_of
from kube_rehearsal.fixes.diff.comparison import Bodies, Difference, Goal, bodies_of
from kube_rehearsal.fixes.diff.file_changes import WHOLE_FILE, apply_edits, parsed, value_at
from kube_rehearsal.inputs.prepare.field_copies import plain_copy
from kube_rehearsal.inputs.sources.rendering.chart_copies import copy_chart
from kube_rehearsal.inputs.sources.rendering.charts import CHART_FILE
from kube_rehearsal.inputs.sources.rendering.render import render
from kube_rehearsal.inputs.sources.rendering.sandbox import open_sandbox
from kube_rehearsal.inputs.sources.rendering.source_types import HelmSource, RenderSettings, Values
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import PDB, deep_merge, dig

# A release is rendered at most this often for one fix, and at most a quarter of that for one field.
MOST_TRIES = 40
_MENTION = re.compile(r"\.Values((?:\.\w+)+)")
# What charts call a field, if not by its own name.
_SYNONYMS = {
    "replicas": r"(?!min|max).*replica(s|_?count)?|count|size|instances",
    "minReplicas": r"min.*(replica|count|pod).*|min",
    "maxReplicas": r"max.*(replica|count|pod).*|max",
    "valuesObject": r"(helm)?values(Object)?",
}
_BUDGET = re.compile(r"(?i).*(pdb|disruption_?budget).*")
_SWITCHES = ("enabled", "create", "enable")
_RULES = ("minAvailable", "maxUnavailable")
_EXTRA_OBJECTS = re.compile(r"(?i)(extra|additional)(Objects|Manifests|Deploy|Resources)")


class ValueSearch:
    def __init__(self, source: HelmSource, settings: RenderSettings) -> None:
        self._source, self._settings = source, settings
        with open_sandbox(settings) as sandbox:
            copy_chart(source.chart, sandbox.folder / "chart", sandbox)
            self.defaults, mentioned = _of_chart(sandbox.folder / "chart")
        self._values = self.defaults
        for each in source.values:
            self._values = deep_merge(self._values, parsed(each.text) or {})
        set_by_flags = (tuple(each.partition("=")[0].split(".")) for _, each in source.parameters)
        leaves = (*_paths(self._values), *mentioned, *set_by_flags)
        self._paths = list(dict.fromkeys(path[:end] for path in leaves for end in range(1, len(path) + 1)))

    def has(self, key: str) -> bool:
        return (key,) in self._paths

    def find(
        self, edits: Sequence[Edit], additions: Sequence[Addition]
    ) -> tuple[list[Edit], list[Addition]] | None:
        """Return edits to the values, with the new objects that no value gives. None means that it failed."""
        before = self._render(())
        goal, chosen, tries = Goal(before, edits, additions), list[Edit](), 0
        left = goal.differences(before)

        def untried() -> Iterator[Sequence[Edit]]:
            for edit in (each for each in edits if (each.target, each.path) in left):
                yield from self._for_edit(edit, before, goal.wanted)[: MOST_TRIES // 4]
            for body in (goal.wanted[ref] for each in additions if ((ref := ref_of(each.body)), ()) in left):
                yield from self._for_budget(body)[: MOST_TRIES // 4] if body["kind"] == PDB else ()
                yield from self._as_extra(body)

        is_nearer = True
        while left and is_nearer:
            is_nearer = False
            for candidate in untried():
                if (tries := tries + 1) > MOST_TRIES:
                    break
                now: set[Difference] = left
                with suppress(InputError, LookupError, TypeError, AttributeError):
                    now = goal.differences(self._render((*chosen, *candidate)))
                if is_nearer := now < left:
                    chosen, left = [*chosen, *candidate], now
                    break
        lacking = [each for each in additions if (ref_of(each.body), ()) in left]
        return (chosen, lacking) if len(left) == len(lacking) else None

    def _render(self, edits: Sequence[Edit]) -> Bodies:
        source = self._source
        if edits:
            values, overrides = plain_copy(self._values), dict[str, Any]()
            apply_edits(values, edits)
            for edit in edits:
                # Helm merges mappings, but takes a list or a text only as a whole.
                starts = (edit.path[:end] for end in range(1, len(edit.path)))
                path = next((it for it in starts if isinstance(value_at(values, it), list | str)), edit.path)
                Edit(WHOLE_FILE, path, value_at(values, path)).apply(overrides)
            names = tuple(f"{dotted(each.path)}=" for each in edits)
            parameters = tuple(
                (flag, kept)
                for flag, setting in source.parameters
                if (kept := ",".join(it for it in re.split(r"(?<!\\),", setting) if not it.startswith(names)))
            )
            source = replace(
                source, values=(*source.values, Values(json.dumps(overrides))), parameters=parameters
            )
        return bodies_of(each.value for each in render(source, self._settings).documents)

    def _for_edit(self, edit: Edit, before: Bodies, wanted: Bodies) -> list[Sequence[Edit]]:
        """List values named like the field or like a field above it, and then those that equal the field."""
        value, old = (value_at(each.get(edit.target), edit.path) for each in (wanted, before))
        paths: list[FieldPath] = []
        for at, step in reversed(list(enumerate(edit.path))):
            if isinstance(step, str) and step != "spec":
                name = re.compile(_SYNONYMS.get(step, f".*{re.escape(step)}"), re.IGNORECASE)
                alike = [each for each in self._paths if name.fullmatch(str(each[-1]))]
                if edit.target.kind == PDB and at == 1:
                    alike += ((*each, step) for each in self._budgets())
                paths += ((*each, *edit.path[at + 1 :]) for each in self._nearest(alike, edit.target))
        if old is not None:
            same = [each for each in self._paths if str(value_at(self._values, each)) == str(old)]
            paths += self._nearest(same, edit.target)
        how = EditType.DROP if value is None else EditType.SET
        return [[Edit(WHOLE_FILE, each, value, how)] for each in dict.fromkeys(paths)]

    def _budgets(self) -> list[FieldPath]:
        return [each for each in self._paths if _BUDGET.fullmatch(str(each[-1]))]

    def _for_budget(self, body: KubeObject) -> list[Sequence[Edit]]:
        """List ways to switch on a chart's own PodDisruptionBudget: as it is, and with the wanted rule."""
        found: list[Sequence[Edit]] = []
        for path in self._nearest(self._budgets(), ref_of(body)):
            switches = [(*path, each) for each in _SWITCHES if (*path, each) in self._paths]
            if isinstance(value_at(self._values, path), bool):
                found.append([Edit(WHOLE_FILE, path, True)])
                continue
            on = [Edit(WHOLE_FILE, each, True) for each in switches if not value_at(self._values, each)]
            stated = {each: value_at(self._values, (*path, each)) for each in _RULES}
            rule = [
                Edit(WHOLE_FILE, (*path, each), value, EditType.DROP if value is None else EditType.SET)
                for each in _RULES
                if (value := dig(body, "spec", each)) != (stated[each] or None)
            ]
            # A null is the clumsier, so the chart's own rule is tried first if it would take one.
            both = [on, [*on, *rule]] if any(stated.values()) else [[*on, *rule], on]
            found += filter(None, (*both, [*on, Edit(WHOLE_FILE, (*path, _RULES[0]), 1)]))
        return found

    def _as_extra(self, body: KubeObject) -> Iterator[Sequence[Edit]]:
        for path in sorted(
            (each for each in self._paths if _EXTRA_OBJECTS.fullmatch(str(each[-1]))), key=len
        )[:2]:
            if isinstance(value_at(self._values, path), dict):
                yield [Edit(WHOLE_FILE, (*path, f"{body['metadata']['name']}-{body['kind'].lower()}"), body)]
            else:
                yield [Edit(WHOLE_FILE, path, body, EditType.APPEND)]

    def _nearest(self, paths: Sequence[FieldPath], ref: Ref) -> list[FieldPath]:
        """Order values by how well their keys match an object's name, as webhook.replicas does a-webhook."""
        name = _letters(ref.name.removeprefix(self._source.release)) or _letters(ref.name)

        def distance(path: FieldPath) -> tuple[int, int]:
            starts = (path[:end] for end in range(1, len(path) + 1))
            keys = (
                dig(value_at(self._values, it), "name") if isinstance(it[-1], int) else it[-1]
                for it in starts
            )
            return -sum(len(key) for each in keys if (key := _letters(str(each))) in name), len(path)

        return sorted(paths, key=distance)


def dotted(path: FieldPath) -> str:
    """Write a path as Helm's --set takes it."""
    steps = (f"[{it}]" if isinstance(it, int) else "." + it.replace(".", "\\.") for it in path)
    return "".join(steps).removeprefix(".")


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()


def _of_chart(folder: Path) -> tuple[dict[str, Any], list[FieldPath]]:
    """Return the defaults of a chart and its subcharts, and the values that their templates mention."""
    texts = (
        each.read_text(errors="replace") for each in sorted(folder.glob("templates/**/*")) if each.is_file()
    )
    mentioned: list[FieldPath] = [tuple(it[1:].split(".")) for text in texts for it in _MENTION.findall(text)]
    defaults: dict[str, Any] = {}
    dependencies = dig(_mapping_in(folder / CHART_FILE), "dependencies", default=[])
    for subchart in sorted(folder.glob("charts/*")):
        name, (inner, paths) = _mapping_in(subchart / CHART_FILE).get("name"), _of_chart(subchart)
        for key in [each.get("alias") or name for each in dependencies if each["name"] == name] or [name]:
            defaults[str(key)] = inner
            mentioned += ((str(key), *each) for each in paths)
    return deep_merge(defaults, _mapping_in(folder / "values.yaml")), mentioned


def _mapping_in(file: Path) -> dict[str, Any]:
    return value if file.is_file() and isinstance(value := parsed(read_text(file)), dict) else {}


def _paths(value: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    yield path
    for key, each in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        yield from _paths(each, (*path, key))
