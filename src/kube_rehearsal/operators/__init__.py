"""Describes the operators that a rehearsal knows. Most have a file of their own, and others.py has the rest.

No operator runs in a rehearsal, yet operators make pods, manage PodDisruptionBudgets and move pods during a
drain. Each module or folder here that defines `OPERATOR` describes one of them, and is found on import. Other
code reads the tables below, apart from a few special cases such as Argo CD's self-heal and the table of add-
on versions.

Start with declaration.py, which lists what can be said of an operator. input_objects.py answers an operator's
questions about the input, and models.py has the base classes for what an operator does during a drain.
"""

import importlib
import pkgutil

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.operators.declaration import Operator
from kube_rehearsal.operators.models import Lift, OperatorModel, Restart, Switchover

_MODULES = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]

# In the order of their files' names.
OPERATORS: list[Operator] = [each.OPERATOR for each in _MODULES if hasattr(each, "OPERATOR")]
# By API group and kind.
CUSTOM_RESOURCES = {(each.group, each.kind): each for operator in OPERATORS for each in operator.resources}
# The API group of each custom kind that stands in for a Deployment.
DEPLOYMENT_LIKE = {each.kind: each.group for each in CUSTOM_RESOURCES.values() if each.like == "Deployment"}
# By provisioner.
REPLICATED_STORAGE = {each.storage.provisioner: each.storage for each in OPERATORS if each.storage}

_OWN_MODELS = [each.model for each in OPERATORS if each.model]
_SWITCHOVERS = [each for each in _OWN_MODELS if issubclass(each, Switchover)]
_IN_ORDER: list[type[OperatorModel]] = [*_SWITCHOVERS, Switchover, Restart, Lift, *_OWN_MODELS]
# By `Conduct`, in the order in which the models act, so that a switchover comes before anything else.
MODELS = {each.conduct: each for each in _IN_ORDER}


def model_of(conduct: str) -> type[OperatorModel]:
    """Return the model for a PodDisruptionBudget's conduct, or the base class, which does nothing."""
    return MODELS.get(conduct, OperatorModel)


def replicas_asked_for(storage_class: KubeObject) -> int | None:
    """Return the number of replicas of a StorageClass's volumes, or None if its storage is not replicated."""
    storage = REPLICATED_STORAGE.get(storage_class.get("provisioner", ""))
    return storage.replicas(storage_class.get("parameters")) if storage else None
