"""Manifests deployed as they are, with the user's own images."""

import copy
import json
from collections.abc import Iterator
from pathlib import Path

from kube_rehearsal.engines.kind.chores import Chores
from kube_rehearsal.engines.kind.control_plane import ControlPlane
from kube_rehearsal.engines.kind.disks import as_disk, hold_files
from kube_rehearsal.engines.kind.dns import cluster_dns, outside_resolvers
from kube_rehearsal.engines.kind.docker import DockerError, docker
from kube_rehearsal.engines.kind.stand_ins import kept_off_hidden_nodes, spare_our_own
from kube_rehearsal.engines.kind.traffic import Traffic
from kube_rehearsal.engines.kind.workers import Workers
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.inputs.as_is import AsIs
from kube_rehearsal.inputs.as_is_secrets import without_secrets
from kube_rehearsal.model.clock import REST, Procedure
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.kinds import CLAIM, VOLUME, WEBHOOKS
from kube_rehearsal.model.objects import dig, key_of, name_of, pod_spec_of
from kube_rehearsal.model.probe import Probe

_API_REFUSES = ("Error from server", " is invalid", "error: ")


class OwnWorkloads:
    def __init__(
        self,
        context: ModelContext,
        chores: Chores,
        control_plane: ControlPlane,
        workers: Workers,
        traffic: Traffic,
        folder: Path,
    ) -> None:
        self._context, self._chores, self._control_plane = context, chores, control_plane
        self._workers, self._traffic, self._folder = workers, traffic, folder
        self._loads = 0
        self._resolvers: list[str] = []

    def load(self, as_is: AsIs) -> Procedure[None]:
        self._loads += 1
        gates = [each for each in as_is.manifests if each.kind in (*WEBHOOKS, "APIService")]

        def work() -> None:
            self._bring_images(as_is)
            self._serve_names()
            self._apply([each for each in as_is.manifests if each not in gates], as_is)

        yield from self._chores.do(work)
        yield REST
        if gates:
            # Once their backends are up, as an installer would.
            yield from self._chores.do(lambda: self._apply(gates, as_is))

    def probe(self, service: KubeObject, probe: Probe) -> None:
        target = probe.target_in(service)
        local_only = service["spec"].get("externalTrafficPolicy") == "Local"
        self._traffic.make_entrance(service, target, local_only=local_only)
        self._traffic.begin(service, target, probe, writes=False, own_images=True)

    def allow_egress(self) -> None:
        self._workers.open_firewalls()
        for member in self._control_plane.members:
            member.open_firewall()
        self._resolvers = outside_resolvers()
        if self._loads:
            self._serve_names()

    def _serve_names(self) -> None:
        image = self._control_plane.dns_image
        objects = {"apiVersion": "v1", "kind": "List", "items": cluster_dns(image, self._resolvers)}
        self._control_plane.kubectl("apply", "--filename=-", stdin=json.dumps(objects).encode())
        self._control_plane.await_rollout("kube-rehearsal", "daemonset/dns")

    def _bring_images(self, as_is: AsIs) -> None:
        """The host's Docker pulls them, with the user's logins. The nodes have no way to a registry."""
        for image, source in as_is.images.items():
            _fetch(image, source)
        pinned = {image: _name_on_nodes(image) for image in as_is.images if "@" in image}
        archive = self._folder / f"images-{self._loads}.tar"
        try:
            for image, name in pinned.items():
                docker("tag", image, name)
            if as_is.images:
                docker("save", *map(_name_on_nodes, as_is.images), stdout=archive)
                self._workers.provide(archive)
        finally:
            for name in pinned.values():
                docker("rmi", "--no-prune", name)

    def _apply(self, manifests: list[Manifest], as_is: AsIs) -> None:
        for manifest in manifests:
            body = json.dumps(_runnable(manifest.body)).encode()
            try:
                self._control_plane.kubectl(
                    "apply", "--server-side", "--force-conflicts", "--filename=-", stdin=body
                )
            except DockerError as error:
                if not any(words in error.said for words in _API_REFUSES):
                    raise
                cause = without_secrets(error.said, as_is.manifests)
                raise InputError(
                    f"Kubernetes refuses {manifest.kind} {key_of(manifest.body)}: {cause}", manifest.source
                ) from None
            if manifest.kind == "CustomResourceDefinition":
                self._control_plane.kubectl(
                    "wait", "--for=condition=Established", f"crd/{name_of(manifest.body)}"
                )


def _fetch(image: str, source: Source | None) -> None:
    try:
        docker("image", "inspect", "--format={{.Id}}", "--", image)
    except DockerError:
        try:
            docker("pull", "--", image, seconds=1800)
        except DockerError as error:
            raise InputError(
                f"the image {image} is not in Docker, and could not be pulled: {error.said}", source
            ) from error


def _name_on_nodes(image: str) -> str:
    """A saved image loses its digest, and a name without a tag would save every tag."""
    if "@" in image:
        return f"kube-rehearsal/pinned:{image.rpartition(':')[2][:64]}"
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"


def _runnable(original: KubeObject) -> KubeObject:
    """Only where images and disks come from is changed."""
    body = as_disk(original) if original["kind"] == VOLUME else copy.deepcopy(original)
    if body["kind"] == CLAIM:
        hold_files(body)
    elif body["kind"] == "ResourceQuota":
        spare_our_own(body)
    if spec := _pod_spec_in(body):
        spec.update(kept_off_hidden_nodes(spec))
        for container in _containers(spec):
            container.update(image=_name_on_nodes(container["image"]), imagePullPolicy="Never")
    return body


def _pod_spec_in(body: KubeObject) -> KubeObject | None:
    if body["kind"] == "CronJob":
        return pod_spec_of({"kind": "Job", **dig(body, "spec", "jobTemplate", default={})})
    spec = pod_spec_of(body)
    # A custom resource with a pod template, such as a Rollout, counts too.
    return spec if isinstance(dig(spec, "containers"), list) else None


def _containers(spec: KubeObject) -> Iterator[KubeObject]:
    return (
        each for key in ("initContainers", "containers") for each in spec.get(key) or () if "image" in each
    )
