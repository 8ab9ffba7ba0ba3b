"""Describes the operators that a rehearsal knows. Most have a file of their own, and others.py has the rest.

No operator runs in a rehearsal, yet operators make pods, manage PodDisruptionBudgets and move pods during a
drain. Each module or folder here that defines `OPERATOR` describes one of them, and is found on import. Other
code learns of operators only through this module's lists and maps, such as `OPERATORS`, apart from a few
special cases such as Argo CD's self-heal and the known versions of add-ons.

Start with declaration.py, which lists what can be said of an operator. input_objects.py answers an operator's
questions about the input, and models.py has the base classes for what an operator does during a drain.
"""

import importlib
import pkgutil

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.operators.declaration import Operator
from kube_rehearsal.operators.models import Lift, OperatorModel, Restart, Switchover, Unknown

_MODULES = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]

# In the order of their files' names.
OPERATORS: list[Operator] = [each.OPERATOR for each in _MODULES if hasattr(each, "OPERATOR")]
# By API group and kind.
CUSTOM_RESOURCES = {(each.group, each.kind): each for operator in OPERATORS for each in operator.resources}
# The API group of each custom kind that stands in for a Deployment.
DEPLOYMENT_LIKE = {each.kind: each.group for each in CUSTOM_RESOURCES.values() if each.like == "Deployment"}
# The labels by which such a kind tells its ReplicaSets apart, and points a Service at one of them.
REVISION_LABELS = tuple(each.revision_label for each in CUSTOM_RESOURCES.values() if each.revision_label)
# The storage systems that keep replicas on the nodes, by the name of their provisioner.
REPLICATED_STORAGE = {each.storage.provisioner: each.storage for each in OPERATORS if each.storage}

_OWN_MODELS = [each.model for each in OPERATORS if each.model]
_SWITCHOVERS = [each for each in _OWN_MODELS if issubclass(each, Switchover)]
_IN_ORDER: list[type[OperatorModel]] = [*_SWITCHOVERS, Switchover, Restart, Lift, Unknown, *_OWN_MODELS]
# The model classes by their `conduct`, in the order in which they act, so that a switchover comes first.
MODELS = {each.conduct: each for each in _IN_ORDER}
WEBHOOK_MODELS = [each.webhook_model for each in OPERATORS if each.webhook_model]


def model_of(conduct: str) -> type[OperatorModel]:
    """Return the class that acts in an operator's place for a `conduct`, such as "switchover" or "rook".

    For a conduct without a model it is `OperatorModel`, which does nothing.
    """
    return MODELS.get(conduct, OperatorModel)


def replicas_asked_for(storage_class: KubeObject) -> int | None:
    """Return how many replicas a StorageClass gives each volume.

    Return None unless its provisioner is one that we know to keep replicas on the nodes, such as Longhorn.
    """
    storage = REPLICATED_STORAGE.get(storage_class.get("provisioner", ""))
    return storage.replicas(storage_class.get("parameters")) if storage else None
