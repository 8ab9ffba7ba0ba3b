from importlib import import_module

import pytest

# pytester forgets the modules that a run imports, and some of these cannot be imported twice.
import_module("kube_rehearsal.plugin.scenarios")
import_module("kube_rehearsal.inputs.nodegroups.own_format")
import_module("kube_rehearsal.steps")


@pytest.fixture
def suite(pytester, monkeypatch):
    """Writes files into a user's project. No cluster can start there, as the folder of programs is empty."""
    monkeypatch.setenv("KUBE_REHEARSAL_PROGRAMS", str(pytester.mkdir("no-programs")))

    def write(files):
        for name, content in files.items():
            path = pytester.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return pytester

    return write
