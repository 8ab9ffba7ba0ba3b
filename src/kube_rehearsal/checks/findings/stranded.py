"""Reports what has not recovered when the cluster has settled.

That is a workload with fewer ready pods than before, a DaemonSet or a static pod that is missing from the new
nodes, a Job that failed, or a Vault that stays sealed.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.checks.analysis import Analysis
from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.pending_reasons import PendingReasons, short
from kube_rehearsal.checks.analysis.replicas import scaling_limit_of
from kube_rehearsal.checks.analysis.time import before_began, since_began, was_unseen
from kube_rehearsal.checks.analysis.watched import WatchedUpgrade
from kube_rehearsal.checks.findings.missed_injection import missed_injection
from kube_rehearsal.checks.findings.refused_writes import refused_node_writes
from kube_rehearsal.model.annotations import AUTO_UNSEAL
from kube_rehearsal.model.events import JobFailed, NodeChanged, PodChanged
from kube_rehearsal.model.outcomes import Reason, Remark, remark
from kube_rehearsal.model.replicas import ScalingLimit
from kube_rehearsal.model.result import Effect, Finding
from kube_rehearsal.model.wording import count, listing
from kube_rehearsal.model.workloads import Workload

MATCH_THE_DAEMON_SET = "Give the new nodes the labels that it selects, and only taints that it tolerates."
_IGNORE_DISRUPTIONS = (
    "Let the Job finish before the upgrade, or give it a podFailurePolicy that ignores the pod condition "
    "DisruptionTarget."
)


def stranded_workload(avail: Availability, pending: PendingReasons) -> Finding:
    """Describe a workload that ends with fewer ready pods than it began with."""
    held = pending.at(None, [avail.workload]) or _unreplaced(avail)
    had = count(avail.capped(avail.before) if avail.is_stranded else avail.peak_ready, "ready pod")
    cause = f"It ends with {avail.ready} of its {had}, because {held.cause}."
    return Finding(Effect.STRANDED, avail.workload.reported_as, cause, held.fix)


def _unreplaced(avail: Availability) -> Reason:
    """Explain why a workload's pods are missing, when the history shows no pod of it waiting for anything."""
    if stuck := [short(pod.pod) for pod in avail.pods.values() if pod.terminating]:
        return Reason(
            f"{listing(stuck)} never finishes terminating",
            "Clear what holds the pod: a finalizer, or a dead node.",
        )
    if avail.workload.kind == "Pod":
        return Reason("it has no controller to replace it", "Run the pod from a Deployment.")
    if scaling_limit_of(avail) is ScalingLimit.VIRTUAL_MACHINE:
        return Reason(
            "nothing starts the virtual machine again",
            "Run it from a VirtualMachine with runStrategy: Always.",
        )
    return Reason(
        "its missing pods were not replaced by ready ones", "Run with --keep and look at the workload."
    )


def unrecovered(analysis: Analysis) -> Iterator[Remark]:
    """Report the Jobs, DaemonSets, static pods, sealed or uninjected pods and nodes that do not recover.

    Call it only if the cluster has settled, since they might recover otherwise.
    """
    events = analysis.events
    later = since_began(events)
    latest = {each.node: each for each in events if isinstance(each, NodeChanged)}
    failed = {each.node for each in later if isinstance(each, NodeChanged) and each.failure}
    before: dict[Workload, list[PodChanged]] = defaultdict(list)
    for pod in {each.uid: each for each in before_began(events) if isinstance(each, PodChanged)}.values():
        before[pod.workload] += [] if pod.gone else [pod]
    failures = _job_failures(analysis)
    down = {name for name, node in latest.items() if name in failed or not (node.ready or node.gone)}
    gone = {name for name, node in latest.items() if node.gone}
    for avail in analysis.workloads:
        if avail.workload in failures:
            yield _failed_job(avail, failures[avail.workload])
        elif avail.workload.kind == "Job":
            yield from _interrupted_job(avail, analysis.pending)
        elif avail.workload.kind in ("DaemonSet", "StaticPod") and avail.before:
            pods = before[avail.workload]
            # A pod that is tied to a failed node goes down with it, and nothing could prevent that.
            is_judged = any(each.ready and each.node not in failed for each in pods)
            if is_judged and not _went_by_itself(avail, pods, analysis):
                # Kubernetes takes up to a minute to delete the pods of a node that is gone.
                left = {uid: each for uid, each in avail.pods.items() if each.node not in gone}
                yield from _missing_daemons(replace(avail, pods=left), pods, down, analysis.pending)
        # A watch saw whether the pods got ready again.
        yield from () if analysis.watch else _sealed(avail)
    yield from missed_injection(analysis)
    yield from refused_node_writes(analysis)


def failed_jobs(analysis: Analysis) -> Iterator[Remark]:
    """Report the Jobs that a watch saw fail, which holds even if the cluster has not settled."""
    failures = _job_failures(analysis) if analysis.watch else {}
    yield from (
        _failed_job(it, failures[it.workload]) for it in analysis.workloads if it.workload in failures
    )


