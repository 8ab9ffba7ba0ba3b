"""Decides which folder a git address stands for, and keeps paths inside that folder.

The repository that holds the input is rendered as it is checked out, since that is the change to rehearse.
Its address is one of git's remotes. Where there is no remote, it is the first address whose paths exist.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kube_rehearsal.inputs.sources.git import ask_git
from kube_rehearsal.inputs.sources.rendering.remote import (
    address_key,
    mapped_folder,
    repository_at,
    shown_address,
)
from kube_rehearsal.inputs.sources.rendering.source_types import (
    NotRenderedError,
    RenderSettings,
    RepositoryError,
)
from kube_rehearsal.model.errors import Source

_DEFAULT_BRANCHES = ("", "HEAD", "main", "master")
_TAG_OR_COMMIT = re.compile(r"[0-9a-f]{7,40}|refs/tags/.*|.*\d+\.[\dx*]+.*|v\d+|[*^~<>].*")
_ON_A_SERVER = re.compile(r"(?!file:)[a-z+]+://|[^/]+@[^/]+:")


@dataclass(frozen=True)
class Reference:
    """Holds what a deployer says about a git repository."""

    # It is empty if the input lacks the object that would have the address.
    address: str
    revision: str
    # The paths that the deployer reads there.
    paths: Sequence[str]
    where: Source
    # Whether it is known to be the repository of the input, as Flux's own source `flux-system` is.
    is_own: bool = False


class Repositories:
    """Finds the checkouts for the deployers that begin in the files at `starts`."""

    def __init__(self, starts: Sequence[Path], named: Sequence[Path], settings: RenderSettings) -> None:
        self._settings = settings
        self._named = [each.resolve() for each in named]
        folders = {each.resolve() if each.is_dir() else each.resolve().parent for each in starts}
        possible = {root for each in folders for root in self._possible_roots(each)}
        # The outermost comes first: clusters/prod/apps must not be taken for the path ./apps.
        self._roots = sorted(possible, key=lambda each: (len(each.parts), each))
        self._root_of: dict[str, Path] = {}
        self._claimed: list[Path] = []
        self._branch_of: dict[Path, str] = {}
        self.notes: list[str] = []

    def checkout(self, reference: Reference) -> tuple[Path, NotRenderedError | None]:
        """Return the repository's folder, and a doubt if it may hold another revision than the one wanted."""
        address, revision = reference.address, reference.revision
        for path in reference.paths:
            inside(Path("/repository"), path, reference.where, exists=False)
        if address and (folder := mapped_folder(address, revision, self._settings)):
            return folder, None
        if (root := self._own_root(reference)) is None:
            return self._elsewhere(reference), None
        if reference.is_own and address:
            self._branch_of.setdefault(root, "" if revision in _DEFAULT_BRANCHES else revision)
        if reference.is_own or self._is_checked_out(root, revision):
            return self._as_typed(root), None
        return self._as_typed(root), NotRenderedError(
            f"it follows the revision {revision}, and the files that are checked out were rendered instead",
            answer=f"Check it out, and pass --source {shown_address(address)}@{revision}=FOLDER.",
        )

    def is_own(self, folder: Path) -> bool:
        """Tell whether a resolved folder is in the repository of the input."""
        mapped = (each.resolve() for each in self._settings.local_sources.values())
        roots = (*self._claimed, *(each for each in mapped if each in self._roots))
        return any(folder.is_relative_to(each) for each in roots)

    def _elsewhere(self, reference: Reference) -> Path:
        if not reference.address:
            raise NotRenderedError(
                "the input lacks its source", answer="Add the file that defines the source to the paths."
            )
        return repository_at(reference.address, reference.revision, self._settings, reference.where)

    def _own_root(self, reference: Reference) -> Path | None:
        key = address_key(reference.address)
        if key in self._root_of:
            return self._root_of[key]
        paths = [each for each in reference.paths if os.path.normpath(each).strip("/.")]
        holding = [root for root in self._roots if any(_exists(root, each) for each in paths)]
        # Once the top of the repository is known, a path that is missing there is not sought further down.
        holding = [each for each in holding if each in self._claimed or not self._overlaps_a_claimed(each)]
        root = next((each for each in self._roots if _name_in(key) in map(_name_in, _remotes_of(each))), None)
        if root is None and reference.is_own:
            root = next(iter(holding or self._likely_roots()), None)
        elif root is None and not key:
            root = next(iter(holding), None)
        elif root is None:
            # A repository with a remote of another name is another repository, whatever paths it has.
            cloned = [each for each in self._named if each.is_dir() and _remotes_of(each)]
            possible = (each for each in holding or self._roots if not _remotes_of(each))
            free = [each for each in possible if not any(map(each.is_relative_to, cloned))]
            namesakes = [each for each in free if each.name.lower() == _name_in(key)]
            known = [it for other, it in self._root_of.items() if _name_in(other) == _name_in(key)]
            unclaimed = [each for each in free if each in holding and each not in self._claimed]
            if root := next(iter((*known, *namesakes, *unclaimed)), None):
                self.notes.append(
                    f"The repository {shown_address(reference.address)} was taken to be the folder "
                    f"{self._as_typed(root)}, since git names no remote for that."
                )
        if root and root not in self._claimed:
            self._claimed.append(root)
        if root and key:
            self._root_of[key] = root
        return root

    def _overlaps_a_claimed(self, root: Path) -> bool:
        return any(root.is_relative_to(each) or each.is_relative_to(root) for each in self._claimed)

    def _likely_roots(self) -> list[Path]:
        """Return the roots for a path such as "./", which exists in all of them and so does not tell."""
        return [*self._claimed, *(each for each in self._roots if each in self._named), *self._roots]

    def _is_checked_out(self, root: Path, revision: str) -> bool:
        """Tell whether the checked-out files are a revision, or will be once they are merged into it."""
        branch = revision.removeprefix("refs/heads/")
        if branch in _DEFAULT_BRANCHES:
            return self._branch_of.setdefault(root, "") == ""
        names = [] if revision.startswith("-") else [revision, f"origin/{branch}"]
        if not _TAG_OR_COMMIT.fullmatch(branch) and self._branch_of.setdefault(root, branch) == branch:
            return any(ask_git(root, "merge-base", "--is-ancestor", it, "HEAD") is not None for it in names)
        commits = (ask_git(root, "rev-parse", "HEAD", f"{each}^{{commit}}") for each in names)
        return any(each and len(set(each.split())) == 1 for each in commits)

    def _possible_roots(self, folder: Path) -> list[Path]:
        """Return the folders that may be the top of the repository that `folder` is in.

        They reach up to git's top folder, or without git to the working directory or a named folder.
        """
        above = [folder, *folder.parents]
        top = next((each for each in above if (each / ".git").exists()), None)
        bounds = [top] if top else [each for each in above[:-1] if each in (*self._named, Path.cwd())]
        return above[: above.index(bounds[-1]) + 1] if bounds else [folder]

    def _as_typed(self, root: Path) -> Path:
        return root if not root.is_relative_to(Path.cwd()) else root.relative_to(Path.cwd())


