"""Says what a search of folders leaves out: what --exclude matches, what git ignores, and our own results.

A path that the user names is always read, and so is a file that git tracks.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kube_rehearsal.files.output_folder import CHECKSUMS, LOCK_FILE, Checksums
from kube_rehearsal.inputs.sources.git import ask_git, git_top
from kube_rehearsal.inputs.sources.snapshot_file import KIND
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.wording import listing

_HEAD_BYTES = 64 * 1024
# An ignored folder may be node_modules, so only this many of its files are checked for being a dump.
_MOST_CHECKED = 2000
_DATA_SUFFIXES = (".yaml", ".yml", ".json")
_ARCHIVE_SUFFIXES = (".tgz", ".gz", ".tar")
# A folder of results has these beside the files that its checksums list.
_RESULTS = ("snapshot.json", "previous-result.json", "allure-results", "fixes", "fixed")
_DEFINITION = re.compile(
    rf"""(?m)(^|[{{,"])kind"?: *["']?(ClusterDefinition|Node|{KIND})\b|"terraform_version":"""
    r"""|(^|")apiVersion"?: *["']?eksctl\.io/|^format: *1\b"""
)
_LIST = re.compile(r'(?m)(^|")items"?:')
_DUMPED = re.compile(r'\b((uid|resourceVersion)"?: *"?\w|kind"?: *"?Node(List)?\b)')


def head_of(file: Path) -> str:
    """Return the beginning of a file, well enough decoded to search it for ASCII words."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return stream.read(_HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    return ""


def describes_a_cluster(file: Path) -> bool:
    """Return whether a file begins like a dump, a snapshot or a definition of node groups."""
    head = head_of(file)
    return bool(_DEFINITION.search(head) or (_LIST.search(head) and _DUMPED.search(head)))


class Exclusions:
    def __init__(self, named: Sequence[Path], patterns: Sequence[Path]) -> None:
        self._named = {each.resolve(): each for each in named}
        self._matches = {pattern: {_place(each) for each in _expand(pattern)} for pattern in patterns}
        self._excluded = {path for each in self._matches.values() for path in each}
        self._tops: dict[Path, Path | None] = {}
        self._ignored_by_top: dict[Path, set[Path]] = {}
        self._is_wholly_ignored: dict[Path, bool] = {}
        self._checksums: dict[Path, Checksums | None] = {}
        self._passed_as_excluded: dict[Path, None] = {}
        self._passed_as_ignored: dict[Path, None] = {}

    def is_left_out(self, path: Path) -> bool:
        return self._is_excluded(path) or self._is_a_result(path) or self._is_ignored(path)

    def passes_over(self, path: Path) -> bool:
        """Return whether a file or folder that was found is left out, and if so keep it for the notes."""
        if self._is_excluded(path):
            self._passed_as_excluded[path] = None
        elif self._is_a_result(path):
            pass
        elif self._is_ignored(path):
            self._passed_as_ignored[path] = None
        else:
            return False
        return True

    def notes(self) -> Iterator[str]:
        if excluded := self._passed_as_excluded:
            yield f"Left out {listing(map(str, excluded))}, as --exclude asks."
        for pattern, matches in self._matches.items():
            if named := [str(typed) for whole, typed in self._named.items() if whole in matches]:
                yield f"Read {listing(named)} although --exclude {pattern} matches: a named path wins."
            elif not any(map(self._is_near_the_input, matches)):
                yield f"--exclude {pattern} matches nothing in the input."
        ignored = [each for each in self._passed_as_ignored if not self._holds_only_results(each)]
        dumps = [str(file) for each in ignored for file in self._dumps_in(each)]
        if dumps:
            yield (
                f"Passed over {listing(dumps)}, which git ignores and which may describe the cluster; "
                "such a file is read only if it is named."
            )
        if others := [str(each) for each in ignored if str(each) not in dumps]:
            yield f"Passed over {listing(others, most=4)}, which git ignores."

    def _up_to_named(self, place: Path) -> Iterator[Path]:
        """Yield a path and the folders above it, as far as they lie below one that the user named."""
        for each in (place, *place.parents):
            if each in self._named:
                return
            yield each

    def _is_excluded(self, path: Path) -> bool:
        if not self._excluded or path.resolve() in self._named:
            return False
        places = (_place(path), path.resolve())
        return any(each in self._excluded for place in places for each in self._up_to_named(place))

    def _is_a_result(self, path: Path) -> bool:
        """Return whether a rehearsal wrote this. The user's files in a folder of results are still read."""
        place = _place(path)
        for folder in self._up_to_named(place.parent):
            if checksums := self._checksums_of(folder):
                parts = place.relative_to(folder).parts
                # Each cluster of a fleet has a folder of results in clusters/.
                name = parts[2] if parts[0] == "clusters" and parts[2:] else parts[0]
                if name in _RESULTS or checksums.lists(place):
                    return place not in self._named
        return False

    def _checksums_of(self, folder: Path) -> Checksums | None:
        if folder not in self._checksums:
            is_ours = any(os.path.lexists(folder / each) for each in (CHECKSUMS, LOCK_FILE))
            self._checksums[folder] = Checksums(folder / CHECKSUMS) if is_ours else None
        return self._checksums[folder]

    def _is_ignored(self, path: Path) -> bool:
        place = _place(path)
        if not any(each in self._ignored_in(each.parent) for each in self._up_to_named(place)):
            return False
        named = next((each for each in place.parents if each in self._named), None)
        return not (named and self._is_named_to_be_read(named))

    def _is_named_to_be_read(self, folder: Path) -> bool:
        """Return whether git ignores a named folder, or all the inputs in it. It is then read in full."""
        if folder not in self._is_wholly_ignored:
            kept = ask_git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard") or ""
            has_inputs = any(each.lower().endswith((*_DATA_SUFFIXES, ".tf")) for each in kept.split("\0"))
            is_ignored = ask_git(folder.parent, "check-ignore", "--no-index", "--", f"./{folder.name}")
            is_top = self._top_of(folder) == folder
            self._is_wholly_ignored[folder] = not has_inputs or (bool(is_ignored) and not is_top)
        return self._is_wholly_ignored[folder]

    def _ignored_in(self, folder: Path) -> set[Path]:
        """Return what git ignores in the repository that holds a folder. Tracked files are not among it."""
        if (top := self._top_of(folder)) is None:
            return set()
        if top not in self._ignored_by_top:
            names = ask_git(
                top, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
            )
            self._ignored_by_top[top] = {top / each for each in (names or "").split("\0") if each}
        return self._ignored_by_top[top]

    def _top_of(self, folder: Path) -> Path | None:
        if folder not in self._tops:
            self._tops[folder] = git_top(folder)
        return self._tops[folder]

    def _is_near_the_input(self, match: Path) -> bool:
        """Return whether a path is in a named folder, or in its repository, where an Application may lead."""
        return any(match.is_relative_to(self._top_of(each) or each) for each in self._named)

    def _holds_only_results(self, path: Path) -> bool:
        """Return whether an ignored folder holds no input, so that results add no note to the next run."""
        return path.is_dir() and not any(True for _ in self._inputs_in(path))

    def _inputs_in(self, path: Path) -> Iterator[Path]:
        if not path.is_dir():
            yield path
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(each for each in folders if not each.startswith("."))
            for name in sorted(names):
                is_input = name.lower().endswith((*_DATA_SUFFIXES, *_ARCHIVE_SUFFIXES, ".tf"))
                if is_input and not self._is_a_result(Path(folder, name)):
                    yield Path(folder, name)

    def _dumps_in(self, path: Path) -> Iterator[Path]:
        for file in islice(self._inputs_in(path), _MOST_CHECKED):
            is_archive = file.name.lower().endswith(_ARCHIVE_SUFFIXES)
            if (is_archive or describes_a_cluster(file)) and file.resolve() not in self._named:
                yield file


def _place(path: Path) -> Path:
    """Return the absolute path, in which a symbolic link at the end stands for itself."""
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def _expand(pattern: Path) -> list[Path]:
    """Return what a path or a glob matches. A name that exists is taken as it is, even with a [ in it."""
    folder = next(each for each in (pattern, *pattern.parents) if os.path.lexists(each))
    try:
        return [pattern] if folder == pattern else list(folder.glob(str(pattern.relative_to(folder))))
    except ValueError:
        raise InputError(
            f"--exclude {pattern}: ** must stand alone between slashes, as in **/*.yaml"
        ) from None
