"""Sets the project up in this folder, and runs it or its checks. It needs only Python 3.11 or newer.

python3 dev.py rehearse ARGUMENTS...
python3 dev.py test [TOX ARGUMENTS...]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROGRAMS = {"rehearse": "rehearse", "test": "tox"}


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("kube-rehearsal needs Python 3.11 or newer.")
    if not arguments or arguments[0] not in PROGRAMS:
        sys.exit(__doc__)
    command, *rest = arguments
    uv = ROOT / ".uv" / "bin" / "uv"
    try:
        if not uv.exists():
            print("Setting up .uv and .venv; this happens once.", file=sys.stderr)
            venv.create(uv.parent.parent, with_pip=True, clear=True)
            subprocess.run(
                [uv.with_name("pip"), "install", "--quiet", "--disable-pip-version-check", "uv"], check=True
            )
        groups = [] if command == "test" else ["--no-dev", "--inexact"]
        sync = [str(uv), "sync", "--frozen", "--quiet", "--python", sys.executable, *groups]
        subprocess.run(sync, cwd=ROOT, env={**os.environ, "UV_PROJECT_ENVIRONMENT": ".venv"}, check=True)
    except subprocess.CalledProcessError as error:
        print(f"error: set-up failed in {Path(error.cmd[0]).name}, for the reason above", file=sys.stderr)
        sys.exit(3)
    program = ROOT / ".venv" / "bin" / PROGRAMS[command]
    if command == "test":
        os.chdir(ROOT)
    os.execv(program, [str(program), *rest])


if __name__ == "__main__":
    main(sys.argv[1:])
