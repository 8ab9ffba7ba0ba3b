"""The ReplicaSet that Argo Rollouts keeps for a Rollout at rest."""

from collections.abc import Iterator, Sequence

from kube_rehearsal.inputs.operators.evidence import key_in_namespace
from kube_rehearsal.inputs.operators.resources import owned_by, picked
from kube_rehearsal.inputs.schema import Shape, text
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, name_of

SHAPE: Shape = {"workloadRef": {"name": text}}


def rollout(resource: KubeObject, others: Sequence[KubeObject]) -> Iterator[KubeObject]:
    spec = picked(resource["spec"], "replicas minReadySeconds selector template")
    if name := dig(resource, "spec", "workloadRef", "name"):
        key = key_in_namespace(resource, name)
        referred = (each for each in others if (each["kind"], key_in_namespace(each)) == ("Deployment", key))
        spec = {**picked(dig(next(referred, None), "spec", default={}), "selector template"), **spec}
    if "template" in spec:
        yield owned_by(resource, "ReplicaSet", f"{name_of(resource)}-stable", spec)
