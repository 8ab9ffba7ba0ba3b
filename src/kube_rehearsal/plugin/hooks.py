"""Adds our options to pytest, and picks out the feature files that are ours.

A feature is ours if it is named on the command line, is tagged @rehearsal, or uses our built-in steps. pytest
loads this module in every run in the environment, also for other projects' tests. So it imports nothing else
of ours until it meets such a feature. That is why it recognises the built-in steps by fragments of their
phrases, and not from steps/.
"""

import re
from pathlib import Path

import pytest

# Other suites have feature files too. One match of this marks a feature as ours.
_SIGNS = rb'(?<![\w@])@rehearsal(?!\S)|\bthe cluster "[^"\n]+" on Kubernetes '
# So do any two of these, so that one typing mistake does not hide a feature from the run.
_HINTS = (
    rb'\bthe cluster in "',
    rb'\bthe workloads? "',
    rb" (?:is|are) upgraded to (?:v?1\.\d|<to>)",
    rb" was available throughout",
    rb'" was down for at ',
    rb'" (?:lost no request|lost at most |never failed for longer than |kept its data)',
    rb'\bthe rehearsal finds that "',
    rb"\bnothing else was disrupted",
    rb"\bthe upgrade is (?:safe|disruptive|blocked)",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kube-rehearsal")
    group.addoption("--rehearsal-engine", default="embedded", metavar="NAME", help="where clusters run")
    group.addoption(
        "--rehearsal-keep", action="store_true", help="leave each cluster up, and print its kubeconfig"
    )
    group.addoption(
        "--rehearsal-programs", metavar="DIR", help="take the control plane's binaries from this folder"
    )
    group.addoption("--rehearsal-from", metavar="VERSION", help="the version for <from> in features")
    group.addoption("--rehearsal-to", metavar="VERSION", help="the version for <to> in features")
    group.addoption(
        "--rehearsal-watched", metavar="DIR", help="check the claims on what `rehearse watch` left in DIR"
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() != ".feature":
        return None
    if not (parent.session.isinitpath(file_path) or _is_ours(file_path)):
        return None
    from kube_rehearsal.plugin.collector import FeatureFile

    return FeatureFile.from_parent(parent, path=file_path)


def _is_ours(feature: Path) -> bool:
    try:
        # Dropping zero bytes lets a UTF-16 file be recognised, so that the user is told to save it as UTF-8.
        text = feature.read_bytes().replace(b"\0", b"")
    except OSError:
        return False
    text = re.sub(rb"(?m)^[ \t]*#.*", b"", text)
    return bool(re.search(_SIGNS, text)) or sum(bool(re.search(hint, text)) for hint in _HINTS) >= 2