def jobs_in_doubt(analysis: Analysis, watch: WatchedUpgrade) -> Iterator[Remark]:
    """Rule out `safe` if a Job failed in an unseen time in which a node was upgraded or removed."""
    reported = _job_failures(analysis)
    renewals = [each.at for each in watch.roll.renewed.values()]
    gaps = [gap for gap in watch.unseen if any(was_unseen(at, gap) for at in renewals)]
    for each in (it for it in since_began(analysis.events) if isinstance(it, JobFailed)):
        if each.workload not in reported and any(was_unseen(each.at, gap) for gap in gaps):
            message = (
                f"the Job {each.workload.key} failed while the watch did not see the cluster, and may have "
                "lost its pod to a drain"
            )
            yield remark("unseen", message, each.workload.reported_as)


def _job_failures(analysis: Analysis) -> dict[Workload, JobFailed]:
    """Return the failure of each Job. On a real cluster, Jobs also fail although no pod was taken away."""
    failures = {each.workload: each for each in since_began(analysis.events) if isinstance(each, JobFailed)}
    if not analysis.watch:
        return failures
    hit = analysis.watch.displaced | {each.workload for each in analysis.workloads if each.moves}
    return {workload: each for workload, each in failures.items() if workload in hit}


def _went_by_itself(avail: Availability, pods: Sequence[PodChanged], analysis: Analysis) -> bool:
    """Return whether a watch saw a mirror pod go, a DaemonSet be deleted, or all its nodes be scaled away."""
    if not (watch := analysis.watch):
        return False
    if avail.workload.kind == "StaticPod" or avail.desired == 0:
        return True
    return all(watch.was_scaled_away(each.node) for each in (*pods, *avail.pods.values()))


def _failed_job(avail: Availability, failure: JobFailed) -> Remark:
    nodes = listing(avail.moved_from)
    lost = f"Its pod is evicted from {nodes}" if nodes else "It loses a pod"
    why = (
        f"that is one failure more than its backoffLimit of {failure.backoff_limit} allows"
        if failure.reason == "BackoffLimitExceeded"
        else f"Kubernetes gives it up ({failure.reason})"
    )
    cause = f"{lost}, and {why}. The Job ends Failed, and is not run again."
    return remark("job-failed", cause, avail.workload.reported_as, _IGNORE_DISRUPTIONS)


def _interrupted_job(avail: Availability, pending: PendingReasons) -> Iterator[Remark]:
    name = avail.workload.reported_as
    held = pending.at(None, [avail.workload]) if avail.moves and avail.ready < avail.before else None
    if held:
        cause = (
            f"The Job loses its pod on {listing(avail.moved_from)} and never goes on, because {held.cause}."
        )
        yield remark("job-stuck", cause, name, held.fix)
    elif nodes := listing(each.node for each in avail.evictions):
        yield remark("job-interrupted", f"It loses the work that it had begun on {nodes}.", name)
    if hung := listing(pod.node for pod in avail.pods.values() if pod.terminating):
        yield remark("job-interrupted", f"The Job's pod hangs on {hung} until that node is deleted.", name)


def _missing_daemons(
    avail: Availability, before: Sequence[PodChanged], down: set[str], pending: PendingReasons
) -> Iterator[Remark]:
    workload = avail.workload
    if workload.kind == "StaticPod":
        # The static pods of kube-system come with every node of a distribution, as kube-proxy does on GKE.
        if not avail.pods and not workload.key.startswith("kube-system/"):
            yield remark(
                "static-pod",
                f"This static pod goes with {before[0].node}, and the input cannot show whether new nodes "
                "have its manifest.",
                workload.reported_as,
                'If they do, accept this in rehearsal.toml, with question = "static-pod".',
            )
        return
    held = pending.at(None, [workload])
    waiting = sum(not each.ready and each.node not in down for each in avail.pods.values())
    waited = sum(not each.ready and each.node not in down for each in before)
    because = f", because {held.cause}" if held else ""
    fix = held.fix if held else "Run with --keep and look at the DaemonSet."
    if not avail.pods and not held:
        cause = f"The DaemonSet had {count(avail.before, 'ready pod')}, and no node that is left gets one."
        fix = MATCH_THE_DAEMON_SET
    elif waiting > waited:
        cause = (
            f"The DaemonSet ends with {waiting} of its {count(len(avail.pods), 'pod')} not ready{because}."
        )
    elif held and not waiting and not down.intersection(each.node for each in avail.pods.values()):
        cause = f"The DaemonSet ends without a pod on some of its nodes{because}."
    else:
        return
    yield remark("daemon-missing", cause, workload.reported_as, fix)


def _sealed(avail: Availability) -> Iterator[Remark]:
    """Report a workload such as Vault, whose restarted pods are not ready until they are unsealed."""
    if avail.survey is None or avail.lowest >= avail.before:
        return
    image, name = avail.survey.image, avail.workload.reported_as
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
