"""Works on the files that allure-pytest leaves in a results folder.

`tidy_results` removes what describes the machine or pytest's internals, such as host names, absolute paths
and fixtures. `files_of_tests` finds the containers and attachments that belong to given tests.
"""

import ast
import json
import re
import sys
import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

Item = dict[str, Any]

_UUID = re.compile(rb"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
_LABELS = {"host", "thread", "package", "framework", "language"}
_ON_EVERY_SCENARIO = {"name": "tag", "value": "rehearsal"}
_EXAMPLE = "_pytest_bdd_example"
_PLUMBING = re.compile(
    rf"pytestbdd_|{_EXAMPLE}|.*::(<lambda>|\d+)$|(open_rehearsal|rehearsal|find_input|expected_findings)\b"
)
_OWN_ERROR = re.compile(r"^(AssertionError|kube_rehearsal\.model\.errors\.\w+): ")
# A path does not begin inside a word, another path or a URL.
_START = r"(?<![\w.~/>-])"
_FOLDER = r"(?:[^\s'\"()<>:/]+/)"
_INSTALLED = re.compile(rf"{_START}/?{_FOLDER}*(?:site|dist)-packages/")
_SOURCE_FOLDER = re.compile(rf"{_START}(?:/|\.\./|~/|<tmp>/){_FOLDER}*(?=[\w.-]+\.(?:py|feature)\b)")


def files_of_tests(tests: Iterable[Path], others: Sequence[Path]) -> list[Path]:
    """Return those of `others` that are containers of the tests, or attachments of either."""
    named = _ids_in(each for each in tests if each.name.endswith("-result.json"))
    containers = [
        each for each in others if each.name.endswith("-container.json") and _ids_in([each]) & named
    ]
    named |= _ids_in(containers)
    return [each for each in others if each in containers or each.name[:36].encode() in named]


def _ids_in(files: Iterable[Path]) -> set[bytes]:
    return {found for each in files if each.is_file() for found in _UUID.findall(each.read_bytes())}


def tidy_results(folder: Path, earlier: Collection[Path] = ()) -> None:
    """Tidy the files after pytest has ended. The `earlier` ones may be another suite's, and are skipped."""
    for path in {*folder.glob("*-result.json"), *folder.glob("*-container.json")}.difference(earlier):
        try:
            item = json.loads(path.read_text(encoding="utf-8"))
        except ValueError:
            continue  # Allure also skips a file that is not JSON.
        if path.name.endswith("-result.json"):
            _tidy_test(item)
        elif not _tidy_container(item):
            path.unlink()
            continue
        _shorten_paths(item)
        path.write_text(json.dumps(item), encoding="utf-8")


def _tidy_test(test: Item) -> None:
    if "description" in test:
        # pytest-bdd puts the feature's full path there.
        test["description"] = _without_machine_paths(test["description"])
    test["labels"] = [
        label
        for label in test.get("labels", ())
        if label.get("name") not in _LABELS and label != _ON_EVERY_SCENARIO
    ]
    test["parameters"] = [shown for each in test.get("parameters", ()) for shown in _spelled_out(each)]


def _spelled_out(parameter: Item) -> list[Item]:
    """Turn a row of Examples into a parameter per column. Without any, Allure takes rows for retries."""
    if parameter.get("name") != _EXAMPLE:
        return [parameter]
    try:
        return [
            {"name": name, "value": value} for name, value in ast.literal_eval(parameter["value"]).items()
        ]
    except (ValueError, SyntaxError, AttributeError, KeyError):
        return [{**parameter, "name": "example"}]


def _tidy_container(container: Item) -> bool:
    """Return whether anything is left to show."""
    for phase in ("befores", "afters"):
        container[phase] = [fixture for fixture in container.get(phase, ()) if _worth_showing(fixture)]
    return bool(container["befores"] or container["afters"])


def _worth_showing(fixture: Item) -> bool:
    return bool(
        fixture.get("status") in ("failed", "broken")
        or fixture.get("attachments")
        or fixture.get("steps")
        or not _PLUMBING.match(fixture.get("name", ""))
    )


def _shorten_paths(item: Item) -> None:
    details = item.get("statusDetails") or {}
    for key in details.keys() & {"message", "trace"}:
        details[key] = _without_machine_paths(details[key])
    if "message" in details:
        details["message"] = _OWN_ERROR.sub("", details["message"])
    for key in ("steps", "befores", "afters"):
        for child in item.get(key, ()):
            _shorten_paths(child)


def _without_machine_paths(text: str) -> str:
    """Shorten this machine's paths. Others, such as /readyz or a mount path, explain a failure and stay."""
    text = _INSTALLED.sub("", text)
    names = {
        Path.home(): "~",
        Path(tempfile.gettempdir()): "<tmp>",
        Path(sys.base_prefix, "lib"): "<python>",
        Path.cwd(): ".",
    }
    for root in sorted(names, key=lambda root: len(root.parts), reverse=True):
        if root != root.parent:
            text = re.sub(rf"{_START}{re.escape(str(root))}(?![\w.-])", names[root], text)
    return _SOURCE_FOLDER.sub("", text)
