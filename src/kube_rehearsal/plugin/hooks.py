"""What pytest loads in every run. It must stay light, and do nothing until it meets a feature of ours."""

import re
from pathlib import Path

import pytest

# Other suites in the same environment have feature files too.
_OURS = re.compile(
    rb'^\s*(?:(?:Given|And|\*)\s+the cluster (?:in "|"[^"\n]+" on Kubernetes )|(?:@\S+\s+)*@rehearsal\b)',
    re.MULTILINE,
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kube-rehearsal")
    group.addoption("--rehearsal-engine", default="embedded", metavar="NAME", help="where clusters run")
    group.addoption(
        "--rehearsal-keep", action="store_true", help="leave each cluster up, and print its kubeconfig"
    )
    group.addoption(
        "--rehearsal-programs", metavar="DIR", help="take the control plane's programs from this folder"
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".feature":
        return None
    if not parent.session.isinitpath(file_path) and not _OURS.search(
        file_path.read_bytes().replace(b"\0", b"")
    ):
        return None
    from kube_rehearsal.plugin.collector import FeatureFile

    return FeatureFile.from_parent(parent, path=file_path)
