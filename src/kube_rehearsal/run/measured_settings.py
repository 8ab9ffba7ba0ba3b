"""Writes the timings that `rehearse watch` has measured as settings, in the format of rehearsal.toml."""

import glob
import json
from collections.abc import Iterator
from dataclasses import fields
from typing import get_args

from kube_rehearsal.model.result import Result
from kube_rehearsal.model.settings import show_setting
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.watching import CAUTIOUS_TIMINGS, MEASURED_FILE, MeasuredTiming, WatchSummary
from kube_rehearsal.model.wording import count

_MEANINGS = {each.name.replace("_", "-"): get_args(each.type)[1] for each in fields(Timings)}
# It has no `format` key, which would become part of the last table of a file that this is pasted into.
_HEAD = f"""\
# rehearse watch measured these times in a real upgrade. To use them in the next rehearsal, pass
# --config {MEASURED_FILE}, or paste them at the end of your rehearsal.toml. If that file has timings already,
# put these among them.
"""
_NO_BOOT = """\
# node-boot is not here, since a cluster shows nothing of a machine until its Node exists. It is measured only
# where each new node had to wait for an old one to stop. Otherwise take it from your provider's log.
"""


def measured_settings(result: Result) -> str:
    """Return the text of measured.toml. If nothing was measured, it has only comments."""
    watch = result.watch
    if not (watch and (watch.timings or watch.start_times)):
        return "# rehearse watch saw no pod or node go through a step that it could time.\n"
    return "\n".join([_HEAD, *_tables(watch)])


def _tables(watch: WatchSummary) -> Iterator[str]:
    lines = [
        f"# {_MEANINGS[name]}\n{_setting(name, timing, is_cautious=name in CAUTIOUS_TIMINGS)}"
        for name, timing in watch.timings.items()
    ]
    if lines:
        yield "".join(["[upgrade.timing]\n", *lines])
    if "node-boot" not in watch.timings:
        yield _NO_BOOT
    # The last entry wins, and a pattern also matches what its workload owns. An owner's name sorts first.
    for name, timing in sorted(watch.start_times.items()):
        # TOML takes JSON's strings, except that DEL must be escaped too.
        match = json.dumps(glob.escape(name), ensure_ascii=False).replace("\x7f", "\\u007f")
        yield f"[[workload]]\nmatch = {match}\n{_setting('start-time', timing, is_cautious=True)}"


def _setting(key: str, timing: MeasuredTiming, *, is_cautious: bool) -> str:
    how = f"the {'90th percentile' if is_cautious else 'median'} of " if timing.samples > 1 else ""
    return f'{key} = "{show_setting(float(timing.seconds))}s"  # {how}{count(timing.samples, "sample")}\n'
