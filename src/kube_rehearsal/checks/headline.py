"""The verdict in one sentence, with what it covers."""

from collections.abc import Sequence

from kube_rehearsal.checks.analysis.service_traffic import ServiceTraffic
from kube_rehearsal.model.result import API_SERVER, CLUSTER, ETCD, ClockType, Effect, Ending, Result, Verdict
from kube_rehearsal.model.wording import count, listing

_NO_DISRUPTION = (Effect.REMOVED_API, Effect.UNSUPPORTED_ADDON)


def headline(result: Result, lanes: Sequence[ServiceTraffic], struck: Sequence[str], *, drained: bool) -> str:
    harmed = _harmed(result)
    covers = _covers(result.clock, lanes)
    sent = sum(each.requests for each in result.traffic)
    stopped = any(each.kind == "unfinished" for each in result.warnings)
    if struck and not result.operations:
        return _of_a_loss(result, f"loss of {listing(struck)}", harmed, covers)
    if removed := {each.workload for each in result.findings if each.effect is Effect.REMOVED_API}:
        covers = f"{count(len(removed), 'object')} cannot be deployed again, as an API is removed; {covers}"
    if addons := {each.workload for each in result.findings if each.effect is Effect.UNSUPPORTED_ADDON}:
        covers = f"{count(len(addons), 'add-on')} would run on an unsupported version; {covers}"
    match result.verdict:
        case Verdict.SAFE if not drained:
            return f"Nothing was disrupted, but no node was drained; {covers}."
        case Verdict.SAFE if sent:
            return f"Drains and placement are safe, and none of {count(sent, 'request')} failed; {covers}."
        case Verdict.SAFE:
            return f"Drains and placement are safe; {covers}."
        case Verdict.DISRUPTIVE if not harmed:
            return f"The upgrade {'was stopped before its end' if stopped else 'finishes'}, but {covers}."
        case Verdict.DISRUPTIVE if stopped:
            return f"The upgrade was stopped before its end, and had disrupted {harmed}; {covers}."
        case Verdict.DISRUPTIVE:
            return f"The upgrade finishes, but disrupts {harmed}; {covers}."
        case Verdict.BLOCKED if result.stopped_at is None and not _quarantines(result):
            return f"The upgrade would not finish, with findings for {harmed}; {covers}."
        case Verdict.BLOCKED if result.stopped_at is None:
            nodes = listing(each.node for each in result.holds)
            return f"The upgrade would leave {nodes} quarantined, with findings for {harmed}; {covers}."
        case Verdict.BLOCKED:
            return f"The upgrade would stop at {result.stopped_at}, with findings for {harmed}; {covers}."
        case Verdict.UNKNOWN:
            return f"The upgrade could not be judged: {why_unknown(result)}."


def why_unknown(result: Result) -> str:
    """Open questions are shown in full elsewhere, so they are only counted here."""
    if result.other_errors:
        return result.other_errors[0]
    about = listing((each.workload for each in result.open_questions if each.workload != CLUSTER), 3)
    return (
        f"it leaves {count(len(result.open_questions), 'open question')}{f', about {about}' if about else ''}"
    )


def _quarantines(result: Result) -> bool:
    return any(each.ending is Ending.QUARANTINED for each in result.holds)


def _of_a_loss(result: Result, loss: str, harmed: str, covers: str) -> str:
    if result.verdict is Verdict.UNKNOWN:
        return f"The {loss} could not be judged: {why_unknown(result)}."
    if result.verdict is Verdict.SAFE:
        return f"Apart from pods that are tied to a node, all stays up through the {loss}; {covers}."
    return f"The {loss} disrupts {harmed}; {covers}."


def _harmed(result: Result) -> str:
    names = {each.workload for each in result.findings if each.effect not in _NO_DISRUPTION}
    control_plane = names & {API_SERVER, ETCD}
    nodes = {name for name in names if name.startswith("node/")}
    groups = {name for name in names if name.startswith("nodegroup/")}
    workloads = names - control_plane - nodes - groups
    parts = ["the control plane"] if control_plane else []
    parts += [
        count(len(some), noun)
        for some, noun in ((groups, "node group"), (nodes, "node"), (workloads, "workload"))
        if some
    ]
    return listing(parts)


def _covers(clock: ClockType, lanes: Sequence[ServiceTraffic]) -> str:
    own = [lane.probed.own_images for lane in lanes if lane.requests]
    if clock is ClockType.MODELLED:
        return "images and add-ons were not run"
    if not own:
        return "the nodes were real, but no traffic tried your images, and add-ons were not run"
    if all(own):
        return "real traffic ran against your images, but add-ons were not run"
    if any(own):
        return (
            f"real traffic ran against your images for {sum(own)} of {len(own)} Services and against "
            "stand-ins for the rest, but add-ons were not run"
        )
    return "real traffic ran against stand-ins, but your images and add-ons were not run"
