"""Renders each deployer, and then the deployers among the objects that this gives, until none is left.

What cannot be rendered becomes a problem of its deployer, and does not stop the others. Only a cycle, a path
that leaves its repository and too many deployers are refused.
"""

import json
import logging
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from kube_rehearsal.documents import limits
from kube_rehearsal.documents.document import Document, unreadable
from kube_rehearsal.documents.schema import drop_nulls
from kube_rehearsal.inputs.gitops.application_sets import applications_of
from kube_rehearsal.inputs.gitops.argo_cd import ArgoCD
from kube_rehearsal.inputs.gitops.deployers import (
    APPLICATION,
    APPLICATION_SET,
    HELM_RELEASE,
    IN_CLUSTER,
    KUSTOMIZATION,
    Identity,
    Part,
    Plan,
    deployer_kind,
    destination_of,
    holds_a_deployer,
    identity_of,
    title_of,
)
from kube_rehearsal.inputs.gitops.flux import Flux, unknown_variables_error
from kube_rehearsal.inputs.gitops.known_objects import Key, KnownObjects, NotSeenYetError
from kube_rehearsal.inputs.gitops.questions import depends_on
from kube_rehearsal.inputs.gitops.repositories import Reference, Repositories
from kube_rehearsal.inputs.sources.rendering.render import render
from kube_rehearsal.inputs.sources.rendering.source_types import (
    HelmSource,
    Rendering,
    RenderSettings,
    RepositoryError,
)
from kube_rehearsal.inputs.sources.rendering.used_files import files_of, folder_of
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import CONTROLLERS, PDB, dig
from kube_rehearsal.model.wording import listing

_log = logging.getLogger(__name__)

MUST_AGREE = ("Pod", "CronJob", PDB, *CONTROLLERS)
_MAX_LEVELS = 20
_TEMPLATED = re.compile(r"[^/]*(\{\{|\*).*", re.DOTALL)
# This takes a rendered object, and returns it as it may be rehearsed, or None if it has no bearing.
Check = Callable[[Document], Document | None]


