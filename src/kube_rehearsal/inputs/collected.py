"""What a tool collected from a running cluster."""

from collections.abc import Sequence
from dataclasses import dataclass

from kube_rehearsal.documents.document import Document
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.version import Version


@dataclass(frozen=True)
class Collected:
    documents: Sequence[Document]
    # Kinds that the tool does not collect, or failed to collect in some namespace.
    not_collected: frozenset[str]
    version: Version | None = None
    notes: tuple[Remark, ...] = ()
