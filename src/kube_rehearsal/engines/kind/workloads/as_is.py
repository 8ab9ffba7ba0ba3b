"""Deploys manifests as they are, with the user's own images, through `kubectl apply`.

Real programs need cluster DNS, which stand-ins do not, so CoreDNS is deployed along with them.
"""

import copy
import hashlib
import ipaddress
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kube_rehearsal.engines.kind.cluster.control_plane import KubeadmControlPlane
from kube_rehearsal.engines.kind.cluster.workers import KindWorkers
from kube_rehearsal.engines.kind.hidden import HIDDEN_NODE, exempt_own_objects, kept_off_hidden_nodes
from kube_rehearsal.engines.kind.host.background import BackgroundTasks
from kube_rehearsal.engines.kind.host.docker import DockerError, docker
from kube_rehearsal.engines.kind.traffic.probing import Traffic
from kube_rehearsal.engines.kind.workloads.disks import as_disk, use_filesystem_mode
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.inputs.prepare.as_is import AsIsManifests
from kube_rehearsal.inputs.values.sensitive import without_secrets
from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import REST, Procedure
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import (
    CLAIM,
    OWN_NAMESPACE,
    VOLUME,
    WEBHOOKS,
    dig,
    key_of,
    name_of,
    pod_spec_of,
)
from kube_rehearsal.model.probe import Probe

_API_REFUSES = ("Error from server", " is invalid", "error: ")

# kubeadm configures the kubelets with this address for cluster DNS.
_DNS_ADDRESS = "10.96.0.10"
_DNS_PORT = 1053
_RBAC = "rbac.authorization.k8s.io"


class AsIsLoader:
    def __init__(
        self,
        context: ModelContext,
        tasks: BackgroundTasks,
        control_plane: KubeadmControlPlane,
        workers: KindWorkers,
        traffic: Traffic,
        folder: Path,
    ) -> None:
        self._context, self._tasks, self._control_plane = context, tasks, control_plane
        self._workers, self._traffic, self._folder = workers, traffic, folder
        self._loads = 0
        self._resolvers: list[str] = []

    def load(self, as_is: AsIsManifests) -> Procedure[None]:
        self._loads += 1
        callers = [each for each in as_is.manifests if each.kind in (*WEBHOOKS, "APIService")]

        def work() -> None:
            self._copy_images(as_is)
            self._deploy_dns()
            self._apply([each for each in as_is.manifests if each not in callers], as_is)

        yield from self._tasks.do(work)
        yield REST
        if callers:
            # Webhooks and APIServices are applied once their backends are up, as an installer would do it.
            yield from self._tasks.do(lambda: self._apply(callers, as_is))

    def probe(self, service: KubeObject, probe: Probe) -> None:
        target = probe.target_in(service)
        local_only = service["spec"].get("externalTrafficPolicy") == "Local"
        self._traffic.expose(service, target, local_only=local_only)
        self._traffic.begin(service, target, probe, writes=False, own_images=True)

    def allow_egress(self) -> None:
        self._workers.open_firewalls()
        for machine in self._control_plane.machines:
            machine.open_firewall()
        self._resolvers = outside_resolvers()
        if self._loads:
            self._deploy_dns()

    def _deploy_dns(self) -> None:
        image = self._control_plane.dns_image
        objects = {"apiVersion": "v1", "kind": "List", "items": cluster_dns(image, self._resolvers)}
        self._control_plane.kubectl("apply", "--filename=-", stdin=json.dumps(objects).encode())
        self._control_plane.await_rollout("kube-rehearsal", "daemonset/dns")

    def _copy_images(self, as_is: AsIsManifests) -> None:
        """Copies the manifests' images from Docker to the workers, which can reach no registry.

        Docker first pulls those that it lacks, with the user's logins.
        """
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

    def _apply(self, manifests: list[Manifest], as_is: AsIsManifests) -> None:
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
    """Returns the name that an image has on the nodes, which always has a tag: nginx gives nginx:latest.

    A digest gives kube-rehearsal/pinned:DIGEST. `docker save` loses a digest, and would save every tag of a
    bare name.
    """
    if "@" in image:
        return f"kube-rehearsal/pinned:{image.rpartition(':')[2][:64]}"
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"


def _runnable(original: KubeObject) -> KubeObject:
    """Returns a copy of an object that can run on kind.

    Pods use the images copied to the nodes and stay off the control plane, volumes use our disk driver, and
    quotas leave room for the engine's own objects.
    """
    body = as_disk(original) if original["kind"] == VOLUME else copy.deepcopy(original)
    if body["kind"] == CLAIM:
        use_filesystem_mode(body)
    elif body["kind"] == "ResourceQuota":
        exempt_own_objects(body)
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


def outside_resolvers() -> list[str]:
    """Returns the host's IPv4 name servers, without those on loopback, which a pod could not reach."""
    found = []
    for file in ("/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"):
        with suppress(OSError):
            found += [line.split() for line in Path(file).read_text(errors="replace").splitlines()]
    addresses = (
        words[1] for words in found if len(words) > 1 and words[0] == "nameserver" and ":" not in words[1]
    )
    return [each for each in dict.fromkeys(addresses) if not ipaddress.ip_address(each).is_loopback]


def cluster_dns(image: str, resolvers: list[str]) -> list[KubeObject]:
    """Returns the objects that run CoreDNS on the control-plane nodes. It forwards to `resolvers`, if any."""
    forward = [f"forward . {' '.join(resolvers)}"] if resolvers else []
    plugins = ["errors", "ready", "kubernetes cluster.local in-addr.arpa", *forward, "cache 5"]
    corefile = "\n".join([f".:{_DNS_PORT} {{", *plugins, "}"])
    labels = {"app": "dns", annotations.OWN: "true"}
    pod = {
        "metadata": {
            "labels": labels,
            "annotations": {"corefile": hashlib.sha256(corefile.encode()).hexdigest()},
        },
        "spec": {
            "serviceAccountName": "dns",
            "nodeSelector": {HIDDEN_NODE: "true"},
            "tolerations": [{"operator": "Exists"}],
            "volumes": [{"name": "config", "configMap": {"name": "dns"}}],
            "containers": [
                {
                    "name": "coredns",
                    "image": image,
                    "args": ["-conf", "/etc/coredns/Corefile"],
                    "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns"}],
                    "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1},
                }
            ],
        },
    }
    rule = {
        "apiGroups": ["", "discovery.k8s.io"],
        "resources": ["endpoints", "endpointslices", "namespaces", "pods", "services"],
        "verbs": ["list", "watch"],
    }
    ports = [
        {"name": each.lower(), "protocol": each, "port": 53, "targetPort": _DNS_PORT}
        for each in ("UDP", "TCP")
    ]
    here, everywhere = {"name": "dns", "namespace": OWN_NAMESPACE}, {"name": f"{OWN_NAMESPACE}-dns"}
    return [
        _object("v1", "ServiceAccount", here),
        _object(f"{_RBAC}/v1", "ClusterRole", everywhere, rules=[rule]),
        _object(
            f"{_RBAC}/v1",
            "ClusterRoleBinding",
            everywhere,
            roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", **everywhere},
            subjects=[{"kind": "ServiceAccount", **here}],
        ),
        _object("v1", "ConfigMap", here, data={"Corefile": corefile}),
        _object("apps/v1", "DaemonSet", here, spec={"selector": {"matchLabels": labels}, "template": pod}),
        _object("v1", "Service", here, spec={"clusterIP": _DNS_ADDRESS, "selector": labels, "ports": ports}),
    ]


def _object(api_version: str, kind: str, metadata: KubeObject, **fields: object) -> KubeObject:
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
