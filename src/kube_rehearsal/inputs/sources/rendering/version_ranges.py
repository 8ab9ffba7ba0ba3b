"""Tells an exact version of a chart from a range, and picks the newest version in a range."""

import json
import re
from collections.abc import Sequence

from kube_rehearsal.inputs.sources.rendering.sandbox import open_sandbox
from kube_rehearsal.inputs.sources.rendering.source_types import RenderSettings
from kube_rehearsal.model.errors import Source

_EXACT = re.compile(r"=? *v?(\d+\.\d+\.\d+(?:-[\w.-]+)?(?:\+[\w.-]+)?)")


def exact_version(version: str) -> str:
    """Return 1.2.3 for v1.2.3 or =1.2.3, and nothing for a range, which to Helm 1.2 is too."""
    return found[1] if (found := _EXACT.fullmatch(version)) else ""


def newest_in_range(
    versions: Sequence[str], wanted: str, settings: RenderSettings, where: Source
) -> str | None:
    """Let Helm choose, since Argo CD and Flux read a range with the same library.

    It searches an index that is written here, and calls no server.
    """
    charts = [
        {"apiVersion": "v2", "name": "a", "version": it, "urls": ["a.tgz"]}
        for it in versions
        if exact_version(it)
    ]
    if not charts:
        return None
    files = {
        "config/repositories.yaml": {"repositories": [{"name": "local", "url": "file:///"}]},
        "cache/repository/local-index.yaml": {"apiVersion": "v1", "entries": {"a": charts}},
    }
    with open_sandbox(settings) as sandbox:
        for name, value in files.items():
            sandbox.write(sandbox.folder / "home" / name, json.dumps(value).encode(), where)
        arguments = ["search", "repo", f"--version={wanted or '*'}", "--output=json"]
        found = json.loads(sandbox.render("helm", arguments, where, sandbox.folder))
    return str(found[0]["version"]) if found else None
