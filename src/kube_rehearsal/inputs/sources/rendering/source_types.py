"""Describes what can be rendered: a Helm release, a kustomization, or a directory of manifests.

Each is plain data, so that --fix can change one and render it again. render.py renders any of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.archives import Entry
from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version


@dataclass(frozen=True)
class RenderSettings:
    """Holds what all renderings of one input have in common."""

    allow_remote: bool = False
    # The Kubernetes version that a chart is told.
    version: Version | None = None
    # --source: the folders that stand in for the addresses of charts and git repositories.
    local_sources: Mapping[str, Path] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)


@dataclass(frozen=True)
class Values:
    """One set of Helm values as YAML, and where it is kept: in a `file`, or in a field of an object."""

    text: str = field(repr=False)
    file: Path | None = None
    # The object, such as a HelmRelease or a ConfigMap. The field at `path` is a mapping, or YAML as text.
    holder: Document | None = field(default=None, repr=False)
    path: FieldPath = ()

    @property
    def name(self) -> str:
        return str(self.holder.source(self.path) if self.holder else self.file or "values")


@dataclass(frozen=True)
class HelmSource:
    chart: Entry
    release: str
    # None leaves the objects in the namespace that they state, or in none.
    namespace: str | None = None
    # Later values override earlier ones.
    values: tuple[Values, ...] = ()
    # Each is a flag of Helm's, such as --set or --set-string, and its KEY=VALUE. They override `values`.
    parameters: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    api_versions: tuple[str, ...] = ()
    include_crds: bool = True
    # Whether the chart's values.yaml and values.schema.json count.
    has_defaults: bool = True
    checks_values: bool = True
    # Each holds the fields of a kustomization that is applied to Helm's output, as Flux's post-renderers are.
    post_renderers: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class KustomizeSource:
    folder: Path
    # Fields that Argo CD or Flux set in the folder's kustomization. Lists and mappings are added to.
    edits: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # What the kustomization lists if the folder has none, as Flux generates one.
    resources: tuple[Path, ...] | None = None
    # No file outside this folder may be used. It is None for a kustomization that the user passed.
    repository: Path | None = None


@dataclass(frozen=True)
class DirectorySource:
    folder: Path
    files: tuple[Path, ...]


RenderSource = HelmSource | KustomizeSource | DirectorySource


@dataclass(frozen=True)
class Rendering:
    """Holds the objects that one source gave, as they are applied to the cluster."""

    # It is None for the Applications of an ApplicationSet.
    source: RenderSource | None
    documents: Sequence[Document]
    # The Application, ApplicationSet, HelmRelease or Flux Kustomization that asked for it, if any did. That
    # is either read from a plain file, or one of the `documents` of another rendering.
    deployer: Document | None = None
    notes: Sequence[str] = ()
    # Whether some of its objects or values could not be worked out. An open question then says why.
    is_partial: bool = False
    # What was left out of it.
    problems: Sequence[InputError] = ()


class NotRenderedError(InputError):
    """Something that a rendering needs is not at hand. `answer` is a sentence that says how to supply it."""

    def __init__(self, cause: str, source: Source | None = None, *, answer: str = "") -> None:
        super().__init__(cause, source)
        self.answer = answer


class RepositoryError(InputError):
    """The repository cannot be followed at all. Unlike other errors, it never becomes an open question."""
