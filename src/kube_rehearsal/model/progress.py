"""How long-running work tells the user what it is doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Says nothing. The terminal overrides it."""

    def say(self, message: str) -> None:
        """Announce the next piece of work."""

    def tell(self, message: str, *, is_warning: bool = False) -> None:
        """State something that belongs with the result, such as where a file was written."""

    @contextmanager
    def download(self, name: str, size: int | None) -> Iterator[Callable[[int], None]]:
        """Yield a function to call with the number of bytes of each piece received."""
        yield lambda _received: None
