"""The steps of a saved feature that name a run's files and the values given beside them."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.version import Version
from kube_rehearsal.runs.options import Options

SNAPSHOT = "snapshot.json"
_PIPED = "standard-input.yaml"
_SECRET_NAME = re.compile(r"pass|pwd|secret|token|credential|key|auth|cert|dsn|licen", re.IGNORECASE)
# Such as a region, a version or a machine type.
_PLAIN_WORD = re.compile(r"[\w.-]{0,40}")
_SWITCHES_AND_COUNTS = re.compile(r"(?:[^=,]+=(?:true|false|null|\d{1,3})(?:,|$))+")


@dataclass(frozen=True)
class Given:
    paths: tuple[Path, ...]
    current: str | None = None
    timings: Mapping[str, float] = field(default_factory=dict)
    supplied: Supplied = field(default_factory=Supplied)

    def steps(self, folder: Path) -> list[str]:
        version = f" on Kubernetes {Version.parse(self.current)}" if self.current else ""
        names = (quoted(_PIPED) if str(path) == "-" else quoted_path(path, folder) for path in self.paths)
        clauses = [
            *self._supplies(folder),
            f"the cluster in {' and '.join(names)}{version}",
            *(f'the timing "{name}" is {in_seconds(seconds)}' for name, seconds in self.timings.items()),
        ]
        return [f"{'And' if index else 'Given'} {clause}" for index, clause in enumerate(clauses)]

    def remarks(self) -> Iterator[str]:
        """What the feature needs, but may not hold."""
        if Path("-") in self.paths:
            yield f"Save what was piped in as {_PIPED}, beside this file."

    def withheld(self) -> list[str]:
        """The names of the values that may be secret."""
        variables, helm_set = self.supplied.variables, self.supplied.helm_set
        return [
            *(name for name, value in variables.items() if not _is_plain(name, value)),
            *(each.partition("=")[0] for each in helm_set if not _SWITCHES_AND_COUNTS.fullmatch(each)),
        ]

    def _supplies(self, folder: Path) -> Iterator[str]:
        given = self.supplied
        yield from (f"the variables in {quoted_path(each, folder)}" for each in given.variable_files)
        for name, value in given.variables.items():
            is_plain = _is_plain(name, value)
            yield f"the variable {quoted(name)} is {quoted(value)}" if is_plain else _left_out(name)
        yield from (
            f"the machine type {quoted(it)} has {quoted(size)}" for it, size in given.machine_types.items()
        )
        yield from (
            f"the subnet {quoted(it)} is in {quoted(zone)}" for it, zone in given.subnet_zones.items()
        )
        yield from (f"the Helm values in {quoted_path(each, folder)}" for each in given.helm_values)
        for each in given.helm_set:
            is_plain = bool(_SWITCHES_AND_COUNTS.fullmatch(each))
            yield f"the Helm value {quoted(each)}" if is_plain else _left_out(each.partition("=")[0])
        for what, stated in (("release", given.helm_release), ("namespace", given.helm_namespace)):
            if stated:
                yield f"the Helm {what} is {quoted(stated)}"
        if given.terraform_cluster:
            yield f"the Terraform cluster is {quoted(given.terraform_cluster)}"
        if given.absent_kinds:
            yield f"the cluster has no {' and '.join(map(quoted, given.absent_kinds))}"
        if given.allow_remote:
            yield "remote bases and charts may be fetched"


def given_by(options: Options, folder: Path, tell: Callable[[str], None]) -> Given:
    """A live cluster is read only when it is named, never by default. Its snapshot goes into the folder."""
    paths = options.paths
    if options.context is not None:
        from kube_rehearsal.runs.snapshots import take_snapshot

        paths = (folder / SNAPSHOT, *paths)
        take_snapshot(paths[0], tell, context=options.context, kubeconfig=options.kubeconfig)
    elif options.kubeconfig:
        raise InputError("--kubeconfig needs --context, which names the cluster to read")
    if not paths:
        raise InputError("name the cluster's files, or a live cluster with --context")
    return Given(paths, options.current, options.timings, options.supplied)


def _is_plain(name: str, value: str) -> bool:
    return bool(_PLAIN_WORD.fullmatch(value)) and not _SECRET_NAME.search(name)


def _left_out(name: str) -> str:
    return f"the value of {quoted(name)} was left out, as it may be secret"


def quoted(text: str) -> str:
    """On one line, so that a name cannot add a step."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + " ".join(escaped.splitlines()) + '"'


def quoted_path(path: Path, folder: Path) -> str:
    """Relative to the folder that the feature is saved in."""
    return quoted(Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix())


def in_seconds(seconds: float) -> str:
    return f"{abs(seconds):f}".rstrip("0").rstrip(".") + " seconds"
