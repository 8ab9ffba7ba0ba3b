"""Keeps a scratch copy of the inputs, in which changes to files are tried. The user's files are only read.

Each file has its absolute path below the scratch folder, so relative references keep working. What is not
copied is a symbolic link to the original.
"""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kube_rehearsal.fixes.diff.file_changes import old_content
from kube_rehearsal.fixes.diff.repository import FETCHED
from kube_rehearsal.inputs.sources.files import INPUT_SUFFIXES
from kube_rehearsal.inputs.sources.git import git_top
from kube_rehearsal.inputs.values.supplied import Supplied

# A larger file is linked to, unless it may be rendered.
_LARGEST_COPY = 1024**2


class ScratchCopy:
    def __init__(self, folder: Path, root: Path, copied: Iterable[Path]) -> None:
        """Copy the files and folders of `copied` that lie in the repository at `root`."""
        self._folder, self._root = folder.resolve(), root
        self._written: set[Path] = set()
        self._open(Path(root.anchor), root)
        for path in (each.resolve() for each in copied):
            if path.is_relative_to(root):
                self._open(root, path.parent if path != root else root)
                self._copy(path)
        here = Path.cwd()
        if git_top(root) is None and root.is_relative_to(here) and here != here.parent:
            # Without git, the search for a repository's top ends at the working folder. So it must here.
            (self._place(here) / ".git").mkdir(exist_ok=True)

    def path_of(self, path: Path) -> Path:
        whole = path.resolve()
        return self._place(whole) if whole.is_relative_to(self._root) else path

    def supplied(self, supplied: Supplied) -> Supplied:
        """Return the same options for the copy."""
        excluded = (self._place(each.parent.resolve() / each.name) for each in supplied.excluded)
        return replace(
            supplied,
            variable_files=tuple(map(self.path_of, supplied.variable_files)),
            helm_values=tuple(map(self.path_of, supplied.helm_values)),
            excluded=(*excluded, *supplied.excluded),
            local_sources={address: self.path_of(each) for address, each in supplied.local_sources.items()},
        )

    def put(self, contents: Mapping[Path, bytes]) -> None:
        """Give these files this content, and all others that of their originals."""
        for file in self._written | contents.keys():
            self._open(self._root, file.parent)
            # It may be a link to the original, which must not be written through.
            (place := self._place(file)).unlink(missing_ok=True)
            if (data := contents[file] if file in contents else old_content(file)) is not None:
                place.write_bytes(data)
        self._written = set(contents)

    def _place(self, path: Path) -> Path:
        return self._folder.joinpath(*path.parts[1:])

    def _open(self, top: Path, folder: Path) -> None:
        """Make real folders of those from `top` down to `folder`, each with links to what it holds."""
        for each in reversed([it for it in (folder, *folder.parents) if it.is_relative_to(top)]):
            place = self._place(each)
            if place.is_symlink():
                place.unlink()
            elif place.is_dir() and any(place.iterdir()):
                continue
            place.mkdir(exist_ok=True)
            with suppress(PermissionError, FileNotFoundError):
                for entry in each.iterdir():
                    (place / entry.name).symlink_to(self._target_of(entry))

    def _target_of(self, entry: Path) -> Path:
        """Return what the link for an entry points to. The user's own links lead to the copy."""
        is_inner = entry.is_symlink() and Path(os.path.realpath(entry)).is_relative_to(self._root)
        return self._place(Path(os.path.realpath(entry))) if is_inner else entry

    def _copy(self, path: Path) -> None:
        if path.is_symlink() or path.name in FETCHED or path == self._folder:
            return
        with suppress(PermissionError, FileNotFoundError):
            if path.is_dir():
                self._open(path, path)
                for each in path.iterdir():
                    self._copy(each)
            elif (
                path.is_file()
                and os.access(path, os.R_OK)
                and (path.stat().st_size <= _LARGEST_COPY or path.name.endswith((*INPUT_SUFFIXES, ".tgz")))
            ):
                self._place(path).unlink(missing_ok=True)
                shutil.copyfile(path, self._place(path))
