"""The labels, taints and pod slots in what an EKS node is started with: a script, a NodeConfig or TOML."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

_MAX_PODS = re.compile(r"""(?<!use-)(?:max-pods|maxPods)["']?\s*[=: ]\s*["']?(\d{1,4})\b""")
_FLAG = r"""--{}[= ]["']?([^\s"'\\]+)"""


@dataclass(frozen=True)
class UserData:
    """Its labels and taints are not checked yet."""

    labels: dict[str, Any]
    # As key=value:Effect.
    taints: list[str]
    max_pods: int | None


def read_user_data(parts: Sequence[str]) -> UserData:
    text = "\n".join(
        line for part in parts for line in part.splitlines() if not line.lstrip().startswith("#")
    )

    def listed(flag: str) -> list[str]:
        # What the shell fills in cannot be known.
        found = (each for match in re.findall(_FLAG.format(flag), text) for each in match.split(","))
        return [each for each in found if each and not re.search(r"[$`(){}]", each)]

    labels = dict(each.partition("=")[::2] for each in listed("node-labels"))
    labels |= dict(_bottlerocket(parts, "node-labels"))
    taints = listed("register-with-taints")
    for key, stated in _bottlerocket(parts, "node-taints"):
        taints += (f"{key}={each}" for each in (stated if isinstance(stated, list) else [stated]))
    slots = _MAX_PODS.findall(text)
    return UserData(labels, taints, int(slots[-1]) if slots else None)


def _bottlerocket(parts: Sequence[str], table: str) -> Iterator[tuple[str, Any]]:
    for part in parts:
        try:
            top = tomllib.loads(part)
        except (ValueError, RecursionError):
            continue
        # Terraform's EKS module puts the text under [settings.kubernetes].
        for holder in (top, _table(_table(top, "settings"), "kubernetes")):
            yield from _table(holder, table).items()


def _table(holder: dict[str, Any], key: str) -> dict[str, Any]:
    return found if isinstance(found := holder.get(key), dict) else {}
