"""How a node group is upgraded: every setting, and the values that it takes."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import StrEnum

from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.wording import suggestion


class Provider(StrEnum):
    KUBECTL = "kubectl"
    EKS = "eks"
    GKE = "gke"
    AKS = "aks"
    KARPENTER = "karpenter"
    CAPI = "capi"
    TALOS = "talos"


class Strategy(StrEnum):
    IN_PLACE = "in-place"
    SURGE = "surge"
    BLUE_GREEN = "blue-green"


@dataclass(frozen=True)
class Amount:
    """A number of nodes, or a percentage of a group."""

    value: int
    percent: bool = False

    def of(self, size: int, rounding: Callable[[float], int] = math.ceil) -> int:
        return rounding(size * self.value / 100) if self.percent else self.value

    def __str__(self) -> str:
        return f"{self.value}%" if self.percent else str(self.value)


Value = Provider | Strategy | Amount | bool | int | float
ONE, NONE = Amount(1), Amount(0)


@dataclass(frozen=True)
class Settings:
    """Those of one group. Durations are in seconds, and infinite for "never"."""

    provider: Provider = Provider.KUBECTL
    strategy: Strategy = Strategy.IN_PLACE
    autoscaler: bool = False
    min_size: int = 0
    # None where no maximum is known.
    max_size: int | None = None
    max_surge: Amount = ONE
    max_unavailable: Amount = NONE
    drain_timeout: float = math.inf
    force: bool = False
    minimal: bool = False
    node_soak: float = 0
    scale_in_timeout: float = math.inf
    delete_timeout: float = math.inf
    batch_size: Amount = ONE
    batch_soak: float = 0
    pool_soak: float = 0
    quarantine: bool = False
    # None follows max_surge.
    max_blocked: Amount | None = None
    termination_grace_period: float = math.inf
    detach_timeout: float = math.inf
    os_upgrade: bool = False


NAMES = tuple(each.name.replace("_", "-") for each in fields(Settings))
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER = r"\d{1,9}(?:\.\d+)?"


def parse_setting(name: str, stated: object, source: Source | None = None) -> Value:
    """From a value in a file, or from the text of a flag or a step."""
    if name not in NAMES:
        raise InputError(f"there is no setting {name!r}; {suggestion(name, NAMES)}", source)
    parse, wanted = _SORTS.get(name, _DURATION)
    text = str(stated).lower() if isinstance(stated, bool) else str(stated).strip()
    if (value := parse(text)) is None:
        raise InputError(f"the setting {name} must be {wanted}, not {text!r}", source)
    return value


def show_setting(value: Value) -> str:
    """The text that parses to the value."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return "never" if math.isinf(value) else f"{value:f}".rstrip("0").rstrip(".")
    return str(value)


def _count(text: str) -> int | None:
    return int(text) if re.fullmatch(r"\d{1,6}", text, re.ASCII) else None


def _amount(text: str) -> Amount | None:
    number, percent = _count(text.removesuffix("%")), text.endswith("%")
    return None if number is None or (percent and number > 100) else Amount(number, percent)


def parse_duration(text: str) -> float | None:
    if text.lower() == "never":
        return math.inf
    if re.fullmatch(_NUMBER, text, re.ASCII):
        return float(text)
    if re.fullmatch(f"(?:{_NUMBER}(?:ms|[hms]))+", text, re.ASCII):
        return sum(
            float(number) * _UNITS[unit] for number, unit in re.findall(f"({_NUMBER})(ms|[hms])", text)
        )
    return None


def _finite(text: str) -> float | None:
    seconds = parse_duration(text)
    return None if seconds == math.inf else seconds


_Sort = tuple[Callable[[str], Value | None], str]


def _choice(choices: type[Provider] | type[Strategy]) -> _Sort:
    by_name: dict[str, Value] = {each.value: each for each in choices}
    return by_name.get, f"one of {', '.join(by_name)}"


_DURATION: _Sort = (parse_duration, "seconds, a duration such as 15m or 1h30m, or never")
_SORTS: dict[str, _Sort] = {
    **dict.fromkeys(
        ("node-soak", "batch-soak", "pool-soak"),
        (_finite, "seconds or a duration such as 15m, as it must end"),
    ),
    "provider": _choice(Provider),
    "strategy": _choice(Strategy),
    **dict.fromkeys(("min-size", "max-size"), (_count, "a whole number")),
    **dict.fromkeys(
        ("max-surge", "max-unavailable", "batch-size", "max-blocked"),
        (_amount, "a whole number, or a percentage of at most 100%"),
    ),
    **dict.fromkeys(
        ("autoscaler", "force", "minimal", "quarantine", "os-upgrade"),
        ({"true": True, "false": False}.get, "true or false"),
    ),
}
