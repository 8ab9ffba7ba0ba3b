"""Notes on each budget which operator keeps it, and warns of the operators that no model knows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.inputs.operators.eck import eck
from kube_rehearsal.inputs.operators.evidence import Evidence, selected_labels
from kube_rehearsal.inputs.operators.longhorn import longhorn, mark_instance_managers, mark_replicas
from kube_rehearsal.inputs.operators.operands import workloads_without_pods
from kube_rehearsal.inputs.operators.peers import mark_peers
from kube_rehearsal.inputs.operators.postgres import SWITCHOVER_SECONDS, cloudnative_pg, zalando
from kube_rehearsal.inputs.operators.rollouts import mark_previews
from kube_rehearsal.inputs.operators.rook import mark_daemons, rook
from kube_rehearsal.inputs.operators.strimzi import strimzi
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import BUDGET
from kube_rehearsal.model.objects import (
    annotations_of,
    foreign_finalizers,
    is_built_in,
    is_terminating,
    key_of,
    labels_of,
    name_of,
    namespaced_key,
)
from kube_rehearsal.model.operators import Conduct, Operated
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import listing
from kube_rehearsal.model.workloads import setting, workload_of

_RECOGNIZERS = (cloudnative_pg, zalando, strimzi, eck, longhorn, rook)
_MIGRATES = "VirtualMachineInstance"
_STATE_IT = f"annotate the budget with {annotations.LETS_GO}"


def note_operators(state: ClusterState, originals: Sequence[KubeObject]) -> list[Remark]:
    evidence = Evidence(state, originals)
    mark_daemons(evidence)
    mark_instance_managers(state)
    mark_replicas(evidence)
    mark_peers(state)
    mark_previews(evidence)
    warnings = [*_finalizers(state), *workloads_without_pods(evidence)]
    for budget in state.all(BUDGET):
        pods = evidence.pods_under(budget)
        known = _stated(budget, pods, evidence) or _recognized(budget, pods, evidence)
        if known is None and (known := _unknown(budget, pods, evidence)):
            message = (
                f"PodDisruptionBudget {name_of(budget)} allows no eviction. A drain ends only if "
                f"{known.operator}, which has no model, lets go. If it does, {_STATE_IT}."
            )
            warnings.append(remark("unknown-operator", message, workload_of(state, pods[0]).reported_as))
        if known:
            seconds = float(annotations_of(budget).get(annotations.LETS_GO_SECONDS, known.seconds))
            budget["metadata"]["annotations"] |= replace(known, seconds=seconds).as_annotation()
    return warnings


def _recognized(budget: KubeObject, pods: list[KubeObject], evidence: Evidence) -> Operated | None:
    return next(filter(None, (each(budget, pods, evidence) for each in _RECOGNIZERS if pods)), None)


def _stated(budget: KubeObject, pods: list[KubeObject], evidence: Evidence) -> Operated | None:
    conduct = annotations_of(budget).get(annotations.LETS_GO)
    if conduct is None:
        return None
    peers = evidence.peers_of(pods[0]) if pods else []
    roles = {
        label: [value, labels_of(peers[0]).get(label)]
        for label, value in selected_labels(budget).items()
        if peers and labels_of(peers[0]).get(label) != value
    }
    return Operated(
        f"The operator of PodDisruptionBudget {key_of(budget)}",
        conduct,
        "" if conduct == Conduct.NEVER else f"Its operator's {conduct} did not free the pod",
        "Keep a second pod ready on a node that is not cordoned, and allow the drain more time.",
        SWITCHOVER_SECONDS,
        facts={"roles": roles},
    )


def _unknown(budget: KubeObject, pods: list[KubeObject], evidence: Evidence) -> Operated | None:
    if not pods or not _allows_nothing(budget, len(pods)):
        return None
    originals = (
        each for each in evidence.resources("policy", BUDGET) if namespaced_key(each) == key_of(budget)
    )
    # Not every operator calls itself the controller.
    owners = (owner for each in originals for owner in each["metadata"].get("ownerReferences") or ())
    if (owner := next((each for each in owners if not is_built_in(each)), None)) is None:
        return None
    operator = f"the operator of {owner['kind']} {owner['name']}"
    # An only instance has no peer to hand over to, and a Deployment's pods have nothing to hand over.
    kind = workload_of(evidence.state, pods[0]).kind
    may_let_go = kind == _MIGRATES or (kind != "Deployment" and evidence.peers_of(pods[0]))
    return Operated(operator, Conduct.UNKNOWN if may_let_go else Conduct.NEVER)


def _allows_nothing(budget: KubeObject, pods: int) -> bool:
    needed = budget["spec"].get("minAvailable")
    if isinstance(needed, int):
        return needed >= pods
    return needed == "100%" or budget["spec"].get("maxUnavailable") in (0, "0%")


def _finalizers(state: ClusterState) -> Iterator[Remark]:
    held: dict[str, set[str]] = {}
    for pod in filter(foreign_finalizers, state.all("Pod")):
        if is_terminating(pod):
            pod["metadata"]["annotations"][annotations.STUCK] = "true"
        elif setting(state, pod, annotations.FINALIZER_SECONDS) is None:
            held.setdefault(workload_of(state, pod).reported_as, set()).update(foreign_finalizers(pod))
    for workload, names in held.items():
        yield remark(
            "unknown-operator",
            f"Its pods have the finalizer {listing(sorted(names))}. A drain ends only if the controller "
            f"behind it is up and clears it. If it does, state {annotations.FINALIZER_SECONDS}.",
            workload,
        )
