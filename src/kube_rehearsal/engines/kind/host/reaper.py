"""Removes a cluster from Docker when the rehearsal's process ends, even if that is killed with SIGKILL.

workspace.py runs this file as a script (`python -I -S`), so it may import only the standard library. The
reaper leads the process group of long commands such as `kind create cluster`, so that it can kill them first.
It does the removal after a normal end too, because Ctrl-C does not reach it.
"""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_log = logging.getLogger(__name__)

# This is what the rehearsal writes to the reaper for --keep.
KEEP = b"keep"
# The rehearsal writes this if it has interrupted no command, so that nothing more can appear in Docker.
AT_REST = b"at rest"

# This is a type of Docker object, and the labels that such an object must all have.
Selector = tuple[str, Sequence[str]]

_LIST = {
    "container": ("ls", "--all", "--format={{.Names}}"),
    "volume": ("ls", "--format={{.Name}}"),
    "network": ("ls", "--format={{.Name}}"),
}
_REMOVE = {"container": ("rm", "--force", "--volumes"), "volume": ("rm",), "network": ("rm",)}
_TRIES = 12
_PAUSE_SECONDS = 0.5
# Docker goes on making a container after its client has been killed, and lists it only when it is made.
_LATECOMER_SECONDS = 45


class RemovalError(Exception):
    pass


def _docker(*arguments: str) -> str:
    _log.debug("Running docker %s %s", *arguments[:2])
    try:
        ran = subprocess.run(
            ["docker", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120 if "rm" in arguments else 20,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RemovalError(str(error)) from error
    if ran.returncode:
        raise RemovalError(" ".join(ran.stderr.split())[-600:])
    return ran.stdout


def _remove_once(selectors: Sequence[Selector]) -> bool:
    """Removes what the selectors match, and returns whether there was anything.

    The network goes last, because its label tells `rehearse clean` where the cluster's folder is.
    """
    found = False
    for kind, listing in _LIST.items():
        names: set[str] = set()
        for labels in (labels for each, labels in selectors if each == kind):
            names.update(_docker(kind, *listing, *(f"--filter=label={label}" for label in labels)).split())
        if names:
            found = True
            _docker(kind, *_REMOVE[kind], *sorted(names))
    return found


def remove(selectors: Sequence[Selector], quiet_seconds: float = 0) -> None:
    """Removes what the selectors match, again and again until nothing has appeared for `quiet_seconds`."""
    failures, quiet_since = 0, None
    while True:
        try:
            if _remove_once(selectors):
                quiet_since = None
                continue
        except RemovalError:
            failures, quiet_since = failures + 1, None
            if failures == _TRIES:
                raise
        else:
            quiet_since = quiet_since or time.monotonic()
            if time.monotonic() - quiet_since >= quiet_seconds:
                return
        time.sleep(_PAUSE_SECONDS)


def watch_over(folder: Path, selectors: Sequence[Selector]) -> None:
    """Waits until standard input closes, kills its process group, and removes the cluster and its folder.

    If it has read KEEP, it first waits until the kubeconfig is deleted. After the removal it prints one line,
    which is empty or says why something is left.
    """
    for each in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    # The kernel closes the rehearsal's end of the pipe, however that process ends.
    order = sys.stdin.buffer.read()
    while order == KEEP and (folder / "kubeconfig").exists():
        time.sleep(0.2)
    group = os.getpgrp()
    if os.fork():
        os.wait()
        return
    os.setsid()
    os.killpg(group, signal.SIGKILL)
    trouble = ""
    try:
        remove(selectors, _PAUSE_SECONDS if order else 3)
    except RemovalError as error:
        trouble = str(error) or "docker failed"
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        os.write(sys.stdout.fileno(), f"{trouble}\n".encode())
    if not order and not trouble:
        remove(selectors, _LATECOMER_SECONDS)


if __name__ == "__main__":
    watch_over(Path(sys.argv[1]), json.loads(sys.argv[2]))
