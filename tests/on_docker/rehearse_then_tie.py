"""Runs `rehearse`, and before its cluster goes, has the scheduler place pods for which all nodes tie.

    rehearse_then_tie.py FILE ARGUMENT...

FILE is JSON with the index of the node that is `preferred` for each pod. It gets those that were `chosen`.
The result and the history have been taken by then, so they show none of this.
"""

import json
import sys
import time
from pathlib import Path

from kube_rehearsal.cli import main
from kube_rehearsal.engines.base import ByName
from kube_rehearsal.engines.kind.engine import KindEngine
from kube_rehearsal.model.objects import name_of, node_of


class Preferring(ByName):
    def __init__(self, node):
        self._node = node

    def preferred_nodes(self, pod):
        return [self._node]


def remove(engine, body):
    """A kubelet may finish the same deletion first, and the API server's answer then has no version."""
    engine.informer.client.delete(body, 0)
    engine.informer.wait_for_removal(body)


def empty_the_nodes(engine):
    for kind in ("Deployment", "ReplicaSet", "Pod"):
        for body in engine.state.all(kind):
            remove(engine, body)


def node_for_a_pod(engine, name, preferred):
    engine.ties = Preferring(preferred)
    # No node has the image, so none scores higher for it.
    container = {"name": "idle", "image": "example.invalid/idle:1", "imagePullPolicy": "Never"}
    metadata = {"name": name, "namespace": "default"}
    pod = engine.informer.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}
    )
    deadline = time.monotonic() + 10
    while not (node := node_of(engine.informer.current(pod))) and time.monotonic() < deadline:
        engine.informer.pump(0.05)
        engine.settle()
    remove(engine, pod)
    return node


def tie_then_destroy(engine, *, keep=False):
    KindEngine.destroy = destroy
    try:
        empty_the_nodes(engine)
        nodes = list(map(name_of, engine.state.all("Node")))
        preferred = [nodes[index] for index in json.loads(file.read_text())["preferred"]]
        chosen = [node_for_a_pod(engine, f"tie-{index}", node) for index, node in enumerate(preferred)]
        file.write_text(json.dumps({"chosen": [nodes.index(node) if node else None for node in chosen]}))
    finally:
        kept = engine.destroy(keep=keep)
    return kept


if __name__ == "__main__":
    file = Path(sys.argv.pop(1))
    destroy, KindEngine.destroy = KindEngine.destroy, tie_then_destroy
    main()
