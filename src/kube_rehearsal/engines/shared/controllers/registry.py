"""The models of absent controllers. Both engines run each, in this order."""

from collections.abc import Callable

from kube_rehearsal.engines.shared.controllers.cloudnative_pg import CloudNativePg
from kube_rehearsal.engines.shared.controllers.eck import Eck
from kube_rehearsal.engines.shared.controllers.finalizers import Finalizers
from kube_rehearsal.engines.shared.controllers.lift import Lift
from kube_rehearsal.engines.shared.controllers.longhorn import Longhorn
from kube_rehearsal.engines.shared.controllers.restart import Restart
from kube_rehearsal.engines.shared.controllers.rook import Rook
from kube_rehearsal.engines.shared.controllers.startup_taints import StartupTaints
from kube_rehearsal.engines.shared.controllers.switchover import Switchover
from kube_rehearsal.engines.shared.controllers.zalando import Zalando
from kube_rehearsal.engines.shared.model import Model, World

# A model is idle until it sees an object that is its business, and says so with `World.admit` once it acts.
MODELS: tuple[Callable[[World], Model], ...] = (
    CloudNativePg,
    Zalando,
    Switchover,
    Restart,
    Lift,
    Eck,
    Longhorn,
    Rook,
    Finalizers,
    StartupTaints,
)


def controller_models(world: World) -> list[Model]:
    return [model(world) for model in MODELS]
