"""Describes k3s, which the system-upgrade-controller upgrades as it does RKE2. rke2.py has the sources."""

from dataclasses import replace

from kube_rehearsal.providers import rke2

PROVIDER = replace(
    rke2.PROVIDER,
    name="k3s",
    title="k3s",
    position=12,
    owns=lambda node: rke2.is_upgraded_in_place(node, "k3s"),
)
