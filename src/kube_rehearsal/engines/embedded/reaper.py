"""Kills a cluster's processes and deletes its folder once the rehearsal's process has gone, even by kill -9.

sandbox.py runs this file as a script, with `python -I -S`, so it may import only the standard library. It
leads the process group of the cluster's processes. For a kept cluster, it waits until the kubeconfig is
deleted.
"""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

KEEP = b"keep"


def reap(folder: Path) -> None:
    for each in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    # This read returns when the rehearsal's process ends, since the kernel then closes its end of the pipe.
    if sys.stdin.buffer.read() == KEEP:
        while (folder / "kubeconfig").exists():
            time.sleep(0.2)
    group = os.getpgrp()
    # The child leaves the group, so that it survives killing the group and can delete the folder.
    if os.fork():
        os.wait()
        return
    os.setsid()
    os.killpg(group, signal.SIGKILL)
    for _ in range(50):
        # A dying process may still write a file, so this goes on until the folder stays away.
        shutil.rmtree(folder, ignore_errors=True)
        time.sleep(0.1)
        if not folder.exists():
            return


if __name__ == "__main__":
    reap(Path(sys.argv[1]))
