"""Writes files that do not exist yet: all of them, or none."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.wording import listing


def refuse_existing(paths: Iterable[Path]) -> None:
    # A link that leads nowhere counts too.
    if taken := [str(each) for each in paths if os.path.lexists(each)]:
        raise InputError(
            f"nothing was written, as init would overwrite {listing(taken, 12)}; "
            "run it in another folder, or move what is in the way"
        )


def create(path: Path, text: str, undo: ExitStack) -> None:
    """`undo` is given what takes the file, and the folders made for it, away again."""
    try:
        for folder in reversed(path.parents):
            if not folder.is_dir():
                folder.mkdir()
                undo.callback(_remove_if_empty, folder)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            undo.callback(path.unlink, missing_ok=True)
            file.write(text)
    except OSError as error:
        cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"nothing was written: {cause}", Source(str(error.filename or path))) from None


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
