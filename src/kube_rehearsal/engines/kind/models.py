"""What stays a model on kind: the cloud's side of disks, and controllers that are not running."""

from collections import defaultdict
from collections.abc import Callable

from kube_rehearsal.engines.kind.disks import as_disk, is_attached_disk
from kube_rehearsal.engines.shared.absent_controllers import AbsentControllers
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.engines.shared.provisioner import Provisioner
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import VolumeMoved
from kube_rehearsal.model.objects import dig, name_of, node_of, uid_of


class DiskProvisioner(Provisioner):
    def create(self, volume: KubeObject) -> None:
        super().create(as_disk(volume))


class AbsentControllersOfStandIns(AbsentControllers):
    """An operator that was deployed with its own image is not absent."""

    def __init__(
        self,
        context: ModelContext,
        explain: Callable[[KubeObject, ApiError], None],
        is_stand_in: Callable[[KubeObject], bool],
    ) -> None:
        super().__init__(context, explain)
        self._is_stand_in = is_stand_in

    def is_ours(self, pod: KubeObject) -> bool:
        return self._is_stand_in(pod) and super().is_ours(pod)


class Mounts:
    """Records a disk as attached to a node for as long as a pod runs there with it."""

    def __init__(self, context: ModelContext) -> None:
        self._context = context
        self._users: dict[tuple[str, str], set[str]] = defaultdict(set)
        # Before the recorder, as a pod can be reported running and ready at once.
        context.state.observers.insert(0, self._observe)

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        pod = new or old
        if kind != "Pod" or pod is None:
            return
        for disk in map(name_of, filter(is_attached_disk, self._context.state.volumes_of(pod))):
            users = self._users[disk, node_of(pod)]
            was_attached = bool(users)
            (users.add if dig(new, "status", "phase") == "Running" else users.discard)(uid_of(pod))
            if bool(users) != was_attached:
                self._context.history.record(
                    VolumeMoved(self._context.clock.now, disk, node_of(pod), bool(users))
                )
