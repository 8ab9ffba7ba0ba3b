"""What an Allure test is made of, for the commands and for the pytest plugin."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import md5
from pathlib import Path
from typing import Any, Literal
from uuid import NAMESPACE_URL, uuid5

from kube_rehearsal.model.result import Finding, Result
from kube_rehearsal.model.timeline import Timeline
from kube_rehearsal.model.wording import listing, printable
from kube_rehearsal.report.allure_files import tidy_results
from kube_rehearsal.report.decisions import is_new
from kube_rehearsal.report.description import describe
from kube_rehearsal.report.summaries import down_time
from kube_rehearsal.report.timeline_svg import draw_timeline

__all__ = [
    "AllureStatus",
    "AllureTest",
    "AllureWriter",
    "Attachment",
    "StepRecord",
    "attachments",
    "describe",
    "logs_attached",
    "page_of",
    "status_message",
    "tidy_results",
]

AllureStatus = Literal["passed", "failed", "broken", "skipped"]


@dataclass(frozen=True)
class StepRecord:
    # With its keyword, such as "When the control plane is upgraded to 1.31".
    text: str
    status: AllureStatus
    # Wall time, in seconds since the epoch.
    start: float
    stop: float
    message: str | None = None


@dataclass(frozen=True)
class Attachment:
    name: str
    body: str
    mime_type: str
    extension: str


@dataclass(frozen=True, kw_only=True)
class AllureTest:
    # The same from night to night, so that Allure finds its history.
    key: str
    name: str
    status: AllureStatus
    # Its heading in the list of tests.
    group: str
    message: str
    trace: str = ""
    description: str
    start: float
    stop: float
    steps: Sequence[StepRecord] = ()
    attached: Sequence[Attachment] = ()
    labels: Mapping[str, str] = field(default_factory=dict)


class AllureWriter:
    """Allure's own logger names files at random. Here the same run always gives the same files."""

    def __init__(self, folder: Path, started: float, cluster: str = "") -> None:
        self._folder, self._started = folder, started
        # In a fleet's report, each cluster's tests stand under its name.
        self._cluster, self._prefix = cluster, f"{cluster}: " if cluster else ""

    def page_of(self, key: str) -> str:
        return page_of(self._uuid(key))

    def write(self, test: AllureTest) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        attached = []
        for number, each in enumerate(test.attached):
            source = f"{self._uuid(f'{test.key} {number}')}-attachment.{each.extension}"
            (self._folder / source).write_text(printable(each.body), encoding="utf-8")
            attached.append({"name": printable(each.name), "source": source, "type": each.mime_type})
        name, group, uuid = printable(self._prefix + test.name), printable(test.group), self._uuid(test.key)
        identity = uuid5(NAMESPACE_URL, printable(self._prefix + test.key)).hex
        labels = {"parentSuite": group, **test.labels}
        fields = {
            "uuid": uuid,
            "name": name,
            "fullName": name,
            "historyId": identity,
            "testCaseId": identity,
            "titlePath": list(filter(None, (self._cluster, group))),
            "status": test.status,
            "statusDetails": {"message": printable(test.message), "trace": printable(test.trace)},
            "descriptionHtml": test.description,
            "labels": [{"name": key, "value": value} for key, value in labels.items()],
            "steps": list(map(_step, test.steps)),
            "attachments": attached,
            **_times(test),
        }
        (self._folder / f"{uuid}-result.json").write_text(json.dumps(fields), encoding="utf-8")

    def _uuid(self, key: str) -> str:
        return str(uuid5(NAMESPACE_URL, printable(f"{self._started:.3f} {self._prefix}{key}")))


def page_of(uuid: str) -> str:
    """What follows the # in the address of a test's page."""
    return md5(uuid.encode(), usedforsecurity=False).hexdigest()


def attachments(result: Result, timeline: Timeline | None) -> list[Attachment]:
    data = Attachment(
        "result.json", json.dumps(result.as_json(), indent=2) + "\n", "application/json", "json"
    )
    if timeline is None:
        return [data]
    return [Attachment("timeline.svg", draw_timeline(timeline), "image/svg+xml", "svg"), data]


def logs_attached(diagnostics: Mapping[str, str]) -> list[Attachment]:
    return [Attachment(name, printable(text), "text/plain", "txt") for name, text in diagnostics.items()]


def status_message(result: Result) -> str:
    """The headline and a line per effect. It is short, so that the description is near the top."""
    workloads: dict[str, list[str]] = {}
    for finding in filter(is_new, result.findings):
        workloads.setdefault(finding.effect, []).append(_named(finding))
    effects = [f"{effect}: {listing(names, most=12)}" for effect, names in workloads.items()]
    return printable("\n".join([result.headline, *result.other_errors, *effects]))


def _step(step: StepRecord) -> dict[str, Any]:
    details = {"statusDetails": {"message": printable(step.message)}} if step.message else {}
    return {"name": printable(step.text), "status": step.status, **details, **_times(step)}


def _times(timed: StepRecord | AllureTest) -> dict[str, int]:
    return {"start": round(timed.start * 1000), "stop": round(timed.stop * 1000)}


def _named(finding: Finding) -> str:
    down = f" ({told})" if (told := down_time(finding)) else ""
    return finding.workload + down