@dataclass
class Followed:
    """Holds what became of one deployer."""

    deployer: Document
    # The cluster that it is in, the one that it deploys to, and how many deployers are above it.
    home: str = IN_CLUSTER
    cluster: str = IN_CLUSTER
    level: int = 0
    renderings: list[Rendering] = field(default_factory=list)
    problems: list[InputError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The files that it reads, and the folders of its sources. Both are resolved.
    files: set[Path] = field(default_factory=set)
    folders: set[Path] = field(default_factory=set)

    @property
    def kind(self) -> str:
        return str(self.deployer.value["kind"])

    @property
    def objects(self) -> list[Document]:
        return [each for rendering in self.renderings for each in rendering.documents]


class Follower:
    """Follows deployers. With no `check`, it only renders the sources that may hold further deployers."""

    def __init__(
        self,
        repositories: Repositories,
        settings: RenderSettings,
        supplied: Supplied,
        is_left_out: Callable[[Path], bool],
        check: Check | None,
    ) -> None:
        self._repositories, self._settings, self._check = repositories, settings, check
        self._is_left_out, self._wanted = is_left_out, supplied.environments
        self._known = KnownObjects()
        self._flux = Flux(self._known, repositories, settings, supplied.variables, is_left_out)
        self._planners = {
            APPLICATION: ArgoCD(repositories, settings, is_left_out).plan_application,
            HELM_RELEASE: self._flux.plan_helm_release,
            KUSTOMIZATION: self._flux.plan_kustomization,
        }
        self._all: dict[str, Followed] = {}
        self._queue: deque[Followed] = deque()
        self._waiting: list[tuple[Key, Followed]] = []
        # Those that deploy to a cluster which has not been chosen, or not yet.
        self._postponed: list[Followed] = []
        self._cluster: str | None = None
        self._children: dict[tuple[str, Identity], set[tuple[str, Identity]]] = defaultdict(set)
        # The names of all clusters that something is deployed to.
        self.clusters: list[str] = []

    def follow(self, documents: Sequence[Document]) -> list[Followed]:
        """Follow the deployers among these objects, and return those that deploy to the chosen cluster.

        The other objects are what a deployer may look up, such as a ConfigMap of values.
        """
        self._take(documents, None)
        self._work()
        if self._check is None:
            return list(self._all.values())
        self._cluster = self._choose_cluster()
        self._queue += (each for each in self._postponed if each.cluster == self._cluster)
        self._work()
        return [
            each if each.cluster == self._cluster else _only_deployers(each)
            for each in self._all.values()
            if each.cluster == self._cluster or (each.cluster == IN_CLUSTER and _may_be_app_of_apps(each))
        ]

    @property
    def identities(self) -> set[Identity]:
        """The deployers that were met, whichever cluster they deploy to."""
        return {identity_of(each.deployer.value) for each in self._all.values()}

    def _take(self, documents: Sequence[Document], parent: Followed | None) -> None:
        deployers = [
            each for each in documents if deployer_kind(each.value) and not dig(each.value, "metadata", "uid")
        ]
        for each in documents:
            self._known.add(each)
        for each in deployers:
            drop_nulls(each)
            home = parent.cluster if parent else IN_CLUSTER
            if parent and (own := identity_of(parent.deployer.value)) != identity_of(each.value):
                self._children[parent.home, own].add((home, identity_of(each.value)))
            elif parent:
                # A root Application often deploys itself, which is no cycle.
                continue
            child = Followed(
                each, home, destination_of(each.value) or home, parent.level + 1 if parent else 0
            )
            if self._all.setdefault(json.dumps([home, each.value], sort_keys=True), child) is child:
                self._queue.append(child)
            if len(self._all) > limits.MAX_APPLICATIONS or child.level > _MAX_LEVELS:
                cause = (
                    f"there are more than {limits.MAX_APPLICATIONS} Applications, HelmReleases and "
                    f"Kustomizations, or they are nested more than {_MAX_LEVELS} deep, which is the limit"
                )
                raise RepositoryError(cause, (parent or child).deployer.source())
        if parent and deployers:
            self._refuse_a_cycle(parent)

    def _refuse_a_cycle(self, last: Followed) -> None:
        try:
            TopologicalSorter(self._children).prepare()
        except CycleError as error:
            names = " deploys ".join(f"{kind} {name}" for _, (_, kind, _, name) in reversed(error.args[1]))
            cause = f"there is a cycle: {names}; remove one of them, or --exclude its file"
            raise RepositoryError(cause, last.deployer.source()) from None

    def _work(self) -> None:
        tried_with: dict[int, int] = {}
        while self._queue or self._waiting:
            ready = [] if self._queue else [each for each in self._waiting if each[0] in self._known]
            # With nothing else to do, one goes on without what it waits for. It may bring what others lack.
            self._known.is_patient = bool(self._queue or ready)
            for each in ready or ([] if self._queue else [min(self._waiting, key=_how_hopeless)]):
                self._waiting.remove(each)
                self._queue.append(each[1])
            followed = self._queue.popleft()
            if self._is_postponed(followed):
                self._postponed.append(followed)
                continue
            tried_with[id(followed)] = len(self._known.api_versions)
            try:
                self._follow(followed)
            except NotSeenYetError as error:
                self._waiting.append((error.key, followed))
            if not (self._queue or self._waiting):
                # A chart may insist on a CustomResourceDefinition that a later release brought.
                self._queue += (
                    each
                    for each in self._all.values()
                    if tried_with.get(id(each), len(self._known.api_versions)) < len(self._known.api_versions)
                    and any(it.cause.startswith("helm failed") for it in each.problems)
                )

    def _is_postponed(self, followed: Followed) -> bool:
        """Tell whether a deployer waits until a cluster is chosen, so that no needless chart is fetched."""
        if self._check is None or self._cluster:
            return False
        return followed.cluster != IN_CLUSTER or not _may_be_app_of_apps(followed)

    def _choose_cluster(self) -> str:
        has_workloads = [
            each
            for each in self._all.values()
            if any(dig(it.value, "kind") in MUST_AGREE for it in each.objects)
        ]
        self.clusters = sorted({each.cluster for each in (*self._postponed, *has_workloads)})
        chosen = [each for each in self.clusters if each in self._wanted]
        if len(chosen) == 1 or len(self.clusters) <= 1:
            return next(iter((*chosen, *self.clusters)), IN_CLUSTER)
        raise InputError(
            f"the repository deploys to the clusters {listing(self.clusters, most=50)}; "
            "name one of them with --environment"
        )

    def _follow(self, followed: Followed) -> None:
        deployer, plan = followed.deployer, Plan()
        _log.info("Following %s", title_of(deployer.value))
        renderings: list[Rendering] = []
        failure: list[InputError] = []
        try:
            if followed.kind == APPLICATION_SET:
                renderings = [self._generate(deployer, plan)]
            else:
                self._planners[followed.kind](deployer, plan)
                plan.stand_ins |= {f"${{{each}}}" for each in self._unknown_variables(deployer)}
                renderings = [each for part in plan.parts for each in self._render(part, plan, followed)]
        except RepositoryError as error:
            raise RepositoryError(f"{title_of(deployer.value)}: {error.cause}", deployer.source()) from None
        except InputError as error:
            failure.append(error)
        except OSError as error:
            failure.append(unreadable(Path(error.filename or "."), error))
        if unknown := self._unknown_variables(deployer):
            plan.problems.append(unknown_variables_error(unknown, "it needs"))
        followed.problems, followed.notes = [*failure, *plan.problems], plan.notes
        followed.folders = {each.resolve() for each in plan.folders}
        followed.files |= followed.folders
        is_partial = bool(followed.problems)
        followed.renderings = [replace(it, deployer=deployer, is_partial=is_partial) for it in renderings]
        self._take(followed.objects, followed)

    def _unknown_variables(self, deployer: Document) -> set[str]:
        return self._flux.unknown_variables.get(identity_of(deployer.value), set())

    def _generate(self, application_set: Document, plan: Plan) -> Rendering:
        def checkout(address: str, revision: str) -> Path:
            paths = [_TEMPLATED.sub("", each) for each in _paths_in(application_set.value)]
            where = application_set.source()
            folder, doubt = self._repositories.checkout(Reference(address, revision, paths, where))
            plan.problems += filter(None, [doubt])
            return folder

        applications, problems = applications_of(application_set, checkout, self._settings)
        plan.problems += problems
        return Rendering(None, applications)

    def _render(self, part: Part, plan: Plan, followed: Followed) -> Iterator[Rendering]:
        source, folder = part.source, folder_of(part.source)
        files = files_of(source, part.checkout)
        followed.files |= files
        if part.checkout and folder and self._is_left_out(folder):
            plan.notes.append(
                f"{title_of(followed.deployer.value)} was passed over, since {folder} is excluded."
            )
            return
        if self._check is None and not any(map(holds_a_deployer, files)):
            return
        if isinstance(source, HelmSource):
            source = replace(source, api_versions=(*source.api_versions, *self._known.api_versions))
        rendering = render(source, self._settings)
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
                yield from filter(None, [self._check(each) if self._check else each])
            except InputError as error:
                plan.problems.append(error)


def _may_be_app_of_apps(followed: Followed) -> bool:
    """Tell whether a deployer may bring others. A remote chart does only in Argo CD's namespace."""
    value = followed.deployer.value
    if followed.kind != APPLICATION:
        return followed.kind != HELM_RELEASE
    sources = dig(value, "spec", "sources") or [dig(value, "spec", "source")]
    is_remote_chart = isinstance(sources, list) and any(dig(each, "chart") for each in sources)
    namespace = dig(value, "spec", "destination", "namespace")
    return not is_remote_chart or namespace in (identity_of(value)[2], "argocd")


def _only_deployers(followed: Followed) -> Followed:
    """Drop the other objects of an app of apps in a cluster that is not chosen. Its problems stay."""
    renderings = [
        replace(each, documents=[it for it in each.documents if deployer_kind(it.value)])
        for each in followed.renderings
    ]
    return replace(followed, renderings=renderings)


def _how_hopeless(waiting: tuple[Key, Followed]) -> tuple[bool, bool]:
    """Order the waiting deployers. A Kustomization that only lacks variables still renders."""
    (kind, _, _), followed = waiting
    return followed.kind == HELM_RELEASE, kind not in ("ConfigMap", "Secret")


def _paths_in(value: Any) -> Iterator[str]:
    for key, each in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        yield from [each] if key == "path" and isinstance(each, str) else _paths_in(each)
