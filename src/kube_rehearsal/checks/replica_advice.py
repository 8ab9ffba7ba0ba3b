"""What to advise a workload that has no pod to spare."""

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.model.known_images import ImageFacts
from kube_rehearsal.model.replicas import ScalingLimit, replicas_to_spare_one, scaling_limit
from kube_rehearsal.operators import DEPLOYMENT_LIKE

# Kubernetes knows how many pods these should have, which a budget with maxUnavailable needs.
_COUNTED_KINDS = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", *DEPLOYMENT_LIKE)


def image_of(course: Availability) -> ImageFacts:
    return course.survey.image if course.survey else ImageFacts()


def replicas_of(course: Availability) -> int:
    return course.desired or course.strength or len(course.pods)


def needed_by(course: Availability) -> int:
    return max(course.least_or_quorum, 1)


def enough_replicas(course: Availability) -> int:
    has_quorum = bool(course.quorum) or image_of(course).needs_majority
    return replicas_to_spare_one(needed_by(course), has_quorum=has_quorum)


def is_counted(course: Availability) -> bool:
    return course.workload.kind in _COUNTED_KINDS


def limit_of(course: Availability) -> ScalingLimit | None:
    lost = [loss.pod for outage in course.outages for loss in outage.losses]
    return scaling_limit(course.workload, image_of(course), lost or course.pods.values())


def a_budget_for(course: Availability) -> str:
    """A budget that lets one pod go at a time, and so keeps the workload's floor and its majority."""
    rule = "maxUnavailable: 1" if is_counted(course) else f"minAvailable: {enough_replicas(course) - 1}"
    return f"a PodDisruptionBudget with {rule}"


def instead_of_replicas(course: Availability, *, node_failed: bool = False) -> str | None:
    """The advice for a workload whose replicas cannot simply be raised, or None if they can."""
    program = image_of(course).program
    otherwise = "accept the outage" if node_failed else "plan a window"
    match limit_of(course):
        case ScalingLimit.ONE_PER_NODE:
            return "Let it run on more nodes, and take those out of service one at a time."
        case ScalingLimit.JOB:
            return "Let the Job finish before the upgrade."
        case ScalingLimit.BARE_POD:
            return "Run it from a Deployment, so that it is replaced."
        case ScalingLimit.MEMBERSHIP:
            return (
                f"It keeps its majority with one member away only if it has {enough_replicas(course)} "
                f"members or more. Add them by the procedure of {program or 'the program'}, or {otherwise}."
            )
        case ScalingLimit.OWN_VOLUME if replicas_of(course) > 1:
            return f"Each pod has data of its own: add a member by the program's own means, or {otherwise}."
        case ScalingLimit.OWN_VOLUME if node_failed:
            return "One replica on its own volume is down whenever its node is: replicate the data."
        case ScalingLimit.OWN_VOLUME:
            return (
                "One replica on its own volume is down whenever it moves: replicate the data, or plan a "
                "window."
            )
        case ScalingLimit.RUNS_ONCE:
            return (
                f"Do not just scale it up: the copies{f' of {program}' if program else ''} would not share "
                f"their data or their work. Use its own replication if it has any, or {otherwise}."
            )
        case None:
            return None
