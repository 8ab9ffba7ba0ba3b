"""A cluster starts from pulled images. A real registry serves the built ones under the official names."""

from contextlib import suppress

import pytest

from kube_rehearsal import Rehearsal
from kube_rehearsal.engines.kind.host.docker import DockerError, docker
from kube_rehearsal.engines.kind.images import bases, node_images
from kube_rehearsal.model.events import Remarked
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from kube_rehearsal.plugin.suite import built_in
from support.registries import log_in, real_registry

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1200), pytest.mark.usefixtures("unchanged_host")]


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Yields the version of the one node image that works. Only names are added to Docker, and removed."""
    monkeypatch.setenv("KUBE_REHEARSAL_REGISTRY_URL", "off")
    built, tools = bases.base_for(Version(33), Progress()), node_images.BUILT_TOOLS
    sources = {
        f"kindest/node:v{built.version}": built.name,
        "library/python:3.13-slim": tools,
        "library/haproxy:3.0": tools,
    }
    if any(node_images.has_image(each.removeprefix("library/")) for each in sources):
        pytest.skip("Docker has official images, whose names this test would take")
    with real_registry(tmp_path) as registry:
        log_in(tmp_path, registry.address)
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        monkeypatch.setenv("KUBE_REHEARSAL_REGISTRY_URL", registry.address)
        monkeypatch.setattr(bases, "BUILT_BASE", "kube-rehearsal/absent")
        monkeypatch.setattr(node_images, "BUILT_TOOLS", "kube-rehearsal/absent:1")
        try:
            for name, source in sources.items():
                docker("tag", source, f"{registry.address}/{name}")
                docker("push", f"{registry.address}/{name}")
                docker("rmi", f"{registry.address}/{name}")
            for empty in ("v1.33.0", "v1.33.99", f"v1.33.{built.version.patch + 1}-rc.0", "v1.34.0"):
                registry.push(f"kindest/node:{empty}")
            yield built.version
        finally:
            for name in (*sources, *(f"{registry.address}/{each}" for each in sources)):
                with suppress(DockerError):
                    docker("rmi", "--no-prune", name)
    assert node_images.has_image(built.name)
    assert node_images.has_image(tools)


def test_a_patch_without_an_image_runs_on_the_nearest_one_in_the_registry(served):
    wanted = f"1.33.{served.patch + 1}"
    with Rehearsal(built_in("clusters") / "two-workers.yaml", version=wanted, engine="kind") as rehearsal:
        rehearsal.session.come_to_rest()
        engine = rehearsal._engine
        assert set(engine.members().values()) == {served}
        remarks = [each.remark for each in engine.history if isinstance(each, Remarked)]
    assert any(f"{wanted} itself: {served} ran in its place" in str(each) for each in remarks)
    assert all(map(node_images.has_image, [f"kindest/node:v{served}", "python:3.13-slim", "haproxy:3.0"]))
