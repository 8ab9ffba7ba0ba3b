"""What procedures may ask of an engine."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, runtime_checkable

from kube_rehearsal.history.log import History
from kube_rehearsal.history.recorder import Recorder
from kube_rehearsal.inputs.as_is import AsIs
from kube_rehearsal.kube.mirror import Mirror
from kube_rehearsal.model.clock import Clock, Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.description import Cargo
from kube_rehearsal.model.probe import Probe
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.ties import TieBreaker
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version


class Engine(Protocol):
    clock: Clock
    state: ClusterState
    history: History
    recorder: Recorder
    mirror: Mirror
    timings: Timings
    ties: TieBreaker

    @property
    def api_is_up(self) -> bool:
        """Whether the rehearsal can use the API at this moment."""

    @property
    def api_is_lost(self) -> bool:
        """Whether so many members have failed that it does not come back by itself."""

    @property
    def evictions_may_overlap(self) -> bool:
        """False if evicting one workload's pod could change the answer for another's, as a webhook's can."""

    def check_room(self, further_nodes: int) -> None:
        """Refuse a cluster that, with this many more nodes, the machine cannot run."""

    def obtain(self, version: Version) -> Version:
        """Fetch a version's programs, and tell which release of it they are."""

    def foresee(self, version: Version) -> None:
        """A hint ahead of `start`: the members are about to be upgraded in place, with no one looking on."""

    def start(self) -> None:
        """Bring the control plane up, with no objects in it."""

    def load(self, cargo: Cargo) -> Procedure[None]:
        """Add objects, and wait until the cluster is at rest."""

    def settle(self, *, final: bool = False) -> None:
        """Return once Kubernetes has nothing left to do at this moment. `final` takes nothing on trust."""

    def at_once(self) -> AbstractContextManager[None]:
        """Make several changes before any controller reacts to the first."""

    def members(self) -> dict[str, Version]:
        """The control plane's members, in the order in which to upgrade them."""

    def upgrade_member(self, name: str, version: Version) -> Procedure[None]: ...

    def replace_member(self, name: str, version: Version, *, surge: bool) -> Procedure[None]:
        """A new machine takes the member's place, in etcd too. With `surge` it joins before that leaves."""

    def add_member(self, like: str) -> Procedure[None]:
        """A new machine, in the zone of that present or former member, joins etcd and the API's address."""

    def expel_member(self, name: str) -> Procedure[None]:
        """Remove a member that is down from etcd."""

    def upgrade_members_kubelets(self) -> Procedure[None]:
        """Bring the nodes that the members run on to their version, where the engine has such nodes."""

    def add_nodes(self, nodes: Sequence[KubeObject]) -> Procedure[None]: ...

    def upgrade_node(self, name: str, version: Version) -> Procedure[None]: ...

    def upgrade_kubelet(self, name: str, version: Version) -> Procedure[None]:
        """Restart only the kubelet, under the node's running pods."""

    def remove_node(self, name: str) -> Procedure[None]: ...

    def fail(self, nodes: Sequence[str], members: Sequence[str], *, cut_off: bool) -> Procedure[None]:
        """Cut their power, or only their network. Kubernetes is told nothing."""

    def revive(self, nodes: Sequence[str], members: Sequence[str]) -> Procedure[None]:
        """A node's failure is lifted from the state once what Kubernetes says of its pods is true again."""

    def diagnostics(self) -> dict[str, str]:
        """Logs and events, by a title, for the report of a run that went wrong."""

    def destroy(self, *, keep: bool = False) -> Path | None:
        """With `keep`, leave the cluster up and return its kubeconfig."""


@runtime_checkable
class RunsContainers(Protocol):
    """What only an engine with real nodes can do."""

    def load_as_is(self, manifests: AsIs) -> Procedure[None]: ...

    def probe(self, service: KubeObject, probe: Probe) -> None: ...

    def allow_egress(self) -> None: ...
