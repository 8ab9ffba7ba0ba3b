"""Keeps Allure's history file, from which the report draws its trends.

The file has a line of JSON for each recent run. Allure works on a copy, so a failure cannot damage it.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from uuid import NAMESPACE_URL, uuid5

_MOST_RUNS = 20
_MOST_LETTERS = 200

_Run = dict[str, Any]


class Trends:
    """A run is identified by its start time, so making its report again replaces its line."""

    def __init__(self, path: Path, started: int) -> None:
        self._path, self._started = path, started
        self._others = [each for each in _read(path) if each["timestamp"] != started]

    def copy_earlier_runs(self, copy: Path) -> None:
        """Write the copy that Allure reads, and to which it appends this run."""
        _write(copy, (each for each in self._others if each["timestamp"] < self._started))

    def save_new_run(self, copy: Path) -> None:
        """Save the run that Allure appended. The copy replaces the file, so both need one file system."""
        if not (added := [each for each in _read(copy) if each not in self._others]):
            raise ValueError("Allure added no run to its history")
        own = added[-1]
        own.update(timestamp=self._started, uuid=str(uuid5(NAMESPACE_URL, str(self._started))))
        own["knownTestCaseIds"] = sorted(own.get("knownTestCaseIds", ()))
        # Each test's page holds its whole history, so what is kept here is in the report twenty times.
        for test in own["testResults"].values():
            test.pop("trace", None)
            test.update(labels=[], message=test.get("message", "")[:_MOST_LETTERS])
        _write(copy, sorted([*self._others, own], key=lambda each: each["timestamp"])[-_MOST_RUNS:])
        copy.replace(self._path)


def _read(path: Path) -> list[_Run]:
    """Read the runs, and skip damaged lines, such as one that a CI cache has cut off."""
    runs = []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        try:
            run = json.loads(line)
        except ValueError:
            continue
        shape = (("uuid", str), ("timestamp", int), ("testResults", dict))
        if isinstance(run, dict) and all(isinstance(run.get(key), kind) for key, kind in shape):
            runs.append(run)
    return runs


def _write(path: Path, runs: Iterable[_Run]) -> None:
    path.write_text(
        "".join(f"{json.dumps(each, separators=(',', ':'), sort_keys=True)}\n" for each in runs), "utf-8"
    )
