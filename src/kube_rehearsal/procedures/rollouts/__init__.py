"""Holds the models of how each provider works through a node group.

A provider's rollout is the class `ROLLOUT` in the file that has the provider's name, with _ for a dash. A
provider with no such file gets the general one in rollout.py. The numbers are in the package `providers`.
"""

from importlib import import_module
from importlib.util import find_spec

from kube_rehearsal.procedures.rollouts.rollout import Rollout
from kube_rehearsal.providers.base import Provider


def rollout_of(provider: Provider) -> type[Rollout]:
    module = f"{__name__}.{provider.name.replace('-', '_')}"
    rollout: type[Rollout] = import_module(module).ROLLOUT if find_spec(module) else Rollout
    return rollout
