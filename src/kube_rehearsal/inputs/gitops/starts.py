"""Works out which deployers a repository starts from, which are switched off, and which files they use.

Deployers are compared by their titles here, since one may get its namespace only when another renders it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.gitops.candidates import Candidate
from kube_rehearsal.inputs.gitops.deployers import HELM_RELEASE, deployer_kind, title_of
from kube_rehearsal.inputs.gitops.environments import flux_folder
from kube_rehearsal.inputs.gitops.known_objects import is_source
from kube_rehearsal.inputs.gitops.one_deployer import Followed
from kube_rehearsal.inputs.sources.rendering.kustomization import NAMES


class Usage:
    """`deploying` are the candidates that have deployers, and `followed` is what became of all of those."""

    def __init__(self, deploying: Sequence[Candidate], followed: Sequence[Followed]) -> None:
        # These hold titles: by the file that is used, by the folder of a source, and by who brings them.
        self._users: dict[Path, set[str]] = defaultdict(set)
        self._deployers_of: dict[Path, set[str]] = defaultdict(set)
        self._brought: dict[str, set[str]] = defaultdict(set)
        for each in followed:
            title = title_of(each.deployer.value)
            for file in each.files:
                self._users[file].add(title)
            for folder in each.folders:
                self._deployers_of[folder].add(title)
            self._brought[title] |= {title_of(it.value) for it in each.objects if deployer_kind(it.value)}
        self.used = set(self._users)
        self._lists_of_deployers = {each.path for each in deploying if each.source}

        # A HelmRelease is no start, but is read like any manifest.
        possible = [each for each in deploying if each.kinds != {HELM_RELEASE}]
        tops = [each for each in possible if self._users[each.path] <= _titles([each])]
        tops = tops or sorted(possible, key=lambda each: len(each.path.parts))[:1]
        is_bootstrapped = any(flux_folder(each) for each in tops if not each.is_broken)
        # The candidates whose deployers no other deployer brings.
        self.starts = [each for each in tops if not self._is_off(each, is_bootstrapped)] or tops[-1:]
        off = self._reached_from(_titles(tops)) - self._reached_from(_titles(self.starts))
        self._deployed = {file for file, users in self._users.items() if users - off}

    def is_deployed(self, candidate: Candidate) -> bool:
        """Tell whether a deployer that is not switched off uses a candidate, in any environment."""
        return candidate.path in self._deployed or self._deployed.issuperset(candidate.files)

    def self_deployers(self, start: Candidate) -> list[Document]:
        """Return the deployers of a start that deploy that start itself, and the sources that it defines."""
        titles = {each for each in self._users[start.path] if each in self._brought[each]}
        own = [each for each in start.deployers.values() if title_of(each.value) in titles]
        return [*own, *(each for each in start.objects if is_source(each.value))] if own else []

    def _is_off(self, start: Candidate, is_bootstrapped: bool) -> bool:
        """Tell whether the cluster's folder does not lead to a start, or a kustomization leaves it out."""
        if not start.top or flux_folder(start):
            return False
        own = _titles([start])
        # A root Application is applied by hand, even if it lies in a folder that one of its own deploys.
        reached = self._reached_from(own)
        left_out_by = [each for each in start.path.parents if self._deployers_of[each] - reached]
        if start.may_be_flux and (is_bootstrapped or left_out_by):
            return True
        if any((folder / name).is_file() for folder in left_out_by for name in NAMES):
            return True
        lists = self._lists_of_deployers.intersection(start.path.parents) - {start.top}
        return bool(lists) and reached == own

    def _reached_from(self, titles: set[str]) -> set[str]:
        reached, pending = set(titles), list(titles)
        while pending:
            pending += (new := self._brought[pending.pop()] - reached)
            reached |= new
        return reached


def _titles(candidates: Iterable[Candidate]) -> set[str]:
    return {title_of(each.value) for candidate in candidates for each in candidate.deployers.values()}
