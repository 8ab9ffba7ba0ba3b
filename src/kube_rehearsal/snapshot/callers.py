"""The deprecated APIs that clients have asked for, from the API server's metrics. No other metric is kept."""

import re

from kube_rehearsal.model.cluster import DeprecatedCall
from kube_rehearsal.model.version import Version

PATH = "/metrics"
_SAMPLE = re.compile(r"^apiserver_requested_deprecated_apis\{(.*)\} 1\b", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="([^"]*)"')


def calls_in(metrics: str) -> list[DeprecatedCall] | None:
    """None if these are not an API server's metrics."""
    if not re.search(r"^apiserver_", metrics, re.MULTILINE):
        return None
    calls = []
    for sample in _SAMPLE.findall(metrics):
        labels = dict(_LABEL.findall(sample))
        if labels.get("version") and labels.get("resource"):
            api_version = f"{labels.get('group', '')}/{labels['version']}".lstrip("/")
            minor = re.fullmatch(r"1\.(\d{1,3})", labels.get("removed_release", ""))
            removed_in = Version(int(minor[1])) if minor else None
            calls.append(DeprecatedCall(api_version, labels["resource"], removed_in))
    return list(dict.fromkeys(calls))