def inside(
    checkout: Path, path: str, where: Source, *, exists: bool = True, below: Path | None = None
) -> Path:
    """Return a path of the checkout, and refuse one that leaves it by `..` or by a symbolic link.

    The path starts at `below`, or at the checkout's top if it begins with a slash.
    """
    start = checkout if below is None or path.startswith("/") else below
    try:
        joined = Path(os.path.normpath(start / path.lstrip("/")))
        is_inside = joined.resolve().is_relative_to(checkout.resolve())
        is_there = joined.exists()
    except (OSError, ValueError, RuntimeError):
        raise NotRenderedError(f"its path {path[:200]!r} cannot be read") from None
    if not is_inside:
        raise RepositoryError(f"the path {path} leaves the repository", where)
    if exists and not is_there:
        raise NotRenderedError(
            f"its path {path} does not exist", answer="Correct the path, or add the files."
        )
    return joined


def _exists(root: Path, path: str) -> bool:
    return os.path.lexists(root / path.lstrip("/"))


def _name_in(key: str) -> str:
    return key.rpartition("/")[2]


@cache
def _remotes_of(folder: Path) -> tuple[str, ...]:
    """Return the keys of the addresses from which a folder was cloned. A key holds no credentials."""
    lines = (
        ask_git(folder, "config", "--get-regexp", r"^remote\..*\.url$") if (folder / ".git").exists() else ""
    )
    addresses = (each.partition(" ")[2] for each in (lines or "").splitlines())
    return tuple(address_key(each) for each in addresses if _ON_A_SERVER.match(each))
