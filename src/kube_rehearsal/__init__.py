"""Rehearse a Kubernetes upgrade on a throw-away cluster. What this module exports is the public API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kube_rehearsal.api.rehearsal import Rehearsal
    from kube_rehearsal.api.selection import Workloads
    from kube_rehearsal.api.throughout import RehearsalSoFar
    from kube_rehearsal.api.views import WorkloadView
    from kube_rehearsal.inputs.values.supplied import Supplied
    from kube_rehearsal.model.errors import EngineError, InputError, RehearsalError, UpgradeRefusedError
    from kube_rehearsal.model.result import Finding, OpenQuestion, Result
    from kube_rehearsal.run.driver import rehearse_upgrade
    from kube_rehearsal.run.watched import read_watch

__all__ = [
    "EngineError",
    "Finding",
    "InputError",
    "OpenQuestion",
    "Rehearsal",
    "RehearsalError",
    "RehearsalSoFar",
    "Result",
    "Supplied",
    "UpgradeRefusedError",
    "WorkloadView",
    "Workloads",
    "read_watch",
    "rehearse_upgrade",
]
_HOMES = {
    "Rehearsal": "api.rehearsal",
    "RehearsalSoFar": "api.throughout",
    "WorkloadView": "api.views",
    "Workloads": "api.selection",
    "Supplied": "inputs.values.supplied",
    "rehearse_upgrade": "run.driver",
    "read_watch": "run.watched",
}


def __getattr__(name: str) -> object:
    # Imported on first use: pytest loads this package in every test run of its environment.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = _HOMES.get(name, "model.errors" if name.endswith("Error") else "model.result")
    return getattr(import_module(f"{__name__}.{home}"), name)
