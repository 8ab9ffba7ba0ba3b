"""Cluster definitions for the kind suite."""

import json


def large_nodes(folder, members=1):
    """Writes a cluster of two workers that are larger than a CI runner, and returns its file."""
    workers = {
        "name": "workers",
        "size": 2,
        "zones": ["us-west-2a", "us-west-2b"],
        "allocatable": {"cpu": 16, "memory": "62Gi", "pods": 234},
    }
    cluster = {"name": "large", "controlPlane": {"members": members}, "nodeGroups": [workers]}
    file = folder / "cluster.json"
    file.write_text(json.dumps({"format": 1, "kind": "ClusterDefinition", **cluster}))
    return file
