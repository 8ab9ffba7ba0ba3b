"""Writes a spec out again, as the Gherkin feature or the shell command that repeats its run.

Both follow from the options that `RunSpec` declares. A value that may be secret is never written out: the
feature or the command reads it from an environment variable.
"""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kube_rehearsal.inputs.sources.rendering.remote import shown_address
from kube_rehearsal.model.rules import WorkloadRule
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import count, listing
from kube_rehearsal.run.spec import DEFAULT_ENGINE, OPEN_VALUES, OPTIONS, Option, RunSpec, changed_options

SAFE_UPGRADE = "The upgrade is safe"
_SEED_STEP = "the order and timings are those of seed"
_PIPED = "standard-input.yaml"


@dataclass(frozen=True)
class _FromEnvironment:
    variable: str


def _values(spec: RunSpec, option: Option) -> list[tuple[object, ...]]:
    """Splits an option's value into one tuple for each time that its flag or its step is written.

    For example, the settings {"max-surge": "1"} give [("max-surge", "1")], and a switch gives [()]. A value
    that may be secret is replaced by its environment variable.
    """
    value, disclosure = getattr(spec, option.name), spec.disclosure
    if option.name in ("variables", "helm_set"):
        return [
            (
                each.name,
                each.text if each in disclosure.public else _FromEnvironment(each.environment_variable),
            )
            for each in disclosure.used(spec.supplied)
            if each.is_for_helm == (option.name == "helm_set")
        ]
    if option.name == "subnet_zones":
        hidden = disclosure.hidden_subnets
        return [(_FromEnvironment(hidden[it]) if it in hidden else it, zone) for it, zone in value.items()]
    if option.name == "local_sources":
        return [(shown_address(address), folder) for address, folder in value.items()]
    if option.container is Mapping:
        return list(value.items())
    if option.container and not option.takes_commas:
        return [(each,) for each in value]
    return [()] if value is True else [(value,)]


def upgrade_steps(
    spec: RunSpec, folder: Path, *, seed: int | None = None, applies: bool = False
) -> list[str]:
    """Returns the Gherkin steps that repeat an upgrade, with paths relative to the feature's `folder`.

    With `applies`, the steps apply the Terraform plan, and then upgrade the nodes if the spec has `to`.
    """
    to = spec.to and Version.parse(spec.to)
    clauses = "".join(each for each in _option_steps(spec, folder) if _is_a_clause(each))
    changes = [f"the cluster is upgraded to {to}{clauses}"]
    if applies:
        changes = ["the Terraform is applied", *([f"the nodes are upgraded to {to}"] if to else [])]
    rules = (step for rule in spec.policy.rules for step in _rule_steps(rule))
    given = _given(spec, folder, *([] if seed is None else [f"{_SEED_STEP} {seed}"]), *rules)
    return [*_with_keywords("Given", given), *_with_keywords("When", changes), "Then the upgrade is safe"]


def loss_steps(spec: RunSpec, lost: Sequence[tuple[str, str]]) -> list[str]:
    changes = [f'the {level} "{_in_a_step(name, spec.out)}" is lost for good' for level, name in lost]
    given = _with_keywords("Given", _given(spec, spec.out))
    return [*given, *_with_keywords("When", changes), "Then the loss is safe"]


def without_its_seed(steps: Sequence[str]) -> list[str]:
    return [each for each in steps if not each.startswith(f"And {_SEED_STEP}")]


def _given(spec: RunSpec, folder: Path, *more: str) -> list[str]:
    """Returns the Given steps without their keywords: supplied values, the cluster, other options, `more`.

    Supplied values, such as Terraform variables, come first, since the files are read with them.
    """
    files = tuple(_PIPED if str(path) == "-" else path for path in spec.paths)
    version = f" on Kubernetes {Version.parse(spec.version)}" if spec.version else ""
    cluster = f'the cluster in "{_in_a_step(files, folder)}"{version}'
    others = [*(each for each in _option_steps(spec, folder) if not _is_a_clause(each)), *more]
    # The command scales last of all, and the feature must do the same.
    others.sort(key=lambda each: each == OPTIONS["at_minimum"].step)
    return [*_option_steps(spec, folder, of_open_values=True), cluster, *others]


