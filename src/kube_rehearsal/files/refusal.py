"""The error for files of the user's that a command would have to remove or overwrite."""

from collections.abc import Iterable
from pathlib import Path

from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.wording import listing


def refuse_to_replace(files: Iterable[Path], otherwise: str = "choose another --out") -> None:
    """Does nothing if there are none. `otherwise` is what the user can do instead of moving them."""
    if not (names := list(dict.fromkeys(map(str, files)))):
        return
    first, *others = names
    same = f" The same holds for {listing(others, most=12)}." if others else ""
    raise InputError(
        f"this would be replaced, but kube-rehearsal did not write it, or it was changed since.{same} "
        f"Move or delete {'them' if others else 'it'}, or {otherwise}",
        Source(first),
    )
