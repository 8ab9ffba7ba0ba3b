"""From the servers' answers and the input's uses of APIs to findings and warnings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.removed_apis import telling
from kube_rehearsal.checks.removed_apis.removals import REMOVED_IN
from kube_rehearsal.checks.removed_apis.uses import Evidence, Use, uses_in
from kube_rehearsal.checks.removed_apis.way import Way
from kube_rehearsal.model.api_events import ApisServed
from kube_rehearsal.model.cluster import DeprecatedCall, Manifest, ReleasedObject
from kube_rehearsal.model.objects import annotations_of, uid_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.result import Effect, Finding
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing

_STATED = (Evidence.MANIFEST, Evidence.LAST_APPLIED, Evidence.RELEASE)


def judge_apis(
    answers: Sequence[ApisServed],
    target: Version | None,
    manifests: Sequence[Manifest],
    released: Sequence[ReleasedObject] = (),
    calls: Sequence[DeprecatedCall] | None = None,
) -> list[Remark]:
    """`target` is the version that was asked for, which the control plane may not have reached."""
    if not answers:
        return []
    way = Way(answers)
    if target is None and way.first == way.last:
        return []
    end = max(way.last, target.minor if target else 0)
    findings, warnings, hints = [], list[Remark](), defaultdict(list)
    for use in uses_in(manifests, released):
        if not _is_meant(use, way):
            hints[use.evidence, use.api_version, use.kind, use.by].append(use.name)
        elif (gone_in := way.gone_in(use.api_version, use.kind)) and way.last > way.first:
            cause, fix = telling.cause(use, gone_in, way), telling.fix(use, gone_in, way)
            findings.append(Finding(Effect.REMOVED_API, telling.subject_of(use, way), cause, fix))
        else:
            warnings += _doubts(use, way, end)
    for (evidence, api_version, kind, manager), names in hints.items():
        warnings += _hinted(evidence, api_version, kind, manager, names, way, end)
    warnings += _callers(calls or (), way, end)
    unseen = _unseen(manifests, released, calls, way, end)
    return [*findings, *warnings, *unseen]


def _is_meant(use: Use, way: Way) -> bool:
    """kubectl dumps in the preferred version. So a version that is about to go was someone's choice."""
    if use.evidence is Evidence.DUMP:
        return (way.gone_in(use.api_version, use.kind) or 0) > way.first
    return use.evidence in _STATED


def _goes_in(api_version: str, kind: str, way: Way, end: int) -> int | None:
    """Beyond the last server that was asked, only the table can tell."""
    listed = REMOVED_IN.get((api_version, kind), 0)
    return way.gone_in(api_version, kind) or (listed if way.last < listed <= end else None)


def _doubts(use: Use, way: Way, end: int) -> Iterator[Remark]:
    subject = telling.subject_of(use, way)
    if gone_in := _goes_in(use.api_version, use.kind, way, end):
        yield remark(
            "old-api", f"{telling.cause(use, gone_in, way)} {telling.fix(use, gone_in, way)}", subject
        )
    elif not way.serves(way.last, use.api_version, use.kind):
        new = way.replacement(use.api_version, use.kind)
        yield remark(
            "api-off",
            f"{telling.statement(use)}, which a 1.{way.last} API server does not serve by default. Check "
            f"that the API exists there and that yours switches it on{f', or use {new}' if new else ''}.",
            subject,
        )


def _hinted(
    evidence: Evidence, api_version: str, kind: str, manager: str, names: Sequence[str], way: Way, end: int
) -> Iterator[Remark]:
    if not (gone_in := _goes_in(api_version, kind, way, end)):
        return
    new, objects = way.replacement(api_version, kind), f"{kind} {listing(names)}"
    gone = f"{api_version}, which is not served from 1.{gone_in} on"
    if evidence is Evidence.DUMP:
        fate = (
            f"Kubernetes serves the same objects as {new}; only applying this dump would fail."
            if new
            else "No API replaces it, so these objects go out of effect."
        )
        yield remark("old-api", f"The dump shows {objects} in {gone}. {fate}")
    # An entry in an API that is gone already is only a trace: no one can be writing that way now.
    elif gone_in > way.first:
        advice = f"move it to {new}" if new else "stop it"
        yield remark("api-caller", f"{manager} wrote {objects} in {gone}. If it still does, {advice}.")


def _callers(calls: Sequence[DeprecatedCall], way: Way, end: int) -> Iterator[Remark]:
    for call in calls:
        kind = way.kind_of(call.api_version, call.resource)
        declared = call.removed_in.minor if call.removed_in else 0
        if kind and way.serves(way.last, call.api_version, kind) and declared <= way.last:
            continue
        gone_in = (way.gone_in(call.api_version, kind) if kind else None) or declared
        if way.first < gone_in <= end:
            new = way.replacement(call.api_version, kind) if kind else None
            yield remark(
                "api-caller",
                f"Since the API server last started, a client has asked it for {call.resource} in "
                f"{call.api_version}, which is not served from 1.{gone_in} on. Find it in the audit log, by "
                f"the annotation k8s.io/deprecated{f', and move it to {new}' if new else ''}.",
            )


def _unseen(
    manifests: Sequence[Manifest],
    released: Sequence[ReleasedObject],
    calls: Sequence[DeprecatedCall] | None,
    way: Way,
    end: int,
) -> Iterator[str]:
    if end > way.last:
        yield f"What 1.{end} serves: the control plane got only to 1.{way.last}, so a table stood in."
    if calls is None and way.removes_any:
        yield "Clients that call the APIs which this upgrade removes: only a snapshot can show them."
    named = {
        f"{notes.get('meta.helm.sh/release-namespace', 'default')}/{notes['meta.helm.sh/release-name']}"
        for each in manifests
        if uid_of(each.body) and "meta.helm.sh/release-name" in (notes := annotations_of(each.body))
    }
    if end > way.first and (unread := sorted(named - {each.release for each in released})):
        yield f"Removed APIs in the Helm releases {listing(unread)}, whose Secrets are not in the input."
