"""Reads Cluster API's MachineDrainRules, and works out on which node groups each holds.

Source: kubernetes-sigs/cluster-api at ae7ff04 (August 2026, before v1.14), machine/drain/drain.go and
filters.go. A rule selects Machines, whose labels are worked out from their group's templates and names.
"""

from collections.abc import Iterator, Mapping

from kube_rehearsal.documents.fields import Field
from kube_rehearsal.documents.schema import Required, one_of
from kube_rehearsal.inputs.nodegroups.capi.objects import (
    MachineGroup,
    ObjectIndex,
    name_of,
    namespace_of,
    namespaces_match,
)
from kube_rehearsal.inputs.prepare.validation import LABEL_SELECTOR
from kube_rehearsal.model.drain_rules import PodDrainRule, PodTreatment
from kube_rehearsal.model.selectors import Labels, Rule, selects
from kube_rehearsal.providers import CONTROL_PLANE

_PREFIX = "cluster.x-k8s.io/"
_NAME_LABELS = {"MachineDeployment": "deployment-name", "MachinePool": "pool-name"}


def read_drain_rules(
    index: ObjectIndex, cluster: Field | None, groups: Mapping[str, MachineGroup | None]
) -> Iterator[PodDrainRule]:
    """Yield the rules in the order in which Cluster API tries them, which is by name.

    `cluster` is the Cluster, and `groups` has the templates of each node group. Where the input lacks one of
    those, a selector of its labels is taken to match.
    """
    namespace = namespace_of(cluster) if cluster else ""
    for rule in sorted(index.of_kind("MachineDrainRule"), key=name_of):
        if not namespaces_match(namespace_of(rule), namespace):
            continue
        behaviour = rule.at("spec.drain.behavior").required().checked(Required(one_of(*PodTreatment)))
        order = rule.at("spec.drain.order")
        if order and type(order.value) is not int:
            raise order.error("must be a whole number")
        machines = _selectors(rule.at("spec.machines"), "clusterSelector") or [({}, {})]
        covered = (
            name
            for name, group in groups.items()
            for of_machine, of_cluster in machines
            if (not cluster or selects(of_cluster, _labels(cluster["metadata"])))
            and _selects_machines(of_machine, name, group, cluster)
        )
        yield PodDrainRule(
            f"the behavior {behaviour} from the MachineDrainRule {name_of(rule)}",
            PodTreatment(behaviour or PodTreatment.DRAIN),
            frozenset(covered),
            _selectors(rule.at("spec.pods"), "namespaceSelector"),
            order.value or 0,
        )


def _selectors(entries: Field, second: str) -> list[tuple[Rule, Rule]]:
    """Read `spec.machines` or `spec.pods`. A selector that is left out matches everything."""
    return [
        (each["selector"].checked(LABEL_SELECTOR) or {}, each[second].checked(LABEL_SELECTOR) or {})
        for each in entries.elements()
    ]


def _selects_machines(selector: Rule, name: str, group: MachineGroup | None, cluster: Field | None) -> bool:
    labels = {f"{_PREFIX}cluster-name": name_of(cluster)} if cluster else {}
    if name == CONTROL_PLANE:
        labels[f"{_PREFIX}control-plane"] = ""
    else:
        labels[_PREFIX + _NAME_LABELS[group.kind if group else "MachineDeployment"]] = name
    for metadata in group.machine_metadata if group else ():
        labels |= _labels(metadata)
    if group:
        return selects(selector, labels)
    known = {*labels, f"{_PREFIX}control-plane", f"{_PREFIX}deployment-name"}
    stated = {key: value for key, value in selector.get("matchLabels", {}).items() if key in known}
    expressions = [each for each in selector.get("matchExpressions", ()) if each["key"] in known]
    return selects({"matchLabels": stated, "matchExpressions": expressions}, labels)


def _labels(metadata: Field) -> Labels:
    return {key: value.raw_text() for key, value in metadata["labels"].items()}
