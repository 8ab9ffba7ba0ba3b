"""States a start-up time or a floor for every workload that a pattern matches."""

from kube_rehearsal.api.session import Session
from kube_rehearsal.model import annotations
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import key_of
from kube_rehearsal.model.rules import matches
from kube_rehearsal.model.workloads import workload_of


def state_of_workloads(
    session: Session, pattern: str, start_seconds: float | None, min_ready: int | None
) -> list[str]:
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
