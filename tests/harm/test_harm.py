"""Harm that must never go with `safe`, each beside a control that must. The answers are model-labelled."""

import json
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import pytest
import yaml

from support.cases import Case
from support.rehearsals import opened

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


@pytest.mark.parametrize(
    ("namespaces", "verdict"), [(("shop", "kube-system"), "blocked"), (("shop",), "unknown")]
)
def test_a_webhook_whose_service_is_not_in_the_dump(namespaces, verdict, tmp_path):
    """A dump with kube-system is of the whole cluster, so the Service is gone. Another leaves that open."""
    dump = Path(__file__).with_name("cases") / "webhook-left-behind" / "cluster.yaml"
    objects = yaml.safe_load(dump.read_text())["items"]
    kept = (each for each in objects if each["metadata"].get("namespace", "shop") in namespaces)
    with opened(tmp_path, *kept) as rehearsal:
        rehearsal.upgrade_nodes("1.31", strategy="in-place")
        result = rehearsal.result()
    asked = [each.kind for each in result.open_questions]
    assert (result.verdict, asked) == (verdict, ["webhook-backend"] * (verdict == "unknown"))
