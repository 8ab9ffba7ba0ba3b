"""Gives the reader what the deployers of a cluster render, with the questions and notes about that."""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.schema import drop_nulls
from kube_rehearsal.inputs.gitops.deployers import (
    APPLICATION_SET,
    IN_CLUSTER,
    Identity,
    bears_on_pods,
    deployer_kind,
    deployers_in,
    holds_a_deployer,
    identity_of,
    may_run_pods,
    title_of,
)
from kube_rehearsal.inputs.gitops.destinations import may_deploy_pods
from kube_rehearsal.inputs.gitops.environments import is_wanted
from kube_rehearsal.inputs.gitops.following import Deployed, follow
from kube_rehearsal.inputs.gitops.one_deployer import Context, Followed
from kube_rehearsal.inputs.gitops.questions import depends_on, is_among, question_about, releases_in
from kube_rehearsal.inputs.gitops.repositories import Repositories
from kube_rehearsal.inputs.gitops.selection import Selection
from kube_rehearsal.inputs.nodegroups.capi import reader as cluster_api
from kube_rehearsal.inputs.nodegroups.karpenter import reader as karpenter
from kube_rehearsal.inputs.nodegroups.reader import is_definition
from kube_rehearsal.inputs.sources.objects import ObjectSet
from kube_rehearsal.inputs.sources.other_files import SOPS_PREFIX, is_encrypted_workload
from kube_rehearsal.inputs.sources.rendering.source_types import NotRenderedError, Rendering, RenderSettings
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.wording import count, listing, suggestion

# By identity: the object that is rehearsed, and the deployer that rendered it if one did.
_Seen = dict[Identity, tuple[Document, Followed | None]]


@dataclass
class Releases:
    renderings: list[Rendering] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    # The deployers that were followed, whether or not they could be rendered.
    followed: set[Identity] = field(default_factory=set)
    # The resolved files and folders that they use.
    used: set[Path] = field(default_factory=set)


def render_releases(
    documents: Sequence[Document],
    guessed: Sequence[Document],
    selection: Selection,
    supplied: Supplied,
    settings: RenderSettings,
) -> Releases:
    """Follow the deployers among the objects that were read directly.

    `guessed` are those of them that a chart gave with its default values, which stand for no release.
    """
    named = selection.found.named
    repositories = Repositories(selection.starts or named, named, settings, selection.addresses)
    stated = [each for each in documents if not dig(each.value, "metadata", "uid")]
    seen: _Seen = {identity_of(each.value): (each, None) for each in stated}
    check = partial(_checked, stated=set(seen))
    context = Context(repositories, settings, supplied, selection.found.is_left_out, check)
    deployed = follow([*documents, *selection.self_deployers], context)
    followed = deployed.followed
    releases = Releases(
        remarks=list(_unused_environments(supplied.environments, selection, deployed)),
        # One that deploys itself may have been read under another namespace.
        followed={
            identity_of(it.value)
            for it in (*(each.deployer for each in deployed.met), *stated)
            if deployer_kind(it.value)
        },
        used={file for each in followed for file in each.files},
    )
    not_supplied = {id(each.value) for each in guessed}
    answered = _answered(followed, [each for each in stated if id(each.value) not in not_supplied])
    for each in followed:
        releases.remarks += each.notes
        if each in answered:
            each.problems = []
            releases.remarks.append(
                f"The workloads in the input that have the label of {title_of(each.deployer.value)} "
                "were taken for all that it deploys and that could not be rendered."
            )
        elif each.problems and not each.renderings:
            inside = [title for file in sorted(each.files) for title in deployers_in(file)]
            if inside:
                each.problems.append(NotRenderedError(f"so it hides {listing(inside, most=100)}"))
        releases.renderings += _without_repeats(each, seen, is_answered=each in answered)
        if each.problems:
            question = question_about(each.deployer.value, each.problems, is_rehearsed=bool(each.objects))
            releases.remarks.append(question)
    releases.remarks += [
        *_summary(deployed),
        *dict.fromkeys(repositories.notes),
        *_not_deployed(selection, releases.used),
    ]
    return releases


def _unused_environments(wanted: Sequence[str], selection: Selection, deployed: Deployed) -> Iterator[str]:
    """Refuse an --environment that is none of the input's, or say that the input has none."""
    known = sorted({*selection.environments, *deployed.clusters})
    for name in (each for each in wanted if not is_wanted(each, known)):
        if selection.environments or deployed.clusters - {IN_CLUSTER}:
            raise InputError(f"--environment {name} is not in the input; {suggestion(name, known)}")
        yield f"--environment {name} was not used, because the input has no environments to choose from."


def _answered(followed: Sequence[Followed], stated: Sequence[Document]) -> set[Followed]:
    """Return the deployers that could not be rendered, and whose own rendering the user has added."""
    asking = [each for each in followed if each.problems and each.kind != APPLICATION_SET]
    answered = set()
    for release in releases_in([each.value for each in stated]):
        owners = [each for each in asking if is_among(each.deployer.value, {release})]
        # Objects without a namespace cannot stand for releases of one name in two namespaces.
        if len({identity_of(each.deployer.value) for each in owners}) == 1:
            answered.update(owners)
    # A workload does not stand for the deployers that an app of apps would have brought.
    return {each for each in answered if not any(map(holds_a_deployer, each.files))}


