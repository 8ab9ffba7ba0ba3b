"""Changes many workloads at once: scales them to their autoscalers' minimum, or annotates them by pattern."""

from kube_rehearsal.api.session import Session
from kube_rehearsal.inputs.prepare.pod_autoscalers import above_minimum, autoscaler_minimums, scale_target
from kube_rehearsal.model import annotations
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import ScaledToMinimum
from kube_rehearsal.model.objects import key_of
from kube_rehearsal.model.rules import matches
from kube_rehearsal.model.wording import listing
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.procedures.replica_counts import set_deletion_costs


def scale_to_minimum(session: Session, *, by_seed: bool = False) -> None:
    engine = session.engine
    session.come_to_rest()
    session.await_api()
    shrinking = list(above_minimum(engine.state, session.originals))
    with session.guarded():
        for body, minimum in shrinking:
            set_deletion_costs(engine, body)
            engine.informer.patch(body, {"spec": {"replicas": minimum.replicas}})
            counts = body["spec"]["replicas"], minimum.replicas
            workload = workload_of(engine.state, body)
            engine.history.record(
                ScaledToMinimum(engine.clock.now, workload, minimum.autoscaler, *counts, by_seed)
            )
    session.come_to_rest()
    if by_seed:
        return
    shown = listing(f"{key_of(body)} to {minimum.replicas}" for body, minimum in shrinking)
    session.history.remark(
        f"Pod autoscalers did not run; their workloads were scaled to the minimum beforehand: {shown}."
        if shrinking
        else "No workload was scaled to its minimum: the input shows none that an autoscaler may shrink."
    )
    targets = autoscaler_minimums(session.originals)
    if others := [" ".join(each) for each in targets if not scale_target(engine.state, *each)]:
        session.history.remark(f"The minimum of {listing(others)}, which could not be scaled.")


def state_of_workloads(
    session: Session, pattern: str, start_seconds: float | None, min_ready: int | None
) -> list[str]:
    """Annotates the matching workloads with a start-up time or min-ready, and returns their names."""
    stated = {annotations.START_SECONDS: start_seconds, annotations.MIN_READY: min_ready}
    if any(value is not None and value < 0 for value in stated.values()):
        raise InputError("a start-up time and min-ready must be 0 or more")
    changes = {"annotations": {name: str(value) for name, value in stated.items() if value is not None}}
    session.come_to_rest()
    session.await_api()
    state, tops, names = session.engine.state, {}, set()
    # A controller with no pod yet may get some.
    for body in (each for kind in ("Pod", "Deployment", "StatefulSet") for each in state.all(kind)):
        workload = workload_of(state, body)
        applies = workload.must_stay_up or start_seconds is not None or min_ready is None
        if applies and (matches(pattern, workload.key) or matches(pattern, workload.reported_as)):
            top = state.lineage(body)[-1]
            tops[top["kind"], key_of(top)] = top
            names.add(workload.key)
    with session.guarded():
        for top in tops.values():
            session.engine.informer.patch(top, {"metadata": changes})
    session.come_to_rest()
    return sorted(names)
