"""Puts several cases into one cluster. Each has a namespace and a node group of its own name."""

import json
import re

from kube_rehearsal import Rehearsal
from kube_rehearsal.model.objects import GROUP_LABEL, pod_spec_of
from support.objects import write

_SIZE = {"cpu": "2", "memory": "8Gi", "pods": 30}


def staged(folder, scenes):
    """The control plane is a minor ahead of the nodes already, which saves replacing it."""
    objects = [each for name, scene in scenes.items() for each in _set_apart(name, scene)]
    files = [write(folder / "cluster.json", objects)]
    if groups := [_group(name, scene) for name, scene in scenes.items() if scene.definition is not None]:
        files.append(folder / "groups.json")
        definition = {"format": 1, "kind": "ClusterDefinition", "name": "incidents", "nodeGroups": groups}
        files[-1].write_text(json.dumps(definition))
    rehearsal = Rehearsal(*files, version="1.31")
    for name, scene in scenes.items():
        for setting, value in scene.settings.items():
            rehearsal.configure(setting, value, group=name)
    return rehearsal


def rehearsed(folder, scenes):
    with staged(folder, scenes) as rehearsal:
        replaced = [name for name, scene in scenes.items() if scene.is_replaced]
        for name in replaced:
            rehearsal.add_group(f"{name}-new", like=name, version="1.31")
            rehearsal.drain_group(name, delete=True)
        if len(replaced) < len(scenes):
            rehearsal.upgrade_nodes("1.31")
        return rehearsal.result()


def _set_apart(name, scene):
    text = json.dumps([*scene.nodes, *scene.objects]).replace('"shop"', f'"{name}"')
    objects = json.loads(re.sub(r'"(n\d)"', rf'"{name}-\1"', text))
    for each in objects:
        if each["kind"] == "Node":
            each["metadata"]["labels"] |= {GROUP_LABEL: name, "case": name}
        elif spec := pod_spec_of(each):
            spec.setdefault("nodeSelector", {})["case"] = name
    return objects


def _group(name, scene):
    return {
        "name": name,
        "size": len(scene.zones),
        "zones": sorted(set(scene.zones)),
        "allocatable": _SIZE,
        **scene.definition,
        "labels": {**scene.definition.get("labels", {}), "case": name},
    }
