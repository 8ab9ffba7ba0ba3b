"""Which files in a folder of Allure's results belong to which tests."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

_UUID = re.compile(rb"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")


def files_of_tests(tests: Iterable[Path], others: Sequence[Path]) -> list[Path]:
    """A container names the ids of its tests. A test or a container names the files of its attachments."""
    named = _ids_in(each for each in tests if each.name.endswith("-result.json"))
    containers = [
        each for each in others if each.name.endswith("-container.json") and _ids_in([each]) & named
    ]
    named |= _ids_in(containers)
    return [each for each in others if each in containers or each.name[:36].encode() in named]


def _ids_in(files: Iterable[Path]) -> set[bytes]:
    return {found for each in files if each.is_file() for found in _UUID.findall(each.read_bytes())}
