"""The machines of a cluster whose control plane and MachineDeployments are objects of the input."""

from kube_rehearsal.inputs.nodegroups.capi.catalogue import Catalogue, Layout, Machines, kind_of, name_of
from kube_rehearsal.inputs.nodegroups.capi.choice import Cluster
from kube_rehearsal.inputs.nodegroups.template_fields import Field


def written_layout(cluster: Cluster, catalogue: Catalogue) -> Layout:
    body = cluster.body
    plane = catalogue.follow(body.at("spec.controlPlaneRef"), body)
    if not body and len(planes := catalogue.all("ControlPlane")) == 1:
        plane = planes[0]
    single = [
        each
        for each in catalogue.of_kind("Machine")
        if cluster.owns(each) and not each.at("metadata.ownerReferences")
    ]
    return Layout(
        catalogue.follow(body.at("spec.infrastructureRef"), body),
        _control_plane(plane, catalogue) if plane else None,
        tuple(_workers(each, catalogue) for each in cluster.pools(catalogue)),
        ("Machines that belong to no MachineDeployment or control plane were passed over.",) * bool(single),
    )


def _control_plane(plane: Field, catalogue: Catalogue) -> Machines:
    spec = plane.key("spec")
    template = spec.key("machineTemplate")
    reference = template.at("infrastructureRef", "spec.infrastructureRef") or spec.at(
        "infrastructureTemplate", "infrastructureRef"
    )
    return Machines(
        kind_of(plane),
        name_of(plane),
        specs=(spec, template, template.key("spec")),
        metadata=(plane.key("metadata"),),
        machine_metadata=(template.key("metadata"),),
        infrastructure=catalogue.follow(reference, plane),
        bootstrap=plane,
    )


def _workers(pool: Field, catalogue: Catalogue) -> Machines:
    machine = pool.at("spec.template.spec")
    reference = machine.at("bootstrap.configRef")
    bootstrap = catalogue.follow(reference, pool)
    return Machines(
        kind_of(pool),
        name_of(pool),
        specs=(pool.key("spec"), machine),
        metadata=(pool.key("metadata"),),
        machine_metadata=(pool.at("spec.template.metadata"),),
        infrastructure=catalogue.follow(machine.key("infrastructureRef"), pool),
        bootstrap=bootstrap,
        lacks_bootstrap=bool(reference) and not bootstrap,
    )
