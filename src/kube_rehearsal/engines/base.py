"""What procedures may ask of an engine, which is the thing that runs the throw-away cluster.

Every engine has the core in `Engine`. The other protocols are optional abilities, and a caller asks with
`isinstance` whether the engine has one.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol, runtime_checkable

from kube_rehearsal.history.log import History
from kube_rehearsal.history.recorder import Recorder
from kube_rehearsal.inputs.prepare.as_is import AsIsManifests
from kube_rehearsal.kube.informer_cache import InformerCache
from kube_rehearsal.model.clock import Clock, Procedure
from kube_rehearsal.model.cluster import KubeObject, PreparedObjects
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.probe import Probe
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version


class TieBreaker(Protocol):
    """Makes the two choices that a real cluster leaves to chance whenever it places pods.

    Both methods may read the cluster's state, so only the thread that changes it may call them.
    """

    def queue_order(self, pods: Sequence[KubeObject]) -> Sequence[KubeObject]:
        """Sorts pods of one priority that were created together, for the scheduler to take in that order."""

    def preferred_nodes(self, pod: KubeObject) -> Sequence[str]:
        """Of the nodes that the scheduler scores alike, the pod gets the one that comes first here.

        Nodes that are left out come last, by name.
        """


class ByName:
    """Breaks every tie by name."""

    def queue_order(self, pods: Sequence[KubeObject]) -> Sequence[KubeObject]:
        return pods

    def preferred_nodes(self, pod: KubeObject) -> Sequence[str]:
        return ()


class Engine(Protocol):
    clock: Clock
    state: ClusterState
    history: History
    recorder: Recorder
    informer: InformerCache
    timings: Timings
    ties: TieBreaker

    @property
    def api_is_up(self) -> bool:
        """Whether the rehearsal can use the API at this moment."""

    @property
    def api_is_lost(self) -> bool:
        """Whether so many control-plane nodes have failed that the API does not come back by itself."""

    def obtain(self, version: Version) -> Version:
        """Fetches the binaries of a version, and returns the patch release that they are."""

    def start(self) -> None:
        """Brings the control plane up, with no objects in it."""

    def load(self, prepared: PreparedObjects) -> Procedure[None]:
        """Adds objects, and waits until the cluster is at rest."""

    def settle(self, *, final: bool = False) -> None:
        """Returns once Kubernetes has nothing left to do at this moment. With `final`, it checks in full."""

    def members(self) -> dict[str, Version]:
        """Gives the version of each control-plane node, in the order in which to upgrade them."""

    def upgrade_control_plane_node(self, name: str, version: Version) -> Procedure[None]: ...

    def add_nodes(self, nodes: Sequence[KubeObject]) -> Procedure[None]: ...

    def upgrade_node(self, name: str, version: Version) -> Procedure[None]: ...

    def upgrade_kubelet(self, name: str, version: Version) -> Procedure[None]:
        """Restarts only the kubelet, under the node's running pods."""

    def remove_node(self, name: str) -> Procedure[None]: ...

    def diagnostics(self) -> dict[str, str]:
        """Gives logs and events by title, for the report of a run that went wrong."""

    def destroy(self, *, keep: bool = False) -> Path | None:
        """With `keep`, it leaves the cluster up and returns its kubeconfig."""


@runtime_checkable
class FailsMachines(Protocol):
    """The engine can lose nodes, and repair the control plane afterwards."""

    def fail(self, nodes: Sequence[str], members: Sequence[str], *, cut_off: bool) -> Procedure[None]:
        """Cuts their power, or only their network. Kubernetes is told nothing."""

    def revive(self, nodes: Sequence[str], members: Sequence[str]) -> Procedure[None]:
        """Brings them back. A node counts as up once what Kubernetes says of its pods is true again."""

    def add_member(self, like: str) -> Procedure[None]:
        """Has a new control-plane node join etcd and the API's address, in the zone of the one named."""

    def remove_from_etcd(self, name: str) -> Procedure[None]:
        """Removes a control-plane node that is down from etcd."""


@runtime_checkable
class ControlsProcesses(Protocol):
    """The engine runs the processes of the control plane itself, so it can pause and replace them."""

    def prepare_upgrade(self, version: Version) -> None:
        """Tells it ahead of `start` that the control plane will at once be upgraded in place."""

    def at_once(self) -> AbstractContextManager[None]:
        """Lets several changes be made before any controller reacts to the first."""

    def evictions_may_overlap(self) -> bool:
        """Is false if evicting one workload's pod could change a webhook's answer for another's."""

    def replace_control_plane_node(self, name: str, version: Version, *, surge: bool) -> Procedure[None]:
        """Replaces a control-plane node, in etcd too. With `surge`, the new one joins first."""


@runtime_checkable
class RunsContainers(Protocol):
    """The engine has real nodes, which run containers and take up room on this machine."""

    def check_room(self, further_nodes: int) -> None:
        """Refuses a cluster that this machine cannot run with this many more nodes."""

    def upgrade_control_plane_kubelets(self) -> Procedure[None]:
        """Brings the kubelets of the control-plane nodes to the version of their API servers."""

    def load_as_is(self, manifests: AsIsManifests) -> Procedure[None]: ...

    def probe(self, service: KubeObject, probe: Probe) -> None: ...

    def allow_egress(self) -> None: ...


def check_room(engine: Engine, further_nodes: int) -> None:
    if isinstance(engine, RunsContainers):
        engine.check_room(further_nodes)


def at_once(engine: Engine) -> AbstractContextManager[None]:
    """A real pod takes far longer to replace than the changes take to make, so real nodes need no pause."""
    return engine.at_once() if isinstance(engine, ControlsProcesses) else nullcontext()


def failing(engine: Engine) -> FailsMachines:
    if not isinstance(engine, FailsMachines):
        raise InputError("this engine cannot lose or repair machines")
    return engine
