"""Dumps as controllers leave them, and manifests to apply to them."""

import copy

from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.annotations import DISPLACED
from kube_rehearsal.model.objects import annotations_of, name_of, node_of
from kube_rehearsal.snapshot.redaction import redacted
from support.objects import live, make, pod, write
from support.rehearsals import NODES


def edited(body, path, value):
    """A copy with the value at a path such as "spec/replicas", or without that field if it is None."""
    holder = body = copy.deepcopy(body)
    *parents, last = path.replace("~", "\0").split("/")
    for step in parents:
        holder = holder[int(step)] if isinstance(holder, list) else holder.setdefault(step, {})
    holder[last.replace("\0", "/")] = value
    if value is None:
        del holder[last.replace("\0", "/")]
    return body


def deployed(manifest, nodes, digest="abc", revision=1):
    """The workload, and what its controller has made of it on these nodes."""
    name, kind = name_of(manifest), manifest["kind"]
    if kind == "Deployment":
        spec = edited(manifest["spec"], "template/metadata/labels/pod-template-hash", digest)
        spec = edited(spec, "selector/matchLabels/pod-template-hash", digest) | {"replicas": len(nodes)}
        numbered = {"deployment.kubernetes.io/revision": str(revision)}
        owner = make("ReplicaSet", f"{name}-{digest}", owner=manifest, annotations=numbered, spec=spec)
        owner["metadata"]["labels"] = spec["template"]["metadata"]["labels"]
        return [
            manifest,
            owner,
            *(pod(f"{name}-{digest}-{i}", on, owner=owner) for i, on in enumerate(nodes)),
        ]
    labels = {"controller-revision-hash": f"{name}-1"} if kind != "Job" else {}
    pods = [pod(f"{name}-{i}", on, owner=manifest, labels=labels) for i, on in enumerate(nodes)]
    status = dict.fromkeys(("currentRevision", "updateRevision"), f"{name}-1")
    return [{**manifest, "status": status} if kind == "StatefulSet" else manifest, *pods]


def dump_file(folder, objects, *, as_snapshot=False):
    bodies = live(*NODES, *objects)
    return write(folder / "dump.json", map(redacted, bodies) if as_snapshot else bodies)


class Applied:
    """What is read from a dump and some manifests."""

    def __init__(self, folder, dumped, stated, *, as_snapshot=False):
        self.paths = [dump_file(folder, dumped, as_snapshot=as_snapshot), write(folder / "repo.json", stated)]
        self.inputs = read_inputs(self.paths)
        self.note = next((it for it in self.inputs.notes if str(it).startswith("The manifests were")), "")
        self.kinds = [each.kind for each in self.inputs.notes if not isinstance(each, str)]

    def all(self, kind):
        return {name_of(each.body): each.body for each in self.inputs.manifests if each.kind == kind}

    def one(self, kind):
        [body] = self.all(kind).values()
        return body

    def placement(self):
        """Each pod's node, or None if it is left to the scheduler."""
        pods = sorted(self.all("Pod").items())
        return [None if DISPLACED in annotations_of(body) else node_of(body) for _, body in pods]
