"""`--fix`: tries changes on a copy of the inputs, and keeps those that pass rehearsal."""

from collections.abc import Callable
from pathlib import Path

from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Finding, Fixing
from kube_rehearsal.runs.request import Attempt, Request, Trial


def rehearse_fixes(
    request: Request,
    first: Trial,
    attempt: Attempt,
    is_excused: Callable[[Finding], bool],
    folder: Path,
    progress: Progress,
) -> Fixing:
    raise NotImplementedError
