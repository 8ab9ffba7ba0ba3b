"""What `rehearse upgrade` is asked for, by flags, by arguments or by rehearsal.toml."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.rules import Policy

_Layered = TypeVar("_Layered", "Options", Supplied)


@dataclass(frozen=True, kw_only=True)
class Options:
    """A field that has its default was not stated."""

    paths: tuple[Path, ...] = ()
    context: str | None = None
    kubeconfig: Path | None = None
    to: str | None = None
    current: str | None = None
    provider: str | None = None
    strategy: str | None = None
    new_groups: Path | None = None
    only: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    # By NAME or GROUP.NAME.
    settings: Mapping[str, str] = field(default_factory=dict)
    timings: Mapping[str, float] = field(default_factory=dict)
    at_minimum: bool = False
    supplied: Supplied = field(default_factory=Supplied)
    engine: str | None = None
    programs: Path | None = None
    orders: int | None = None
    seed: int | None = None
    compare: bool = False
    fix: bool = False
    baseline: Path | None = None
    strict: bool = False
    out: Path | None = None
    keep: bool = False
    policy: Policy = field(default_factory=Policy)
    workers: tuple[str, ...] = ()
    shard: str | None = None
    # All that holds for each [[cluster]], and the names of those to rehearse.
    fleet: Mapping[str, "Options"] = field(default_factory=dict)
    clusters: tuple[str, ...] = ()

    @property
    def seeds(self) -> range:
        return range(self.seed or 0, (self.seed or 0) + (self.orders or 1))

    @property
    def files(self) -> list[Path]:
        supplied, new_groups = self.supplied, filter(None, [self.new_groups])
        return [*self.paths, *new_groups, *supplied.helm_values, *supplied.variable_files]

    def over(self, below: "Options") -> "Options":
        members = {} if self.paths or self.context else below.fleet
        below = replace(below, fleet={name: self.over(each) for name, each in members.items()})
        if self.paths or self.context:
            below = replace(
                below,
                paths=(),
                context=None,
                kubeconfig=below.kubeconfig if self.context else None,
                policy=below.policy.of_one_cluster(),
            )
        if self.seed is not None or self.keep:
            below = replace(below, orders=None)
        if self.keep:
            below = replace(below, compare=False, fix=False, workers=())
        return _over(self, below)


def _over(upper: _Layered, lower: _Layered) -> _Layered:
    merged: dict[str, Any] = {}
    for each in fields(upper):
        own, other = getattr(upper, each.name), getattr(lower, each.name)
        default = each.default if each.default_factory is MISSING else each.default_factory()
        if isinstance(own, Supplied):
            merged[each.name] = _over(own, other)
        elif isinstance(own, Mapping):
            merged[each.name] = {**other, **own}
        elif own == default:
            merged[each.name] = other
    return replace(upper, **merged)
