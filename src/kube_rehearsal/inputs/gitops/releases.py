"""Gives the reader what the deployers of a cluster render, with the questions and notes about that."""

import copy
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kube_rehearsal.documents.document import Document, read_text
from kube_rehearsal.inputs.gitops.deployers import (
    APPLICATION_SET,
    Identity,
    deployers_in,
    identity_of,
    title_of,
)
from kube_rehearsal.inputs.gitops.environments import is_wanted
from kube_rehearsal.inputs.gitops.following import MUST_AGREE, Followed, Follower
from kube_rehearsal.inputs.gitops.known_objects import ENCRYPTED
from kube_rehearsal.inputs.gitops.questions import depends_on, is_among, question_about, releases_in
from kube_rehearsal.inputs.gitops.repositories import Repositories
from kube_rehearsal.inputs.gitops.selection import Selection
from kube_rehearsal.inputs.nodegroups.capi import reader as cluster_api
from kube_rehearsal.inputs.nodegroups.karpenter import reader as karpenter
from kube_rehearsal.inputs.nodegroups.reader import is_definition
from kube_rehearsal.inputs.sources.objects import ObjectSet
from kube_rehearsal.inputs.sources.rendering.source_types import NotRenderedError, Rendering, RenderSettings
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.wording import count, listing, suggestion

_RUNS_PODS = re.compile(
    rf"""^kind: *["']?({"|".join((*MUST_AGREE, "HelmRelease", "NodePool"))})\b""", re.MULTILINE
)


@dataclass
class Releases:
    renderings: list[Rendering] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    # The deployers that were followed, whether or not they could be rendered.
    followed: set[Identity] = field(default_factory=set)


def render_releases(
    documents: Sequence[Document], selection: Selection, supplied: Supplied, settings: RenderSettings
) -> Releases:
    """Follow the deployers among the objects that were read directly."""
    repositories = Repositories(selection.starts or selection.found.named, selection.found.named, settings)
    follower = Follower(repositories, settings, supplied, selection.found.is_left_out, _checked)
    followed = follower.follow(documents)
    known = sorted({*selection.environments, *follower.clusters})
    for name in (
        each for each in supplied.environments if not is_wanted(each, known) and selection.environments
    ):
        raise InputError(f"--environment {name} is not in the input; {suggestion(name, known)}")
    stated = [each for each in documents if not dig(each.value, "metadata", "uid")]
    releases = Releases(followed=follower.identities)
    supplied_releases = releases_in([each.value for each in stated])
    seen: dict[Identity, tuple[Document, Followed | None]] = {
        identity_of(each.value): (each, None) for each in stated
    }
    rendered = Counter[str]()
    for each in followed:
        own = _without_repeats(each, seen)
        releases.renderings += own
        releases.remarks += each.notes
        if (
            each.problems
            and not each.renderings
            and (inside := [it for file in sorted(each.files) for it in deployers_in(file)])
        ):
            each.problems.append(NotRenderedError(f"so {listing(inside, most=100)} in it went unread too"))
        is_supplied = each.kind != APPLICATION_SET and is_among(each.deployer.value, supplied_releases)
        if each.problems and not is_supplied:
            releases.remarks.append(
                question_about(each.deployer.value, each.problems, is_rehearsed=bool(each.objects))
            )
        rendered[each.kind] += bool(each.renderings)
    if followed:
        totals = Counter(each.kind for each in followed)
        counts = (f"{rendered[kind]} of {count(totals[kind], kind)}" for kind in sorted(totals))
        releases.remarks.append(
            f"Rendered {listing(counts)}, with no cluster to look anything up in, and without their hooks."
        )
    releases.remarks += [*repositories.notes, *_not_deployed(selection, followed)]
    return releases


def _checked(document: Document) -> Document | None:
    """Return a rendered object unless it has no bearing. Raise any error that the reader would."""
    value = document.value
    if is_definition(document):
        return None
    if cluster_api.is_template(document) or karpenter.is_template(document):
        return document
    if "sops" in value and ENCRYPTED in str(value.get("kind")):
        return None
    if (
        "sops" in value
        and value.get("kind") not in ("Secret", "ConfigMap")
        and depends_on(document, [ENCRYPTED])
    ):
        raise NotRenderedError(
            f"{value.get('kind')} {dig(value, 'metadata', 'name')} is encrypted",
            answer="Add a decrypted copy of it to the paths.",
        )
    ObjectSet().add(replace(document, value=copy.deepcopy(value)))
    return document


def _without_repeats(
    followed: Followed, seen: dict[Identity, tuple[Document, Followed | None]]
) -> list[Rendering]:
    """Drop the objects that were read or rendered before. Many releases bring the same Namespace or CRD."""
    # Of an Application's sources, the last one that has an object wins.
    last = {identity_of(each.value): each for each in followed.objects}
    kept = set()
    for identity, document in last.items():
        earlier, owner = seen.setdefault(identity, (document, followed))
        if earlier is document:
            kept.add(id(document))
        elif owner and identity[1] in MUST_AGREE and earlier.value.get("spec") != document.value.get("spec"):
            cause = f"{title_of(owner.deployer.value)} deploys another {title_of(document.value)}"
            followed.problems.append(NotRenderedError(cause, answer="Have only one of them deploy it."))
    return [
        replace(each, documents=[it for it in each.documents if id(it) in kept], notes=_notes_of(each))
        for each in followed.renderings
    ]


def _notes_of(rendering: Rendering) -> list[str]:
    # One note speaks of the hooks of all releases.
    return [each for each in rendering.notes if not each.startswith("Hooks and tests")]


def _not_deployed(selection: Selection, followed: Sequence[Followed]) -> Iterator[Remark]:
    used = {file for each in followed for file in each.files}
    if others := sorted(map(_shown, selection.other_environments)):
        yield f"Passed over the other environments in {listing(others, most=12)}."
    idle = (each for each in selection.idle if each not in used)
    if names := [f"{title} ({_shown(file)})" for file in idle for title in deployers_in(file)]:
        yield f"Passed over {listing(names, most=100)}, which nothing in the repository deploys."
    unused = [each for each in selection.unused if each not in used and _may_run_pods(each)]
    if unused:
        paths = listing(map(_shown, unused), most=12)
        yield remark(
            "not-deployed",
            f"No Application or Flux Kustomization deploys {paths}, so that was not rehearsed.",
            action="Add it to the paths if it is applied in another way, or else --exclude it.",
        )


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _may_run_pods(path: Path) -> bool:
    with suppress(InputError):
        return path.is_dir() or bool(_RUNS_PODS.search(read_text(path)))
    return False
