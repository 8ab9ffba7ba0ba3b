"""`rehearse upgrade`."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kube_rehearsal.api.rehearsal import Rehearsal
from kube_rehearsal.runs.outputs import Outputs
from kube_rehearsal.runs.saved_feature import Request, Setting, feature_of, steps_of
from kube_rehearsal.cli.status import Status
from kube_rehearsal.model.cluster import ClusterDefinition
from kube_rehearsal.model.errors import EngineError, InputError
from kube_rehearsal.model.result import Verdict
from kube_rehearsal.model.settings import parse_setting, show_setting
from kube_rehearsal.model.version import Version
from kube_rehearsal.procedures.cluster import outdated
from kube_rehearsal.report.allure_results import step_records, write_upgrade_results
from kube_rehearsal.report.terminal import TerminalProgress, plain_console


def parse_settings(settings: list[str]) -> tuple[Setting, ...]:
    parsed = []
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting} is not NAME=VALUE or GROUP.NAME=VALUE, as in max-surge=2")
        group, _, name = key.rpartition(".")
        parsed.append(Setting(name, show_setting(parse_setting(name, value)), group or None))
    return tuple(parsed)


def parse_names(lists: list[str]) -> tuple[str, ...]:
    return tuple(name.strip() for each in lists for name in each.split(","))


def rehearse_upgrade(
    request: Request, outputs: Outputs, *, engine: str, keep: bool, programs: Path | None
) -> Status:
    progress = TerminalProgress(plain_console(stderr=True))
    given = request.given
    target = Version.parse(request.to) if request.to else None
    started = time.time()
    with Rehearsal(
        *given.paths,
        version=given.current,
        engine=engine,
        timings=given.timings,
        supplied=given.supplied,
        programs=programs,
        progress=progress,
    ) as rehearsal:
        read = time.time()
        request = replace(request, applies=_follows_the_plan(request, target, rehearsal._planned))
        # The failure is in the history, and makes the verdict unknown.
        with suppress(EngineError):
            request = _carry_out(request, rehearsal)
        result, timeline = rehearsal._report()
        diagnostics = {} if result.verdict is Verdict.SAFE else rehearsal._diagnostics()
        kubeconfig = rehearsal.close(keep=keep)
    title = f"Upgrade from {result.upgrade['from']} to {target or result.upgrade['to']}"
    steps = steps_of(request, outputs.folder)
    feature = feature_of(title, {"The upgrade is safe": steps}, engine, given.remarks())
    outputs.save(title, result, timeline, feature)
    records = step_records(steps, result, started, read)
    write_upgrade_results(outputs.allure, title, records, result, timeline, feature, diagnostics)
    return outputs.conclude(title, result, progress, engine, kubeconfig)


def _follows_the_plan(request: Request, target: Version | None, planned: ClusterDefinition | None) -> bool:
    has_own_way = bool(request.strategy or request.new_groups or request.only or request.order)
    if target is None and planned is None:
        raise InputError(
            "name the version to upgrade to, as in --to 1.31; only a Terraform plan states its own"
        )
    if target is None and has_own_way:
        raise InputError(
            "--strategy, --new-groups, --only and --order need --to; without them, the plan is applied"
        )
    is_its_version = target is None or bool(
        planned and planned.version and planned.version.minor == target.minor
    )
    return is_its_version and not has_own_way


def _carry_out(request: Request, rehearsal: Rehearsal) -> Request:
    """Returns what was done."""
    for each in request.settings:
        rehearsal.configure(each.name, each.value, group=each.group)
    if request.provider is not None:
        rehearsal.configure("provider", request.provider)
    if request.at_minimum:
        rehearsal.scale_to_minimum()
    if request.applies:
        rehearsal.apply()
        # --to asks for the whole cluster, also where the plan leaves nodes behind.
        if not (
            request.to
            and rehearsal.operation() == "done"
            and outdated(rehearsal._nodes(), Version.parse(request.to))
        ):
            return replace(request, to=None)
        rehearsal.upgrade_nodes(request.to)
    elif request.to:
        rehearsal.upgrade(
            request.to,
            strategy=request.strategy,
            new_groups=request.new_groups,
            only=request.only,
            order=request.order,
        )
    return request
