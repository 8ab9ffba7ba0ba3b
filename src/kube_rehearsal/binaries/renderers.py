"""Helm and Kustomize: the user's own if they are on PATH, else conda-forge's."""

import shutil
from pathlib import Path

from kube_rehearsal.binaries.cache import cached
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.progress import Progress

# Helm 3, which any Kustomize 5 can drive.
_SPECS = {"helm": "kubernetes-helm >=3.14,<4", "kustomize": "kustomize >=5.4,<6"}


def renderer(name: str, progress: Progress) -> Path:
    if found := shutil.which(name):
        return Path(found).absolute()

    def fill(folder: Path) -> None:
        from kube_rehearsal.binaries import conda_forge  # Slow to import.

        progress.say(f"Fetching {name} from conda-forge")
        builds = conda_forge.builds(_SPECS[name])
        if not builds:
            raise EngineError(f"conda-forge has no {name} for this platform")
        conda_forge.take_programs(builds[-1], [name], folder, progress)

    try:
        return cached(name, fill) / name
    except EngineError as error:
        raise EngineError(f"{name} is not on PATH, and could not be fetched: {error}") from error
