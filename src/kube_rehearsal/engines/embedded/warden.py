"""A process that outlives the harness just long enough to clean up after it, even after a kill -9.

It leads the process group of a cluster's programs, and runs as a script with the standard library alone.
"""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

KEEP = b"keep"


def watch_over(folder: Path) -> None:
    for each in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    # The kernel closes the harness's end of the pipe however the harness ends.
    if sys.stdin.buffer.read() == KEEP:
        while (folder / "kubeconfig").exists():
            time.sleep(0.2)
    group = os.getpgrp()
    if os.fork():
        os.wait()
        return
    os.setsid()
    os.killpg(group, signal.SIGKILL)
    for _ in range(50):
        # A dying program may still write a file, so go on until the folder stays away.
        shutil.rmtree(folder, ignore_errors=True)
        time.sleep(0.1)
        if not folder.exists():
            return


if __name__ == "__main__":
    watch_over(Path(sys.argv[1]))
