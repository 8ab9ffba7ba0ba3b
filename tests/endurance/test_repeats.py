"""The known cases, again and again. `tox -e repeats` runs this."""

import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from support.cases import CACHED, CASES, USUAL

pytestmark = [pytest.mark.cluster, pytest.mark.long]
RUNS = 100
# It ends with the test's process, however that ends.
SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"


@pytest.fixture(params=["as it is", "every core busy"])
def machine(request):
    with ExitStack() as stack:
        for _ in psutil.Process().cpu_affinity() if request.param == "every core busy" else ():
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", SPIN])).kill)
        yield


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize(
    "number", range(RUNS), ids=lambda number: f"{number}-{CASES[number % len(CASES)].name}"
)
def test_a_case_gives_its_answer_every_time(number, tmp_path):
    case = CASES[number % len(CASES)]
    python = CACHED if number // len(CASES) % 2 else USUAL
    ran = subprocess.run(case.command(tmp_path, python), cwd=case.folder, capture_output=True, text=True)
    case.check(ran.returncode, tmp_path, ran.stdout + ran.stderr)
