"""`rehearse doctor` checks whether the kind engine can run on this machine."""

from kube_rehearsal.cli.status import Status
from kube_rehearsal.engines.kind.host.doctor import Level, gather_facts, judge
from kube_rehearsal.model.wording import count, printable
from kube_rehearsal.report.text.terminal import plain_console

_STYLES = {Level.OK: "green", Level.WARNING: "yellow", Level.PROBLEM: "bold red"}


def examine() -> Status:
    console, checks = plain_console(), judge(gather_facts())
    for check in checks:
        console.print(f"{check.level:9}", style=_STYLES[check.level], end="")
        console.print(printable(f"{check.subject:14}{check.finding}"), soft_wrap=True)
        if check.advice:
            console.print(f"{'':23}{check.advice}", soft_wrap=True)
    problems = sum(check.level is Level.PROBLEM for check in checks)
    verdict = f"{count(problems, 'problem')} to fix." if problems else "The kind engine can run here."
    console.print(f"\n{verdict} The embedded engine needs no Docker, only the cache.", soft_wrap=True)
    return Status.UNKNOWN if problems else Status.GOOD
