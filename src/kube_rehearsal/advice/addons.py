"""Add-ons whose release is not for the target version, as far as the table knows."""

import re
from collections.abc import Iterator

from kube_rehearsal.advice.addon_table import ADDONS, NO_LIMIT, Addon, Basis, Row
from kube_rehearsal.advice.facts import Facts
from kube_rehearsal.advice.templates import Template, images
from kube_rehearsal.model.objects import is_mirror, labels_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.wording import listing

Release = tuple[int, ...]

_RELEASE = re.compile(r"v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?(?:[-+_].*)?")
_OF_THE_PROVIDER = {
    ("addonmanager.kubernetes.io/mode", "Reconcile"),
    ("kubernetes.azure.com/managedby", "aks"),
}


def addon_support(facts: Facts) -> Iterator[Remark]:
    if facts.target is None:
        return
    minor, fitting, unchecked = facts.target.minor, [], []
    for addon, release, template in _installed(facts):
        named = f"{addon.name} {'.'.join(map(str, release))}".strip()
        row = _row_of(addon, release)
        if is_mirror(template.body) or not _OF_THE_PROVIDER.isdisjoint(labels_of(template.body).items()):
            unchecked.append(f"{named} (the provider replaces it)")
        elif not release:
            unchecked.append(f"{named} (its image shows no version)")
        elif row and row.oldest <= minor <= row.newest:
            fitting.append(named)
        elif row and addon.basis is not Basis.SHIPPED:
            yield remark("addon-unsupported", _outside(addon, named, row, minor), template.workload)
        elif addon.basis is Basis.SHIPPED and (wanted := _first_for(addon, minor, after=release)):
            told = f"{named} is older than {wanted.release}, which {addon.basis} Kubernetes 1.{minor}"
            yield remark("addon-behind", f"{told} ({wanted.source}, {wanted.date}).", template.workload)
        else:
            unchecked.append(f"{named} (not in the table)")
            later = next((each for each in addon.rows if _release(each.release) > release), None)
            if later and later.newest < minor and addon.basis is not Basis.SHIPPED:
                told = _outside(addon, f"{named} is older than {later.release}, which", later, minor)
                yield remark("addon-unsupported", told, template.workload)
    if fitting:
        names = listing(fitting, most=len(fitting))
        yield f"Running {names} on 1.{minor}. By the projects' own statements, the versions fit."
    names = listing([*unchecked, "any add-on that the table lacks"], most=len(unchecked) + 1)
    yield f"Support for 1.{minor} was not checked for {names}."


def _installed(facts: Facts) -> Iterator[tuple[Addon, Release, Template]]:
    seen = set()
    for template in facts.templates:
        for _, repository, tag in images(template):
            for addon in ADDONS:
                identity = (addon.name, tag, template.workload)
                if identity not in seen and re.search(f"(?:^|/)(?:{addon.image})$", repository):
                    seen.add(identity)
                    yield addon, _release(tag), template


def _release(text: str) -> Release:
    """Only the numbers, since the rest of a tag is the user's own text."""
    match = _RELEASE.fullmatch(text)
    return tuple(int(each) for each in match.groups() if each) if match else ()


def _row_of(addon: Addon, release: Release) -> Row | None:
    rows = [row for row in addon.rows if (own := _release(row.release))[:2] == release[:2] and own <= release]
    return max(rows, key=lambda row: _release(row.release), default=None)


def _first_for(addon: Addon, minor: int, after: Release) -> Row | None:
    rows = (row for row in addon.rows if row.oldest <= minor <= row.newest)
    return next((row for row in rows if _release(row.release) > after), None)


def _outside(addon: Addon, named: str, row: Row, minor: int) -> str:
    span = f"1.{row.oldest}" + {row.oldest: "", NO_LIMIT: " and later"}.get(row.newest, f" to 1.{row.newest}")
    wanted = _first_for(addon, minor, after=_release(row.release))
    fix = f" The first release known to fit is {wanted.release}." if wanted else ""
    return f"{named} {addon.basis} Kubernetes {span}, not 1.{minor} ({row.source}, {row.date}).{fix}"
