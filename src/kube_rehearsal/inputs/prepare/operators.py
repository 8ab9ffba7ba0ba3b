"""Annotates the objects that will be loaded with what their operators do during a drain.

Each known operator annotates its own objects, and is asked whether it manages each PodDisruptionBudget. The
answer is stored on the budget, where the engine finds it. What the user states in an annotation comes first.
An operator or a finalizer that could block a drain and has no model gets a warning.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from kube_rehearsal.inputs.prepare.custom_resources import workloads_without_pods
from kube_rehearsal.inputs.prepare.images import shown_settings
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    PDB,
    annotations_of,
    api_group,
    controller_of,
    dig,
    foreign_finalizers,
    is_terminating,
    key_of,
    labels_of,
    name_of,
    namespace_of,
)
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour, Trigger
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import listing
from kube_rehearsal.model.workloads import setting, workload_of
from kube_rehearsal.operators import CUSTOM_RESOURCES, OPERATORS
from kube_rehearsal.operators.input_objects import InputObjects, allows_no_eviction, would_select
from kube_rehearsal.operators.models import SWITCHOVER_SECONDS

_KINDS = CUSTOM_RESOURCES.values()
# For each custom kind, the name of its operator, if that has a model of its PodDisruptionBudgets.
_MODELLED = {(it.group, it.kind): each.name for each in OPERATORS if each.recognize for it in each.resources}
_TRIGGERS: dict[str, Trigger] = {
    DrainBehaviour.SWITCHOVER: Trigger.CORDON,
    DrainBehaviour.LIFT: Trigger.CORDON,
    DrainBehaviour.RESTART: Trigger.EVICTION,
}
_POD_SETS = {each.kind for each in _KINDS if each.like == "StatefulSet"}
_ROLE_LABELS = {store: roles for each in OPERATORS for store, roles in each.role_labels.items()}
_ADVICE = f"annotate the budget with {annotations.LETS_GO}"

# A namespace, the name of a store such as a Kafka cluster, and the role labels that its members share.
_PeerGroup = tuple[str, str, tuple[tuple[str, str], ...]]


def annotate_operators(state: ClusterState, originals: Sequence[KubeObject]) -> list[Remark]:
    """Annotate the objects in the state, and return the warnings and open questions about their operators."""
    objects = InputObjects(state, originals, shown_settings)
    for annotate in (each.annotate for each in OPERATORS if each.annotate):
        annotate(objects)
    _annotate_peers(state)
    warnings = [*_check_finalizers(state), *workloads_without_pods(objects)]
    for pdb in state.all(PDB):
        pods = objects.pods_under(pdb)
        known = _stated(pdb, pods, objects) or _recognized(pdb, pods, objects)
        if known is None and (known := _unknown(pdb, pods, objects)):
            message = (
                f"PodDisruptionBudget {name_of(pdb)} allows no eviction. A drain ends only if "
                f"{known.operator}, which has no model, lets go. If it does, {_ADVICE}."
            )
            warnings.append(remark("unknown-operator", message, workload_of(state, pods[0]).reported_as))
        if known:
            seconds = float(annotations_of(pdb).get(annotations.LETS_GO_SECONDS, known.seconds))
            pdb["metadata"]["annotations"] |= replace(known, seconds=seconds).as_annotation()
    return warnings


def _recognized(pdb: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    """Return what a known operator does with the budget, which is UNKNOWN for a form that is new to it."""
    if not pods:
        return None
    answers = (each.recognize(pdb, pods, objects) for each in OPERATORS if each.recognize)
    if known := next(filter(None, answers), None):
        return known
    owner = objects.custom_owner(pdb)
    if owner is None or (operator := _MODELLED.get((api_group(owner), owner["kind"]))) is None:
        return None
    why = f"{owner['kind']} {owner['name']} owns the budget, but in a form that the model does not know"
    return OperatorBehaviour(operator, DrainBehaviour.UNKNOWN, why)


def _stated(pdb: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    """Return the operator's behaviour as the budget's annotation kube-rehearsal/lets-go states it.

    Return None if the PodDisruptionBudget has no such annotation.
    """
    conduct = annotations_of(pdb).get(annotations.LETS_GO)
    if conduct is None:
        return None
    peers = objects.peers_of(pods[0]) if pods else []
    roles = {
        label: [value, labels_of(peers[0]).get(label)]
        for label, value in (labels_of(pods[0]) if peers else {}).items()
        if not would_select(pdb, pods[0], {label: labels_of(peers[0]).get(label)})
    }
    return OperatorBehaviour(
        f"The operator of PodDisruptionBudget {key_of(pdb)}",
        conduct,
        "" if conduct == DrainBehaviour.NEVER else f"Its operator's {conduct} did not free the pod",
        "Keep a second pod ready on a node that is not cordoned, and allow the drain more time.",
        SWITCHOVER_SECONDS,
        facts={"roles": roles},
        trigger=_TRIGGERS.get(conduct, Trigger.NONE),
    )


def _unknown(pdb: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    """Guess the behaviour of an operator without a model, whose PodDisruptionBudget allows no eviction.

    It is UNKNOWN if the operator might let a drain through, and NEVER if it has no way to. Return None if the
    budget selects no pod, allows an eviction, or is not owned by a custom resource.
    """
    if not pods or not allows_no_eviction(pdb, len(pods)) or (owner := objects.custom_owner(pdb)) is None:
        return None
    operator = f"the operator of {owner['kind']} {owner['name']}"
    # A single instance has no peer to switch over to, and a Deployment's pods have no role to hand over.
    kind = workload_of(objects.state, pods[0]).kind
    may_let_go = kind != "Deployment" and objects.peers_of(pods[0])
    return OperatorBehaviour(operator, DrainBehaviour.UNKNOWN if may_let_go else DrainBehaviour.NEVER)


def _check_finalizers(state: ClusterState) -> Iterator[Remark]:
    """Mark terminating pods that a finalizer holds as stuck, and warn of other pods that have finalizers.

    There is one warning for each workload, unless it states kube-rehearsal/finalizer-seconds.
    """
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


def _annotate_peers(state: ClusterState) -> None:
    """Annotate the members of a data store so that those with the same roles count as one workload.

    This is for an operator that splits them over several controllers, such as a StatefulSet for each zone.
    """
    alike: dict[_PeerGroup, list[KubeObject]] = defaultdict(list)
    sets = [each for each in state.all("StatefulSet") if each["spec"].get("replicas", 1)]
    pods = [each for each in state.all("Pod") if dig(controller_of(each), "kind") in _POD_SETS]
    for body in (*sets, *pods):
        labels = labels_of(body["spec"].get("template") or body)
        for key in _ROLE_LABELS.keys() & labels.keys():
            alike[namespace_of(body), labels[key], _roles(labels, _ROLE_LABELS[key])].append(body)
    taken = set()
    for (namespace, store, _), members in alike.items():
        names = sorted(set(map(_set_of, members)))
        if len(names) > 1:
            shared = _common_prefix(names)
            shared = names[0] if not shared or (namespace, shared) in taken else shared
            taken.add((namespace, shared))
            for each in members:
                each["metadata"]["annotations"] |= {annotations.PEERS: shared, annotations.TOP_OWNER: store}


def _roles(labels: Mapping[str, str], prefixes: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(each for each in labels.items() if each[0].startswith(prefixes)))


def _common_prefix(names: list[str]) -> str:
    columns = zip(*(name.split("-") for name in names), strict=False)
    return "-".join(words[0] for words in takewhile(lambda words: len(set(words)) == 1, columns))


def _set_of(body: KubeObject) -> str:
    return str(dig(controller_of(body), "name")) if body["kind"] == "Pod" else name_of(body)
