"""The interface through which long-running work tells the user what it is doing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext


class Progress:
    """Prints nothing. The commands use a subclass that prints to the terminal."""

    def say(self, message: str) -> None:
        """Announce the next piece of work."""

    def tell(self, message: str, *, is_warning: bool = False) -> None:
        """State something that belongs with the result, such as where a file was written."""

    def download(self, name: str, size: int | None) -> AbstractContextManager[Callable[[int], None]]:
        """Gives a function to call with the number of bytes of each piece that is received."""
        return nullcontext(lambda _received: None)
