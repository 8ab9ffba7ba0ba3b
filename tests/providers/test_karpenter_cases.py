"""Karpenter's cases with known answers, which are model-labelled from its source."""

from pathlib import Path

import pytest

from support.cases import Case

pytestmark = [pytest.mark.cluster, pytest.mark.extended]
CASES = [Case(each) for each in sorted(Path(__file__).with_name("cases").glob("karpenter-*"))]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_command_gives_the_known_answer(case, tmp_path):
    case.run_and_check(tmp_path)
