"""Renders a source of any type into its objects."""

from collections.abc import Iterator
from pathlib import Path

from kube_rehearsal.documents.archives import Entry
from kube_rehearsal.documents.document import Document, parse_as_helm_does, read_text
from kube_rehearsal.inputs.sources.objects import holds_objects, objects_in
from kube_rehearsal.inputs.sources.rendering.helm import render_release
from kube_rehearsal.inputs.sources.rendering.kustomize import build, post_render
from kube_rehearsal.inputs.sources.rendering.source_types import (
    DirectorySource,
    HelmSource,
    KustomizeSource,
    Rendering,
    RenderSettings,
    RenderSource,
)


def render(source: RenderSource, settings: RenderSettings) -> Rendering:
    """Return the source's objects, one in each document, with notes for the user on how they were made."""
    match source:
        case HelmSource():
            documents, notes = render_release(source, settings)
            for fields in source.post_renderers:
                documents = post_render(documents, fields, settings, _shown(source.chart))
        case KustomizeSource():
            return build(source, settings)
        case DirectorySource():
            documents, notes = [each for file in source.files for each in _objects_in_file(file)], []
    return Rendering(source, [item for each in documents for item in objects_in(each)], notes=notes)


def _shown(chart: Entry) -> str:
    return f"{chart} (rendered)"


def _objects_in_file(file: Path) -> Iterator[Document]:
    return (each for each in parse_as_helm_does(read_text(file), str(file)) if holds_objects(each.value))
