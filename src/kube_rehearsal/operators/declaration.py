"""Defines what an operator's file can declare.

The file sets `OPERATOR` to an `Operator`, and states only the attributes that apply to it.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.operators import OperatorBehaviour
from kube_rehearsal.operators.input_objects import InputObjects
from kube_rehearsal.operators.models import OperatorModel, WebhookModel
from kube_rehearsal.operators.policy_engines import Judge


@dataclass(frozen=True)
class ReleaseFields:
    """The fields of a custom resource that deploys a Helm chart or a folder of manifests.

    Attributes:
        namespace: The path, under `spec`, of the namespace that it deploys to.
        name: The path, under `spec`, of the Helm release's name.
        in_own_namespace: Whether it deploys to its own namespace when it states none.
    """

    namespace: tuple[str, ...] = ("targetNamespace",)
    name: tuple[str, ...] = ("releaseName",)
    in_own_namespace: bool = False


# Helm never deletes an object with one of these, and neither does a tool that runs Helm.
KEPT_BY_HELM = {"helm.sh/resource-policy": "keep", "helm.sh/hook": "."}


@dataclass(frozen=True)
class Pruning:
    """Says which objects a GitOps resource has deployed, and whether it deletes one that its source drops.

    Attributes:
        tracker: Given a dumped object and the names of all annotations in the dump, returns the namespace and
            name of the resource that tracks it, or None. The namespace is "" if the object does not show it.
        manager: How the name of its field manager begins.
        kept_by: The labels and annotations that exempt an object, each with a pattern for its value.
        annotations: The other annotations that these functions read, which a snapshot has to keep.
        prunes: Given the resource and an object that it has dropped, tells whether that is deleted. It is
            None if a person decides.
        cascades: Tells whether deleting the resource deletes what it has deployed.
    """

    tracker: Callable[[KubeObject, Collection[str]], tuple[str, str] | None]
    manager: str
    kept_by: Mapping[str, str]
    annotations: tuple[str, ...] = ()
    prunes: Callable[[KubeObject, KubeObject], bool | None] = lambda _resource, _dropped: True
    cascades: Callable[[KubeObject], bool] = lambda _resource: True


@dataclass(frozen=True)
class CustomResource:
    """Says what a rehearsal and a snapshot do with one kind of custom resource.

    Attributes:
        expand: Makes the workloads, claims and PodDisruptionBudgets that the operator would make of the
            resource. It is called if the input has none of the resource's pods, and is given the resource
            and all objects of the input. `owned_by` builds each object.
        spec_types: The types of the fields of `spec` that `expand` relies on, so that bad input is refused
            with a clear message. `int` is a whole number from 0 up, `str` is text, a list of one type is a
            list of such values, and a dict is a mapping, with the key "*" for all of its values.
        runs_pods: Whether the operator runs pods for it that no `expand` makes. If the input lacks them,
            that is an open question.
        is_stopped: Tells whether such a resource is meant to have no pods at present.
        like: The built-in controller that it stands in for. One like a Deployment keeps ReplicaSets, and
            `--fix` may edit its `replicas` and `template`. One like a StatefulSet owns its pods directly.
        revision_label: For one like a Deployment, the label that tells its ReplicaSets apart.
        has_scale: Whether it has a scale subresource, for an input without its CustomResourceDefinition.
            Kubernetes needs one for a PodDisruptionBudget with `maxUnavailable` or a percentage.
        takes_lets_go: Whether its model reads the annotation kube-rehearsal/lets-go on the resource itself.
        replica_bounds: For an autoscaler with a `scaleTargetRef`, the fields of its minimum and maximum.
        release: For a GitOps resource, such as a HelmRelease, the fields that say what it deploys and where.
            If the input lacks those workloads, that is an open question.
        pruning: For a GitOps resource, what becomes of a dumped object that the repository has dropped.
        plural: The name under which the snapshot's ClusterRole may list it. Without `kept_fields`, a
            snapshot keeps it only if it owns a workload, with the fields that are usual for such owners.
        kept_fields: A snapshot keeps every object of this kind, with only these fields. Each is a dotted
            path to a scalar, with "*" for any key. Name none that could hold a secret. It needs `plural`.
        kept_names: A snapshot keeps only the objects with these names.
    """

    group: str
    kind: str
    expand: Callable[[KubeObject, Sequence[KubeObject]], Iterable[KubeObject]] | None = None
    spec_types: Mapping[str, Any] = field(default_factory=dict)
    runs_pods: bool = False
    is_stopped: Callable[[KubeObject], bool] | None = None
    like: Literal["Deployment", "StatefulSet"] | None = None
    revision_label: str = ""
    has_scale: bool | None = None
    takes_lets_go: bool = False
    replica_bounds: tuple[str, str] | None = None
    release: ReleaseFields | None = None
    pruning: Pruning | None = None
    plural: str = ""
    kept_fields: tuple[str, ...] = ()
    kept_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReplicatedStorage:
    """A storage system that keeps each volume's replicas on the cluster's own nodes.

    Attributes:
        provisioner: The name of its CSI driver.
        count_parameters: The StorageClass parameters that set the number of replicas, in lower case.
        default_count: The number of replicas if a StorageClass sets none of those parameters.
        name: What findings call it. A volume belongs to it if the name of the volume's driver contains this.
        needs_majority: Whether a volume is unreadable without a majority of its replicas.
        rebuilds_detached: Whether it also rebuilds the replicas of a volume that no pod uses. A volume's
            annotation `REBUILDS_DETACHED` can turn that on.
        guarded_agent: The per-node workload whose PodDisruptionBudget holds a drain until replicas are
            rebuilt, if `waits_for_rebuilds` is true in that budget's `OperatorBehaviour.facts`.
    """

    provisioner: str = ""
    count_parameters: tuple[str, ...] = ()
    default_count: int = 1
    name: str = "the storage system"
    needs_majority: bool = True
    rebuilds_detached: bool = True
    guarded_agent: str = ""

    def replicas(self, parameters: object) -> int:
        """Return the number of replicas that a StorageClass with these parameters asks for."""
        for key, value in parameters.items() if isinstance(parameters, dict) else ():
            is_count = key.rpartition("/")[2].lower() in self.count_parameters
            if is_count and re.fullmatch("[1-9][0-9]?", str(value)):
                return int(value)
        return self.default_count


@dataclass(frozen=True)
class Operator:
    """Describes one operator. The attributes are in the order in which a rehearsal uses them.

    Attributes:
        name: What findings call it. An operator with `recognize` needs one.
        resources: Its custom resources.
        adjust: Changes the input's manifests as the operator would have changed them in a cluster.
        indirect_owner: Given a pod or controller and the reference to its controller, returns the kind and
            name of the custom resource above that controller, if names or labels show it. That resource is
            not expanded, since the input has its pods.
        annotate: Adds annotations from `model.annotations` to the objects that will be loaded.
        policy_engine: For an admission controller that reports violations of its rules. Given all objects of
            the input, it returns a function that tells which enforced rules a controller's pods violate, or
            None if the input has none of its rules.
        role_labels: For an operator that splits a data store over several controllers, such as one for each
            zone. It maps the label that names the store to the prefixes of the labels that give a member's
            roles. Members with the same roles count as one workload.
        member_labels: The labels that identify one member and stay with it when it moves. A Service that
            selects by one of them is expected to be empty while that member moves.
        recognize: Given a PodDisruptionBudget and its pods, of which there is at least one, says how the
            operator treats that budget. It returns None for a budget that is not this operator's, or is in a
            form that it does not know. If one of `resources` owns such a budget, that is an open question.
        model: Acts in the operator's place during a drain, on each PodDisruptionBudget to which `recognize`
            gave this model's `conduct`. Those in `DrainBehaviour`, such as switchover, need no model here.
        webhook_model: Acts in its place on the pods to which `annotate` gave this model's `conduct`.
        idle_budget_suffixes: The name endings of its PodDisruptionBudgets that select no pod on purpose.
        storage: How it replicates volumes.
        release_labels: The labels and annotations by which an object names the release that deployed it.
        overrides_patch: Given an object that `--fix` would patch and its name for messages, yields a
            sentence for each way in which the operator would ignore or undo the patch.
    """

    name: str = ""
    resources: Sequence[CustomResource] = ()
    adjust: Callable[[Sequence[Manifest]], Iterable[Manifest]] | None = None
    indirect_owner: Callable[[KubeObject, KubeObject], tuple[str, str] | None] | None = None
    annotate: Callable[[InputObjects], None] | None = None
    policy_engine: Callable[[Sequence[KubeObject]], Judge | None] | None = None
    role_labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    member_labels: tuple[str, ...] = ()
    recognize: Callable[[KubeObject, list[KubeObject], InputObjects], OperatorBehaviour | None] | None = None
    model: type[OperatorModel] | None = None
    webhook_model: type[WebhookModel] | None = None
    idle_budget_suffixes: tuple[str, ...] = ()
    storage: ReplicatedStorage | None = None
    release_labels: tuple[str, ...] = ()
    overrides_patch: Callable[[KubeObject, str], Iterable[str]] | None = None
