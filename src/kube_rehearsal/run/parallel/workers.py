"""Reads --workers into the list of pytest-xdist workers to start, on this machine or on others."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kube_rehearsal.model.errors import InputError

_SPEC = re.compile(r"(?:([1-9]\d{0,2})\*)?((?:ssh=[^-]|socket=|popen\b).*)")
_LOCAL = "popen"
_MOST_LOCAL = 256


@dataclass(frozen=True)
class Workers:
    # Each is an execnet spec, such as ssh=HOST. With none, this process does one job after another.
    specs: tuple[str, ...] = ()

    @classmethod
    def parse(cls, stated: Sequence[str]) -> "Workers":
        specs = tuple(spec for each in stated for spec in _specs_in(each))
        return cls(() if specs == (_LOCAL,) else specs)

    def are_needed_for(self, jobs: int) -> bool:
        return any(map(is_remote, self.specs)) or min(jobs, len(self.specs)) > 1

    def pytest_arguments(self, jobs: int) -> list[str]:
        return [
            "-pxdist.plugin",
            "--dist=load",
            "--maxschedchunk=1",
            # The job that a worker died of is not run again, but the others need a worker.
            f"--max-worker-restart={jobs}",
            *(f"--tx={_in_this_folder(each)}" for each in self.specs[:jobs]),
        ]


def is_remote(spec: str) -> bool:
    return not spec.startswith(_LOCAL)


def _specs_in(stated: str) -> list[str]:
    if stated == "auto":
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        # One control plane keeps about two cores busy.
        return [_LOCAL] * max(1, cores // 2)
    if re.fullmatch(r"[1-9]\d{0,2}", stated) and int(stated) <= _MOST_LOCAL:
        return [_LOCAL] * int(stated)
    if found := _SPEC.fullmatch(stated):
        return [found[2]] * int(found[1] or 1)
    raise InputError(
        f"workers must be 1 to {_MOST_LOCAL}, auto, or a machine as in 2*ssh=HOST, not {stated!r}"
    )


def _in_this_folder(spec: str) -> str:
    """Adds `//chdir=` with the current folder to a remote worker's spec, unless it has a chdir already.

    Otherwise xdist would work in a folder of its own on that machine, which has none of the inputs.
    """
    return f"{spec}//chdir={Path.cwd()}" if is_remote(spec) and "//chdir=" not in spec else spec
