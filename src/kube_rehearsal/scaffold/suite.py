"""Writes a starter suite into the current folder: rehearsal.toml, features, steps, examples and a workflow.

With --context it first saves a snapshot of that cluster. No existing file is overwritten, and if any step
fails, the files written so far are removed again.
"""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path

import tomli_w

from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.disclosure import decide_disclosure
from kube_rehearsal.inputs.focus.cut import focused
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.sources.rendering.remote import shown_address
from kube_rehearsal.inputs.values.supplied import Supplied, with_values
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import NEXT, Version
from kube_rehearsal.model.wording import listing
from kube_rehearsal.plugin.versions import VersionPair
from kube_rehearsal.procedures import skew
from kube_rehearsal.run.one_cluster import check_spec
from kube_rehearsal.run.repeating import SAFE_UPGRADE, feature_of, upgrade_steps
from kube_rehearsal.run.spec import DEFAULT_ENGINE, RunSpec, changed_options
from kube_rehearsal.scaffold.workflows import Workflow
from kube_rehearsal.scaffold.writing import create, filled, refuse_existing

SNAPSHOT = Path("clusters/live.json")
_SETTINGS, _FEATURE = Path("rehearsal.toml"), Path("features/upgrade.feature")
_CLUSTER, _FIXTURE = Path("clusters/example.yaml"), Path("fixtures/example.yaml")
_TEMPLATES = {
    Path("features/nightly/example.feature"): "example.feature",
    Path("steps/example.py"): "steps.py",
    _FIXTURE: "fixture.yaml",
    _CLUSTER: "cluster.yaml",
    Path("reports/.gitignore"): "reports-gitignore",
    Path("reports/conftest.py"): "reports-conftest.py",
}


@dataclass
class WrittenSuite:
    """What `write_suite` did, for the command to print."""

    files: list[Path] = field(default_factory=list)
    # Optional files, such as .gitignore, that already existed and were left unchanged.
    spared: list[Path] = field(default_factory=list)
    # Messages for the user: what the snapshot holds and lacks, and which values were left out.
    messages: list[str] = field(default_factory=list)


def write_suite(spec: RunSpec, workflow: Workflow | None, progress: Progress) -> WrittenSuite:
    snapshot = None if spec.context is None else SNAPSHOT
    extra = (snapshot, workflow.file if workflow else None)
    needed = [_SETTINGS, _FEATURE, *_TEMPLATES, *filter(None, extra)]
    refuse_existing(needed)
    _check(spec)
    written = WrittenSuite(needed)
    with ExitStack() as undo:
        if snapshot:
            from kube_rehearsal.run.snapshots import take_snapshot

            create(snapshot, "", undo)
            take_snapshot(snapshot, written.messages.append, context=spec.context, kubeconfig=spec.kubeconfig)
            spec = replace(spec, paths=(snapshot, *spec.paths), context=None, kubeconfig=None)
        texts = _texts(spec, progress, written.messages)
        if workflow:
            texts[workflow.file] = workflow.text(snapshot)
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


def _check(spec: RunSpec) -> None:
    """Raise an InputError for options that are invalid, or that the written suite could not run with.

    An example is input from a pipe. This runs before the snapshot, so that no live cluster is read in vain.
    """
    check_spec(spec)
    if spec.supplied != Supplied(version=spec.version) and not spec.paths and spec.context is None:
        raise InputError("values were given, but no files; name the cluster's files, or pass --context")
    for path in spec.files:
        if str(path) == "-" or (path.exists() and not (path.is_file() or path.is_dir())):
            raise InputError("a suite cannot read a pipe again; save it to a file", Source(str(path)))


def _is_searched(file: Path, folder: Path) -> bool:
    """Return whether reading `folder` as an input would find `file`. Hidden files and folders are skipped."""
    return folder in file.parents and not any(each[0] == "." for each in file.relative_to(folder).parts)


