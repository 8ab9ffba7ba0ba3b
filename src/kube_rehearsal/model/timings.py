"""Says how long things take on the rehearsal clock when the input does not say.

The timers of Kubernetes and Proxmox have their real defaults, and the other durations are assumed. Each
field's sentence says what takes that long, and tools/reference.py copies it into the manual.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated

from kube_rehearsal.model.errors import InputError, Source


@dataclass(frozen=True)
class Timings:
    """Holds the modelled durations, in seconds. A user writes their names with dashes."""

    pod_start: Annotated[float, "A pod's containers are pulled and started."] = 5
    init_container: Annotated[float, "One init container runs."] = 5
    readiness_gate: Annotated[float, "A pod's readiness gates are met."] = 30
    pod_stop: Annotated[float, "A pod exits after SIGTERM."] = 2
    job_run: Annotated[float, "A new Job's pod runs to completion."] = 30
    volume_attach: Annotated[float, "A ReadWriteOnce disk is attached."] = 10
    volume_detach: Annotated[float, "A ReadWriteOnce disk is detached."] = 10
    node_boot: Annotated[float, "A new machine boots and becomes ready."] = 90
    node_upgrade: Annotated[float, "A node is upgraded in place, and restarts."] = 60
    kubelet_restart: Annotated[float, "A kubelet is replaced under running pods, as on Talos or RKE2."] = 15
    node_shutdown: Annotated[float, "A node shuts down and is removed."] = 5
    orphan_cleanup: Annotated[float, "Kubernetes deletes the pods of a removed node."] = 60
    api_restart: Annotated[float, "A control-plane node is upgraded in place."] = 30
    member_check: Annotated[float, "The upgrade pauses after each control-plane node."] = 60
    # None leaves it to the provider.
    managed_upgrade: Annotated[float | None, "EKS, GKE or AKS upgrades its control plane: 600 s."] = None
    # None leaves it to the version of Kubernetes.
    node_grace: Annotated[float | None, "Kubernetes notices a silent node: 40 s, or 50 s from 1.32."] = None
    forced_detach: Annotated[float, "A disk is taken from a node that cannot unmount it."] = 360
    volume_rebuild: Annotated[float, "A volume's missing replicas are rebuilt."] = 120
    host_watchdog: Annotated[float, "A Proxmox host without quorum resets itself."] = 60
    host_lock: Annotated[float, "Its lock expires, so that its VMs can start elsewhere."] = 120
    guest_boot: Annotated[float, "A VM boots."] = 30

    def overridden(self, overrides: Mapping[str, float], source: Source | None = None) -> "Timings":
        names = [each.name for each in fields(self)]
        chosen = {}
        for name, seconds in overrides.items():
            key = name.replace("-", "_")
            if key not in names:
                known = ", ".join(each.replace("_", "-") for each in names)
                raise InputError(f"there is no timing {name!r}; the timings are {known}", source)
            if not (math.isfinite(seconds) and seconds >= 0):
                raise InputError(f"the timing {name} must be 0 seconds or more, not {seconds}", source)
            chosen[key] = seconds
        return replace(self, **chosen)
