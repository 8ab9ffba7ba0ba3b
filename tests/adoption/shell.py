import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def bash(script, folder, environment):
    """It stops at the first command that fails, as both runners' shells do."""
    return subprocess.run(
        ["/bin/bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
