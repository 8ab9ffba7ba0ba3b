"""The `rehearse` command. `main` turns each type of error into its exit status.

commands.py lists the commands, and flags.py gives them the options that run/spec.py declares.
"""

import gc
import os
import signal
import sys
import traceback
from types import FrameType

from kube_rehearsal.cli.commands import app
from kube_rehearsal.cli.status import Status
from kube_rehearsal.model.errors import InputError, RehearsalError


def main() -> None:
    signal.signal(signal.SIGTERM, _interrupt)
    # Garbage is collected rarely, as a cluster is millions of small objects that live long and form no
    # cycles.
    gc.set_threshold(100_000, 20, 50)
    # By default, a thread whose HTTP answer has come would wait up to 5 ms for the GIL.
    sys.setswitchinterval(0.0005)
    if os.environ.get("NO_COLOR") or not (sys.stdout.isatty() and sys.stderr.isatty()):
        # Typer would draw boxes into a pipe, and under GitHub Actions colour them too.
        app.rich_markup_mode = None
    try:
        app(prog_name="rehearse")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(Status.BAD_INPUT)
    except (RehearsalError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(Status.UNKNOWN)
    except Exception:
        # Python's own status for a crash is 1, which would read as "findings".
        traceback.print_exc()
        print("error: this is a fault in kube-rehearsal; the upgrade was not judged", file=sys.stderr)
        sys.exit(Status.UNKNOWN)


def _interrupt(_signal: int, _frame: FrameType | None) -> None:
    raise KeyboardInterrupt
