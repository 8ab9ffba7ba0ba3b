"""A throw-away cluster that only holds objects: a real etcd and API server, with no controllers or nodes."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from kube_rehearsal.binaries.control_plane import control_plane_programs
from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane
from kube_rehearsal.engines.embedded.sandbox import Sandbox
from kube_rehearsal.kube.client import Client
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version


@contextmanager
def bootstrap_cluster(version: Version, progress: Progress, folder: Path | None) -> Iterator[Client]:
    programs = control_plane_programs(version, progress, folder)
    progress.say(f"Starting a bootstrap cluster on Kubernetes {programs.version}")
    with closing(Sandbox()) as sandbox:
        control_plane = LocalControlPlane(sandbox, ["the bootstrap cluster"], programs)
        with closing(control_plane.balancer):
            control_plane.launch(control_plane.leader)
            control_plane.put_in_service(control_plane.leader)
            yield control_plane.client()
