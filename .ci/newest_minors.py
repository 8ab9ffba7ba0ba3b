"""Prints the upgrades to Kubernetes' newest three minors, as JSON for a workflow's matrix.

The newest is that of Kubernetes' own stable channel, since conda-forge can be months behind.
"""

import json
import sys

from kube_rehearsal.binaries.official import newest_release
from kube_rehearsal.model.errors import RehearsalError

try:
    newest = newest_release()
except RehearsalError as error:
    sys.exit(f"error: {error}")
if newest is None:
    sys.exit("error: Kubernetes' release site has no stable.txt")
minors = range(newest.minor - 2, newest.minor + 1)
print(json.dumps([{"from": f"1.{minor - 1}", "to": f"1.{minor}"} for minor in minors]))
