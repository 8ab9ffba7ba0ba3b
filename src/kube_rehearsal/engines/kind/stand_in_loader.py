"""Loads the input with stand-ins for its images, keeps their settings current, and has them probed."""

from dataclasses import replace

from kube_rehearsal.engines.kind.chores import Chores
from kube_rehearsal.engines.kind.control_plane import ControlPlane
from kube_rehearsal.engines.kind.families import families_in
from kube_rehearsal.engines.kind.inside.server import SERVER_PORT
from kube_rehearsal.engines.kind.settings import settings_for
from kube_rehearsal.engines.kind.traffic import Traffic
from kube_rehearsal.engines.shared.loader import Loader
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import REST, Procedure
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.description import PreparedObjects
from kube_rehearsal.model.kinds import KINDS, WEBHOOKS
from kube_rehearsal.model.objects import (
    annotations_of,
    dig,
    key_of,
    name_of,
    namespace_of,
    node_of,
    uid_of,
)
from kube_rehearsal.model.probe import Probe
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of


class StandInLoader:
    def __init__(
        self,
        context: ModelContext,
        chores: Chores,
        control_plane: ControlPlane,
        loader: Loader,
        traffic: Traffic,
    ) -> None:
        self._context, self._chores, self._control_plane = context, chores, control_plane
        self._loader, self._traffic = loader, traffic
        # By the kind and key of each topmost owner: its settings as they were last written.
        self._settings: dict[tuple[str, str], KubeObject] = {}
        self._loading: set[tuple[str, str]] = set()
        self._unprobed: list[str] = []
        self.is_loading_a_dump = False

    def load(self, prepared: PreparedObjects) -> Procedure[None]:
        """The cargo has its stand-ins already, and its nodes have joined."""
        manifests = [_without_status(each) for each in prepared.manifests if each.kind != "Node"]
        # The scheduler runs on, and must not give a waiting pod the place of one that is yet to be loaded.
        manifests.sort(
            key=lambda each: (list(KINDS).index(each.kind), each.kind == "Pod" and not node_of(each.body))
        )
        if not manifests:
            return
        self.is_loading_a_dump = is_dump = any(uid_of(each.body) for each in manifests)
        self._make_room(manifests)
        # Controllers that saw half of a dump would create or delete pods.
        if is_dump:
            yield from self._chores.do(self._control_plane.stop_controllers)
        self._loader.load(replace(prepared, manifests=tuple(manifests)))
        if is_dump:
            yield from self._chores.do(self._control_plane.start_controllers)
        yield REST
        self._loading.clear()
        self.is_loading_a_dump = False
        self.update_settings()
        # Only now, as their backends are up: the dump's pods were admitted long ago.
        self._loader.load_webhooks(each for each in manifests if each.kind in WEBHOOKS)
        self._probe_services()

    def update_settings(self) -> None:
        for subject in self._settings.keys() - self._loading:
            if top := self._context.state.get(*subject):
                self._write_settings(top, loading=False)

    def _make_room(self, manifests: list[Manifest]) -> None:
        """What is ours goes in first, before a quota could refuse it or a pod could miss it."""
        state = ClusterState()
        for each in manifests:
            state.put(each.kind, each.body)
        for namespace in sorted({namespace_of(each.body) for each in manifests} - {""}):
            try:
                self._context.informer.create(
                    {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
                )
            except ApiError as error:
                if error.status != 409:
                    raise
        for family in families_in(state):
            self._loading.add((family.top["kind"], key_of(family.top)))
            self._write_settings(family.top, loading=True)
        for service in state.all("Service"):
            local_only = annotations.LOCAL_TRAFFIC in annotations_of(service)
            self._traffic.make_entrance(service, SERVER_PORT, local_only=local_only)
            self._unprobed.append(key_of(service))

    def _write_settings(self, top: KubeObject, *, loading: bool) -> None:
        subject = top["kind"], key_of(top)
        # A dump's pods are not new, and are as ready as it shows them on any node.
        nodes = [] if loading and self.is_loading_a_dump else self._context.state.all("Node")
        settings = settings_for(top, self._context.timings, loading=loading, nodes=nodes)
        path, client = f"/api/v1/namespaces/{namespace_of(top)}/configmaps", self._context.informer.client
        if subject not in self._settings:
            client.request("POST", path, settings)
        elif settings != self._settings[subject]:
            client.request("PUT", f"{path}/{name_of(settings)}", settings)
        self._settings[subject] = settings

    def _probe_services(self) -> None:
        state = self._context.state
        for service in filter(None, [state.get("Service", key) for key in self._unprobed]):
            if pods := [
                pod
                for pod in state.pods_behind(service)
                if state.is_ready(pod) and workload_of(state, pod).must_stay_up
            ]:
                self._unprobed.remove(key_of(service))
                self._traffic.begin(
                    service, SERVER_PORT, Probe(), writes=all(map(_has_a_claim, pods)), own_images=False
                )


def _without_status(manifest: Manifest) -> Manifest:
    """A pod's status is its kubelet's to write."""
    if manifest.kind != "Pod":
        return manifest
    return replace(manifest, body={key: value for key, value in manifest.body.items() if key != "status"})


def _has_a_claim(pod: KubeObject) -> bool:
    return any("persistentVolumeClaim" in each for each in dig(pod, "spec", "volumes", default=[]))
