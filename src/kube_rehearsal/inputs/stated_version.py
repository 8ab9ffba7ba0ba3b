"""Moves a cluster to the version that --from states, where the input shows that it is on another."""

import copy
from dataclasses import replace

from kube_rehearsal.model.cluster import Inputs, KubeObject, Manifest
from kube_rehearsal.model.objects import is_control_plane, kubelet_version_of
from kube_rehearsal.model.version import Version

_KUBELET_SKEW = 3


def on_version(inputs: Inputs, stated: Version) -> Inputs:
    """Kubelets that merely lag behind the control plane keep their version: that may stop an upgrade."""
    shown = _shown_version(inputs, stated)
    if shown is None or shown.minor == stated.minor:
        return inputs

    def moves(version: Version | None) -> bool:
        return version is not None and not stated.minor - _KUBELET_SKEW <= version.minor <= stated.minor

    def moved(manifest: Manifest) -> Manifest:
        version = _kubelet_of(manifest)
        if version is None or not (moves(version) or version.minor == shown.minor):
            return manifest
        return replace(manifest, body=_with_kubelet(manifest.body, stated))

    definition = inputs.definition
    if definition:
        groups = (
            replace(each, version=None) if moves(each.version) or each.version == shown else each
            for each in definition.groups
        )
        definition = replace(definition, groups=tuple(groups))
    note = f"The input is of Kubernetes {Version(shown.minor)}, and was rehearsed as if it were on {stated}."
    manifests = tuple(map(moved, inputs.manifests))
    return replace(inputs, manifests=manifests, definition=definition, notes=(*inputs.notes, note))


def _shown_version(inputs: Inputs, stated: Version) -> Version | None:
    if known := inputs.version or (inputs.definition.version if inputs.definition else None):
        return known
    nodes = [(version, each.body) for each in inputs.manifests if (version := _kubelet_of(each))]
    newest = max((version for version, _ in nodes), key=lambda each: each.minor, default=None)
    # A member's kubelet may be one behind, in the middle of an upgrade.
    lag = 1 if any(is_control_plane(node) for _, node in nodes) else _KUBELET_SKEW
    return newest if newest and newest.minor < stated.minor - lag else None


def _kubelet_of(manifest: Manifest) -> Version | None:
    text = manifest.kind == "Node" and kubelet_version_of(manifest.body)
    return Version.parse(text, manifest.source) if text else None


def _with_kubelet(node: KubeObject, version: Version) -> KubeObject:
    moved = copy.deepcopy(node)
    moved["status"]["nodeInfo"]["kubeletVersion"] = f"v1.{version.minor}.{version.patch or 0}"
    return moved
