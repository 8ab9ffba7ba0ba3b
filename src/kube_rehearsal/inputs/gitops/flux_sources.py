"""Resolves what Flux's objects refer to: a source, and the folder that a path in it stands for."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from kube_rehearsal.documents.document import Document, read_text
from kube_rehearsal.documents.schema import Required, Shape, check_shape, drop_nulls, text
from kube_rehearsal.inputs.gitops.deployers import Plan, identity_of
from kube_rehearsal.inputs.gitops.known_objects import (
    Key,
    KnownObjects,
)
from kube_rehearsal.inputs.gitops.repositories import Reference, Repositories, inside
from kube_rehearsal.inputs.sources.rendering.remote import mapped_folder, shown_address
from kube_rehearsal.inputs.sources.rendering.source_types import (
    NotRenderedError,
    RenderSettings,
)
from kube_rehearsal.model.objects import dig, listed

# `flux bootstrap` gives this name to the source of the repository that it is run on.
_OWN_SOURCE = "flux-system"
_COPIED = re.compile(r"@([^/]+)([^*]*)/\*\*")

REFERENCE: Shape = {"kind": Required(text), "name": Required(text), "namespace": text}
_SOURCE: Shape = {"url": text, "sources": [REFERENCE], "include": [{"toPath": text}]}


class FluxSources:
    """A method raises `NotSeenYetError` while `objects` lacks the source."""

    def __init__(self, objects: KnownObjects, repositories: Repositories, settings: RenderSettings) -> None:
        self._objects, self._repositories, self._settings = objects, repositories, settings

    def get(self, reference: Any, user: Document) -> Document:
        kind, namespace, name = key = key_of(reference, user)
        if (found := self._objects.get(key)) is None:
            raise NotRenderedError(
                f"the input lacks its source, the {kind} {namespace}/{name}",
                answer="Add that to the paths, or add what the release renders.",
            )
        if unknown := self._objects.unknown_variables.get(identity_of(found.value)):
            raise unknown_variables_error(unknown, f"the {kind} {name} needs")
        return _checked(found)

    def folder(self, user: Document, reference: Any, path: str, plan: Plan) -> tuple[Path, Path, Any]:
        """Return the checkout of a source, the file or folder at `path` in it, and the source's object."""
        kind, _, name = key = key_of(reference, user)
        is_own = name == _OWN_SOURCE
        # Flux's own source is often left out of a repository, and so is not waited for.
        found = self._objects.get(key) if key in self._objects or not is_own else None
        source = _checked(found).value if found else None
        if found and source and source["kind"] == "ArtifactGenerator":
            return self.folder(found, *_copied_from(source, name, path), plan)
        address = str(dig(source, "spec", "url") or dig(source, "spec", "bucketName") or "")
        revision = _revision(source)
        if kind != "GitRepository" and not (is_own or mapped_folder(address, revision, self._settings)):
            raise NotRenderedError(
                f"its files are in the {kind} {name}",
                answer=f"Pass --source {shown_address(address)}=FOLDER with those files." if address else "",
            )
        where = user.source(("spec", "path"))
        # The tag of an artifact that is built from this repository is no revision of git's.
        wanted = "" if is_own and kind != "GitRepository" else revision
        checkout, doubt = self._repositories.checkout(Reference(address, wanted, [path], where, is_own))
        plan.problems += filter(None, [doubt])
        plan.folders.add(folder := inside(checkout, path, where))
        plan.problems += _missing_inclusions(source, checkout, folder)
        return checkout, folder, source


def unknown_variables_error(names: set[str], subject: str) -> NotRenderedError:
    ordered = sorted(names)
    return NotRenderedError(
        f"{subject} the variable{'s' * (len(names) > 1)} {', '.join(ordered)}, which the input does not show",
        answer=f"Pass {' '.join(f'--var {each}=VALUE' for each in ordered)}.",
    )


def key_of(reference: Any, user: Document) -> Key:
    return reference["kind"], reference.get("namespace") or identity_of(user.value)[2], reference["name"]


def may_exist(reference: Any) -> NotRenderedError:
    name = f"{reference['kind']} {reference['name']}"
    return NotRenderedError(
        f"it was rendered without the {name}, which the input lacks and the cluster may have",
        answer=f"Add the {name} to the paths, with no data if the cluster has none.",
    )


def _revision(source: Any) -> str:
    stated = (dig(source, "spec", "ref", each) for each in ("commit", "name", "semver", "tag", "branch"))
    return next((str(each) for each in stated if each), "")


def _checked(source: Document) -> Document:
    drop_nulls(source)
    check_shape(source, {"spec": _SOURCE})
    return source


def _missing_inclusions(source: Any, checkout: Path, folder: Path) -> Iterator[NotRenderedError]:
    """Ask for the files that a GitRepository's `include` copies into a folder from other repositories."""
    for each in listed(source, "spec", "include"):
        name = dig(each, "repository", "name")
        target = Path(os.path.normpath(checkout / str(dig(each, "toPath") or name).lstrip("/")))
        if target.is_relative_to(folder) and not os.path.lexists(target):
            yield NotRenderedError(
                f"its source includes files of the GitRepository {name}", answer=f"Copy them to {target}."
            )


def _copied_from(generator: Any, artifact: str, path: str) -> tuple[Any, str]:
    """Return the source and the path from which an ArtifactGenerator copies a path of one of its artifacts.

    An artifact is followed only if it has whole folders of one source, and keeps their relative places.
    """
    own = (each for each in listed(generator, "spec", "artifacts") if dig(each, "name") == artifact)
    origins: set[tuple[str, str] | None] = set()
    for copy in (one for each in own for one in listed(each, "copy")):
        found = _COPIED.fullmatch(str(dig(copy, "from")))
        target = str(dig(copy, "to")).removeprefix("@artifact").rstrip("/")
        is_plain = found and len(copy) == 2 and found[2].endswith(target)
        origins.add((found[1], found[2].removesuffix(target)) if found and is_plain else None)
    for source in listed(generator, "spec", "sources"):
        for alias, folder in filter(None, origins) if len(origins) == 1 else ():
            if dig(source, "alias") == alias and dig(source, "kind") != "ExternalArtifact":
                return source, f".{folder}/{path}"
    name = generator["metadata"]["name"]
    raise NotRenderedError(
        f"its files are put together by the ArtifactGenerator {name}",
        answer="Add what it renders to the paths.",
    )


def ignored_in(checkout: Path, folder: Path, stated: Any) -> Callable[[Path], bool]:
    """Return a test for the files that the source's `ignore` and the .sourceignore files leave out."""
    rules = [(checkout, GitIgnoreSpec.from_lines(str(stated or "").splitlines()))]
    for file in dict.fromkeys(_sourceignore_files(checkout, folder)):
        rules.append((file.parent, GitIgnoreSpec.from_lines(read_text(file).splitlines())))
    return lambda path: (
        path.is_file()
        and any(path.is_relative_to(base) and rule.match_file(path.relative_to(base)) for base, rule in rules)
    )


def _sourceignore_files(checkout: Path, folder: Path) -> Iterator[Path]:
    above = (each / ".sourceignore" for each in folder.parents if each.is_relative_to(checkout))
    yield from filter(Path.is_file, (*above, *folder.rglob(".sourceignore")))
