"""Carries over what objects that are not loaded mean for those that are."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import BUDGET, CONTROLLERS
from kube_rehearsal.model.objects import condition_of, controller_of, dig, name_of, namespace_of, uid_of
from kube_rehearsal.model.state import ClusterState


def _key(body: KubeObject, name: str | None = None) -> str:
    return f"{namespace_of(body) or 'default'}/{name or name_of(body)}"


def note_top_owners(state: ClusterState, originals: Sequence[KubeObject]) -> None:
    owners = {(each["kind"], _key(each)): owner for each in originals if (owner := controller_of(each))}
    for kind in ("Pod", *CONTROLLERS):
        for body in state.all(kind):
            chain = [] if state.owner(body) else list(filter(None, [controller_of(body)]))
            while chain and (above := owners.get((chain[-1]["kind"], _key(body, chain[-1]["name"])))):
                if above in chain:
                    break
                chain.append(above)
            if len(chain) > 1:
                body["metadata"]["annotations"][annotations.TOP_OWNER] = chain[-1]["name"]


def note_exposure(state: ClusterState, originals: Sequence[KubeObject]) -> None:
    entrances = defaultdict(list)
    has_live_pods = any(map(uid_of, state.all("Pod")))
    for body in originals:
        if body["kind"] == "Service" and dig(body, "spec", "type") in ("LoadBalancer", "NodePort"):
            entrances[_key(body)].append(f"{body['spec']['type']} Service {name_of(body)}")
        elif body["kind"] in ("Ingress", "HTTPRoute", "GRPCRoute"):
            for backend in _backends(body.get("spec")):
                entrances[_key(body, backend)].append(f"{body['kind']} {name_of(body)}")
    for service in state.all("Service"):
        if exposed_by := entrances.get(_key(service)):
            service["metadata"]["annotations"][annotations.EXPOSED_BY] = ",".join(dict.fromkeys(exposed_by))
        if has_live_pods and uid_of(service):
            service["metadata"]["annotations"][annotations.COMPLETE] = "true"


def _backends(value: object, under: str = "") -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _backends(item, under)
    elif isinstance(value, dict):
        if under in ("service", "backendRefs") and isinstance(value.get("name"), str):
            yield value["name"]
        for key, item in value.items():
            yield from _backends(item, key)


def pin_budgets_of_absent_controllers(state: ClusterState, originals: Sequence[KubeObject]) -> list[str]:
    """Kubernetes takes a relative budget's total from the controller, and allows nothing without one."""
    notes = []
    for original in originals:
        budget = state.get(BUDGET, _key(original)) if original["kind"] == BUDGET else None
        needed = dig(original, "status", "desiredHealthy")
        if budget is None or needed is None or isinstance(dig(budget, "spec", "minAvailable"), int):
            continue
        failed_for_real = condition_of(original, "DisruptionAllowed").get("reason") == "SyncFailed"
        orphans = (pod for pod in state.pods_under(budget) if controller_of(pod) and not state.owner(pod))
        if not failed_for_real and any(orphans):
            budget["spec"].pop("maxUnavailable", None)
            budget["spec"]["minAvailable"] = needed
            notes.append(
                f"PodDisruptionBudget {_key(original)} was held at the dump's {needed} healthy pods, because "
                "their controller did not run."
            )
    return notes
