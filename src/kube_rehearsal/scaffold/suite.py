"""Writes a suite into the current folder."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.disclosure import decide_disclosure
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.inputs.value_variants import with_values
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing
from kube_rehearsal.procedures import skew
from kube_rehearsal.runs.options import Options
from kube_rehearsal.runs.request import NEXT, Request
from kube_rehearsal.runs.saved_feature import feature_of, steps_of
from kube_rehearsal.runs.saved_inputs import Given
from kube_rehearsal.scaffold.filling import filled
from kube_rehearsal.scaffold.new_files import create, refuse_existing
from kube_rehearsal.scaffold.settings_text import settings_text
from kube_rehearsal.scaffold.workflows import Workflow

SNAPSHOT = Path("clusters/live.json")
_SETTINGS, _FEATURE = Path("rehearsal.toml"), Path("features/upgrade.feature")
_CLUSTER, _FIXTURE = Path("clusters/example.yaml"), Path("fixtures/example.yaml")
_EXAMPLE_VERSION = "1.30"
_TEMPLATES = {
    Path("features/nightly/example.feature"): "example.feature",
    Path("steps/example.py"): "steps.py",
    _FIXTURE: "fixture.yaml",
    _CLUSTER: "cluster.yaml",
    Path("reports/.gitignore"): "reports-gitignore",
    Path("reports/conftest.py"): "reports-conftest.py",
}


@dataclass
class Written:
    files: list[Path] = field(default_factory=list)
    # Those that the user has already, and that the suite can do without.
    spared: list[Path] = field(default_factory=list)
    # What a snapshot holds and lacks, and which values were left out.
    told: list[str] = field(default_factory=list)


def write_suite(options: Options, workflow: Workflow | None, progress: Progress) -> Written:
    snapshot = None if options.context is None else SNAPSHOT
    extra = (snapshot, workflow.file if workflow else None)
    needed = [_SETTINGS, _FEATURE, *_TEMPLATES, *filter(None, extra)]
    refuse_existing(needed)
    _check(options, needed)
    written = Written(needed)
    with ExitStack() as undo:
        if snapshot:
            from kube_rehearsal.runs.snapshots import take_snapshot

            create(snapshot, "", undo)
            take_snapshot(
                snapshot, written.told.append, context=options.context, kubeconfig=options.kubeconfig
            )
            options = replace(options, paths=(snapshot, *options.paths))
        texts = _texts(options, progress, written.told) | (
            {workflow.file: workflow.text(snapshot)} if workflow else {}
        )
        for path, text in _optional_texts(workflow).items():
            if os.path.lexists(path):
                written.spared.append(path)
            else:
                texts[path] = text
                written.files.append(path)
        for path, text in texts.items():
            create(path, text, undo)
        undo.pop_all()
    return written


def named_files(options: Options) -> tuple[Path, ...]:
    return (*options.paths, *options.supplied.variable_files, *options.supplied.helm_values)


def _check(options: Options, needed: list[Path]) -> None:
    """Before a live cluster is read."""
    for version in (options.current, None if options.to == NEXT else options.to):
        if version is not None:
            Version.parse(version)
    if options.kubeconfig and options.context is None:
        raise InputError("--kubeconfig needs --context, which names the cluster to read")
    if options.supplied != Supplied() and not options.paths and options.context is None:
        raise InputError("values were given, but no files; name the cluster's files, or pass --context")
    for path in named_files(options):
        if str(path) == "-" or (path.exists() and not (path.is_file() or path.is_dir())):
            raise InputError("a suite cannot read a pipe again; save it to a file", Source(str(path)))
    for path in options.paths:
        if any(_is_searched(each.resolve(), path.resolve()) for each in (*needed, Path("reports/out/file"))):
            raise InputError(
                "the suite's own files would be read as part of this folder; name what is in it instead, "
                "as in *.yaml, *.tf or kustomization.yaml",
                Source(str(path)),
            )


def _is_searched(file: Path, folder: Path) -> bool:
    return folder in file.parents and not any(each[0] == "." for each in file.relative_to(folder).parts)


def _texts(options: Options, progress: Progress, told: list[str]) -> dict[Path, str]:
    planned = None
    if options.paths:
        given = Given(options.paths, options.current, supplied=options.supplied)
        inputs = read_inputs(given.paths, replace(given.supplied, version=given.current), progress)
        current = describe(inputs, Version.parse(given.current) if given.current else None, {}).version
        planned, given = inputs.planned, _with_public_values(given, told)
    else:
        given, current = Given((_CLUSTER, _FIXTURE)), Version.parse(options.current or _EXAMPLE_VERSION)
    to = options.to or (None if planned else NEXT)
    plans = planned.version if planned else None
    target = Version(current.minor + 1) if to == NEXT else Version.parse(to) if to else plans or current
    skew.check_control_plane_hop(current, skew.hops(current, target)[0], {})
    applies = to is None or bool(plans and plans.minor == target.minor)
    steps = steps_of(Request(given, to and str(target), applies=applies), _FEATURE.parent)
    feature = feature_of(f"Upgrade from {current} to {target}", {"The upgrade is safe": steps}, "embedded")
    return {
        _SETTINGS: settings_text(given, to),
        _FEATURE: filled("upgrade.feature", feature=feature.rstrip()),
        **{path: filled(name, current=current, target=target) for path, name in _TEMPLATES.items()},
    }


def _with_public_values(given: Given, told: list[str]) -> Given:
    """The suite is meant to be committed, so it gets only the values that may be written out."""
    disclosure = decide_disclosure([given.paths], replace(given.supplied, version=given.current))
    if withheld := [each.name for each in disclosure.withheld(given.supplied)]:
        raise InputError(
            f"the value of {listing(withheld)} may be secret, so init does not write it into the suite; "
            "put it in a file, and pass that with --var-file or --helm-values"
        )
    if disclosure.hidden_subnets:
        raise InputError(
            "a subnet id of --subnet-zone is sensitive, so init does not write it into the suite; "
            "give the zones by node group instead, as in --subnet-zone GROUP=ZONE,ZONE"
        )
    if unused := sorted(each.name for each in disclosure.unused):
        told.append(f"The value of {listing(unused)} was left out, as the rehearsal is the same without it.")
    supplied = with_values(given.supplied, disclosure.used(given.supplied))
    return replace(given, supplied=supplied, disclosure=disclosure)


def _optional_texts(workflow: Workflow | None) -> dict[Path, str]:
    texts = {Path(".gitignore"): filled("gitignore")}
    if workflow and workflow.system == "gitlab":
        texts[workflow.pipeline] = workflow.inclusion
    return texts
