"""What the rules of this package read: the input, the nodes before and after, and the history."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kube_rehearsal.advice.templates import Template, templates
from kube_rehearsal.model.cluster import KubeObject, NodeGroup
from kube_rehearsal.model.events import Event
from kube_rehearsal.model.objects import kubelet_version_of, name_of
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version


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
    timings: Timings = field(default_factory=Timings)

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


def _not_among(nodes: Sequence[KubeObject], others: Sequence[KubeObject]) -> list[KubeObject]:
    known = {(name_of(each), kubelet_version_of(each)) for each in others}
    return [each for each in nodes if (name_of(each), kubelet_version_of(each)) not in known]
