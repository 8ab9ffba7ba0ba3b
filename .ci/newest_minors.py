"""Prints the upgrades to the newest three minors that conda-forge builds, as JSON for a workflow's matrix."""

import json
import re

from kube_rehearsal.binaries.conda_forge import builds

releases = (re.fullmatch(r"1\.(\d+)\.\d+", str(each.version)) for each in builds("kubernetes-server"))
minors = sorted({int(each[1]) for each in releases if each})[-3:]
print(json.dumps([{"from": f"1.{minor - 1}", "to": f"1.{minor}"} for minor in minors]))
