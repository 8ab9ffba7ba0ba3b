"""Chooses the base image for a Kubernetes version, and pulls it if Docker lacks it.

Most patch releases have no official image, so the nearest patch of the same minor version may have to serve.
No tag is guessed: it is one that Docker or the registry has listed.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from kube_rehearsal.engines.kind.host.docker import DockerError, docker
from kube_rehearsal.engines.kind.images.registry import (
    OFFICIAL_BASE,
    published_releases,
    pull,
    releases_among,
)
from kube_rehearsal.model.errors import EngineError, InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing

BUILT_BASE = "kube-rehearsal/base"


@dataclass(frozen=True)
class Base:
    version: Version
    name: str
    # If this is another patch than the one that was asked for, this says why.
    reason: str = ""


def nearest_patch(wanted: Version, candidates: Iterable[Version]) -> Version | None:
    """Returns the nearest patch of the same minor version, and the newer of two that are equally near.

    For a version without a patch, that is the newest.
    """
    patches = sorted((each.patch or 0 for each in candidates if each.minor == wanted.minor), reverse=True)
    if not patches:
        return None
    target = patches[0] if wanted.patch is None else wanted.patch
    return Version(wanted.minor, min(patches, key=lambda patch: abs(patch - target)))


def base_for(wanted: Version, progress: Progress, *, any_at_hand: bool = False) -> Base:
    """Returns the base image for a version, which Docker then has.

    The registry is not asked if Docker has that version, or with `any_at_hand` another patch of it.
    """
    built, pulled = _held(BUILT_BASE), _held(OFFICIAL_BASE)
    for names in (built, pulled):
        if version := nearest_patch(wanted, filter(wanted.covers, names)):
            return Base(version, names[version])
    held = pulled | built
    at_hand = nearest_patch(wanted, held)
    if at_hand and any_at_hand:
        return Base(at_hand, held[at_hand], "that image was at hand")
    by_hand = f"To do without a registry, run: rehearse image build {wanted}"
    try:
        published = published_releases(progress)
        version = nearest_patch(wanted, [*held, *published])
        if version and version not in held:
            pull(f"{OFFICIAL_BASE}:v{version}", progress)
    except EngineError as error:
        if not at_hand:
            raise EngineError(f"Docker has no node image of {wanted}, and {error}\n{by_hand}") from error
        progress.say(f"No node image of {wanted} was pulled: {error}")
        failed = "could not be pulled" if isinstance(error, DockerError) else "could not be looked for"
        return Base(at_hand, held[at_hand], f"a nearer image {failed} in the registry")
    if version is None:
        minors = [f"1.{each}" for each in sorted({each.minor for each in published}, reverse=True)]
        others = f"only of {listing(minors, most=12)}" if minors else "nor of any other version"
        raise InputError(f"{OFFICIAL_BASE} has no image of {wanted.any_patch()}, {others}. {by_hand}")
    reason = "" if wanted.covers(version) else "that is the nearest patch that has a node image"
    return Base(version, held.get(version, f"{OFFICIAL_BASE}:v{version}"), reason)


def _held(repository: str) -> dict[Version, str]:
    tags = docker("images", "--format={{.Tag}}", repository).split()
    return {version: f"{repository}:v{version}" for version in releases_among(tags)}
