"""Sends work to local and remote workers through pytest-xdist, with none of the user's pytest settings."""

import io
import os
import pickle
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pytest

from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.run.parallel.workers import Workers

_PAYLOAD, _RELEASE, _REMOTE = "rehearsal_payload", "rehearsal_release", "rehearsal_remote"
# Maps each file's path to its content and its permission bits.
Files = Mapping[str, tuple[bytes, int]]


def run_pytest(arguments: Sequence[str], plugins: Sequence[object]) -> tuple[int, str]:
    """Runs pytest in this process without the user's settings, and returns its exit status and output."""
    own = ("-pno:cacheprovider", "--disable-plugin-autoload", f"--config-file={os.devnull}", "--capture=sys")
    hidden = {
        name: os.environ.pop(name) for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS") if name in os.environ
    }
    try:
        with redirect_stdout(io.StringIO()) as printed:
            status = pytest.main([*arguments, *own], plugins=list(plugins))
    finally:
        os.environ.update(hidden)
    return status, printed.getvalue()


class Dispatcher:
    """Runs in the main process. It starts the workers, and sends each of them the pickled payload."""

    def __init__(self, payload: object) -> None:
        self._payload = pickle.dumps(payload)
        self._trouble = ""

    def dispatch(self, workers: Workers, jobs: int, arguments: Sequence[str]) -> None:
        status, printed = run_pytest([*workers.pytest_arguments(jobs), *arguments], [self])
        if self._trouble:
            raise EngineError(f"a worker could not do its work: {self._trouble}")
        if status == pytest.ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            raise EngineError(f"the workers broke down:\n{printed}")

    def pytest_xdist_setupnodes(self, config: pytest.Config) -> None:
        # Else xdist would copy pytest itself into the project's folder on each remote worker.
        controller: Any = config.pluginmanager.get_plugin("dsession")
        controller.nodemanager.roots = []

    def pytest_configure_node(self, node: Any) -> None:
        is_remote = not node.gateway.spec.popen
        node.workerinput |= {_PAYLOAD: self._payload, _RELEASE: version("kube-rehearsal"), _REMOTE: is_remote}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._note(report.longreprtext)

    def pytest_internalerror(self, excrepr: object) -> None:
        self._note(str(excrepr))

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error and not hasattr(node, "workerinfo"):
            self._note(str(error))

    def _note(self, trouble: str) -> None:
        self._trouble = self._trouble or trouble.strip().rpartition("\n")[2].removeprefix("E ").strip()


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def is_remote_worker(config: pytest.Config) -> bool:
    return bool(vars(config)["workerinput"][_REMOTE])


def payload_of(config: pytest.Config) -> Any:
    sent, own = vars(config)["workerinput"], version("kube-rehearsal")
    if sent[_RELEASE] != own:
        raise EngineError(f"it has kube-rehearsal {own}, and this machine has {sent[_RELEASE]}")
    return pickle.loads(sent[_PAYLOAD])


def packed(paths: Iterable[Path]) -> Files:
    files = (each for path in paths for each in (path, *path.rglob("*")) if each.is_file())
    return {str(each): (each.read_bytes(), each.stat().st_mode & 0o777) for each in files}


def unpack(files: Files) -> None:
    for name, (content, mode) in files.items():
        path = Path(name)
        if not path.is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            # The file is replaced in one step, as another worker on this machine may be reading it.
            (draft := path.with_name(f".{path.name}.{os.getpid()}")).touch(mode)
            draft.write_bytes(content)
            draft.replace(path)
