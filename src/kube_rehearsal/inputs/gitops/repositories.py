"""Decides which folder a git address stands for, and keeps paths inside that folder.

The repository that holds the input is rendered as it is checked out, since that is the change to rehearse.
Its address is one of git's remotes. Where there is no remote, it is the first address whose paths exist.
"""

import os
import re
from collections.abc import Collection, Sequence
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
_REVISION = re.compile(r"[^\x00-\x1f:]{0,255}")
_SUBMODULE = re.compile(r"(?m)^[ \t]*path[ \t]*=[ \t]*(.*\S)")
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

    def __init__(
        self,
        starts: Sequence[Path],
        named: Sequence[Path],
        settings: RenderSettings,
        addresses: Collection[str] = (),
    ) -> None:
        self._settings = settings
        # The keys of the addresses that deployers are known to use.
        self.addresses = set(addresses)
        self._named = [each.resolve() for each in named]
        folders = {each.resolve() if each.is_dir() else each.resolve().parent for each in starts}
        possible = {root for each in folders for root in self._possible_roots(each)}
        # The outermost comes first: clusters/prod/apps must not be taken for the path ./apps.
        self._roots = sorted(possible, key=lambda each: (len(each.parts), each))
        self._root_of: dict[str, Path] = {}
        self._claimed: list[Path] = []
        # The branch that each checkout stands for. The default branch is "".
        self._branch_of: dict[Path, str] = {}
        self._ask_git = cache(ask_git)
        self.notes: list[str] = []

    def checkout(self, reference: Reference) -> tuple[Path, NotRenderedError | None]:
        """Return the repository's folder, and a doubt if it may hold another revision than the one wanted."""
        address, revision = reference.address, reference.revision
        if not _REVISION.fullmatch(revision):
            raise NotRenderedError("its revision is no branch, tag or commit", answer="Correct it.")
        self.addresses.add(address_key(address))
        for path in reference.paths:
            inside(Path("/repository"), path, reference.where, exists=False)
        if address and (folder := mapped_folder(address, revision, self._settings)):
            return folder, None
        if (root := self._own_root(reference)) is None:
            return self._elsewhere(reference), None
        # Flux's own source decides which branch the checkout stands for, unless git knows better.
        if reference.is_own and not _TAG_OR_COMMIT.fullmatch(revision) and not self._known_as(root, revision):
            if address:
                self._branch_of.setdefault(root, _branch_in(revision))
            return self._as_typed(root), None
        if self._is_checked_out(root, revision):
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
        root = self._cloned_from(reference.address)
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

    def _cloned_from(self, address: str) -> Path | None:
        """Return the root that has this address as a remote, or else the root of a fork of it."""
        key = address_key(address)
        for root in self._roots:
            # A host may go by an alias, and a port differs between SSH and HTTPS.
            remotes = set(map(_without_host, _remotes_of(root)))
            if _without_host(key) in remotes:
                return root
            # If deployers use the remote itself, another owner's namesake is another repository.
            is_used = not remotes.isdisjoint(map(_without_host, self.addresses))
            if not is_used and _name_in(key) in map(_name_in, remotes):
                self.notes.append(
                    f"The repository {shown_address(address)} was taken to be the folder "
                    f"{self._as_typed(root)}, since that is a clone of one with the same name."
                )
                return root
        return None

    def _overlaps_a_claimed(self, root: Path) -> bool:
        return any(root.is_relative_to(each) or each.is_relative_to(root) for each in self._claimed)

    def _likely_roots(self) -> list[Path]:
        """Return the roots for a path such as "./", which exists in all of them and so does not tell."""
        return [*self._claimed, *(each for each in self._roots if each in self._named), *self._roots]

    def _is_checked_out(self, root: Path, revision: str) -> bool:
        """Tell whether the checked-out files are a revision, or will be once they are merged into it."""
        branch, names = _branch_in(revision), self._known_as(root, revision)
        if not branch:
            return self._branch_of.setdefault(root, "") == ""
        head = self._ask_git(root, "rev-parse", "HEAD")
        is_head = any(self._commit(root, each) == head for each in names)
        if _TAG_OR_COMMIT.fullmatch(branch):
            return is_head
        # A branch that the default branch has gone past, as a release branch is, is not what a change is for.
        defaults = [it for each in ("main", "master") for it in self._refs(root, each)]
        later = [each for each in defaults if self._leads_to(root, each, "HEAD")]
        is_base = any(
            self._leads_to(root, each, "HEAD") and all(self._leads_to(root, it, each) for it in later)
            for each in names
        )
        if is_head and any(self._commit(root, each) == head for each in defaults):
            return True
        return (is_base and self._branch_of.setdefault(root, branch) == branch) or is_head

    def _known_as(self, root: Path, revision: str) -> list[str]:
        """Return the names under which git knows a revision other than the default branch."""
        branch = _branch_in(revision)
        return self._refs(root, branch) if branch and not branch.startswith("-") else []

    def _refs(self, root: Path, name: str) -> list[str]:
        return [each for each in (name, f"origin/{name}") if self._commit(root, each)]

    def _commit(self, root: Path, name: str) -> str | None:
        return self._ask_git(root, "rev-parse", "--verify", f"{name}^{{commit}}")

    def _leads_to(self, root: Path, earlier: str, later: str) -> bool:
        return self._ask_git(root, "merge-base", "--is-ancestor", earlier, later) is not None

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


def split_chart_address(address: str) -> tuple[str, str]:
    """Split the address of a chart in a registry into the part that holds the chart, and its name."""
    holder, _, name = address.partition("?")[0].rstrip("/").rpartition("/")
    # Without a path, the login would be taken for the name.
    if not holder or holder.endswith("/") or "@" in name:
        raise NotRenderedError(f"the address {shown_address(address)} names no chart", answer="Correct it.")
    return holder, name


def empty_submodules(checkout: Path, folder: Path) -> list[Path]:
    """Return the git submodules at or below a folder that are not checked out."""
    file = checkout / ".gitmodules"
    paths = _SUBMODULE.findall(file.read_text(errors="replace")) if file.is_file() else ()
    below = (each for path in paths if (each := checkout / path).is_relative_to(folder))
    return [each for each in below if not any(each.glob("*"))]


def _exists(root: Path, path: str) -> bool:
    return os.path.lexists(root / path.lstrip("/"))


def _branch_in(revision: str) -> str:
    """Return a revision without refs/heads/, or "" for the default branch."""
    branch = revision.removeprefix("refs/heads/")
    return "" if branch in _DEFAULT_BRANCHES else branch


def _without_host(key: str) -> str:
    return key.partition("/")[2]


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
