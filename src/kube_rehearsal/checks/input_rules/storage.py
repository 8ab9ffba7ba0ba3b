"""Volumes that a move may leave out of reach, or waits for."""

from collections.abc import Iterator

from kube_rehearsal.checks.input_rules.facts import Facts
from kube_rehearsal.checks.input_rules.templates import Template, mappings
from kube_rehearsal.model.events import PodChanged
from kube_rehearsal.model.objects import dig, name_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import group_of


def uncertain_zones(facts: Facts) -> Iterator[Remark]:
    """A cloud chooses which zones get a node when a new group has too few for all of them."""
    old = set(map(group_of, facts.before))
    groups = {
        name_of(node): group
        for node in facts.fresh
        if (group := facts.defined_after.get(group_of(node)))
        if group.name not in old and 0 < group.size < len(set(group.zones))
    }
    for pod in facts.events if groups else ():
        if isinstance(pod, PodChanged) and pod.node in groups and pod.volumes and not pod.volumes_shared:
            group = groups[pod.node]
            yield remark(
                "zone-without-node",
                f"Its volume needs a node in one zone, and the node group {group.name} has fewer nodes than "
                f"zones. They were put in {listing(group.zones[: group.size])}, but a cloud may differ.",
                pod.workload.reported_as,
                f"Give {group.name} only the zones that it needs, or a node for each of its zones.",
            )


def slow_disks(facts: Facts) -> Iterator[Remark]:
    if any(map(_has_claims, facts.disturbed)):
        yield (
            "A disk that its old node does not release, for which a pod waits 6 minutes, and the time that a "
            "data store takes to recover after a move."
        )


def _has_claims(template: Template) -> bool:
    return bool(dig(template.body, "spec", "volumeClaimTemplates")) or any(
        "persistentVolumeClaim" in each for each in mappings(template.spec.get("volumes"))
    )
