"""Defines the Then steps about workloads: their availability, their volumes and where they run."""

from kube_rehearsal import Finding, InputError, Rehearsal, RehearsalSoFar, Result, Workloads, WorkloadView

from .phrases import (
    AT_LEAST,
    DURATION,
    GROUP,
    ITS,
    NODE,
    PERCENT,
    VERSION,
    WAS,
    WORKLOAD,
    Selection,
    check_each,
    describe_findings,
    findings_of,
    in_seconds,
    is_on,
    judged,
    phrase,
    require,
    require_despite_lost_pods,
    require_despite_stall,
    require_despite_unseen,
    require_no_open_question,
    require_services_judged,
    share,
)


@phrase(
    "Then",
    rf"{WORKLOAD} {WAS} available throughout",
    '"web" was available throughout',
    'every workload in the namespace "prod" was available throughout',
    'the workloads labelled "tier=critical" were available throughout',
)
def available_throughout(rehearsal: RehearsalSoFar, workload: Selection) -> None:
    """It always had a ready pod, or as many as its `min-ready`, and no Service of it lost its last endpoint.
    On kind, no request to its Services failed either.
    """
    result = judged(rehearsal)

    def check(seen: WorkloadView) -> None:
        why = findings_of(result, seen.reported_as)
        require(seen.ready_before, f"{seen.name} had no ready pod to begin with")
        require(
            seen.lowest_ready and not seen.outages, f"{seen.name} fell to {seen.lowest_ready} ready pods{why}"
        )
        outages = _outages_of_services(result, seen.name, seen.services)
        require(not outages, f"a Service of {seen.name} had no ready endpoint{describe_findings(outages)}")
        # Some outages do not show in its pods, such as a restart of its containers with no drain.
        has_outage = any((each.effect, each.workload) == ("outage", seen.name) for each in result.findings)
        require(not has_outage, f"{seen.name} has an outage{why}")
        services = [each for each in result.traffic if seen.name in each.workloads]
        for each in services:
            require(
                not each.failed, f"{each.failed} of {each.requests} requests to {each.service} failed{why}"
            )
        require_services_judged(result, seen.name)
        require_despite_stall(False, _unknown_seconds(result, seen.name))
        require_despite_lost_pods(seen.lowest_unseen and seen.lowest_unseen[0], seen)
        require_despite_unseen(False, seen.unseen_seconds)
        require_no_open_question(result, seen.name, seen.reported_as)

    check_each(rehearsal, workload, check)


@phrase(
    "Then",
    rf"{WORKLOAD} had {AT_LEAST} throughout",
    '"web" had at least 2 ready pods throughout',
    '"shop/*" had at least 80% of their replicas throughout',
)
def at_least_ready(
    rehearsal: RehearsalSoFar, workload: Selection, number: int | None, percent: str | None
) -> None:
    """Checks the lowest number of ready pods that it had. A percentage is of its replica count at each
    moment, and the pods of a scale-up get time to start.
    """
    least, result = share(percent or "0"), judged(rehearsal)

    def check(seen: WorkloadView) -> None:
        ready, of = (seen.lowest_ready, seen.ready_before) if percent is None else seen.lowest_share
        require(of or percent is None, f"{seen.name} had no ready pod to begin with")
        why = findings_of(result, seen.reported_as)
        require(ready >= (number or least * of), f"{seen.name} fell to {ready} of {of} ready pods{why}")
        fewest, most = seen.lowest_unseen or (ready, of)
        require_despite_lost_pods(fewest >= (number or least * most), seen)
        require_no_open_question(result, seen.name, seen.reported_as)

    check_each(rehearsal, workload, check)


@phrase(
    "Then",
    rf"{WORKLOAD} {WAS} available (?:for )?at least {PERCENT} of the time",
    '"database" was available at least 95% of the time',
)
def available_in_part(
    rehearsal: Rehearsal, expected_findings: set[Finding], workload: Selection, percent: str
) -> None:
    """It was down for at most the rest of the time from the first change until the cluster has settled."""
    allowed = float(1 - share(percent)) * judged(rehearsal).duration_seconds
    if share(percent) == 1:
        available_throughout(rehearsal, workload)
    down_for_at_most(rehearsal, expected_findings, workload, allowed)


@phrase(
    "Then", rf"{WORKLOAD} {WAS} down for at most {DURATION}", '"database" was down for at most 90 seconds'
)
def down_for_at_most(
    rehearsal: Rehearsal, expected_findings: set[Finding], workload: Selection, seconds: float
) -> None:
    """Adds up its outages and those of its Service. It must also have come back."""
    result = judged(rehearsal)

    def check(seen: WorkloadView) -> None:
        why = findings_of(result, seen.reported_as)
        require(seen.ready_before, f"{seen.name} had no ready pod to begin with")
        outages = _outages_of_services(result, seen.name, seen.services)
        if not (seen.lowest_ready or seen.outages or outages):
            raise InputError(
                f"{seen.name} fell to 0 ready pods, but the outages of such a workload are not timed"
            )
        is_down = seen.still_down or any(each.for_good for each in outages)
        require(seen.ready_now and not is_down, f"{seen.name} is still down{why}")
        down = seen.down_seconds + _longest(outages)
        require(down - seen.unseen_seconds <= seconds, f"{seen.name} was down for {in_seconds(down)}{why}")
        unknown = _unknown_seconds(result, seen.name)
        require_despite_stall(down + unknown <= seconds, unknown)
        require_despite_unseen(down + unknown + seen.unseen_seconds <= seconds, seen.unseen_seconds)
        # The outages of a DaemonSet or a Job are not timed, and so neither is the doubt about them.
        require_despite_lost_pods(seen.unseen_seconds or (seen.lowest_unseen and seen.lowest_unseen[0]), seen)
        require_no_open_question(result, seen.name, seen.reported_as)
        expected_findings.update(outages)
        # Workloads under one owner share a name in findings, and this step speaks for only one of them.
        expected_findings.update(
            each
            for each in result.findings
            if (each.effect, each.workload) == ("outage", seen.reported_as)
            and seen.outages
            and not each.service
            and (each.down_seconds or 0) <= seconds
        )

    check_each(rehearsal, workload, check)


