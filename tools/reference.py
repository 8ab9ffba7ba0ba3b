"""This script writes the manual's reference tables from the code, so that the two cannot disagree.

    .venv/bin/python tools/reference.py

A page asks for a table with the lines `<!-- generated: NAME -->` and `<!-- end -->`, where NAME is a key of
`TABLES`. The script replaces whatever stands between them. A test fails while a page is out of date.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import partial
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any, get_args

import typer

from kube_rehearsal.checks.input_rules.addon_table import ADDONS
from kube_rehearsal.checks.removed_apis.removals import ALPHA_REMOVALS
from kube_rehearsal.cli.commands import app
from kube_rehearsal.model.known_images import ALWAYS, KNOWN_IMAGES, KnownImage
from kube_rehearsal.model.outcomes import EFFECT_MEANINGS, KINDS, Outcome
from kube_rehearsal.model.result import Effect
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version_changes import table
from kube_rehearsal.model.version_changes.feature_gates import GATE_CHANGES
from kube_rehearsal.providers import PROVIDERS
from kube_rehearsal.run.spec import OPTIONS, RunSpec

DOCS = Path(__file__).resolve().parents[1] / "docs"
BLOCK = re.compile(r"^<!-- generated: (\S+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)

# A table is its heading, followed by its rows.
Rows = Iterator[Sequence[str]]


def _code(*words: str | None) -> str:
    text = " ".join(filter(None, words))
    return f"`{text}`" if text else ""


def _codes(words: Iterable[str]) -> str:
    return ", ".join(map(_code, words))


def _commands_under(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands_under(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _commands() -> Rows:
    yield "Command", "What it does"
    for name, command in _commands_under(typer.main.get_command(app)):
        arguments = (
            each.metavar + ("..." if each.nargs < 0 else "")
            for each in command.params
            if each.param_type_name == "argument"
        )
        yield _code("rehearse", name, *arguments), command.help


def _options() -> Rows:
    yield "Flag", "Commands", "Key", "Keyword", "Meaning"
    for each in OPTIONS.values():
        is_flag, default = each.flag.startswith("--"), getattr(RunSpec(), each.name)
        meaning = f"{each.help} {_codes(each.choices)}." if each.choices else each.help
        yield (
            _code(each.flag, each.metavar) if is_flag else _code(f"{each.metavar}..."),
            ", ".join(each.commands),
            _code(each.key) if each.in_file else "",
            _code(each.name) if each.in_python else "",
            f"{meaning} Default: `{default}`." if default else meaning,
        )


def _other_options() -> Rows:
    """Lists the flags that a command declares itself, and that `RunSpec` therefore lacks."""
    yield "Command", "Flag", "Meaning"
    for name, command in _commands_under(typer.main.get_command(app)):
        shared = {each.flag for each in OPTIONS.values() if name in each.commands}
        for each in command.params:
            if each.param_type_name == "option" and shared.isdisjoint(each.opts):
                default = f" Default: {each.show_default}." if isinstance(each.show_default, str) else ""
                yield name, ", ".join(_code(flag, each.metavar) for flag in each.opts), each.help + default


def _steps(keyword: str) -> Rows:
    yield keyword, "Meaning"
    phrases = (each for each in import_module("kube_rehearsal.steps").PHRASES if each.keyword == keyword)
    for meaning, alike in groupby(phrases, key=lambda each: each.meaning):
        yield "<br>".join(_code(each.example) for each in alike), meaning


def _findings() -> Rows:
    yield "Effect", "When it is reported"
    for effect in Effect:
        cases = (EFFECT_MEANINGS.get(effect), *KINDS.get(effect, {}).values())
        yield _code(effect), "<br>".join(filter(None, cases))


def _kinds(outcome: Outcome) -> Rows:
    yield "Kind", "When it is reported"
    yield from ((_code(kind), meaning) for kind, meaning in KINDS[outcome].items())


def _timings() -> Rows:
    yield "Timing", "Seconds", "What takes that long"
    for each in fields(Timings):
        yield _code(each.name.replace("_", "-")), str(each.default or ""), get_args(each.type)[1]


def _providers() -> Rows:
    yield "Provider", "Strategies", "Settings and their defaults"
    for name, each in PROVIDERS.items():
        settings = (f"{key}={value}" if value else key for key, value in each.settings.items())
        yield _code(name), _codes(each.strategies), _codes(settings)


def _ways_back() -> Rows:
    yield "Provider", "The way back"
    for summary in dict.fromkeys(each.way_back.summary for each in PROVIDERS.values()):
        yield _codes(name for name, each in PROVIDERS.items() if each.way_back.summary == summary), summary


def _retired_images() -> Rows:
    yield "Provider", "Node image or runtime", "Gone from"
    for each in table.RETIRED_IMAGES:
        yield PROVIDERS[each.provider].title, f"[{each.name}]({each.source})", f"1.{each.since}"


def _since(change: table.Change) -> str:
    return f"[{f'1.{change.since}' if change.since else 'All'}]({change.source})"


def _replaced_images() -> Rows:
    yield "From", "Provider", "Before", "After"
    for each in table.REPLACED_IMAGES:
        name = f"{each.name} on Windows" if each.windows else each.name
        yield _since(each), PROVIDERS[each.provider].title, name, each.successor


def _volume_changes() -> Rows:
    yield "From", "Volume type", "What happens"
    for removed in table.REMOVED_VOLUMES:
        yield _since(removed), _code(removed.name), f"The plugin is {removed.verb}. {removed.fix}"
    for migrated in table.MIGRATED_VOLUMES:
        yield _since(migrated), _code(migrated.name), f"It needs the CSI driver {_code(migrated.driver)}."


def _kubelet_changes() -> Rows:
    off, states = (
        table.CLOUD_PROVIDERS_OFF,
        {None: "removed", True: "locked to true", False: "locked to false"},
    )
    rows: list[tuple[table.Change, str, str]] = [
        *((each, "Flags removed", f"--{each.name}") for each in table.REMOVED_FLAGS),
        (off, "In-tree cloud providers off, unless this gate is false", off.name),
        *((each, "In-tree cloud providers removed", each.name) for each in table.REMOVED_CLOUD_PROVIDERS),
        *((each, f"Feature gates {states[each.locked_to]}", each.name) for each in GATE_CHANGES),
    ]
    yield "From", "Change", "Names"
    rows.sort(key=lambda row: row[0].since)
    for (since, what), alike in groupby(rows, key=lambda row: (_since(row[0]), row[1])):
        yield since, what, _codes(name for *_, name in alike)


def _alpha_removals() -> Rows:
    yield "Before", "Delete the objects of", "Kinds"
    for minor, api_version, kinds in ALPHA_REMOVALS:
        yield f"[1.{minor}]({table.release_notes(minor)})", _code(api_version), ", ".join(kinds.split())


def _risky_changes() -> Rows:
    yield "From", "Change", "What to do"
    yield from ((_since(each), each.name, each.advice) for each in table.RISKS)


def _unchecked_changes() -> Rows:
    yield "From", "Change", "Why it is not checked"
    yield from ((_since(each), each.name, each.why) for each in table.UNCHECKED)


def _addons() -> Rows:
    yield "The project says what each release", "Add-ons, and the releases that are known"
    names: dict[str, list[str]] = {}
    for each in sorted(ADDONS, key=lambda each: not each.rows):
        if each.rows:
            span = " to ".join(dict.fromkeys((each.rows[0].release, each.rows[-1].release)))
            names.setdefault(each.claim, []).append(f"[{each.name}]({each.rows[-1].source}) {span}")
        else:
            names.setdefault("(recognised, but never checked)", []).append(each.name)
    yield from ((basis, ", ".join(alike)) for basis, alike in names.items())


def _known_images() -> Rows:
    def names(fits: Callable[[KnownImage], object]) -> str:
        return ", ".join(each.name for each in KNOWN_IMAGES if fits(each))

    yield "What is known", "Images"
    yield "That it keeps data", names(lambda it: it.data_folders)
    yield "That it always needs a majority", names(lambda it: _majority(it) == (ALWAYS, ""))
    yield "That it may need one", names(lambda it: _majority(it) not in ((ALWAYS, ""), ("", "")))
    yield "Only that it must not run twice", names(lambda it: not (it.data_folders or it.may_run_twice))


def _majority(image: KnownImage) -> tuple[str, str]:
    return image.needs_majority_if, image.needs_no_majority_if


TABLES: dict[str, Callable[[], Rows]] = {
    "commands": _commands,
    "options": _options,
    "other-options": _other_options,
    **{f"{keyword.lower()}-steps": partial(_steps, keyword) for keyword in ("Given", "When", "Then")},
    "findings": _findings,
    "open-questions": partial(_kinds, Outcome.OPEN_QUESTION),
    "incomplete": partial(_kinds, Outcome.INCOMPLETE),
    "warnings": partial(_kinds, Outcome.WARNING),
    "timings": _timings,
    "providers": _providers,
    "ways-back": _ways_back,
    "retired-images": _retired_images,
    "replaced-images": _replaced_images,
    "volume-changes": _volume_changes,
    "kubelet-changes": _kubelet_changes,
    "alpha-removals": _alpha_removals,
    "risky-changes": _risky_changes,
    "unchecked-changes": _unchecked_changes,
    "add-ons": _addons,
    "known-images": _known_images,
}


def _block(name: str) -> str:
    heading, *rows = TABLES[name]()
    lines = (_line(heading), "|---" * len(heading) + "|", *map(_line, rows))
    return "\n".join((f"<!-- generated: {name} -->", "", *lines, "", "<!-- end -->"))


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def with_current_tables(text: str) -> str:
    return BLOCK.sub(lambda found: _block(found[1]), text)


def main() -> None:
    for page in sorted(DOCS.rglob("*.md")):
        old = page.read_text(encoding="utf-8")
        if (new := with_current_tables(old)) != old:
            page.write_text(new, encoding="utf-8")
            print(f"Updated {page.relative_to(DOCS.parent)}")


if __name__ == "__main__":
    main()
