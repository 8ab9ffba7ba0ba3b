"""`rehearse run`: pytest underneath, with nothing of the user's pytest settings."""

import io
import os
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from kube_rehearsal.api.session import check_engine
from kube_rehearsal.cli.ending import finish
from kube_rehearsal.cli.narrator import Narrator
from kube_rehearsal.cli.status import Status
from kube_rehearsal.model.errors import EngineError, InputError, Source
from kube_rehearsal.plugin.suite import built_in, suite_folder
from kube_rehearsal.report.junit import write_scenarios_junit
from kube_rehearsal.report.terminal import TerminalProgress, plain_console
from kube_rehearsal.runs.outputs import Outputs

_PLUGINS = ("pytest_bdd.plugin", "allure_pytest.plugin", "kube_rehearsal.plugin.hooks", "no:cacheprovider")
_TITLE = "Upgrade rehearsals"


def run_features(
    paths: list[Path], wanted: str, *, engine: str, out: Path, keep: bool, programs: Path | None
) -> Status:
    outputs, console = Outputs(out), plain_console()
    features = _features_in(
        paths or [Path("features") if Path("features").is_dir() else built_in("features")]
    )
    check_engine(engine)
    root = _root_of(features)
    arguments = [
        *map(str, features),
        *(f"-p{plugin}" for plugin in _PLUGINS),
        "--disable-plugin-autoload",
        f"--config-file={os.devnull}",
        f"--rootdir={root}",
        f"--confcutdir={root}",
        "--capture=sys",
        "--tb=short",
        f"--alluredir={outputs.allure}",
        f"--rehearsal-engine={engine}",
        *(["--rehearsal-keep"] if keep else []),
        *([f"--rehearsal-programs={programs}"] if programs else []),
    ]
    progress = TerminalProgress(plain_console(stderr=True), verbose=False)
    narrator = Narrator(console, progress, wanted)
    for setting in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(setting, None)
    with redirect_stdout(io.StringIO()) as pytest_output:
        outcome = pytest.main(arguments, plugins=[narrator])
    if narrator.refusals:
        raise InputError("\nerror: ".join(narrator.refusals))
    match outcome:
        case pytest.ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        case pytest.ExitCode.NO_TESTS_COLLECTED:
            raise InputError(f'no scenario has "{wanted}" in its name')
        case pytest.ExitCode.USAGE_ERROR:
            raise InputError("pytest could not start, for the reason above")
        case pytest.ExitCode.INTERNAL_ERROR:
            raise EngineError(f"pytest broke down:\n{pytest_output.getvalue()}")
    status = narrator.conclude()
    write_scenarios_junit(outputs.junit, _TITLE, narrator.records.values())
    finish(outputs, console, progress, _TITLE)
    narrator.refuse_if_all_needed_kind()
    return status


def _root_of(features: list[Path]) -> str:
    """The highest folder whose conftest.py is loaded. The built-in features need none of the user's."""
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
    """Hidden folders are left out: a .venv holds the built-in features."""
    return [
        file
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() == ".feature"
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]
