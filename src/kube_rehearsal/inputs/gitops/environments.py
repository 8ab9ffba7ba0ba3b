"""Tells the clusters and environments of a repository apart by its folders, and applies --environment.

Applications that name several destinations are told apart in destinations.py.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from kube_rehearsal.inputs.gitops.candidates import Candidate
from kube_rehearsal.inputs.gitops.deployers import Identity
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.wording import listing

# A folder is an environment if it is in one of the first, or has one of the second names.
_HOLDS_ENVIRONMENTS = re.compile(r"clusters|environments|envs?|overlays")
_USUAL_NAMES = re.compile(r"(pre|non)?prod|staging|dev|qa|uat|sandbox")
_SPELLINGS = {"production": "prod", "prd": "prod", "stage": "staging", "stg": "staging", "development": "dev"}
_SHARED = re.compile(r"_.*|all|bases?|common|components|global|shared")


def flux_folder(candidate: Candidate) -> Path | None:
    """Return the folder that Flux was bootstrapped with, if it is in one. Flux applies all of that folder."""
    folders = candidate.folders_from_top if candidate.may_be_flux else []
    bootstrapped = (each for each in folders if any((each / "flux-system").glob("gotk-*.yaml")))
    by_name = (each for each in folders if each.parent.name == "clusters" and _is_environment(each))
    return next(bootstrapped, next(by_name, None))


def environment_folder(candidate: Candidate) -> Path | None:
    return flux_folder(candidate) or next(filter(_is_environment, candidate.folders_from_top[1:]), None)


def by_environment_folder(candidates: Iterable[Candidate]) -> dict[Path | None, list[Candidate]]:
    groups = defaultdict(list)
    for each in candidates:
        groups[environment_folder(each)].append(each)
    return groups


def environments_of(starts: Sequence[Candidate]) -> dict[str, list[Candidate]]:
    """Group the starts by the name of their cluster or environment. Those that belong to all are left out."""
    groups = by_environment_folder(starts)
    common = [each for each in groups.pop(None, []) if each.top]
    by_identity: dict[Identity, list[Candidate]] = defaultdict(list)
    for candidate in common:
        for identity in candidate.deployers:
            by_identity[identity].append(candidate)
    # One cluster cannot have two different objects of the same name.
    for identity, same in by_identity.items():
        if any(each.deployers[identity].value != same[0].deployers[identity].value for each in same):
            is_by_folder = len({each.folder for each in same}) == len(same)
            for place in (each.folder if is_by_folder else each.path for each in same):
                groups[place] = [each for each in common if place in (each.folder, each.path)]
    names = {place: place.name if place.is_dir() else place.stem for place in groups if place}
    named: dict[str, list[Candidate]] = defaultdict(list)
    for place, name in names.items():
        # apps/prod and infra/prod are one environment, but Flux's eu/prod and us/prod are two clusters.
        is_twice = list(names.values()).count(name) > 1 and any(map(flux_folder, groups[place]))
        named[f"{place.parent.name}/{name}" if is_twice else name] += groups[place]
    return named


def choose(names: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """Return the environments that --environment names, or the only one."""
    names = sorted(names)
    chosen = [each for each in names if is_wanted(each, wanted)]
    if not chosen and len(set(map(_usual_spelling, names))) > 1:
        listed = listing(names, most=50)
        raise InputError(
            f"the repository has the clusters or environments {listed}; name one with --environment, "
            "or several if they share a cluster"
        )
    return chosen or names


def is_wanted(name: str, wanted: Sequence[str]) -> bool:
    return _usual_spelling(name) in map(_usual_spelling, wanted)


def has_usual_name(name: str) -> bool:
    return bool(_USUAL_NAMES.fullmatch(_usual_spelling(name)))


def undecided(groups: Mapping[str, Sequence[Candidate]], chosen: Sequence[str]) -> list[str]:
    """Return the environments that were not chosen, and that nothing shows to exclude the chosen ones.

    db/overlays/aws may well run beside web/overlays/prod, which web/overlays/eu does not.
    """

    def holders(name: str) -> set[Path | None]:
        return {folder and folder.parent for folder in map(environment_folder, groups[name])}

    taken = {each for name in chosen for each in holders(name)}
    return [
        name
        for name, starts in groups.items()
        if taken.isdisjoint(holders(name))
        and None not in holders(name)
        and not has_usual_name(name)
        and not any(map(flux_folder, starts))
    ]


def environment_folders(paths: Iterable[Path], named: Sequence[Path]) -> set[Path]:
    """Return the folders of environments that these paths are in, below the folders that the user named."""
    tops = [each.resolve() for each in named]
    folders = {each for path in paths for each in (path, *path.parents)}
    below = (each for each in folders if any(each.parent.is_relative_to(top) for top in tops))
    return {each for each in below if _is_environment(each) and each.is_dir()}


def beside_the_wanted(folders: set[Path], wanted: Sequence[str]) -> set[Path]:
    """Return the folders of the other environments beside a wanted one, such as envs/dev beside envs/prod."""
    own = {each for each in folders if is_wanted(each.name, wanted)}
    return {each for each in folders - own if each.parent in {it.parent for it in own}}


def with_environments(error: InputError, folders: set[Path]) -> InputError:
    """Point to --environment in an error about several environments, as when each defines a cluster."""
    named = {each.parent for each in folders if f"{each.parent.name}/{each.name}" in str(error)}
    names = sorted({each.name for each in folders if each.parent in named})
    if sum(f"/{each}" in str(error) for each in names) < 2:
        return error
    return InputError(f"{error.cause}. --environment takes one of {listing(names, most=50)}", error.source)


def _usual_spelling(name: str) -> str:
    return _SPELLINGS.get(name, name)


def _is_environment(folder: Path) -> bool:
    is_held = _HOLDS_ENVIRONMENTS.fullmatch(folder.parent.name) and not _SHARED.fullmatch(folder.name)
    return bool(is_held) or has_usual_name(folder.name)
