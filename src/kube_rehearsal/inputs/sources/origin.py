"""Finds out where the input came from: its git commit, and when a snapshot was taken.

git is asked only for a commit's id and for names of files. Remotes are never read, as their URLs may hold
credentials.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from kube_rehearsal.files.output_folder import CHECKSUMS
from kube_rehearsal.files.recognition import when_taken
from kube_rehearsal.inputs.sources.files import INPUT_SUFFIXES, STANDARD_INPUT, WRITTEN_LIST
from kube_rehearsal.inputs.sources.git import ask_git
from kube_rehearsal.model.plan_facts import Commit, Origin
from kube_rehearsal.model.wording import printable

_USER_IN_A_URL = re.compile(r"(?<=://)[^/]*@")


def origin_of(paths: Sequence[Path], *, context: str = "", snapshot: Path | None = None) -> Origin:
    """Describe the input in `paths`. `snapshot` was just taken of `context`, and so is in no commit."""
    names = {each: "standard input" if each == STANDARD_INPUT else _shown(each) for each in paths}
    # A pipe must not be opened here, as it can be read only once.
    real = [it.resolve() for it in paths if it != STANDARD_INPUT and (it.is_file() or it.is_dir())]
    by_repository: dict[Path, list[Path]] = defaultdict(list)
    for path in real:
        if top := ask_git(path if path.is_dir() else path.parent, "rev-parse", "--show-toplevel"):
            by_repository[Path(top.removesuffix("\n"))].append(path)
    files = [*filter(None, [snapshot]), *(file for path in real for file in _files_in(path))]
    taken = (when_taken(each) for each in files if each.suffix == ".json" or each in real)
    commits = {top: commit for top, own in by_repository.items() if (commit := _commit(top, own))}
    covered = {path for top in commits for path in by_repository[top]}
    return Origin(
        version("kube-rehearsal"),
        _USER_IN_A_URL.sub("", context),
        tuple(names.values()),
        tuple(commits.values()),
        min(filter(None, taken), default=None),
        tuple(name for path, name in names.items() if path.resolve() not in covered),
    )


def _shown(path: Path) -> str:
    """Return the path as the user would name it, but without the folders of this machine."""
    whole = path.resolve()
    is_below = whole.is_relative_to(Path.cwd()) and whole != Path.cwd()
    return printable(whole.relative_to(Path.cwd()).as_posix() if is_below else whole.name)


def _files_in(path: Path) -> Iterator[Path]:
    """Yield the file, or the files in a folder that may be read. Folders of results are left out."""
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        if Path(folder) != path and not {CHECKSUMS, WRITTEN_LIST, "previous-result.json"}.isdisjoint(names):
            folders.clear()
            continue
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        files = (Path(folder, each) for each in sorted(names) if each.lower().endswith(INPUT_SUFFIXES))
        yield from filter(Path.is_file, files)


def _commit(top: Path, paths: Sequence[Path]) -> Commit | None:
    head = ask_git(top, "rev-parse", "--verify", "HEAD")
    tracked = ask_git(top, "ls-files", "-z", "--recurse-submodules")
    changed = ask_git(top, "diff", "--name-only", "--no-renames", "--no-ext-diff", "-z", "HEAD", "--")
    if head is None or tracked is None or changed is None:
        return None
    edited = set(changed.split("\0")) - {""}
    same = set(tracked.split("\0")) - edited
    own = {
        it.relative_to(top).as_posix() for path in paths for it in _files_in(path) if it.is_relative_to(top)
    }
    # A folder also differs by the files that were deleted from it.
    inputs = (each for each in edited if each.lower().endswith(INPUT_SUFFIXES))
    own.update(each for each in inputs if any((top / each).is_relative_to(path) for path in paths))
    return Commit(head.strip(), tuple(map(printable, sorted(own - same))), bool(edited - own))