@phrase(
    "Then", rf"{WORKLOAD} {WAS} down for at least {DURATION}", '"database" was down for at least 1 minute'
)
def down_for_at_least(rehearsal: Rehearsal, workload: Selection, seconds: float) -> None:
    """Expects an outage, for a scenario in which the upgrade goes wrong."""
    result = judged(rehearsal)

    def check(seen: WorkloadView) -> None:
        outages = _outages_of_services(result, seen.name, seen.services)
        down = seen.down_seconds + _longest(outages)
        unseen = seen.unseen_seconds
        is_possible = (seen.outages or outages or unseen) and down + unseen >= seconds
        require(is_possible, f"{seen.name} was down for {in_seconds(down)}")
        require_despite_unseen((seen.outages or outages) and down - unseen >= seconds, unseen)

    check_each(rehearsal, workload, check)


@phrase("Then", rf"{WORKLOAD} kept {ITS} volumes?", '"database" kept its volume')
def kept_its_volume(rehearsal: Rehearsal, workload: Selection) -> None:
    """Its ready pods use every PersistentVolume that they used before."""
    result = judged(rehearsal)

    def check(seen: WorkloadView) -> None:
        require(seen.volumes_before, f"{seen.name} had no volume to begin with")
        missing = ", ".join(sorted(seen.volumes_before - seen.volumes_now))
        require(
            not missing, f"no ready pod of {seen.name} uses {missing}{findings_of(result, seen.reported_as)}"
        )

    check_each(rehearsal, workload, check, lambda seen: seen.volumes_before)


@phrase(
    "Then",
    rf"{WORKLOAD} runs? (?:on the node group {GROUP}|on the node {NODE}"
    rf'|in "(?P<zone>[^"]+)"|on nodes of {VERSION})',
    '"orders" runs on the node group "green"',
    '"database" runs on the node "workers-1"',
    '"database" runs in "us-west-2a"',
    '"web" runs on nodes of 1.34',
)
def runs_on(
    rehearsal: Rehearsal,
    workload: Selection,
    group: str | None,
    node: str | None,
    zone: str | None,
    version: str | None,
) -> None:
    """Checks where all its ready pods are, once the cluster has settled."""
    nodes = rehearsal.nodes()

    def check(seen: WorkloadView) -> None:
        if not seen.nodes:
            raise AssertionError(
                f"{seen.name} has no ready pod{findings_of(rehearsal.result(), seen.reported_as)}"
            )
        for host in (each for each in nodes if each.name in seen.nodes):
            fits = (
                group == host.group
                or node == host.name
                or zone == host.zone
                or (version and is_on(host.version, version))
            )
            require(
                fits,
                f"{seen.name} has a pod on {host.name} (group {host.group}, {host.zone}, {host.version})",
            )

    check_each(rehearsal, workload, check)


@phrase(
    "Then",
    rf"no pod(?: of {WORKLOAD})? is [Pp]ending",
    "no pod is Pending",
    'no pod of "shop/*" is Pending',
)
def none_is_pending(rehearsal: Rehearsal, workload: Selection | None) -> None:
    """Checks the phase of the pods, once the cluster has settled. A pod that cannot even be created, as under
    a quota, counts too.
    """
    named = {each.name for each in rehearsal.workloads(workload or Workloads())}
    pending = [each for each in rehearsal.pending_pods() if workload is None or each.workload in named]
    lines = [
        (f"{each.name} is Pending" if each.name else f"{each.workload} is short of pods")
        + (f": {each.why}" if each.why else "")
        for each in pending
    ]
    require(not lines, "\n".join(lines))


def _outages_of_services(result: Result, workload: str, services: frozenset[str]) -> list[Finding]:
    """Return the outages of the workload's Services.

    A Service can lose its last endpoint while the workload has ready pods, as one for a primary does.
    """
    return [
        each
        for each in result.findings
        if each.effect == "outage"
        and each.service
        and (each.workload == workload or each.service in services)
    ]


def _longest(outages: list[Finding]) -> float:
    """Return the longest outage. Services over the same pods are down at once, so theirs do not add up."""
    return max((each.down_seconds or 0 for each in outages), default=0)


def _unknown_seconds(result: Result, workload: str) -> float:
    return max((each.unknown_seconds for each in result.traffic if workload in each.workloads), default=0)
