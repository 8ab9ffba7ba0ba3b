"""Finds a text in what a command wrote, also inside gzip and base64 at any depth."""

import base64
import gzip
import os
import re
from pathlib import Path

_BASE64 = re.compile(rb"[A-Za-z0-9+/]{12,}")


def holds(content: bytes, marker: str, depth: int = 4) -> bool:
    if content.startswith(b"\x1f\x8b\x08"):
        content = gzip.decompress(content)
    if marker.encode() in content:
        return True
    whole = (each[:-1] if len(each) % 4 == 1 else each for each in _BASE64.findall(content))
    return depth > 0 and any(holds(base64.b64decode(each + b"=="), marker, depth - 1) for each in whole)


def places_of(marker: str, folder: Path) -> list[str]:
    """A link leads to the user's own file, and is not followed."""
    files = [Path(holder, name) for holder, _, names in os.walk(folder) for name in names]
    assert files
    return sorted(each.name for each in files if not each.is_symlink() and holds(each.read_bytes(), marker))
