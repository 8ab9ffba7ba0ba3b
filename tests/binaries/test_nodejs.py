import os
import signal

import psutil
import pytest
from binaries.publisher import script

from kube_rehearsal.binaries import conda_forge
from kube_rehearsal.binaries.cache import cache_folder
from kube_rehearsal.binaries.nodejs import NodeJs, find_node, npm_packages, run
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.progress import Progress


def program(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("version", "has_npm", "own"),
    [("v20.19.0", True, True), ("v24.1.0", True, True), ("v20.18.3", True, False), ("v24.1.0", False, False)],
)
def test_node_on_path_is_used_if_new_enough_and_with_npm(tmp_path, monkeypatch, version, has_npm, own):
    node = program(tmp_path / "bin/node", script(f"{version} {tmp_path}/bin/node"))
    if has_npm:
        program(tmp_path / "bin/npm", script(""))
    monkeypatch.setenv("PATH", str(node.parent))
    monkeypatch.setattr(conda_forge, "install", lambda _, into, __: program(into / "bin/node", script("v22")))
    assert find_node(Progress()).program == (node if own else cache_folder() / "nodejs-22/bin/node")


@pytest.fixture
def project(tmp_path):
    for name in ("package.json", "package-lock.json"):
        (tmp_path / name).write_text("{}")
    return tmp_path


def test_packages_are_installed_once_per_lock_file_and_run_no_scripts(project):
    npm = program(project / "npm", f'#!/bin/sh\necho "$@" >> "{project}/calls"\n'.encode())
    node = NodeJs(project / "node", npm)
    first = npm_packages(project, "Allure", node, Progress())
    assert npm_packages(project, "Allure", node, Progress()) == first
    (project / "package-lock.json").write_text("{ }")
    assert npm_packages(project, "Allure", node, Progress()) != first
    calls = (project / "calls").read_text().splitlines()
    assert [call.startswith("ci ") and "--ignore-scripts" in call for call in calls] == [True, True]


def test_a_failed_install_gives_npms_reason_and_caches_nothing(project):
    npm = program(project / "npm", script("npm error code EINTEGRITY") + b"exit 1\n")
    with pytest.raises(EngineError, match="npm ended with status 1: code EINTEGRITY"):
        npm_packages(project, "Allure", NodeJs(project / "node", npm), Progress())
    assert [each for each in cache_folder().iterdir() if each.is_dir()] == []


def test_ctrl_c_ends_the_program(tmp_path):
    code = f"echo $$ > pid; read line; kill -INT {os.getpid()}; exec sleep 99"
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(["sh", "-c", code], tmp_path, None, seconds=90, script="\n")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