def _summary(deployed: Deployed) -> Iterator[str]:
    followed = deployed.followed
    totals = Counter(kind for _, kind, _, _ in {identity_of(each.deployer.value) for each in followed})
    done = {identity_of(each.deployer.value) for each in followed if each.renderings}
    rendered = Counter(kind for _, kind, _, _ in done)
    if counts := [f"{rendered[kind]} of {count(totals[kind], kind)}" for kind in sorted(totals)]:
        yield f"Rendered {listing(counts)}, with no cluster to look anything up in, and without their hooks."
    own = (each for each in followed if each.cluster in deployed.chosen and each.renderings)
    if empty := [title_of(each.deployer.value) for each in own if not (each.objects or each.problems)]:
        yield f"No object came of {listing(empty, most=12)}."
    for cluster in sorted(deployed.clusters - deployed.chosen):
        own = (each for each in deployed.met if each.cluster == cluster and may_deploy_pods(each))
        titles = listing(title_of(each.deployer.value) for each in own)
        yield (
            f"Passed over what is deployed to {cluster} by {titles}. "
            f"If that is another name of this cluster, add --environment {cluster}."
        )


def _checked(document: Document, stated: Collection[Identity]) -> Document | None:
    """Return a rendered object unless it has no bearing. Raise any error that the reader would."""
    value = document.value
    if is_definition(document):
        return None
    if cluster_api.is_template(document) or karpenter.is_template(document):
        return document
    if "sops" in value and SOPS_PREFIX in str(value.get("kind")):
        if is_encrypted_workload(value):
            cause = "SOPS has encrypted what looks like a workload or its budget"
            raise NotRenderedError(cause, answer="Decrypt that file.")
        return None
    if (
        "sops" in value
        and value.get("kind") not in ("Secret", "ConfigMap")
        and depends_on(document, [SOPS_PREFIX])
    ):
        if identity_of(value) in stated:
            return None
        raise NotRenderedError(
            f"{value.get('kind')} {dig(value, 'metadata', 'name')} is encrypted",
            answer="Add a decrypted copy of it to the paths.",
        )
    ObjectSet().add(replace(document, value=copy.deepcopy(value)))
    return document


def _without_repeats(followed: Followed, seen: _Seen, *, is_answered: bool) -> list[Rendering]:
    """Drop the objects that were read or rendered before. Many releases bring the same Namespace or CRD."""
    # Of an Application's sources, the last one that has an object wins.
    last = {identity_of(each.value): each for each in followed.objects}
    kept = set()
    for identity, document in last.items():
        earlier, owner = seen.setdefault(identity, (document, followed))
        if earlier is document:
            kept.add(id(document))
        elif bears_on_pods(document.value) and _spec_of(earlier) != _spec_of(document):
            title = f"{identity[1]} {identity[3]}"
            if owner:
                cause = f"{title_of(owner.deployer.value)} deploys another {title}"
                followed.problems.append(NotRenderedError(cause, answer="Have only one of them deploy it."))
            elif not is_answered:
                cause = f"it deploys {title} differently from {earlier.source()}, which was rehearsed instead"
                followed.problems.append(NotRenderedError(cause, answer="Leave one out with --exclude."))
    return [
        replace(each, documents=[it for it in each.documents if id(it) in kept], notes=_notes_of(each))
        for each in followed.renderings
    ]


def _spec_of(document: Document) -> object:
    """Return an object's spec without its nulls, which the reader drops from what it has read."""
    own = replace(document, value={"spec": copy.deepcopy(document.value.get("spec"))})
    drop_nulls(own)
    return own.value


def _notes_of(rendering: Rendering) -> list[str]:
    # One note speaks of the hooks of all releases.
    return [each for each in rendering.notes if not each.startswith("Hooks and tests")]


def _not_deployed(selection: Selection, used: set[Path]) -> Iterator[Remark]:
    for name, starts in selection.undecided.items():
        yield remark(
            "release-not-rendered",
            f"What {listing(map(_shown, starts))} deploys was not rehearsed, since {name} was taken for "
            "another environment by the name of its folder alone.",
            name,
            f"Add --environment {name} if this cluster runs it too, or else --exclude it.",
        )
    for path in (each for each in selection.named if each not in used):
        yield remark(
            "release-not-rendered",
            f"{_shown(path)} is among the paths and was not rehearsed, since only an Application or a "
            "Kustomization that this cluster does not follow uses it.",
            _shown(path),
            "Take it out of the paths, or pass what it renders.",
        )
    if others := sorted(map(_shown, selection.other_environments - used)):
        yield f"Passed over the other environments in {listing(others, most=12)}."
    idle = (each for each in selection.idle if each not in used)
    if names := [f"{title} ({_shown(file)})" for file in idle for title in deployers_in(file)]:
        yield f"Passed over {listing(names, most=100)}, which nothing in the repository deploys."
    unused = [each for each in selection.unused if each not in used and (each.is_dir() or may_run_pods(each))]
    if unused:
        paths = listing(map(_shown, unused), most=12)
        yield remark(
            "not-deployed",
            f"No Application or Flux Kustomization deploys {paths}, so that was not rehearsed.",
            action="Add it to the paths if it is applied in another way, or else --exclude it.",
        )


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
