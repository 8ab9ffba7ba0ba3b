"""Asks git about a checkout, without changing it and without running any program that it configures."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

_GIT_SECONDS = 20
# A git hook sets these for its own repository, which need not be the input's.
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def git_top(path: Path) -> Path | None:
    """Return the top folder of the checkout that `path` is in, or None. This does not run git."""
    return next((each for each in (path, *path.parents) if os.path.lexists(each / ".git")), None)


def git_environment() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key not in _OF_ANOTHER_REPOSITORY}


def ask_git(folder: Path, *arguments: str) -> str | None:
    """Return what git prints, or None if there is no git, no repository or no answer."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", str(folder), *arguments]
    with suppress(OSError, subprocess.SubprocessError):
        ran = subprocess.run(
            command,
            env=git_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            check=True,
        )
        return os.fsdecode(ran.stdout)
    return None