def _texts(spec: RunSpec, progress: Progress, messages: list[str]) -> dict[Path, str]:
    """Return the content of the suite's files by path, for the user's cluster or else for the example."""
    planned = None
    if spec.paths:
        inputs = read_inputs(spec.paths, spec.supplied, progress)
        description = describe(inputs, Version.parse(spec.version) if spec.version else None, {})
        if spec.kind_focus:
            # This refuses a name that the nightly job would refuse.
            focused(description, spec.kind_focus)
        current = description.version
        planned, spec = inputs.planned, _with_public_values(spec, messages)
        # The suite's examples may come to lie in an input folder, such as the root of the repository.
        examples = [
            each
            for each in (_CLUSTER, _FIXTURE)
            if any(_is_searched(each.resolve(), path.resolve()) for path in spec.paths)
        ]
        spec = replace(spec, excluded=(*spec.excluded, *examples))
    else:
        current = Version.parse(spec.version) if spec.version else VersionPair.named(None, spec.to).current
        spec = replace(spec, paths=(_CLUSTER, _FIXTURE), version=None)
    to = spec.to or (None if planned else NEXT)
    plans = planned.version if planned else None
    target = Version(current.minor + 1) if to == NEXT else Version.parse(to) if to else plans or current
    skew.check_minor_upgrade(current, skew.upgrade_path(current, target)[0], {})
    applies = to is None or bool(plans and plans.minor == target.minor)
    steps = upgrade_steps(replace(spec, to=to and str(target)), _FEATURE.parent, applies=applies)
    feature = feature_of(f"Upgrade from {current} to {target}", {SAFE_UPGRADE: steps}, DEFAULT_ENGINE)
    return {
        _SETTINGS: _settings_text(replace(spec, to=to)),
        _FEATURE: filled("upgrade.feature", feature=feature.rstrip()),
        **{path: filled(name, current=current, target=target) for path, name in _TEMPLATES.items()},
    }


def _with_public_values(spec: RunSpec, messages: list[str]) -> RunSpec:
    """Return the spec with only those --var and --helm-set values that are safe to commit.

    Values that the rehearsal does not need are dropped, with a line in `messages`. It raises an InputError if
    a value that it needs may be secret, or if a subnet id is sensitive.
    """
    disclosure = decide_disclosure([spec.paths], spec.supplied)
    if withheld := [each.name for each in disclosure.withheld(spec.supplied)]:
        raise InputError(
            f"the value of {listing(withheld)} may be secret, so init does not write it into the suite; "
            "put it in a file, and pass that with --var-file or --helm-values"
        )
    if disclosure.hidden_subnets:
        raise InputError(
            "a subnet id of --subnet-zone is sensitive, so init does not write it into the suite; "
            "give the zones by node group instead, as in --subnet-zone GROUP=ZONE,ZONE"
        )
    if disclosure.unused:
        names = listing(sorted(each.name for each in disclosure.unused))
        messages.append(f"The value of {names} was left out, as the rehearsal is the same without it.")
    supplied = with_values(spec.supplied, disclosure.used(spec.supplied))
    return replace(spec.with_supplied(supplied), disclosure=disclosure)


def _settings_text(spec: RunSpec) -> str:
    keys, tables = {}, []
    for option in (each for each in changed_options(spec) if each.in_file):
        value = getattr(spec, option.name)
        if option.container is Mapping:
            is_source = option.name == "local_sources"
            table = {shown_address(it): _relative(value[it]) for it in value} if is_source else dict(value)
            tables.append(f"\n{tomli_w.dumps({'upgrade': {option.key: table}})}")
        elif option.value_type is Path:
            keys[option.key] = list(map(_relative, value))
        else:
            keys[option.key] = value
    expiry = date.today() + timedelta(days=90)
    return filled("rehearsal.toml", flags=tomli_w.dumps(keys), tables="".join(tables), expiry=expiry)


def _relative(path: Path) -> str:
    """Return a path that works in any clone of the repository."""
    return Path(os.path.relpath(path.resolve())).as_posix()


def _optional_texts(workflow: Workflow | None) -> dict[Path, str]:
    texts = {Path(".gitignore"): filled("gitignore")}
    if workflow and workflow.system == "gitlab":
        texts[workflow.pipeline] = workflow.inclusion
    return texts
