"""The embedded engine, driven with no procedure in between."""

from contextlib import contextmanager
from dataclasses import replace

from kube_rehearsal.engines.embedded.engine import EmbeddedEngine
from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.model.cluster import ClusterDescription, ControlPlane, Manifest
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version
from kube_rehearsal.procedures.runner import Runner


@contextmanager
def driven(*objects, minor=31, zones=("",), **timings):
    """The engine and its runner. There is a member for each zone."""
    prepared = prepare(list(map(Manifest, objects)))
    control_plane = ControlPlane(len(zones), zones)
    description = ClusterDescription(
        Version(minor), control_plane, (), prepared, replace(Timings(), **timings)
    )
    engine = EmbeddedEngine(description, Progress(), None)
    try:
        engine.start()
        runner = Runner(engine)
        runner.run(engine.load(prepared))
        yield engine, runner
    finally:
        engine.destroy()
