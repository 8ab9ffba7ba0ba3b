"""The machines of a cluster that is stated as a topology of a ClusterClass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kube_rehearsal.inputs.nodegroups.capi.catalogue import Catalogue, Layout, Machines, kind_of, spec_of
from kube_rehearsal.inputs.nodegroups.capi.choice import Cluster
from kube_rehearsal.inputs.nodegroups.capi.class_patches import (
    GENERATED_OBJECTS,
    Target,
    patched,
    variables_of,
)
from kube_rehearsal.inputs.nodegroups.template_fields import Field
from kube_rehearsal.model.outcomes import remark

_WORKERS = (("MachineDeployment", "machineDeployment"), ("MachinePool", "machinePool"))


def topology_layout(cluster: Cluster, catalogue: Catalogue) -> Layout | None:
    """None while the name of its class is an open variable."""
    topology = cluster.body.at("spec.topology")
    name = topology.at("classRef.name", "class")
    namespace = topology.at("classRef.namespace", "classNamespace").spelled() or cluster.namespace
    if cluster_class := catalogue.find("ClusterClass", name.spelled(), namespace):
        return _Expansion(cluster, topology, cluster_class, catalogue).layout()
    if name.is_open and catalogue.of_kind("ClusterClass"):
        name.text()
        return None
    raise name.error(
        f"names the ClusterClass {name.spelled()}, which is not in the input; "
        f"add its file, or {GENERATED_OBJECTS}"
    )


@dataclass(frozen=True)
class _Expansion:
    cluster: Cluster
    topology: Field
    cluster_class: Field
    catalogue: Catalogue

    def layout(self) -> Layout:
        target = Target("infrastructureCluster", self._variables(self.topology.standing_for(None)))
        notes = tuple(
            remark(
                "unread-node-settings",
                f"The ClusterClass's external patch {each.key('name').spelled()} was not run, so what it "
                "changes about nodes is missing.",
            )
            for each in self.cluster_class.at("spec.patches").items()
            if each.key("external")
        )
        infrastructure = self._template(self.cluster_class.at("spec.infrastructure"), target)
        return Layout(infrastructure, self._control_plane(), tuple(self._workers()), notes)

    def _control_plane(self) -> Machines:
        own, of_class = self.topology.key("controlPlane"), self.cluster_class.at("spec.controlPlane")
        target = Target("controlPlane", self._variables(own))
        template = self._template(of_class, target)
        machine = spec_of(template).key("machineTemplate")
        metadata = (machine.key("metadata"), of_class.key("metadata"), own.key("metadata"))
        return Machines(
            kind_of(of_class.at("ref", "templateRef")).removesuffix("Template"),
            self.cluster.name,
            specs=(own, of_class, spec_of(template), machine, machine.key("spec"), self.topology),
            metadata=metadata,
            machine_metadata=metadata,
            infrastructure=self._template(of_class.key("machineInfrastructure"), target),
            bootstrap=template,
        )

    def _workers(self) -> Iterator[Machines]:
        for kind, word in _WORKERS:
            classes = self.cluster_class.at(f"spec.workers.{word}s").items()
            by_name = {each.key("class").spelled(): each for each in classes}
            for own in self.topology.at(f"workers.{word}s").items():
                name = own.key("class")
                if of_class := by_name.get(name.spelled()):
                    target = Target(f"{word}Class", self._variables(own, word), name.spelled())
                    yield self._worker(kind, own, of_class, target)
                elif not name.is_open or name.text():
                    raise name.error(f"is {name.spelled()!r}, which the ClusterClass has no {kind} class for")

    def _worker(self, kind: str, own: Field, of_class: Field, target: Target) -> Machines:
        # v1beta1 has one more level.
        parts = of_class.key("template") or of_class
        metadata = (parts.key("metadata"), own.key("metadata"))
        bootstrap = self._template(parts.key("bootstrap"), target)
        return Machines(
            kind,
            f"{self.cluster.name}-{own.key('name').spelled()}",
            specs=(own, of_class),
            metadata=metadata,
            machine_metadata=metadata,
            infrastructure=self._template(parts.key("infrastructure"), target),
            bootstrap=bootstrap,
            lacks_bootstrap=not bootstrap,
            has_random_suffix=True,
        )

    def _template(self, holder: Field, target: Target) -> Field:
        template = self.catalogue.follow(holder.at("ref", "templateRef"), self.cluster_class)
        return patched(template, self.cluster_class, target)

    def _variables(self, own: Field, word: str = "controlPlane") -> dict[str, Any]:
        stated = [*self.topology.key("variables").items(), *own.at("variables.overrides").items()]
        version = self.topology.key("version").value
        builtin = {
            "cluster": {"name": self.cluster.name, "topology": {"version": version}},
            word: {
                "version": version,
                "topologyName": own.key("name").value,
                **{key: own.key(key).value for key in ("class", "replicas", "metadata")},
            },
        }
        return {**variables_of(self.cluster_class, stated), "builtin": builtin}
