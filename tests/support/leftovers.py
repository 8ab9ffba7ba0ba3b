"""What a command has left running."""

from contextlib import suppress

import psutil
from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed


def eventually_none(leftovers):
    """The warden cleans up after the harness has gone, so there is nothing to wait on but its effect."""
    patiently = Retrying(
        retry=retry_if_result(bool),
        wait=wait_fixed(0.1),
        stop=stop_after_delay(60),
        retry_error_callback=lambda _: None,
    )
    # The warden forks, and one look can miss both it and its child.
    patiently(lambda: leftovers() or leftovers())
    return leftovers()


def running(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def working_under(temporary):
    """Programs have their home in a cluster's folder, and the harness's own processes inherit its TMPDIR."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if any(process.environ().get(name, "").startswith(str(temporary)) for name in ("HOME", "TMPDIR")):
                found.append(process)
    return running(found)
