"""Fills in the templates, and creates the suite's files so that nothing is overwritten or left half done."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path
from string import Template

from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.wording import listing


class _Template(Template):
    # The usual $ would clash with the variables in workflows and shell scripts.
    delimiter = "%"


def filled(template: str, /, **values: object) -> str:
    text = (files(__package__) / "templates" / f"{template}.in").read_text(encoding="utf-8")
    return _Template(text).substitute(values)


def refuse_existing(paths: Iterable[Path]) -> None:
    # lexists also finds a broken symbolic link.
    if taken := [str(each) for each in paths if os.path.lexists(each)]:
        raise InputError(
            f"nothing was written, as init would overwrite {listing(taken, 12)}; "
            "run it in another folder, or move what is in the way"
        )


def create(path: Path, text: str, undo: ExitStack) -> None:
    """Create a new file and its folders. Their removal is registered with `undo`, for a later failure."""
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
