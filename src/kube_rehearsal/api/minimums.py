"""Shrinks autoscaled workloads as far as their autoscalers may."""

from kube_rehearsal.api.session import Session
from kube_rehearsal.inputs.pod_autoscalers import above_minimum, minimums, scaled_through
from kube_rehearsal.model.objects import key_of
from kube_rehearsal.model.wording import listing


def scale_to_minimum(session: Session) -> None:
    """Kubernetes chooses which pods go."""
    session.come_to_rest()
    session.await_api()
    shrinking = list(above_minimum(session.engine.state, session.originals))
    with session.guarded():
        for body, minimum in shrinking:
            session.engine.mirror.patch(body, {"spec": {"replicas": minimum.replicas}})
    session.come_to_rest()
    shown = listing(f"{key_of(body)} to {minimum.replicas}" for body, minimum in shrinking)
    session.remarks.append(
        f"Pod autoscalers did not run; their workloads were scaled to the minimum beforehand: {shown}."
        if shrinking
        else "No workload was scaled to its minimum: the input shows none that an autoscaler may shrink."
    )
    targets = minimums(session.originals)
    if others := [" ".join(each) for each in targets if not scaled_through(session.engine.state, *each)]:
        session.remarks.append(f"The minimum of {listing(others)}, which could not be scaled.")
