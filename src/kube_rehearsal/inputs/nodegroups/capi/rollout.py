"""The settings by which a group of machines is rolled and scaled."""

import math

from kube_rehearsal.inputs.nodegroups.capi.catalogue import Machines, kind_of
from kube_rehearsal.inputs.nodegroups.capi.infrastructure import machine_spec
from kube_rehearsal.inputs.nodegroups.template_fields import Field
from kube_rehearsal.model.annotations import DRAINS
from kube_rehearsal.model.cluster import group_workload
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.settings import NONE, ONE, Value
from kube_rehearsal.providers import aks, capi, eks, gke
from kube_rehearsal.providers.base import Provider
from kube_rehearsal.providers.settings import defaults_of

_BOUND = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-"
_TIMEOUTS = {"drain-timeout": "nodeDrainTimeout", "detach-timeout": "nodeVolumeDetachTimeout"}
# These have a Machine for each instance and replace it by deleting that, so Cluster API drains its node.
_DRAINING_POOLS = ("AzureMachinePool", "DockerMachinePool")
_MANAGED_POOLS = {
    "AWSManagedMachinePool": eks.PROVIDER,
    "GCPManagedMachinePool": gke.PROVIDER,
    "AzureManagedMachinePool": aks.PROVIDER,
    "AzureASOManagedMachinePool": aks.PROVIDER,
}


def provider_of(machines: Machines) -> Provider:
    return _MANAGED_POOLS.get(kind_of(machines.infrastructure).removesuffix("Template"), capi.PROVIDER)


def control_plane_settings(plane: Machines) -> dict[str, Value]:
    return {**_strategy(plane).at("rollingUpdate.maxSurge").setting("max-surge"), **_timeouts(plane)}


def worker_settings(machines: Machines, name: str) -> tuple[dict[str, Value], list[Remark]]:
    """With sentences on what was assumed."""
    provider, spec = provider_of(machines), machine_spec(machines)
    # The defaults are stated, or the group would inherit the control plane's numbers.
    settings: dict[str, Value] = {"provider": provider.name, **defaults_of(provider), **_bounds(machines)}
    if provider is not capi.PROVIDER:
        return settings | _of_managed_pool(spec), []
    strategy = _strategy(machines) or spec.key("strategy")
    settings |= _timeouts(machines) | _numbers(strategy.key("rollingUpdate"))
    notes: list[Remark] = []
    if strategy.key("type").text() == "OnDelete":
        settings |= {"max-surge": NONE, "max-unavailable": ONE}
        notes.append(f"Group {name} is rolled by hand (OnDelete); one machine at a time was assumed.")
    if machines.kind == "MachinePool":
        notes.append(_of_machine_pool(machines, name))
    return settings, notes


def _of_machine_pool(pool: Machines, name: str) -> Remark:
    kind = kind_of(pool.infrastructure).removesuffix("Template")
    # On AWS, a hook at termination is what gives aws-node-termination-handler the time to drain.
    hooks = machine_spec(pool).quietly().key("lifecycleHooks").items()
    has_hook = any("TERMINATING" in each.key("lifecycleTransition").spelled() for each in hooks)
    if kind in _DRAINING_POOLS or has_hook or pool.annotation(DRAINS).is_true():
        return f"Group {name} is a MachinePool, and was assumed to roll as a MachineDeployment does."
    return remark(
        "pool-drain",
        f"Group {name} is a MachinePool, whose provider may end machines without draining them or heeding "
        "budgets. The rehearsal drained them, as for a MachineDeployment.",
        group_workload(name),
        f'If something drains them, annotate the MachinePool with `{DRAINS}: "true"`.',
    )


def _strategy(machines: Machines) -> Field:
    return machines.stated("rollout.strategy", "strategy", "rolloutStrategy")


def _numbers(holder: Field) -> dict[str, Value]:
    return holder.key("maxSurge").setting("max-surge") | holder.key("maxUnavailable").setting(
        "max-unavailable"
    )


def _timeouts(machines: Machines) -> dict[str, Value]:
    settings: dict[str, Value] = {}
    for name, key in _TIMEOUTS.items():
        settings |= machines.stated(key, f"deletion.{key}Seconds").setting(name)
    # To Cluster API, a timeout of 0 is none.
    return {name: value or math.inf for name, value in settings.items()}


def _bounds(machines: Machines) -> dict[str, Value]:
    """The autoscaler takes on only a group that has both."""
    least, most = (machines.annotation(f"{_BOUND}{end}-size") for end in ("min", "max"))
    if not (least and most):
        return {}
    return {"autoscaler": True, **least.setting("min-size"), **most.setting("max-size")}


def _of_managed_pool(spec: Field) -> dict[str, Value]:
    settings = _numbers(spec.at("updateConfig", "upgradeSettings"))
    if percent := spec.at("updateConfig.maxUnavailablePercentage").count(100):
        settings |= spec.standing_for(f"{percent}%").setting("max-unavailable")
    settings |= spec.at("scaling.minSize", "scaling.minCount", "minCount").setting("min-size")
    return settings | spec.at("scaling.maxSize", "scaling.maxCount", "maxCount").setting("max-size")
