"""Follows docs/start/getting-started.md in an empty folder, beside a clone."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from adoption.pages import blocks
from adoption.shell import ROOT, bash

_FILE = re.compile(r"(Save this as|Add this to) `([^`]+)`:\s*$")


def follow(page, folder, environment):
    """Text is what the commands before it print. The shell keeps its variables from block to block."""
    state, printed = folder.parent / "variables", ""
    state.touch()
    for block in blocks(page):
        if block.language == "sh":
            ran = bash(f". {state}\n{block.text}export -p > {state}", folder, environment)
            status, printed = re.search(r"# exits with (\d)", block.text), " ".join(ran.stdout.split())
            assert ran.returncode == (int(status[1]) if status else 0), block.text + ran.stdout
        elif block.language == "text":
            for line in block.text.splitlines():
                assert " ".join(line.split()) in printed
        else:
            how, name = _FILE.search(block.lead).groups()
            with (folder / name).open("a" if how == "Add this to" else "w") as file:
                file.write(block.text)


@pytest.mark.cluster
def test_it_leads_from_an_empty_folder_to_a_nightly_gate_and_a_custom_step(clone, tmp_path):
    shutil.copytree(clone, tmp_path / "kube-rehearsal")
    (folder := tmp_path / "suite").mkdir()
    identity = {
        f"GIT_{who}_{what}": "tester" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    environment = os.environ | identity | {"GIT_CONFIG_GLOBAL": os.devnull}
    follow(ROOT / "docs/start/getting-started.md", folder, environment)

    assert (folder / ".venv/bin/rehearse").is_file()
    assert (folder / "reports/out/report.html").is_file()
    committed = subprocess.check_output(["git", "ls-files"], cwd=folder, text=True).splitlines()
    assert {"rehearsal.toml", ".github/workflows/rehearsal.yml", "steps/capacity.py"} <= set(committed)
    assert [each for each in committed if Path(each).match("ci/kube_rehearsal-*.whl")]
    assert [each for each in committed if re.search(r"reports/out|\.venv|pycache", each)] == []
