"""What the rules of this package read: the input, the nodes before and after, and the history."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kube_rehearsal.checks.input_rules.templates import Template, templates
from kube_rehearsal.inputs.nodegroups.dumped_groups import with_group_label
from kube_rehearsal.model.cluster import KubeObject, NodeGroup
from kube_rehearsal.model.events import Event
from kube_rehearsal.model.objects import kubelet_version_of, labels_of, name_of
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers import PROVIDERS
from kube_rehearsal.providers.base import Provider


@dataclass(frozen=True)
class Facts:
    # As they were read. Their images and environment values must reach no remark.
    originals: Sequence[KubeObject]
    current: Version
    # None where no version was moved to.
    target: Version | None = None
    before: Sequence[KubeObject] = ()
    after: Sequence[KubeObject] = ()
    # The groups' definitions by name, at the start and at the end.
    defined_before: Mapping[str, NodeGroup] = field(default_factory=dict)
    defined_after: Mapping[str, NodeGroup] = field(default_factory=dict)
    events: Sequence[Event] = ()
    # The keys of the workloads whose pods had to leave a node.
    moved: Collection[str] = ()
    # These two are as in ClusterDefinition.
    pinned_addons: Mapping[str, str] = field(default_factory=dict)
    node_images: Mapping[str, str] = field(default_factory=dict)
    # The provider that the input states for the whole cluster.
    provider: Value | None = None

    @cached_property
    def dumped_nodes(self) -> list[KubeObject]:
        """As they were read, with the status that loading leaves out."""
        return [
            with_group_label(each)
            for each in self.originals
            if (each["apiVersion"], each["kind"]) == ("v1", "Node")
        ]

    @cached_property
    def providers(self) -> list[Provider]:
        """The providers that the input states for the whole cluster, or that any of its nodes shows."""
        nodes = (*self.before, *self.dumped_nodes)
        labels = {key for node in nodes for key in labels_of(node)}
        versions = " ".join(map(kubelet_version_of, nodes))
        return [
            each
            for each in PROVIDERS.values()
            if each.name == self.provider
            or each.group_label in labels
            or (each.kubelet_version_mark and each.kubelet_version_mark in versions)
        ]

    @cached_property
    def templates(self) -> list[Template]:
        return templates(self.originals)

    @cached_property
    def disturbed(self) -> list[Template]:
        """Those whose pods were stopped. A DaemonSet's stop with their node."""
        return [
            each
            for each in self.templates
            if each.key in self.moved
            or each.workload in self.moved
            or (each.kind == "DaemonSet" and self.retired)
        ]

    @cached_property
    def retired(self) -> list[KubeObject]:
        """The nodes that were removed or upgraded, as they were."""
        return _not_among(self.before, self.after)

    @cached_property
    def fresh(self) -> list[KubeObject]:
        """The nodes that were added or upgraded, as they are."""
        return _not_among(self.after, self.before)


def minor_of(node: KubeObject) -> int:
    return Version.parse(kubelet_version_of(node)).minor


def _not_among(nodes: Sequence[KubeObject], others: Sequence[KubeObject]) -> list[KubeObject]:
    known = {(name_of(each), kubelet_version_of(each)) for each in others}
    return [each for each in nodes if (name_of(each), kubelet_version_of(each)) not in known]
