"""The shell command that makes a request."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from kube_rehearsal.inputs.disclosure import Disclosure
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.result import Result
from kube_rehearsal.runs.request import Request


def command_line(request: Request, result: Result, programs: Path | None, out: Path) -> str:
    """`result` tells the engine. A value that is withheld is left to a shell variable."""
    given, engine = request.given, result.upgrade.get("engine")
    # Workloads' start times and floors can only be stated in a file.
    config = next((each.source.file for each in request.rules if each.source), None)
    orders = request.orders
    flags = [
        ("--from", given.current),
        ("--to", request.to),
        ("--provider", request.provider),
        ("--strategy", request.strategy),
        ("--new-groups", request.new_groups),
        ("--only", ",".join(request.only)),
        ("--order", ",".join(request.order)),
        *(("--set", f"{f'{it.group}.' if it.group else ''}{it.name}={it.value}") for it in request.settings),
        *(("--timing", f"{name}={seconds:g}") for name, seconds in given.timings.items()),
        ("--orders", None if orders.searches or orders.is_replay else len(orders.seeds)),
        ("--seed", str(orders.seeds[0]) if orders.is_replay or orders.seeds[0] else None),
        ("--engine", None if engine == "embedded" else engine),
        ("--programs", programs),
        ("--config", config),
    ]
    words = [
        "rehearse upgrade",
        *(shlex.quote(f"./{each}" if str(each).startswith("-") else str(each)) for each in given.paths),
        *(_flag(name, value) for name, value in flags if value),
        *(["--at-minimum"] if request.at_minimum else []),
        *_supplies(given.supplied, given.disclosure),
        *([] if config else ["--no-config"]),
        _flag("--out", out),
    ]
    return " ".join(words)


def _supplies(given: Supplied, disclosure: Disclosure) -> Iterator[str]:
    flags = [
        *(("--var-file", each) for each in given.variable_files),
        *(("--machine-type", f"{name}={size}") for name, size in given.machine_types.items()),
        *(("--helm-values", each) for each in given.helm_values),
        ("--helm-release", given.helm_release),
        ("--helm-namespace", given.helm_namespace),
        ("--terraform-cluster", given.terraform_cluster),
        ("--none", ",".join(given.absent_kinds)),
    ]
    yield from (_flag(name, value) for name, value in flags if value)
    for subnet, zone in given.subnet_zones.items():
        if source := disclosure.hidden_subnets.get(subnet):
            yield f'--subnet-zone "${{{source}:?}}"={shlex.quote(zone)}'
        else:
            yield _flag("--subnet-zone", f"{subnet}={zone}")
    for each in disclosure.used(given):
        flag = "--helm-set" if each.is_for_helm else "--var"
        if each in disclosure.public:
            yield _flag(flag, f"{each.name}={each.text}")
        else:
            yield f'{_flag(flag, f"{each.name}=")}"${{{each.environment_variable}:?}}"'
    if given.allow_remote:
        yield "--allow-remote"


def _flag(name: str, value: object) -> str:
    return f"{name} {shlex.quote(str(value))}"
