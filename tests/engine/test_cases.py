import subprocess

import pytest

from support.cases import CASES

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_command_gives_the_known_answer(case, tmp_path):
    ran = subprocess.run(case.command(tmp_path), cwd=case.folder, capture_output=True, text=True)
    case.check(ran.returncode, tmp_path, ran.stdout + ran.stderr)
