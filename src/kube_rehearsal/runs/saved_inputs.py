"""The steps of a saved feature that name a run's files and the values given beside them."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from kube_rehearsal.inputs.disclosure import Disclosure, decide_disclosure
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.inputs.value_variants import SuppliedValue
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing
from kube_rehearsal.runs.options import Options

SNAPSHOT = "snapshot.json"
_PIPED = "standard-input.yaml"


@dataclass(frozen=True)
class Given:
    paths: tuple[Path, ...]
    current: str | None = None
    timings: Mapping[str, float] = field(default_factory=dict)
    supplied: Supplied = field(default_factory=Supplied)
    # Until it is decided, no variable and no Helm value is written out.
    disclosure: Disclosure = field(default_factory=Disclosure)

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
        if unused := sorted(each.name for each in self.disclosure.unused):
            yield f"Left out, as the rehearsal is the same without: {listing(unused, most=len(unused))}."

    def _value_step(self, value: SuppliedValue) -> str:
        what = "the Helm value" if value.is_for_helm else "the variable"
        if value not in self.disclosure.public:
            source = quoted(value.environment_variable)
            return f"{what} {quoted(value.name)} comes from the environment variable {source}"
        if value.is_for_helm:
            return f"{what} {quoted(f'{value.name}={value.text}')}"
        return f"{what} {quoted(value.name)} is {quoted(value.text)}"

    def _supplies(self, folder: Path) -> Iterator[str]:
        given = self.supplied
        yield from (f"the variables in {quoted_path(each, folder)}" for each in given.variable_files)
        yield from map(self._value_step, self.disclosure.used(given))
        yield from (
            f"the machine type {quoted(it)} has {quoted(size)}" for it, size in given.machine_types.items()
        )
        for subnet, zone in given.subnet_zones.items():
            source = self.disclosure.hidden_subnets.get(subnet)
            named = f"in the environment variable {quoted(source)}" if source else quoted(subnet)
            yield f"the subnet {named} is in {quoted(zone)}"
        yield from (f"the Helm values in {quoted_path(each, folder)}" for each in given.helm_values)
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
    readings = [paths, *([[options.new_groups]] if options.new_groups else [])]
    disclosure = decide_disclosure(readings, replace(options.supplied, version=options.current))
    return Given(paths, options.current, options.timings, options.supplied, disclosure)


def quoted(text: str) -> str:
    """On one line, so that a name cannot add a step."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + " ".join(escaped.splitlines()) + '"'


def quoted_path(path: Path, folder: Path) -> str:
    """Relative to the folder that the feature is saved in."""
    return quoted(Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix())


def in_seconds(seconds: float) -> str:
    return f"{abs(seconds):f}".rstrip("0").rstrip(".") + " seconds"
