"""Declares the errors that all packages share. Some packages have subclasses of their own.

An `InputError` is the user's to fix, and gives the exit status 2. Any other `RehearsalError` means that the
upgrade could not be judged, and gives 3.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """Names one of the user's files, and a line in it if that is known."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


class RehearsalError(Exception):
    """This is the base of the errors whose message is written for the user."""


class InputError(RehearsalError):
    """A file, an argument or a step cannot be used as given."""

    def __init__(self, cause: str, source: Source | None = None) -> None:
        super().__init__(f"{source}: {cause}" if source else cause)
        self.cause = cause
        self.source = source


class UpgradeRefusedError(InputError):
    """The requested upgrade is not allowed, and the cluster was left as it was."""


class EngineError(RehearsalError):
    """The rehearsal itself failed, so the upgrade cannot be judged."""
