"""Ctrl-C leaves the host as it was."""

import os
import signal
import subprocess
import sys

import pytest
from on_docker.host import everything

from kube_rehearsal.engines.kind.chores import wait_for
from kube_rehearsal.engines.kind.docker import docker
from kube_rehearsal.plugin.suite import built_in

pytestmark = pytest.mark.docker


def test_ctrl_c_while_kind_makes_its_node_leaves_nothing(tmp_path):
    before = everything()
    files = [built_in("clusters") / "two-workers.yaml", built_in("fixtures") / "web.yaml"]
    arguments = ["upgrade", *files, "--from=1.30", "--to=1.31", "--engine=kind", f"--out={tmp_path}"]
    with subprocess.Popen([sys.executable, "-m", "kube_rehearsal", *arguments], process_group=0) as harness:
        try:
            wait_for("kind's node", lambda: "-control-plane" in docker("ps", "--format={{.Names}}"))
            assert everything() != before
        finally:
            # As a terminal does it: to the whole group.
            os.killpg(harness.pid, signal.SIGINT)
    assert harness.returncode == 130
    assert everything() == before
