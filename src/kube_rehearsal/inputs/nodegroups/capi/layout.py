"""Finds the control plane and the worker groups of a Cluster API cluster, each with its templates.

A cluster either refers to them as objects of their own, or describes them in spec.topology, in terms of a
ClusterClass. Both forms give the same ClusterLayout.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kube_rehearsal.documents.fields import Field
from kube_rehearsal.inputs.nodegroups.capi.objects import (
    CapiCluster,
    ClusterLayout,
    MachineGroup,
    ObjectIndex,
    kind_of,
    name_of,
    spec_of,
)
from kube_rehearsal.inputs.nodegroups.capi.patches import (
    GENERATED_OBJECTS,
    PatchTarget,
    patched,
    variables_of,
)
from kube_rehearsal.model.outcomes import remark

_WORKERS = (("MachineDeployment", "machineDeployment"), ("MachinePool", "machinePool"))


def explicit_layout(cluster: CapiCluster, index: ObjectIndex) -> ClusterLayout:
    """Find the groups of a cluster whose control plane and pools are objects in the input."""
    body = cluster.body
    plane = index.follow(body.at("spec.controlPlaneRef"), body)
    if not body and len(planes := index.of_kind_ending("ControlPlane")) == 1:
        plane = planes[0]
    single = [
        each
        for each in index.of_kind("Machine")
        if cluster.owns(each) and not each.at("metadata.ownerReferences")
    ]
    return ClusterLayout(
        index.follow(body.at("spec.infrastructureRef"), body),
        _control_plane(plane, index) if plane else None,
        tuple(_workers(each, index) for each in cluster.pools(index)),
        ("Machines that belong to no MachineDeployment or control plane were passed over.",) * bool(single),
    )


def _control_plane(plane: Field, index: ObjectIndex) -> MachineGroup:
    spec = plane["spec"]
    template = spec["machineTemplate"]
    reference = template.at("infrastructureRef", "spec.infrastructureRef") or spec.at(
        "infrastructureTemplate", "infrastructureRef"
    )
    return MachineGroup(
        kind_of(plane),
        name_of(plane),
        specs=(spec, template, template["spec"]),
        metadata=(plane["metadata"],),
        machine_metadata=(template["metadata"],),
        infrastructure=index.follow(reference, plane),
        bootstrap=plane,
    )


def _workers(pool: Field, index: ObjectIndex) -> MachineGroup:
    machine = pool.at("spec.template.spec")
    reference = machine.at("bootstrap.configRef")
    bootstrap = index.follow(reference, pool)
    return MachineGroup(
        kind_of(pool),
        name_of(pool),
        specs=(pool["spec"], machine),
        metadata=(pool["metadata"],),
        machine_metadata=(pool.at("spec.template.metadata"),),
        infrastructure=index.follow(machine["infrastructureRef"], pool),
        bootstrap=bootstrap,
        lacks_bootstrap=bool(reference) and not bootstrap,
    )


def topology_layout(cluster: CapiCluster, index: ObjectIndex) -> ClusterLayout | None:
    """Find the control plane and the worker groups in a Cluster's spec.topology and its ClusterClass.

    Return None if the class's name is an unfilled placeholder, which is then asked for. A class that is not
    in the input is an error.
    """
    topology = cluster.body.at("spec.topology")
    name = topology.at("classRef.name", "class")
    namespace = topology.at("classRef.namespace", "classNamespace").raw_text() or cluster.namespace
    if cluster_class := index.find("ClusterClass", name.raw_text(), namespace):
        return _TopologyReader(cluster, topology, cluster_class, index).layout()
    if name.has_placeholder and index.of_kind("ClusterClass"):
        name.text()
        return None
    raise name.error(
        f"names the ClusterClass {name.raw_text()}, which is not in the input; "
        f"add its file, or {GENERATED_OBJECTS}"
    )


@dataclass(frozen=True)
class _TopologyReader:
    """Combines a cluster's topology with its ClusterClass, as Cluster API's topology controller would."""

    cluster: CapiCluster
    topology: Field
    cluster_class: Field
    index: ObjectIndex

    def layout(self) -> ClusterLayout:
        target = PatchTarget("infrastructureCluster", self._variables(self.topology.derived(None)))
        notes = tuple(
            remark(
                "unread-node-settings",
                f"The ClusterClass's external patch {each['name'].raw_text()} was not run, so what it "
                "changes about nodes is missing.",
            )
            for each in self.cluster_class.at("spec.patches").elements()
            if each["external"]
        )
        infrastructure = self._template(self.cluster_class.at("spec.infrastructure"), target)
        return ClusterLayout(infrastructure, self._control_plane(), tuple(self._workers()), notes)

    def _control_plane(self) -> MachineGroup:
        own, of_class = self.topology["controlPlane"], self.cluster_class.at("spec.controlPlane")
        target = PatchTarget("controlPlane", self._variables(own))
        template = self._template(of_class, target)
        machine = spec_of(template)["machineTemplate"]
        metadata = (machine["metadata"], of_class["metadata"], own["metadata"])
        return MachineGroup(
            kind_of(of_class.at("ref", "templateRef")).removesuffix("Template"),
            self.cluster.name,
            specs=(own, of_class, spec_of(template), machine, machine["spec"], self.topology),
            metadata=metadata,
            machine_metadata=metadata,
            infrastructure=self._template(of_class["machineInfrastructure"], target),
            bootstrap=template,
        )

    def _workers(self) -> Iterator[MachineGroup]:
        for kind, field_name in _WORKERS:
            classes = self.cluster_class.at(f"spec.workers.{field_name}s").elements()
            by_name = {each["class"].raw_text(): each for each in classes}
            for own in self.topology.at(f"workers.{field_name}s").elements():
                name = own["class"]
                if of_class := by_name.get(name.raw_text()):
                    target = PatchTarget(
                        f"{field_name}Class", self._variables(own, field_name), name.raw_text()
                    )
                    yield self._worker(kind, own, of_class, target)
                elif not name.has_placeholder or name.text():
                    raise name.error(
                        f"is {name.raw_text()!r}, which the ClusterClass has no {kind} class for"
                    )

    def _worker(self, kind: str, own: Field, of_class: Field, target: PatchTarget) -> MachineGroup:
        # v1beta1 nests these fields under `template`, and v1beta2 does not.
        parts = of_class["template"] or of_class
        metadata = (parts["metadata"], own["metadata"])
        bootstrap = self._template(parts["bootstrap"], target)
        return MachineGroup(
            kind,
            f"{self.cluster.name}-{own['name'].raw_text()}",
            specs=(own, of_class),
            metadata=metadata,
            machine_metadata=metadata,
            infrastructure=self._template(parts["infrastructure"], target),
            bootstrap=bootstrap,
            lacks_bootstrap=not bootstrap,
            has_random_suffix=True,
        )

    def _template(self, holder: Field, target: PatchTarget) -> Field:
        template = self.index.follow(holder.at("ref", "templateRef"), self.cluster_class)
        return patched(template, self.cluster_class, target)

    def _variables(self, own: Field, field_name: str = "controlPlane") -> dict[str, Any]:
        """Return the variables that ClusterClass patches can use for one group, whose topology is `own`.

        They are the cluster's, the group's overrides, and the most common of Cluster API's `builtin` ones.
        """
        stated = [*self.topology["variables"].elements(), *own.at("variables.overrides").elements()]
        version = self.topology["version"].value
        builtin = {
            "cluster": {"name": self.cluster.name, "topology": {"version": version}},
            field_name: {
                "version": version,
                "topologyName": own["name"].value,
                **{key: own[key].value for key in ("class", "replicas", "metadata")},
            },
        }
        return {**variables_of(self.cluster_class, stated), "builtin": builtin}
