import subprocess

import pytest

from support.cases import CACHED, CASES, USUAL

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.parametrize(
    "python", [USUAL, pytest.param(CACHED, marks=pytest.mark.extended)], ids=["usual", "cached"]
)
def test_the_command_gives_the_known_answer(case, python, tmp_path):
    ran = subprocess.run(case.command(tmp_path, python), cwd=case.folder, capture_output=True, text=True)
    case.check(ran.returncode, tmp_path, ran.stdout + ran.stderr)
