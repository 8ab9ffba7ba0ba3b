"""`rehearse run` runs feature files through pytest, with none of the user's pytest settings.

narrator.py prints the steps and collects each scenario's record. With --workers, relay.py brings those back
from the workers.
"""

import os
import shlex
from pathlib import Path

import pytest

from kube_rehearsal.api.session import check_engine
from kube_rehearsal.cli import relay
from kube_rehearsal.cli.narrator import Choice, Narrator
from kube_rehearsal.cli.results import conclude_scenarios
from kube_rehearsal.cli.status import Status
from kube_rehearsal.history.record import ScenarioOutcome
from kube_rehearsal.model.errors import EngineError, InputError, Source
from kube_rehearsal.plugin.suite import built_in, suite_folder
from kube_rehearsal.plugin.versions import VersionPair
from kube_rehearsal.report.allure.result_files import tidy_results
from kube_rehearsal.report.text.console import plain_console
from kube_rehearsal.report.text.progress import TerminalProgress
from kube_rehearsal.run.parallel import fingerprints
from kube_rehearsal.run.parallel.dispatch import run_pytest
from kube_rehearsal.run.parallel.shards import Shard, ShardNote, WorkPlan
from kube_rehearsal.run.parallel.workers import Workers
from kube_rehearsal.run.spec import RunSpec
from kube_rehearsal.run.store.claiming import claimed_for_a_run
from kube_rehearsal.run.store.results_folder import CLUSTERS, ResultsFolder
from kube_rehearsal.run.watched import history_files

_PLUGINS = ("pytest_bdd.plugin", "allure_pytest.plugin", "kube_rehearsal.plugin.hooks")


def run_features(spec: RunSpec) -> Status:
    if spec.watched and _would_clear(spec.out, spec.watched):
        raise InputError(
            "--out would replace the history that --watched names; give --out another folder",
            Source(str(spec.out)),
        )
    with claimed_for_a_run(spec.out) as outputs:
        return _run(spec, outputs)


def _would_clear(out: Path, watched: Path) -> bool:
    """Tells whether a run clears this folder: it clears its own, and those of an earlier fleet's clusters."""
    cleared = (out, *(out / CLUSTERS).glob("*/"))
    return watched.exists() and any(each.exists() and each.samefile(watched) for each in cleared)


def _run(spec: RunSpec, outputs: ResultsFolder) -> Status:
    console = plain_console()
    default = Path("features") if Path("features").is_dir() else built_in("features")
    features = _features_in(list(spec.features or [default]))
    check_engine(spec.engine)
    versions = VersionPair.named(spec.version, spec.to)
    workers = Workers.parse(spec.workers)
    choice = Choice(spec.scenario, Shard.parse(spec.shard or "1/1"))
    progress = TerminalProgress(plain_console(stderr=True), announces=False)
    narrator = Narrator(console, progress, choice)
    with outputs.writing() as new:
        new.allure.mkdir()
        files, arguments = list(map(str, features)), _arguments(spec, _root_of(features), new.allure)
        if spec.version is not None or spec.to is not None:
            arguments += [f"--rehearsal-from={versions.current}", f"--rehearsal-to={versions.target}"]
        _narrate([*files, *arguments, *(["--collect-only"] if workers.specs else [])], narrator, choice)
        records = narrator.records
        if workers.specs and records:
            relayed = relay.Relay(console, choice, records, new.allure)
            # xdist would want to copy a file that is an argument of its own to each remote worker.
            named = f"--override-ini=addopts={shlex.join(files)}"
            relayed.dispatch(workers, len(records), [*arguments, named, f"-p{relay.__name__}"])
            relayed.note_the_lost()
            tidy_results(new.allure)
            records = relayed.records
    done = list(records.values())
    summaries = tuple(each.summary for each in done)
    if spec.shard:
        files_read = [*features, *(history_files(spec.watched) if spec.watched else ())]
        digest = fingerprints.of_options((spec.engine, versions, fingerprints.of_files(files_read)))
        plan = WorkPlan("run", digest, scenarios=tuple(narrator.planned))
        is_idle = all(each.outcome is ScenarioOutcome.SKIPPED for each in summaries)
        status = Status.GOOD if is_idle else conclude_scenarios(outputs, done, progress)
        note = ShardNote(choice.shard, plan, str(outputs.folder), scenarios=summaries)
        outputs.save_shard_note(note, progress, is_idle=is_idle)
        return status
    return conclude_scenarios(outputs, done, progress, verbose=spec.verbose)


def _arguments(spec: RunSpec, root: str, allure: Path) -> list[str]:
    return [
        *(f"-p{plugin}" for plugin in _PLUGINS),
        f"--rootdir={root}",
        f"--confcutdir={root}",
        "--tb=short",
        f"--alluredir={allure}",
        f"--rehearsal-engine={spec.engine}",
        *(["--rehearsal-keep"] if spec.keep else []),
        *([f"--rehearsal-programs={spec.programs}"] if spec.programs else []),
        *([f"--rehearsal-watched={spec.watched}"] if spec.watched else []),
    ]


def _narrate(arguments: list[str], narrator: Narrator, choice: Choice) -> None:
    status, printed = run_pytest(arguments, [narrator])
    if narrator.refusals:
        raise InputError("\nerror: ".join(narrator.refusals))
    match status:
        case pytest.ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        case pytest.ExitCode.NO_TESTS_COLLECTED if not narrator.planned:
            raise InputError(f'no scenario has "{choice.wanted}" in its name')
        case pytest.ExitCode.USAGE_ERROR:
            raise InputError("pytest could not start, for the reason above")
        case pytest.ExitCode.INTERNAL_ERROR:
            raise EngineError(f"pytest broke down:\n{printed}")


def _root_of(features: list[Path]) -> str:
    """Returns pytest's root for these features, which is the highest folder whose conftest.py is loaded.

    The built-in features need none of the user's, so they count only if there are no others.
    """
    here, shipped = Path.cwd(), built_in("features").resolve()
    own = [each for each in features if not each.is_relative_to(shipped)]
    tops = [*map(suite_folder, own), *(here for each in own if each.is_relative_to(here))]
    return os.path.commonpath(tops or [shipped.parent])


def _features_in(paths: list[Path]) -> list[Path]:
    features = []
    for path in paths:
        found = _features_under(path) if path.is_dir() else [path] if path.is_file() else []
        if not path.exists() and (built_in("features") / f"{path}.feature").is_file():
            found = [built_in("features") / f"{path}.feature"]
        if not found:
            cause = "there is no .feature file in this folder" if path.is_dir() else "there is no such file"
            raise InputError(cause, Source(str(path)))
        if found[0].suffix.lower() != ".feature":
            raise InputError(
                "this is not a .feature file; dumps and manifests go to `rehearse upgrade`", Source(str(path))
            )
        features += [each.resolve() for each in found]
    return list(dict.fromkeys(features))


def _features_under(folder: Path) -> list[Path]:
    """Lists the .feature files under a folder, at any depth.

    Hidden files and folders are left out, because a .venv holds the built-in features.
    """
    return [
        file
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() == ".feature"
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]
