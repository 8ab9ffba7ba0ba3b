"""The feature that repeats a run of `rehearse upgrade`."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from kube_rehearsal.model.rules import WorkloadRule
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import count
from kube_rehearsal.runs.request import Request, Setting
from kube_rehearsal.runs.saved_inputs import in_seconds, quoted, quoted_path

_SEED_STEP = "And the order and timings are those of seed"


def steps_of(request: Request, folder: Path) -> list[str]:
    strategy = f' with the "{request.strategy}" strategy' if request.strategy else ""
    onto = f" onto the node groups in {quoted_path(request.new_groups, folder)}" if request.new_groups else ""
    only = f", but only {_names(request.only)}" if request.only else ""
    order = f", beginning with {_names(request.order)}" if request.order else ""
    provider = [Setting("provider", request.provider, None)] if request.provider else []
    to = request.to and Version.parse(request.to)
    changes = [f"When the cluster is upgraded to {to}{strategy}{onto}{only}{order}"]
    if request.applies:
        changes = ["When the Terraform is applied", *([f"And the nodes are upgraded to {to}"] if to else [])]
    return [
        *request.given.steps(folder),
        *map(_setting_step, (*request.settings, *provider)),
        *([f"{_SEED_STEP} {request.seed}"] if _is_one_of_several(request) else []),
        *(step for rule in request.rules for step in _rule_steps(rule)),
        *(["And the autoscaled workloads are at their minimum"] if request.at_minimum else []),
        *changes,
        "Then the upgrade is safe",
    ]


def without_its_seed(steps: Sequence[str]) -> list[str]:
    return [each for each in steps if not each.startswith(_SEED_STEP)]


def _is_one_of_several(request: Request) -> bool:
    """With no seed, the scenario searches for bad luck as the command does."""
    return bool(request.seed) or request.orders.is_replay or len(request.orders.seeds) > 1


def _rule_steps(rule: WorkloadRule) -> Iterator[str]:
    named = f"And the workloads matching {quoted(rule.pattern)}"
    if rule.start_seconds is not None:
        yield f"{named} take {in_seconds(rule.start_seconds)} to start"
    if rule.min_ready is not None:
        yield f"{named} need {count(rule.min_ready, 'ready pod')}"


def _names(names: Sequence[str]) -> str:
    return " and ".join(map(quoted, names))


def _setting_step(setting: Setting) -> str:
    what = "the provider" if setting.name == "provider" else f'the setting "{setting.name}"'
    whose = f" of the node group {quoted(setting.group)}" if setting.group else ""
    return f'And {what}{whose} is "{setting.value}"'


def feature_of(
    title: str, scenarios: Mapping[str, Sequence[str]], engine: str, remarks: Iterable[str] = ()
) -> str:
    # Without the tag, the embedded engine would pass what only real traffic showed to fail.
    preamble = [] if engine == "embedded" else [f"# Run it with --engine {engine}", "@traffic"]
    lines = [*(f"# {each}" for each in remarks), *preamble, f"Feature: {title}"]
    for name, steps in scenarios.items():
        lines += ["", f"  Scenario: {name}", *(f"    {step}" for step in steps)]
    # A name from the input must not begin a line of its own.
    return "".join(f"{' '.join(line.splitlines())}\n" for line in lines)


def repeat_command(feature: Path, engine: str) -> str:
    return shlex.join(
        ["rehearse", "run", str(feature), *([] if engine == "embedded" else ["--engine", engine])]
    )
