"""Picks the line that says why a program failed out of its log, which may be hundreds of lines long."""

import re

# The last line that matches the first of these to match at all is the decisive one.
_SIGNS = (
    # kubeadm lists the preflight checks that failed under a heading that says little.
    r"^\s*\[ERROR ",
    r"^(error: )?error execution phase ",
    r"^(panic|fatal error): ",
    r'^F\d{4} |"command failed"|"level":"(fatal|panic)"|level=fatal',
    r"^E\d{4} .*\"Failed to start ",
    r"^(Error|error|ERROR|containerd): ",
    r'^E\d{4} |"level":"error"|level=error',
)
# Kubernetes' programs begin a line with its level, time, process and place in the source.
_KLOG_HEADER = re.compile(r"^[IWEF]\d{4} [\d:.]+ +\d+ \S+\] ")
_LONGEST = 600


def decisive_line(log: str) -> str:
    """Returns the line of the log that gives the cause of a failure, or else its last line."""
    lines = [line for line in log.splitlines() if line.strip()]
    found = (line for sign in _SIGNS for line in reversed(lines) if re.search(sign, line))
    return _KLOG_HEADER.sub("", next(found, lines[-1] if lines else "")).strip()[:_LONGEST]
