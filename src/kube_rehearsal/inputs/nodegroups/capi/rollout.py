"""Reads how a Cluster API group is rolled out and scaled, as upgrade settings such as max-surge.

A managed pool, such as an AWSManagedMachinePool, is upgraded by its cloud, and gets that provider's settings.
"""

import math

from kube_rehearsal.documents.fields import Field
from kube_rehearsal.inputs.nodegroups.capi.infrastructure import machine_spec
from kube_rehearsal.inputs.nodegroups.capi.objects import MachineGroup, kind_of
from kube_rehearsal.inputs.nodegroups.group_fields import read_setting
from kube_rehearsal.model.annotations import DRAINS
from kube_rehearsal.model.cluster import group_workload
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.settings import NONE, ONE, Value
from kube_rehearsal.providers import aks, capi, eks, gke
from kube_rehearsal.providers.base import Provider
from kube_rehearsal.providers.settings import defaults_of

_AUTOSCALER_PREFIX = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-"
_TIMEOUTS = {"drain-timeout": "nodeDrainTimeout", "detach-timeout": "nodeVolumeDetachTimeout"}
# These pools have a Machine for each instance, and Cluster API drains its node when that is deleted.
_DRAINING_POOLS = ("AzureMachinePool", "DockerMachinePool")
_MANAGED_POOLS = {
    "AWSManagedMachinePool": eks.PROVIDER,
    "GCPManagedMachinePool": gke.PROVIDER,
    "AzureManagedMachinePool": aks.PROVIDER,
    "AzureASOManagedMachinePool": aks.PROVIDER,
}


def provider_of(machines: MachineGroup) -> Provider:
    return _MANAGED_POOLS.get(kind_of(machines.infrastructure).removesuffix("Template"), capi.PROVIDER)


def control_plane_settings(plane: MachineGroup) -> dict[str, Value]:
    return {**read_setting(_strategy(plane).at("rollingUpdate.maxSurge"), "max-surge"), **_timeouts(plane)}


def worker_settings(machines: MachineGroup, name: str) -> tuple[dict[str, Value], list[Remark]]:
    """Return a worker group's upgrade settings, and notes on what was assumed about its rollout."""
    provider, spec = provider_of(machines), machine_spec(machines)
    # The defaults are spelled out. Otherwise the group would inherit the control plane's settings.
    settings: dict[str, Value] = {
        "provider": provider.name,
        **defaults_of(provider),
        **_size_limits(machines),
    }
    if provider is not capi.PROVIDER:
        return settings | _managed_pool_settings(spec), []
    strategy = _strategy(machines) or spec["strategy"]
    settings |= _timeouts(machines) | _surge_and_unavailable(strategy["rollingUpdate"])
    notes: list[Remark] = []
    if strategy["type"].text() == "OnDelete":
        settings |= {"max-surge": NONE, "max-unavailable": ONE}
        notes.append(f"Group {name} is rolled by hand (OnDelete); one machine at a time was assumed.")
    if machines.kind == "MachinePool":
        notes.append(_machine_pool_note(machines, name))
    return settings, notes


def _machine_pool_note(pool: MachineGroup, name: str) -> Remark:
    """Return an assumption if the MachinePool's nodes are known to be drained, and else an open question."""
    kind = kind_of(pool.infrastructure).removesuffix("Template")
    # On AWS, a lifecycle hook at termination gives aws-node-termination-handler the time to drain.
    hooks = machine_spec(pool).without_asking()["lifecycleHooks"].elements()
    has_hook = any("TERMINATING" in each["lifecycleTransition"].raw_text() for each in hooks)
    if kind in _DRAINING_POOLS or has_hook or pool.annotation(DRAINS).is_true():
        return f"Group {name} is a MachinePool, and was assumed to roll as a MachineDeployment does."
    return remark(
        "pool-drain",
        f"Group {name} is a MachinePool, whose provider may end machines without draining them or honouring "
        "PodDisruptionBudgets. The rehearsal drained them, as for a MachineDeployment.",
        group_workload(name),
        f'If something drains them, annotate the MachinePool with `{DRAINS}: "true"`.',
    )


def _strategy(machines: MachineGroup) -> Field:
    return machines.stated("rollout.strategy", "strategy", "rolloutStrategy")


def _surge_and_unavailable(holder: Field) -> dict[str, Value]:
    return read_setting(holder["maxSurge"], "max-surge") | read_setting(
        holder["maxUnavailable"], "max-unavailable"
    )


def _timeouts(machines: MachineGroup) -> dict[str, Value]:
    settings: dict[str, Value] = {}
    for name, key in _TIMEOUTS.items():
        settings |= read_setting(machines.stated(key, f"deletion.{key}Seconds"), name)
    # In Cluster API, a timeout of 0 means that there is no limit.
    return {name: value or math.inf for name, value in settings.items()}


def _size_limits(machines: MachineGroup) -> dict[str, Value]:
    """Read min-size and max-size from the Cluster Autoscaler's annotations on a group.

    The autoscaler manages a group only if both are set, so the result is empty otherwise.
    """
    least, most = (machines.annotation(f"{_AUTOSCALER_PREFIX}{end}-size") for end in ("min", "max"))
    if not (least and most):
        return {}
    return {"autoscaler": True, **read_setting(least, "min-size"), **read_setting(most, "max-size")}


def _managed_pool_settings(spec: Field) -> dict[str, Value]:
    settings = _surge_and_unavailable(spec.at("updateConfig", "upgradeSettings"))
    if percent := spec.at("updateConfig.maxUnavailablePercentage").count(100):
        settings |= read_setting(spec.derived(f"{percent}%"), "max-unavailable")
    settings |= read_setting(spec.at("scaling.minSize", "scaling.minCount", "minCount"), "min-size")
    return settings | read_setting(spec.at("scaling.maxSize", "scaling.maxCount", "maxCount"), "max-size")
