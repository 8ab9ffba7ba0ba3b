"""The releases of kind and etcd follow from the Kubernetes version."""

import pytest
from binaries.publisher import script
from binaries.test_fetching import entries, get, linux_only, says

from kube_rehearsal.binaries.tools import kind_binary
from kube_rehearsal.model.errors import EngineError, InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version


def kind(minor, folder=None):
    return kind_binary(Version(minor), Progress(), folder)


def test_kind_comes_from_conda_forge_or_else_from_its_own_releases(publisher):
    publisher.conda("kubernetes-kind", "0.31.0", says="kind 0.31.0 of conda-forge")
    publisher.kind("0.31.0")
    publisher.kind("0.32.0")
    assert says(kind(35)) == "kind 0.31.0 of conda-forge"
    assert says(kind(36)) == says(kind(37)) == "kind version 0.32.0"


def test_a_kind_with_the_wrong_digest_is_discarded(publisher, monkeypatch):
    monkeypatch.setenv("KUBE_REHEARSAL_CONDA_FORGE_URL", "off")
    publisher.files[publisher.kind("0.32.0")] += b"\n"
    with pytest.raises(EngineError, match=r"(?s)kind 0\.32\.0 could not be fetched.*is off.*was discarded"):
        kind(37)
    assert entries() == set()


def test_the_users_own_kind_must_be_new_enough(tmp_path):
    (tmp_path / "kind").write_bytes(script("kind version 0.31.0"))
    (tmp_path / "kind").chmod(0o755)
    assert kind(35, tmp_path) == tmp_path / "kind"
    with pytest.raises(InputError, match=r"is 0\.31\.0, but Kubernetes 1\.36 needs kind 0\.32\.0"):
        kind(36, tmp_path)


@linux_only
def test_etcd_is_kubeadms_where_that_can_be_had_and_a_failed_download_is_not_repeated(publisher):
    publisher.conda("etcd", "3.4.16")
    publisher.etcd("3.7.0")
    publisher.kubernetes("1.36.1")
    publisher.kubernetes("1.37.0")
    for _ in range(2):
        publisher.requests.clear()
        assert says(get("1.37").etcd) == "etcd Version: 3.7.0"
        assert says(get("1.36").etcd) == "etcd Version: 3.4.16"
    assert publisher.requests == []


def test_a_mac_is_given_the_commands_for_a_version_that_it_cannot_run(publisher, machine):
    machine("Darwin", "arm64")
    publisher.conda("kubernetes-server", "1.34.3")
    with pytest.raises(InputError) as raised:
        get("1.35")
    lines = [line.strip() for line in str(raised.value).splitlines()]
    assert "docker build -t kube-rehearsal ." in lines
    assert 'docker run --rm -v "${PWD}:/work" -v kube-rehearsal:/cache kube-rehearsal upgrade' in lines
