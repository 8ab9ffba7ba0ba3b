"""Small Kubernetes objects for tests, in the namespace "shop"."""

import json
import uuid

from kube_rehearsal.model.objects import KINDS

ZONE = "topology.kubernetes.io/zone"


def make(kind, name, *, labels=None, annotations=None, owner=None, api_version=None, **fields):
    known = KINDS.get(kind)
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    if known is None or known.namespaced:
        metadata["namespace"] = "shop"
    if owner:
        reference = {
            "apiVersion": owner["apiVersion"],
            "kind": owner["kind"],
            "name": owner["metadata"]["name"],
        }
        metadata["ownerReferences"] = [{**reference, "uid": _uid(owner), "controller": True}]
    return {"apiVersion": api_version or known.api_version, "kind": kind, "metadata": metadata, **fields}


def node(name, zone="a", *, cpu="2", version="v1.30.3", ready="True", labels=None, **spec):
    status = {
        "allocatable": {"cpu": cpu, "memory": "8Gi", "pods": "30"},
        "conditions": [{"type": "Ready", "status": ready}],
        "nodeInfo": {"kubeletVersion": version},
    }
    labels = {"kubernetes.io/hostname": name, ZONE: zone, **(labels or {})}
    return make("Node", name, labels=labels, spec=spec, status=status)


def pod_spec(*, cpu="100m", container=None, **spec):
    main = {"name": "main", "image": "example.invalid/app:1", "resources": {"requests": {"cpu": cpu}}}
    return {"containers": [{**main, **(container or {})}], **spec}


def workload(name, replicas=1, *, kind="Deployment", spec=None, annotations=None, owner=None, **pod):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(**pod)}
    fields = {"selector": {"matchLabels": {"app": name}}, "template": template, **(spec or {})}
    if kind == "Job":
        del fields["selector"]
        template["spec"]["restartPolicy"] = "Never"
    elif kind != "DaemonSet":
        fields["replicas"] = replicas
    return make(kind, name, spec=fields, annotations=annotations, owner=owner)


def pod(name, on, *, owner=None, labels=None, ready=True, annotations=None, **spec):
    """A running pod as a dump shows it. One of a built-in controller is made from that one's template."""
    template = (owner or {}).get("spec", {}).get("template") or {"metadata": {}, "spec": pod_spec(**spec)}
    return make(
        "Pod",
        name,
        labels={**template["metadata"].get("labels", {}), **(labels or {})},
        annotations=annotations,
        owner=owner,
        spec={**template["spec"], "nodeName": on},
        status={"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]},
    )


def placed(name, nodes, *, failing=0, **options):
    """A ReplicaSet with a running pod on each of the nodes; the first `failing` are not ready."""
    owner = workload(name, len(nodes), kind="ReplicaSet", **options)
    return [owner, *(pod(f"{name}-{i}", on, owner=owner, ready=i >= failing) for i, on in enumerate(nodes))]


def budget(app, name=None, **rule):
    spec = {"selector": {"matchLabels": {"app": app}}, **rule}
    return make("PodDisruptionBudget", name or f"{app}-budget", spec=spec)


def service(app, **spec):
    return make("Service", app, spec={"selector": {"app": app}, "ports": [{"port": 80}], **spec})


def live(*objects):
    """The objects with the uids that mark them as dumped from a cluster."""
    return [{**each, "metadata": {**each["metadata"], "uid": _uid(each)}} for each in objects]


def write(path, objects):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)}, indent=1))
    return path


def _uid(body):
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{body['kind']}/{body['metadata']['name']}"))


def stored(name, on, *, pinned_by="kubernetes.io/hostname", to=None):
    """A one-pod StatefulSet with its volume: on the node's own disk, or with `pinned_by=ZONE` in a zone."""
    term = {"matchExpressions": [{"key": pinned_by, "operator": "In", "values": [to or on]}]}
    source = {"csi": {"driver": "disk.example", "volumeHandle": name}} if to else {"local": {"path": "/data"}}
    size = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = {
        **size,
        **source,
        "capacity": {"storage": "1Gi"},
        "claimRef": {"namespace": "shop", "name": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    claim = {**size, "resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
    mounts = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
    owner = workload(name, kind="StatefulSet", volumes=mounts)
    return [
        make("PersistentVolume", name, spec=volume),
        make("PersistentVolumeClaim", name, spec=claim),
        owner,
        pod(f"{name}-0", on, owner=owner),
    ]
