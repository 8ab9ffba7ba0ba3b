"""How long things take on the rehearsal clock when the input does not say."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

from kube_rehearsal.model.errors import InputError, Source


@dataclass(frozen=True)
class Timings:
    """Modelled durations, in seconds."""

    pod_start: float = 5
    init_container: float = 5
    readiness_gate: float = 30
    pod_stop: float = 2
    job_run: float = 30
    volume_attach: float = 10
    volume_detach: float = 10
    node_boot: float = 90
    node_upgrade: float = 60
    kubelet_restart: float = 15
    node_shutdown: float = 5
    orphan_cleanup: float = 60
    api_restart: float = 30
    member_check: float = 60
    # None leaves it to the version of Kubernetes.
    node_grace: float | None = None
    forced_detach: float = 360
    volume_rebuild: float = 120
    host_watchdog: float = 60
    host_lock: float = 120
    guest_boot: float = 30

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
