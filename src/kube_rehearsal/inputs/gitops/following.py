"""Renders each deployer, and then the deployers among the objects that this gives, until none is left.

A deployer that fails does not stop the others. Only a cycle, a path that leaves its repository and too many
deployers are refused.
"""

import json
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from kube_rehearsal.documents import limits
from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.schema import drop_nulls
from kube_rehearsal.inputs.gitops.deployers import (
    HELM_RELEASE,
    IN_CLUSTER,
    Identity,
    deployer_kind,
    destination_of,
    identity_of,
    title_of,
)
from kube_rehearsal.inputs.gitops.destinations import (
    choose_clusters,
    clusters_of,
    may_bring_deployers,
    of_clusters,
)
from kube_rehearsal.inputs.gitops.known_objects import Key, KnownObjects, NotSeenYetError
from kube_rehearsal.inputs.gitops.one_deployer import Context, DeployerRenderer, Followed
from kube_rehearsal.inputs.sources.rendering.source_types import (
    RepositoryError,
)
from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.objects import dig

_MAX_LEVELS = 20
_MAX_PASSES = 3


@dataclass(frozen=True)
class Deployed:
    """Holds what following the deployers of an input gave."""

    # Those that deploy to the chosen clusters, and those that lead to them.
    followed: list[Followed]
    # Every deployer that was met, whichever cluster it deploys to.
    met: list[Followed]
    # The names of all clusters that something is deployed to, and the chosen ones.
    clusters: set[str]
    chosen: set[str]


def follow(documents: Sequence[Document], context: Context) -> Deployed:
    """Follow the deployers among these objects. The others are what they may look up, such as values."""
    late: list[Document] = []
    unknown: dict[Identity, set[str]] = {}
    for _ in range(_MAX_PASSES):
        known = KnownObjects()
        known.unknown_variables |= unknown
        deployed = _Follower(context, known).follow([*documents, *late])
        # One that went on without a ConfigMap is rendered again if another has brought that since.
        found = [it for each in deployed.met for it in _found_too_late(each, known)]
        if not found:
            break
        late += found
        unknown = known.unknown_variables
    return deployed


def too_many_deployers(where: Source) -> RepositoryError:
    cause = (
        f"there are more than {limits.MAX_APPLICATIONS} Applications, HelmReleases and Kustomizations, "
        "which is the limit; --exclude some, or pass a snapshot of the cluster"
    )
    return RepositoryError(cause, where)


class _Follower:
    def __init__(self, context: Context, known: KnownObjects) -> None:
        self._context, self._known = context, known
        self._renderer = DeployerRenderer(context, known)
        self._all: dict[str, Followed] = {}
        self._queue: deque[Followed] = deque()
        self._waiting: list[tuple[Key, Followed]] = []
        self._chosen: set[str] = set()
        self._children: dict[tuple[str, Identity], set[tuple[str, Identity]]] = defaultdict(set)

    def follow(self, documents: Sequence[Document]) -> Deployed:
        self._take(documents, None)
        self._work()
        met = list(self._all.values())
        if self._context.check is None:
            return Deployed(met, met, set(), set())
        # What was postponed may bring deployers for further clusters, and so the choice is made again.
        while True:
            clusters = clusters_of(met)
            self._chosen = choose_clusters(clusters or self._chosen, self._context.supplied.environments)
            self._queue += (each for each in met if each.is_postponed and each.cluster in self._chosen)
            if not self._queue:
                return Deployed(of_clusters(met, self._chosen), met, clusters, self._chosen)
            self._work()
            met = list(self._all.values())

    def _take(self, documents: Sequence[Document], parent: Followed | None) -> None:
        deployers = [
            each for each in documents if deployer_kind(each.value) and not dig(each.value, "metadata", "uid")
        ]
        for each in documents:
            self._known.add(each)
        for each in deployers:
            drop_nulls(each)
            home, identity = parent.cluster if parent else IN_CLUSTER, identity_of(each.value)
            if parent and _is_itself(each, parent):
                # A root Application often deploys itself, which is no cycle.
                continue
            if parent:
                self._children[parent.home, identity_of(parent.deployer.value)].add((home, identity))
            new = Followed(each, home, destination_of(each.value) or home, parent.level + 1 if parent else 0)
            key = json.dumps([home, identity, each.value.get("spec")], sort_keys=True)
            child = self._all.setdefault(key, new)
            child.parents += filter(None, [parent])
            if child is new:
                self._queue.append(child)
            if len(self._all) > limits.MAX_APPLICATIONS:
                raise too_many_deployers((parent or child).deployer.source())
            if child.level > _MAX_LEVELS:
                cause = f"{title_of(each.value)} is nested more than {_MAX_LEVELS} deep, which is the limit"
                raise RepositoryError(cause, each.source())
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
        tried_with: dict[Followed, int] = {}
        while self._queue or self._waiting:
            followed = self._next()
            tried_with[followed] = len(self._known.api_versions)
            try:
                self._follow(followed)
            except NotSeenYetError as error:
                self._waiting.append((error.key, followed))
            if not (self._queue or self._waiting):
                # A chart may insist on a CustomResourceDefinition that a later release brought.
                self._queue += (
                    each
                    for each, count in tried_with.items()
                    if count < len(self._known.api_versions)
                    and any(it.cause.startswith("helm failed") for it in each.problems)
                )

    def _next(self) -> Followed:
        self._known.is_patient = True
        if not self._queue:
            ready = [each for each in self._waiting if each[0] in self._known]
            # With nothing else to do, one goes on without what it waits for. It may bring what others lack.
            self._known.is_patient = bool(ready)
            for each in ready or [min(self._waiting, key=_how_hopeless)]:
                self._waiting.remove(each)
                self._queue.append(each[1])
        return self._queue.popleft()

    def _follow(self, followed: Followed) -> None:
        """Render a deployer. Until its cluster is chosen, that is only done to find further deployers."""
        only_deployers = self._context.check is None
        if not only_deployers and followed.cluster not in self._chosen:
            if not may_bring_deployers(followed):
                followed.is_postponed = True
                return
            only_deployers = followed.cluster != IN_CLUSTER
        self._renderer.render(followed, only_deployers=only_deployers)
        own = next((each for each in followed.objects if _is_itself(each, followed)), None)
        if own and not followed.parents:
            drop_nulls(own)
            # It was applied by hand once, and is from then on what it renders of itself.
            earlier, followed.deployer = followed.deployer, own
            if own.value.get("spec") != earlier.value.get("spec"):
                self._known.is_patient = False
                self._renderer.render(followed, only_deployers=only_deployers)
        self._take(followed.objects, followed)


def _is_itself(document: Document, followed: Followed) -> bool:
    """Tell whether an object is the deployer that rendered it. That may get its namespace only then."""
    own, other = identity_of(followed.deployer.value), identity_of(document.value)
    lacks_namespace = not dig(followed.deployer.value, "metadata", "namespace") and not followed.parents
    return own == other or (lacks_namespace and (*own[:2], own[3]) == (*other[:2], other[3]))


def _found_too_late(followed: Followed, known: KnownObjects) -> list[Document]:
    own = {id(each) for each in followed.objects}
    return [each for key in sorted(followed.missed) for each in known.objects_at(key) if id(each) not in own]


def _how_hopeless(waiting: tuple[Key, Followed]) -> tuple[bool, bool]:
    """Order the waiting deployers. A Kustomization that only lacks variables still renders."""
    (kind, _, _), followed = waiting
    return followed.kind == HELM_RELEASE, kind not in ("ConfigMap", "Secret")
