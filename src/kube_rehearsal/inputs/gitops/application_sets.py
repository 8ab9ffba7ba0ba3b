"""Works out the Applications that an ApplicationSet generates."""

from collections.abc import Callable
from pathlib import Path

from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.sources.rendering.source_types import NotRenderedError, RenderSettings


def applications_of(
    application_set: Document, checkout: Callable[[str, str], Path], settings: RenderSettings
) -> tuple[list[Document], list[NotRenderedError]]:
    """Return the Applications, and why each generator that gave none could not be worked out.

    `checkout` gives the folder of a git repository, by its URL and revision.
    """
    return [], [NotRenderedError("its generators are not read", application_set.source())]
