"""Parses and compares Kubernetes versions."""

import re
from dataclasses import dataclass

from kube_rehearsal.model.errors import InputError, Source

# In place of a target version, this means the minor after the cluster's.
NEXT = "next"
_VERSION = re.compile(r"v?1\.(\d{1,3})(?:\.(\d{1,3})(?:[-+].*)?)?")


@dataclass(frozen=True)
class Version:
    """Holds a Kubernetes version, such as 1.31.4. One without a patch stands for any patch release."""

    minor: int
    patch: int | None = None

    @classmethod
    def parse(cls, text: str, source: Source | None = None) -> "Version":
        match = _VERSION.fullmatch(text.strip())
        if not match:
            raise InputError(f"{text!r} is not a Kubernetes version; write it as 1.31 or 1.31.4", source)
        return cls(int(match[1]), int(match[2]) if match[2] else None)

    def __str__(self) -> str:
        return f"1.{self.minor}" if self.patch is None else f"1.{self.minor}.{self.patch}"

    def any_patch(self) -> "Version":
        return Version(self.minor)

    def covers(self, other: "Version") -> bool:
        return self.minor == other.minor and self.patch in (None, other.patch)
