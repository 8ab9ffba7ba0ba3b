"""The statuses that modelled kubelets write.

Controllers compare a status's timestamps with wall time. A date far ahead holds such a timer, and one far
behind ends it, so the rehearsal clock rules them too.
"""

from datetime import datetime, timedelta
from zlib import crc32

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import condition_of, dig, is_healthy, key_of

_LONG_AGO = "2000-01-01T00:00:00Z"
_FAR_AHEAD = "2200-01-01T00:00:00Z"
_RUNNING_SINCE, _STARTING_SINCE = datetime(1980, 1, 1), datetime(1990, 1, 1)
_SPAN_SECONDS = 9 * 365 * 24 * 3600


def running(pod: KubeObject, *, ready: bool, available: bool = True, phase: str = "Running") -> KubeObject:
    others = [
        each
        for each in dig(pod, "status", "conditions", default=[])
        if each["type"] not in ("Ready", "ContainersReady")
    ]
    since = _LONG_AGO if available else _FAR_AHEAD
    readiness = [
        {"type": each, "status": str(ready), "lastTransitionTime": since}
        for each in ("ContainersReady", "Ready")
    ]
    started = _start_time(pod, _RUNNING_SINCE)
    return {"status": {"phase": phase, "startTime": started, "conditions": [*others, *readiness]}}


def starting(pod: KubeObject) -> KubeObject:
    return {"status": {"startTime": _start_time(pod, _STARTING_SINCE)}}


def _start_time(pod: KubeObject, earliest: datetime) -> str:
    """Preemption chooses between like victims by this. It differs between pods, and not between runs."""
    return (earliest + timedelta(seconds=crc32(key_of(pod).encode()) % _SPAN_SECONDS)).isoformat() + "Z"


def finished(pod: KubeObject, *, succeeded: bool) -> KubeObject:
    status = running(pod, ready=False, phase="Succeeded" if succeeded else "Failed")["status"]
    ended = {"terminated": {"exitCode": 0 if succeeded else 143, "finishedAt": _LONG_AGO}}
    status["containerStatuses"] = [
        {"name": each["name"], "image": each["image"], "state": ended} for each in pod["spec"]["containers"]
    ]
    return {"status": status}


def is_available(pod: KubeObject) -> bool:
    """Ready, and for its controller's minReadySeconds."""
    return is_healthy(pod) and condition_of(pod, "Ready").get("lastTransitionTime") != _FAR_AHEAD
