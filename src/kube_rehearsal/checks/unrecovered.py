"""What does not recover although it has no outage: DaemonSets, static pods, Jobs, and a sealed Vault."""

from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.analysis.availability import Availability, since_began
from kube_rehearsal.checks.analysis.pending_reasons import PendingReasons
from kube_rehearsal.model.annotations import AUTO_UNSEAL
from kube_rehearsal.model.events import Event, JobFailed, NodeChanged, PodChanged
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.wording import count, listing

MATCH_THE_DAEMON_SET = "Give the new nodes the labels that it selects, and only taints that it tolerates."
_IGNORE_DISRUPTIONS = (
    "Let the Job finish before the upgrade, or give it a podFailurePolicy that ignores the pod condition "
    "DisruptionTarget."
)


def unrecovered(
    events: Sequence[Event], traced: Sequence[Availability], hindrances: PendingReasons
) -> Iterator[Remark]:
    """The cluster must have settled."""
    later = since_began(events)
    latest = {each.node: each for each in events if isinstance(each, NodeChanged)}
    failed = {each.node for each in later if isinstance(each, NodeChanged) and each.failure}
    before = {each.uid: each for each in events[: len(events) - len(later)] if isinstance(each, PodChanged)}
    failures = {each.workload: each for each in later if isinstance(each, JobFailed)}
    down = {name for name, node in latest.items() if name in failed or not (node.ready or node.gone)}
    for course in traced:
        if course.workload in failures:
            yield _failed_job(course, failures[course.workload])
        elif course.workload.kind == "Job":
            yield from _interrupted_job(course)
        elif course.workload.kind in ("DaemonSet", "StaticPod") and course.before:
            pods = [each for each in before.values() if each.workload == course.workload and not each.gone]
            # What is tied to a node that fails goes down with it, and nothing could prevent that.
            if any(each.ready and each.node not in failed for each in pods):
                yield from _missing_daemons(course, pods, down, hindrances)
        yield from _sealed(course)


def _failed_job(course: Availability, failure: JobFailed) -> Remark:
    nodes = listing(
        [*(each.node for each in course.evictions), *(each.node for each in course.forced.values())]
    )
    lost = f"Its pod is evicted from {nodes}" if nodes else "It loses a pod"
    why = (
        f"that is one failure more than its backoffLimit of {failure.backoff_limit} allows"
        if failure.reason == "BackoffLimitExceeded"
        else f"Kubernetes gives it up ({failure.reason})"
    )
    cause = f"{lost}, and {why}. The Job ends Failed, and is not run again."
    return remark("job-failed", cause, course.workload.reported_as, _IGNORE_DISRUPTIONS)


def _interrupted_job(course: Availability) -> Iterator[Remark]:
    name = course.workload.reported_as
    if nodes := listing(each.node for each in course.evictions):
        yield remark("job-interrupted", f"It loses the work that it had begun on {nodes}.", name)
    if hung := listing(pod.node for pod in course.pods.values() if pod.terminating):
        yield remark("job-interrupted", f"The Job's pod hangs on {hung} until that node is deleted.", name)


def _missing_daemons(
    course: Availability, before: Sequence[PodChanged], down: set[str], hindrances: PendingReasons
) -> Iterator[Remark]:
    workload = course.workload
    if workload.kind == "StaticPod":
        # Those of kube-system come with every node of a distribution, as kube-proxy does on GKE.
        if not course.pods and not workload.key.startswith("kube-system/"):
            yield remark(
                "static-pod",
                f"This static pod goes with {before[0].node}, and the input cannot show whether new nodes "
                "have its manifest.",
                workload.reported_as,
                'If they do, accept this in rehearsal.toml, with question = "static-pod".',
            )
        return
    held = hindrances.at(None, [workload])
    waiting = sum(not each.ready and each.node not in down for each in course.pods.values())
    waited = sum(not each.ready and each.node not in down for each in before)
    because = f", because {held.cause}" if held else ""
    fix = held.fix if held else "Run with --keep and look at the DaemonSet."
    if not course.pods and not held:
        cause = f"The DaemonSet had {count(course.before, 'ready pod')}, and no node that is left gets one."
        fix = MATCH_THE_DAEMON_SET
    elif waiting > waited:
        cause = (
            f"The DaemonSet ends with {waiting} of its {count(len(course.pods), 'pod')} not ready{because}."
        )
    elif held and not waiting and not down.intersection(each.node for each in course.pods.values()):
        cause = f"The DaemonSet ends without a pod on some of its nodes{because}."
    else:
        return
    yield remark("daemon-missing", cause, workload.reported_as, fix)


def _sealed(course: Availability) -> Iterator[Remark]:
    if course.survey is None or course.lowest >= course.before:
        return
    image, name = course.survey.image, course.workload.reported_as
    if image.unseals is None:
        yield remark(
            "auto-unseal",
            f"A {image.program} pod that restarts stays sealed, and so not ready, unless it unseals itself. "
            "The input shows no sign of auto-unseal.",
            name,
            f'Annotate the workload with {AUTO_UNSEAL}: "true" or "false".',
        )
    elif not image.unseals:
        yield remark(
            "stays-sealed",
            "Each of its pods that restarts stays sealed, and so not ready, until someone unseals it.",
            name,
            "Set up auto-unseal, or have someone unseal each pod before the next node is drained.",
        )
