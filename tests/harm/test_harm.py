"""Harm that must never go with `safe`, each beside a control that must. The answers are model-labelled."""

import json
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import pytest

from support.cases import Case

pytestmark = [pytest.mark.cluster, pytest.mark.extended]

CASES = [Case(each) for each in sorted(Path(__file__).with_name("cases").iterdir())]
STATUSES = {"safe": 0, "disruptive": 1, "blocked": 1, "unknown": 3}


def named(findings):
    return {f"{each['effect']} {each['workload']}" for each in findings}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_command_gives_the_known_answer(case, tmp_path):
    ran = subprocess.run(case.command(tmp_path), cwd=case.folder, capture_output=True, text=True)
    result, expected = json.loads((tmp_path / "result.json").read_text()), case.expected
    assert result["verdict"] in expected["verdict"].split(" or "), ran.stdout
    assert ran.returncode == STATUSES[result["verdict"]]

    found, wanted = named(result["findings"]), named(expected.get("findings", []))
    allowed = wanted | named(expected.get("may", []))
    assert [each for each in wanted if not any(fnmatch(one, each) for one in found)] == []
    assert [each for each in found if not any(fnmatch(each, one) for one in allowed)] == []

    causes = " ".join([*(each["cause"] for each in result["findings"]), *result["errors"]])
    words = [
        *expected.get("says", []),
        *(one for each in expected.get("mentions", {}).values() for one in each),
    ]
    assert [each for each in words if each.lower() not in causes.lower()] == []
    fixes = " ".join(each["fix"] for each in result["findings"])
    assert [each for each in expected.get("no_fix_says", []) if each in fixes] == []
