"""Helps to word the sentences that users read: durations, counts, lists and "did you mean"."""

import difflib
import re
from collections.abc import Iterable

# XML 1.0 cannot hold these characters even when they are escaped, and a terminal would act on some of them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Replaces each character that a report or a terminal cannot show with the replacement character."""
    return _UNPRINTABLE.sub("\ufffd", text)


def duration(seconds: float) -> str:
    if 0 < seconds < 1:
        return f"{max(1, round(seconds * 1000))} ms"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [f"{amount} {unit}" for amount, unit in ((hours, "h"), (minutes, "min"), (rest, "s")) if amount]
    return " ".join(parts) or "0 s"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:].removesuffix('.')}."


def listing(names: Iterable[str], most: int = 6) -> str:
    """Joins the distinct names as "a, b and c". More than `most` are cut short, as in "a, b and 7 more"."""
    items = list(dict.fromkeys(names))
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def near_miss(
    name: str, known: Iterable[str], likeness: float = 0.88, *, ignore_case: bool = True
) -> str | None:
    """Returns the known name that is most like `name`, or None if none reaches `likeness` (0 to 1)."""
    fold = str.lower if ignore_case else str
    names = {fold(each): each for each in known}
    nearest = difflib.get_close_matches(fold(name), names, n=1, cutoff=likeness)
    return names[nearest[0]] if nearest else None


def suggestion(wrong: str, known: Iterable[str], most: int = 100) -> str:
    """Gives the end of a message about an unknown name: "did you mean x?", or else "use one of x and y"."""
    names = list(known)
    if meant := near_miss(wrong, names, likeness=0.6):
        return f"did you mean {meant}?"
    return f"use one of {listing(names, most)}" if names else "there are none"
