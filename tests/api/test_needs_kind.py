import pytest

from kube_rehearsal import InputError
from support.objects import service, workload, write
from support.rehearsals import NODES, opened


@pytest.mark.parametrize(
    ("use", "what"),
    [
        (lambda rehearsal, file: rehearsal.deploy(file, as_is=True), "deploying manifests as they are"),
        (lambda rehearsal, _: rehearsal.probe("web", "GET /"), "probing with a request"),
        (lambda rehearsal, _: rehearsal.allow_egress(), "a way out of the cluster"),
    ],
    ids=["deploy", "probe", "allow_egress"],
)
def test_the_embedded_engine_refuses_what_needs_containers_before_it_starts(tmp_path, use, what):
    manifests = write(tmp_path / "web.json", [workload("web"), service("web")])
    # The folder has no programs, so a start would fail in other words.
    with opened(tmp_path, *NODES, programs=tmp_path) as rehearsal:
        with pytest.raises(InputError, match=f"^{what} needs --engine kind"):
            use(rehearsal, manifests)
        assert not rehearsal.session.started
