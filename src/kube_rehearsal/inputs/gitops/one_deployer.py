"""Renders the sources of one deployer. What cannot be rendered becomes a problem of that deployer."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kube_rehearsal.binaries.publishers import without_passwords
from kube_rehearsal.documents.document import Document, unreadable
from kube_rehearsal.inputs.gitops.application_sets import applications_of
from kube_rehearsal.inputs.gitops.argo_cd import ArgoCD
from kube_rehearsal.inputs.gitops.deployers import (
    APPLICATION,
    APPLICATION_SET,
    HELM_RELEASE,
    IN_CLUSTER,
    KUSTOMIZATION,
    Part,
    Plan,
    holds_a_deployer,
    identity_of,
    title_of,
)
from kube_rehearsal.inputs.gitops.flux_helm_releases import FluxHelmReleases
from kube_rehearsal.inputs.gitops.flux_kustomizations import FluxKustomizations
from kube_rehearsal.inputs.gitops.flux_sources import FluxSources, unknown_variables_error
from kube_rehearsal.inputs.gitops.known_objects import Key, KnownObjects
from kube_rehearsal.inputs.gitops.questions import depends_on
from kube_rehearsal.inputs.gitops.repositories import Reference, Repositories, empty_submodules
from kube_rehearsal.inputs.sources.rendering.render import render
from kube_rehearsal.inputs.sources.rendering.source_types import (
    HelmSource,
    KustomizeSource,
    NotRenderedError,
    Rendering,
    RenderSettings,
    RepositoryError,
)
from kube_rehearsal.inputs.sources.rendering.used_files import files_of, folder_of
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError

_log = logging.getLogger(__name__)

_TEMPLATED = re.compile(r"[^/]*(\{\{|\*).*", re.DOTALL)
# This takes a rendered object, and returns it as it may be rehearsed, or None if it has no bearing.
Check = Callable[[Document], Document | None]


@dataclass(eq=False)
class Followed:
    """Holds what became of one deployer."""

    deployer: Document
    # The cluster that it is in, the one that it deploys to, and how many deployers are above it.
    home: str = IN_CLUSTER
    cluster: str = IN_CLUSTER
    level: int = 0
    parents: list["Followed"] = field(default_factory=list, repr=False)
    # Whether it has sources that wait until its cluster is chosen.
    is_postponed: bool = False
    renderings: list[Rendering] = field(default_factory=list)
    problems: list[InputError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The files that it reads, and the folders of its sources. Both are resolved.
    files: set[Path] = field(default_factory=set)
    folders: set[Path] = field(default_factory=set)
    # What it looked up in vain.
    missed: set[Key] = field(default_factory=set)

    @property
    def kind(self) -> str:
        return str(self.deployer.value["kind"])

    @property
    def objects(self) -> list[Document]:
        return [each for rendering in self.renderings for each in rendering.documents]


@dataclass(frozen=True)
class Context:
    """Holds what all deployers of one input are rendered with."""

    repositories: Repositories
    settings: RenderSettings
    supplied: Supplied
    is_left_out: Callable[[Path], bool]
    # Without it, only the sources that may hold further deployers are rendered.
    check: Check | None = None


class DeployerRenderer:
    def __init__(self, context: Context, known: KnownObjects) -> None:
        self._context, self._known = context, known
        repositories, settings, is_left_out = context.repositories, context.settings, context.is_left_out
        sources, variables = FluxSources(known, repositories, settings), context.supplied.variables
        known.secrets.add(dict(variables))
        self._planners = {
            APPLICATION: ArgoCD(repositories, settings, is_left_out).plan_application,
            HELM_RELEASE: FluxHelmReleases(known, sources, settings).plan,
            KUSTOMIZATION: FluxKustomizations(known, sources, variables, is_left_out).plan,
        }

    def render(self, followed: Followed, *, only_deployers: bool) -> None:
        """Fill in what a deployer renders. Raise `NotSeenYetError` if it must wait for another."""
        deployer, plan, hide = followed.deployer, Plan(), self._hide
        _log.info("Following %s", title_of(deployer.value))
        followed.is_postponed, self._known.missed = False, set()
        renderings: list[Rendering] = []
        failure: list[InputError] = []
        try:
            if re.search(r"(?<!\\)\\u0000", json.dumps(deployer.value)):
                raise NotRenderedError("it has a NUL character in it", answer="Remove that.")
            if followed.kind == APPLICATION_SET:
                renderings = [self._generate(deployer, plan)]
            else:
                self._planners[followed.kind](deployer, plan)
                plan.stand_ins |= {f"${{{each}}}" for each in self._unknown_variables(deployer)}
                parts = [each for each in plan.parts if self._is_due(each, plan, followed, only_deployers)]
                renderings = [each for part in parts for each in self._render(part, plan)]
        except RepositoryError as error:
            cause = f"{title_of(deployer.value)}: {hide(error.cause)}"
            raise RepositoryError(cause, deployer.source()) from None
        except InputError as error:
            failure.append(error)
        except OSError as error:
            failure.append(unreadable(Path(error.filename or "."), error))
        if unknown := self._unknown_variables(deployer):
            plan.problems.append(unknown_variables_error(unknown, "it needs"))
        followed.problems = [_hidden(each, hide) for each in (*failure, *plan.problems)]
        followed.notes, followed.missed = list(map(hide, plan.notes)), self._known.missed
        followed.is_postponed |= only_deployers and bool(failure)
        followed.folders = {each.resolve() for each in plan.folders}
        followed.files |= followed.folders
        is_partial = bool(followed.problems) or len(renderings) < len(plan.parts)
        followed.renderings = [replace(it, deployer=deployer, is_partial=is_partial) for it in renderings]

    def _hide(self, message: str) -> str:
        return without_passwords(self._known.secrets.hide(message))

    def _unknown_variables(self, deployer: Document) -> set[str]:
        return self._known.unknown_variables.get(identity_of(deployer.value), set())

    def _generate(self, application_set: Document, plan: Plan) -> Rendering:
        def checkout(address: str, revision: str) -> Path:
            paths = [_TEMPLATED.sub("", each) for each in _paths_in(application_set.value)]
            where = application_set.source()
            folder, doubt = self._context.repositories.checkout(Reference(address, revision, paths, where))
            plan.problems += filter(None, [doubt])
            return folder

        applications, problems = applications_of(application_set, checkout, self._context.settings)
        plan.problems += problems
        return Rendering(None, applications)

    def _is_due(self, part: Part, plan: Plan, followed: Followed, only_deployers: bool) -> bool:
        """Record the files of a source, and tell whether it is to be rendered now."""
        files, folder = files_of(part.source, part.checkout), folder_of(part.source)
        followed.files |= files
        if part.checkout and folder:
            if self._context.is_left_out(folder):
                title = title_of(followed.deployer.value)
                plan.notes.append(f"{title} was passed over, since {folder} is excluded.")
                return False
            # A kustomization fails by itself if it lists what is missing.
            is_listed = isinstance(part.source, KustomizeSource) and part.source.resources is None
            for each in () if is_listed else empty_submodules(part.checkout, folder):
                if not self._context.is_left_out(each):
                    cause = f"the git submodule {each} is not checked out"
                    plan.problems.append(NotRenderedError(cause, answer="Run `git submodule update --init`."))
        is_due = not only_deployers or any(map(holds_a_deployer, files))
        followed.is_postponed |= not is_due
        return is_due

    def _render(self, part: Part, plan: Plan) -> Iterator[Rendering]:
        source = part.source
        if isinstance(source, HelmSource):
            source = replace(source, api_versions=(*source.api_versions, *self._known.api_versions))
        rendering = render(source, self._context.settings)
        plan.problems += rendering.problems
        # Whatever it looks up from here on, it has waited for already.
        self._known.is_patient = False
        documents = part.finish(rendering.documents)
        if isinstance(source, HelmSource) and any(depends_on(each, plan.stand_ins) for each in documents):
            # A rehearsal with made-up values could raise false alarms.
            return
        yield replace(rendering, documents=list(self._checked(documents, plan)))

    def _checked(self, documents: Sequence[Document], plan: Plan) -> Iterator[Document]:
        for each in documents:
            try:
                yield from filter(None, [self._context.check(each) if self._context.check else each])
            except InputError as error:
                plan.problems.append(error)


def _hidden(error: InputError, hide: Callable[[str], str]) -> InputError:
    if isinstance(error, NotRenderedError):
        return NotRenderedError(hide(error.cause), error.source, answer=hide(error.answer))
    return InputError(hide(error.cause), error.source)


def _paths_in(value: Any) -> Iterator[str]:
    for key, each in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        yield from [each] if key == "path" and isinstance(each, str) else _paths_in(each)
