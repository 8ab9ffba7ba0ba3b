"""The sentences about one use of an API."""

from kube_rehearsal.checks.removed_apis.removals import PITFALLS
from kube_rehearsal.checks.removed_apis.uses import Evidence, Use
from kube_rehearsal.checks.removed_apis.way import Way

_HOW = {
    Evidence.MANIFEST: "is written in",
    Evidence.LAST_APPLIED: "was last applied in",
    Evidence.RELEASE: "is stored in",
    Evidence.DUMP: "was dumped in",
    Evidence.MANAGER: "was written in",
}
_THEN = {
    Evidence.MANIFEST: "Applying it fails.",
    Evidence.LAST_APPLIED: "The object stays, but applying the same file again fails.",
    Evidence.DUMP: "The object stays, but applying this file fails, and so does asking for that version.",
    Evidence.RELEASE: "`helm upgrade` of the release fails, even to a chart without the object.",
}


def subject_of(use: Use, way: Way) -> str:
    if use.evidence is Evidence.RELEASE:
        return use.by
    scope = (use.namespace or "default") if way.is_namespaced(use.kind) else use.kind.lower()
    return f"{scope}/{use.name}"


def statement(use: Use) -> str:
    release = f" of the Helm release {use.by}" if use.evidence is Evidence.RELEASE else ""
    place = f" ({use.source})" if use.source else ""
    return f"{use.kind} {use.name}{release}{place} {_HOW[use.evidence]} {use.api_version}"


def cause(use: Use, gone_in: int, way: Way) -> str:
    already = f", so this is true on 1.{way.first} already" if gone_in <= way.first else ""
    return f"{statement(use)}, which is not served from 1.{gone_in} on{already}. {_THEN[use.evidence]}"


def fix(use: Use, gone_in: int, way: Way) -> str:
    new, pitfall = way.replacement(use.api_version, use.kind), PITFALLS.get(use.kind, "")
    if new and (since := way.since(new, use.kind)) > way.first:
        new = f"{new} (served from 1.{since} on)"
    if use.evidence is Evidence.RELEASE:
        chart = f"a chart that uses {new}" if new else "a chart without it"
        advice = (
            f"Before 1.{gone_in}, upgrade the release to {chart}; afterwards only `helm mapkubeapis` or "
            "an edit of the stored release helps."
            if gone_in > way.first
            else f"Mend the stored release with `helm mapkubeapis`, and upgrade it to {chart}."
        )
    elif not new:
        advice = "No API replaces it, so remove it."
    elif use.evidence is Evidence.LAST_APPLIED:
        advice = f"Change the file that it comes from to {new}, and apply that."
    else:
        advice = f"Change it to {new}."
    return f"{advice} {pitfall}".strip()
