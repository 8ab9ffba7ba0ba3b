"""Provides the charts and git repositories that an input names by their address."""

import re
from pathlib import Path

from kube_rehearsal.binaries.publishers import without_passwords
from kube_rehearsal.documents.archives import Entry
from kube_rehearsal.inputs.sources.rendering.source_types import NotRenderedError, RenderSettings
from kube_rehearsal.model.errors import Source


def address_key(address: str) -> str:
    """Return what all spellings of an address share, such as github.com/acme/shop for SSH and HTTPS."""
    bare = re.sub(r"^([a-z+]+://)?([^/@]*@)?", "", address.strip().lower())
    return re.sub(r":(?!\d+(/|$))", "/", bare, count=1).rstrip("/").removesuffix(".git")


def shown_address(address: str) -> str:
    """Return an address for use in a message, without its password and its query, which may hold a token."""
    return without_passwords(address).partition("?")[0].partition("\n")[0][:200]


def mapped_folder(address: str, version: str, settings: RenderSettings) -> Path | None:
    """Return the folder that --source gives for ADDRESS@VERSION, or else for ADDRESS."""
    folders = {address_key(key): folder for key, folder in settings.local_sources.items()}
    return folders.get(f"{address_key(address)}@{version.lower()}") or folders.get(address_key(address))


def chart_at(address: str, name: str, version: str, settings: RenderSettings, where: Source) -> Entry:
    """Return the chart `name` of a chart repository, or of an oci:// address. `version` may be a range."""
    if folder := mapped_folder(address, version, settings):
        return folder / name
    raise NotRenderedError(f"the chart {name} is at {shown_address(address)}", where)


def repository_at(address: str, revision: str, settings: RenderSettings, where: Source) -> Path:
    """Return a checkout of a git repository. An empty `revision` stands for its default branch."""
    if folder := mapped_folder(address, revision, settings):
        return folder
    raise NotRenderedError(f"its files are in the repository {shown_address(address)}", where)
