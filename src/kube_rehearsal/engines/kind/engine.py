"""A cluster in Docker, made by kind and upgraded by kubeadm, under real traffic."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path

from kube_rehearsal.binaries.for_nodes import kind_program
from kube_rehearsal.engines.kind import admission
from kube_rehearsal.engines.kind.activity import Activity
from kube_rehearsal.engines.kind.balancer import Balancer
from kube_rehearsal.engines.kind.capacity import Machine, read_machine
from kube_rehearsal.engines.kind.chores import Chores, any_unfinished, side_by_side
from kube_rehearsal.engines.kind.clock import WallClock
from kube_rehearsal.engines.kind.control_plane import ControlPlane
from kube_rehearsal.engines.kind.extender import Extender
from kube_rehearsal.engines.kind.hidden import is_hidden
from kube_rehearsal.engines.kind.images import Images, Release
from kube_rehearsal.engines.kind.members import Members
from kube_rehearsal.engines.kind.models import AbsentControllersOfStandIns, DiskProvisioner, Mounts
from kube_rehearsal.engines.kind.network import Network
from kube_rehearsal.engines.kind.own_workloads import OwnWorkloads
from kube_rehearsal.engines.kind.pod_progress import PodProgress
from kube_rehearsal.engines.kind.prober import Prober
from kube_rehearsal.engines.kind.scheduler import EXTENDER_PORT
from kube_rehearsal.engines.kind.silence import HeldDisks
from kube_rehearsal.engines.kind.stand_in_loader import StandInLoader
from kube_rehearsal.engines.kind.stand_ins import stood_in
from kube_rehearsal.engines.kind.traffic import Traffic
from kube_rehearsal.engines.kind.webhooks import Authority, Webhooks
from kube_rehearsal.engines.kind.workers import Workers
from kube_rehearsal.engines.kind.workspace import Workspace
from kube_rehearsal.engines.shared.controllers import controller_models
from kube_rehearsal.engines.shared.loader import Loader
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.engines.shared.refusals import Refusals
from kube_rehearsal.history.log import History
from kube_rehearsal.history.recorder import Recorder
from kube_rehearsal.inputs.as_is import AsIs
from kube_rehearsal.kube.informer_cache import InformerCache
from kube_rehearsal.model.clock import Clock, Procedure, lasting
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.description import ClusterDescription, PreparedObjects
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.events import HistoryGap, NodesAreReal
from kube_rehearsal.model.objects import condition_of, is_active, name_of
from kube_rehearsal.model.probe import Probe
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.ties import ByName, TieBreaker
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing

_LEFT_OUT = (
    "A cloud's machines, disks and network plugin: nodes are containers on one kernel, and what was left of "
    "a machine's modelled boot or upgrade time was skipped once the cluster was at rest. etcd was not "
    "upgraded."
)


class KindEngine:
    def __init__(self, description: ClusterDescription, progress: Progress, programs: Path | None) -> None:
        self._description, self._progress, self._programs_folder = description, progress, programs
        self._images, self._chores, self._authority = Images(progress), Chores(), Authority()
        self._teardown = ExitStack()
        self._kept: Path | None = None
        self._loaded: list[Manifest] = []
        self.state, self.history = ClusterState(), History()
        self._clock = WallClock(self.history.record)
        self.clock: Clock = self._clock
        self.recorder = Recorder(self.state, self.clock, self.history)
        self.timings = description.timings
        self.ties: TieBreaker = ByName()
        self.history.remark(_LEFT_OUT)
        self.history.record(NodesAreReal(0))

    @property
    def api_is_up(self) -> bool:
        return self._members.are_steady

    @property
    def api_is_lost(self) -> bool:
        return not self._members.have_quorum

    def check_room(self, further_nodes: int) -> None:
        manifests = self._loaded or self._description.prepared.manifests
        nodes = len(self.state.all("Node") or self._description.nodes) + further_nodes
        admission.check_size(
            self._host, manifests, members=self._description.control_plane.members, nodes=nodes
        )
        admission.check_nodes(self._host, self._description.nodes, manifests)
        admission.check_pods(manifests)

    def obtain(self, version: Version) -> Version:
        release = self._images.obtain(version)
        if not self._clock.is_running and release.version.minor == self._members_minor() + 1:
            # As an operator pulls them before the window opens.
            self._spread_images(release)
        return release.version

    def start(self) -> None:
        self.check_room(0)
        release = self._images.obtain(self._description.version)
        kind = kind_program(self._progress, self._programs_folder)
        self._progress.say(f"Starting Kubernetes {release.version} on kind")
        self._workspace = workspace = Workspace()
        self._teardown.callback(lambda: workspace.close(keep=self._kept is not None, busy=any_unfinished()))
        network = Network(workspace.name, workspace.folder)
        self._start_balancer(network)
        size = self._description.control_plane.members
        self._control_plane = ControlPlane(workspace, network, self._balancer, size, release)
        self._control_plane.start(kind)
        self._prober.probe_api(*self._control_plane.identity())
        self.informer = InformerCache(
            self._control_plane.client,
            self.state,
            lambda reason: self.history.record(HistoryGap(self.clock.now, reason)),
            partial(is_hidden, workspace.name),
        )
        self._assemble(network)
        self._start_extender(network)
        self._teardown.callback(self.informer.stop)
        self.informer.start()
        self._members.open()

    def load(self, prepared: PreparedObjects) -> Procedure[None]:
        self._loaded += prepared.manifests
        self.check_room(0)
        converted = stood_in(prepared, self._images.tools, self._authority.issue)
        self.history.remark(*converted.remarks)
        if nodes := [each.body for each in prepared.manifests if each.kind == "Node"]:
            self._progress.say(f"Joining {listing(map(name_of, nodes))}")
            yield from self._workers.add(nodes, boot_seconds=0)
        yield from self._stand_ins.load(converted)

    def load_as_is(self, manifests: AsIs) -> Procedure[None]:
        self._loaded += manifests.manifests
        self.check_room(0)
        admission.check_pods(manifests.manifests, own_images=True)
        yield from self._own_workloads.load(manifests)

    def probe(self, service: KubeObject, probe: Probe) -> None:
        self._own_workloads.probe(service, probe)

    def allow_egress(self) -> None:
        self._own_workloads.allow_egress()

    def settle(self, *, final: bool = False) -> None:
        self._clock.tick()
        self.informer.pump()
        self._extender.answer()
        self._traffic.collect()
        if not self.api_is_up:
            return
        while [model for model in self._models if model.work()]:
            self.informer.pump()
        self._stand_ins.update_settings()
        if all(condition_of(pod, "PodScheduled") for pod in filter(is_active, self.state.pods_on(""))):
            self.recorder.note_unschedulable()
        if final and self._clock.is_running:
            self.informer.catch_up("Pod")
            self._traffic.read_back()

    def members(self) -> dict[str, Version]:
        return self._members.versions()

    def upgrade_control_plane_node(self, name: str, version: Version) -> Procedure[None]:
        release, control_plane = self._images.obtain(version), self._control_plane
        is_last = all(each == release.version for other, each in self.members().items() if other != name)
        yield from self._chores.do(partial(self._spread_images, release))
        # After the last, kubeadm restarts kube-proxy, which answers the checks. Its rules serve meanwhile,
        # and how long it takes depends on this host.
        self._balancer.check_nodes(on=not is_last)
        yield from self._members.upgrade(name, release)
        if is_last:
            yield from self._chores.do(control_plane.await_kube_proxy)
            self._balancer.check_nodes(on=True)
            yield from self._chores.do(self._workers.await_fresh_routes)

    def add_member(self, like: str) -> Procedure[None]:
        self.check_room(1)
        return self._members.add(like)

    def remove_from_etcd(self, name: str) -> Procedure[None]:
        return self._members.expel(name)

    def upgrade_control_plane_kubelets(self) -> Procedure[None]:
        # A managed control plane's nodes are not the user's to upgrade.
        if not self._description.control_plane.managed and (yield from self._members.upgrade_kubelets()):
            yield from self._chores.do(self._workers.await_fresh_routes)

    def add_nodes(self, nodes: Sequence[KubeObject]) -> Procedure[None]:
        known = {*map(name_of, self.state.all("Node")), *self.state.failures}
        booting = [name for name in list(self._workers.machines) if name not in known]
        self.check_room(len(booting) + len(nodes))
        admission.check_nodes(self._host, nodes, self._loaded)
        yield from self._workers.add(nodes, self.timings.node_boot)

    def upgrade_node(self, name: str, version: Version) -> Procedure[None]:
        upgrading = self._workers.upgrade(name, self._images.obtain(version))
        yield from lasting(self.timings.node_upgrade, self.clock, upgrading)

    def upgrade_kubelet(self, name: str, version: Version) -> Procedure[None]:
        upgrading = self._workers.upgrade(name, self._images.obtain(version))
        yield from lasting(self.timings.kubelet_restart, self.clock, upgrading)

    def remove_node(self, name: str) -> Procedure[None]:
        yield from self._workers.remove(name)

    def fail(self, nodes: Sequence[str], members: Sequence[str], *, cut_off: bool) -> Procedure[None]:
        yield from self._workers.fail(nodes, cut_off=cut_off)
        if members:
            yield from self._members.fail(members, cut_off=cut_off)

    def revive(self, nodes: Sequence[str], members: Sequence[str]) -> Procedure[None]:
        self._workers.expect_back(nodes)
        if members:
            yield from self._members.revive(members)
        if not self.api_is_lost:
            yield from self._workers.revive()

    def diagnostics(self) -> dict[str, str]:
        told: dict[str, str] = {}
        if hasattr(self, "_control_plane"):
            told |= {f"log of {each.container}": each.logs() for each in self._control_plane.members}
            with suppress(EngineError):
                told |= self._control_plane.overview()
        if hasattr(self, "_workers"):
            told |= {f"log of {name}": text for name, text in self._workers.logs().items()}
        return told

    def destroy(self, *, keep: bool = False) -> Path | None:
        if keep and hasattr(self, "mirror"):
            self._kept = self._control_plane.kubeconfig
        self._teardown.close()
        return self._kept

    @cached_property
    def _host(self) -> Machine:
        """Read once, before the cluster takes its share."""
        return read_machine()

    def _start_balancer(self, network: Network) -> None:
        self._balancer = Balancer(
            network.name,
            network.name,
            network.balancer,
            self._images.balancer,
            self._description.health_check,
        )
        self._balancer.start()
        self._prober = Prober(network.name, self._balancer.container_name, self._images.tools)
        self._prober.start()
        # A kept cluster keeps its balancer, which is its API's address, but has no use for the prober.
        self._teardown.callback(lambda: self._prober.stop() if self._kept else None)
        self._balancer.admin = self._prober.admin

    def _start_extender(self, network: Network) -> None:
        self._extender = Extender(self.informer, lambda: self.ties, partial(is_hidden, network.name))
        # The prober's container has Python, and the balancer's address.
        relay = ("python3", "-IS", "/kube-rehearsal/relay.py", network.balancer, str(EXTENDER_PORT))
        self._extender.start(["docker", "exec", "--interactive", self._prober.container_name, *relay])
        self._teardown.callback(self._extender.stop)

    def _assemble(self, network: Network) -> None:
        context = ModelContext(
            self.state,
            self.informer,
            self.clock,
            self.history,
            lambda: self.timings,
            self._is_stand_in,
        )
        chores, control_plane = self._chores, self._control_plane
        self._members = Members(context, chores, control_plane, self._description.control_plane.names)
        webhooks = Webhooks(context, self._authority.bundle)
        refusals = Refusals(context, webhooks)
        self._traffic = traffic = Traffic(context, self._clock, self._balancer, self._prober)
        self._workers = Workers(context, chores, self._images, network, control_plane, self._balancer)
        self._stand_ins = StandInLoader(context, chores, control_plane, Loader(context, webhooks), traffic)
        self._own_workloads = OwnWorkloads(
            context, chores, control_plane, self._workers, traffic, self._workspace.folder
        )
        held_disks = HeldDisks(context, self._workers.release_disks)
        self._models = [
            held_disks,
            DiskProvisioner(context),
            AbsentControllersOfStandIns(context, refusals.explain, self._is_stand_in),
            *controller_models(context),
        ]
        Mounts(context)
        pods = PodProgress(
            context, self._is_stand_in, lambda: self._stand_ins.is_loading_a_dump, held_disks.holder_of
        )
        self._clock.activity = Activity(
            context, chores, pods, refusals, traffic, self._clock.wake, lambda: self.api_is_lost
        )

    def _members_minor(self) -> int:
        return min(each.minor for each in self.members().values())

    def _spread_images(self, release: Release) -> None:
        up = (each for each in self._control_plane.members if each.is_on)
        members = (partial(each.add_images_of, release, "control-plane") for each in up)
        side_by_side([*members, partial(self._workers.expect_kube_proxy, release)])

    def _is_stand_in(self, pod: KubeObject) -> bool:
        return bool(pod["spec"]["containers"][0]["image"] == self._images.tools)