def _option_steps(spec: RunSpec, folder: Path, *, of_open_values: bool = False) -> Iterator[str]:
    for option in changed_options(spec):
        if option.step and (option.heading == OPEN_VALUES) == of_open_values:
            for parts in _values(spec, option):
                step = (
                    option.secret_step
                    if any(isinstance(it, _FromEnvironment) for it in parts)
                    else option.step
                )
                texts = (_in_a_step(each, folder) for each in parts)
                yield step.format(*texts) if isinstance(step, str) else step(*texts)


def _is_a_clause(step: str) -> bool:
    return step.startswith((" ", ","))


def _rule_steps(rule: WorkloadRule) -> Iterator[str]:
    named = f'the workloads matching "{_in_a_step(rule.pattern, Path())}"'
    if rule.start_seconds is not None:
        yield f"{named} take {_in_a_step(rule.start_seconds, Path())} seconds to start"
    if rule.min_ready is not None:
        yield f"{named} need {count(rule.min_ready, 'ready pod')}"


def _in_a_step(value: object, folder: Path) -> str:
    """Formats a value to stand between a step's quotes. A path becomes relative to `folder`.

    The text is escaped and on one line, so that a name cannot add a step.
    """
    match value:
        case tuple():
            return '" and "'.join(_in_a_step(each, folder) for each in value)
        case float() | int():
            return f"{abs(value):f}".rstrip("0").rstrip(".")
        case Path():
            value = Path(os.path.relpath(value.resolve(), folder.resolve())).as_posix()
        case _FromEnvironment(variable):
            value = variable
    return " ".join(str(value).replace("\\", "\\\\").replace('"', '\\"').splitlines())


def _with_keywords(keyword: str, steps: Iterable[str]) -> list[str]:
    return [f"{'And' if index else keyword} {step}" for index, step in enumerate(steps)]


def feature_comments(spec: RunSpec) -> Iterator[str]:
    """Yields the comments at the top of the saved feature, about piped input and values that it omits."""
    if Path("-") in spec.paths:
        yield f"Save what was piped in as {_PIPED}, beside this file."
    if unused := sorted(each.name for each in spec.disclosure.unused):
        yield f"Left out, as the rehearsal is the same without: {listing(unused, most=len(unused))}."


def feature_of(
    title: str, scenarios: Mapping[str, Sequence[str]], engine: str, comments: Iterable[str] = ()
) -> str:
    # Without the tag, the embedded engine would pass what only real traffic showed to fail.
    preamble = [] if engine == DEFAULT_ENGINE else [f"# Run it with --engine {engine}", "@traffic"]
    lines = [*(f"# {each}" for each in comments), *preamble, f"Feature: {title}"]
    for name, steps in scenarios.items():
        lines += ["", f"  Scenario: {name}", *(f"    {step}" for step in steps)]
    # A name from the input must not begin a line of its own.
    return "".join(f"{' '.join(line.splitlines())}\n" for line in lines)


def run_command(feature: Path, engine: str) -> str:
    return shlex.join(
        ["rehearse", "run", str(feature), *([] if engine == DEFAULT_ENGINE else ["--engine", engine])]
    )


def upgrade_command(spec: RunSpec, out: Path) -> str:
    """Gives the command that rehearses the same upgrade, without the gate, --fix or --compare."""
    words = ["rehearse upgrade"]
    words += (shlex.quote(f"./{each}" if str(each).startswith("-") else str(each)) for each in spec.paths)
    for option in changed_options(spec):
        if option.repeated and option.flag.startswith("--"):
            words += (
                f"{option.flag} {'='.join(map(_in_a_shell, it))}".rstrip() for it in _values(spec, option)
            )
    # Workloads' start times and min-ready can only be stated in a file.
    config = next((each.source.file for each in spec.policy.rules if each.source), None)
    words.append(f"--config {shlex.quote(config)}" if config else "--no-config")
    return " ".join([*words, f"--out {shlex.quote(str(out))}"])


def _in_a_shell(value: object) -> str:
    match value:
        case _FromEnvironment(variable):
            return f'"${{{variable}:?}}"'
        case tuple():
            return shlex.quote(",".join(value))
    return shlex.quote(f"{value:g}" if isinstance(value, float) else str(value))
