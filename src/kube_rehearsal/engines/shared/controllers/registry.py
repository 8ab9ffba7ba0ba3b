"""The models of absent controllers. Both engines run each, in this order."""

from collections.abc import Callable

from kube_rehearsal.engines.shared.controllers.startup_taints import StartupTaints
from kube_rehearsal.engines.shared.model import Model, World

# A model is idle until it sees an object that is its business, and says so with `World.admit` once it acts.
MODELS: tuple[Callable[[World], Model], ...] = (StartupTaints,)


def controller_models(world: World) -> list[Model]:
    return [model(world) for model in MODELS]
