"""Wraps jobs as pytest items, so that xdist can hand them out. Each worker loads this plugin.

PYTEST_DONT_REWRITE: pytest would warn when it loads this plugin after another module has imported it.
"""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from kube_rehearsal.fixes.output.folders import is_ours
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.wording import count
from kube_rehearsal.run.parallel.dispatch import (
    Dispatcher,
    Files,
    is_remote_worker,
    packed,
    payload_of,
    unpack,
)
from kube_rehearsal.run.parallel.jobs import Job, WorkerLostError
from kube_rehearsal.run.parallel.workers import Workers, is_remote

_OUTCOME = "outcome"


def in_parallel(jobs: Sequence[Job[Any]], workers: Workers, progress: Progress) -> list[Any]:
    progress.say(f"{count(len(jobs), 'rehearsal')} on {count(len(workers.specs[: len(jobs)]), 'worker')}")
    is_any_remote = any(map(is_remote, workers.specs))
    input_files = packed({path for job in jobs for path in job.input_files}) if is_any_remote else {}
    collector = _Collector(jobs, input_files, progress)
    collector.dispatch(workers, len(jobs), [f"-p{__name__}", "--noconftest", "--rootdir=."])
    never_run = WorkerLostError("no worker was left to do this")
    return [collector.outcomes.get(number, never_run) for number in range(len(jobs))]


class _Collector(Dispatcher):
    def __init__(self, jobs: Sequence[Job[Any]], input_files: Files, progress: Progress) -> None:
        super().__init__((jobs, input_files))
        self._jobs, self._progress = jobs, progress
        self.outcomes: dict[int, Any] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        number, sent = int(report.nodeid), dict[str, Any](report.user_properties).get(_OUTCOME)
        if number in self.outcomes or not (sent or report.failed):
            return
        if sent:
            self.outcomes[number], output_files = pickle.loads(sent)
            unpack(output_files)
        else:
            why = (
                f"failed: {report.longreprtext}" if report.when == "call" else "died, as when memory runs out"
            )
            self.outcomes[number] = WorkerLostError(f"the worker of this rehearsal {why}")
        self._progress.say(f"{len(self.outcomes)} of {len(self._jobs)} done. {self._jobs[number].name}")


class _Item(pytest.Item):
    job: Job[Any]
    input_files: Files

    def runtest(self) -> None:
        if is_remote_worker(self.config):
            # An earlier round or night may have left files on this machine.
            for stale in packed(filter(is_ours, self.job.input_files)).keys() - self.input_files.keys():
                Path(stale).unlink(missing_ok=True)
        outcome = self.job.outcome(Progress())
        output_files = packed(self.job.output_files) if is_remote_worker(self.config) else {}
        self.user_properties.append((_OUTCOME, pickle.dumps((outcome, output_files))))

    def teardown(self) -> None:
        # Otherwise a history of many megabytes would be sent twice.
        self.user_properties.clear()


@pytest.hookimpl(tryfirst=True)
def pytest_make_collect_report(collector: pytest.Collector) -> pytest.CollectReport:
    jobs, input_files = payload_of(collector.config)
    if is_remote_worker(collector.config):
        unpack(input_files)
    items = [_Item.from_parent(collector, name=str(at), nodeid=str(at)) for at in range(len(jobs))]
    for item, job in zip(items, jobs, strict=True):
        item.job, item.input_files = job, input_files
    return pytest.CollectReport(collector.nodeid, "passed", None, list(items))
