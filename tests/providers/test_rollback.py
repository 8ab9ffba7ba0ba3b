import pytest

from kube_rehearsal import Rehearsal
from kube_rehearsal.model.errors import UpgradeRefusedError
from support.objects import make, node, placed, service, write
from support.rehearsals import effects, finding

pytestmark = pytest.mark.cluster
EKS = {"eks.amazonaws.com/nodegroup": "web"}
_SCHEMA = {"type": "object", "properties": {"colour": {"type": "string"}}}
_VERSION = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": _SCHEMA}}
SELECTABLE = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "queues.acme.example"},
    "spec": {
        "group": "acme.example",
        "scope": "Namespaced",
        "names": {"kind": "Queue", "plural": "queues"},
        "versions": [{**_VERSION, "selectableFields": [{"jsonPath": ".colour"}]}],
    },
}


def on_eks(folder, version="1.30", **options):
    nodes = [node(name, version=f"v{version}.3", labels=EKS) for name in ("n1", "n2")]
    return Rehearsal(write(folder / "cluster.json", [*nodes, *placed("web", ["n1", "n2"])]), **options)


def test_what_needs_the_newer_version_is_lost_and_the_rest_is_not(tmp_path):
    """trafficDistribution and selectableFields are on by default from 1.31."""
    with on_eks(tmp_path) as rehearsal:
        rehearsal.upgrade_control_plane("1.31")
        objects = [service("web", trafficDistribution="PreferClose"), service("plain"), SELECTABLE]
        rehearsal.deploy(write(tmp_path / "new.json", objects))
        rehearsal.roll_back_control_plane()
        result = rehearsal.result()
        assert [each[:5] for each in rehearsal.control_plane().values()] == ["v1.30"]
        with pytest.raises(UpgradeRefusedError, match="has not been upgraded"):
            rehearsal.roll_back_control_plane()
    assert effects(result) == {("removed-api", "web"), ("removed-api", "queues.acme.example")}
    assert (
        "1.30 drops spec.trafficDistribution from Service web" in finding(result, "removed-api", "web").cause
    )


@pytest.mark.long
def test_a_kind_that_the_older_version_lacks_is_out_of_reach(tmp_path):
    ranges = make(
        "ServiceCIDR", "more", api_version="networking.k8s.io/v1", spec={"cidrs": ["10.200.0.0/24"]}
    )
    del ranges["metadata"]["namespace"]
    with on_eks(tmp_path, "1.32") as rehearsal:
        rehearsal.upgrade_control_plane("1.33")
        rehearsal.deploy(write(tmp_path / "new.json", [ranges]))
        rehearsal.roll_back_control_plane()
        [lost] = rehearsal.result().findings
    assert "1.32 does not serve networking.k8s.io/v1 ServiceCIDR" in lost.cause


def test_eks_takes_ten_minutes_for_its_control_plane_and_rolls_it_back_for_a_week(tmp_path):
    with on_eks(tmp_path) as rehearsal:
        rehearsal.upgrade_control_plane("1.31")
        assert rehearsal.result().duration_seconds == 600
        rehearsal.wait(7 * 24 * 3600)
        with pytest.raises(UpgradeRefusedError, match="only within"):
            rehearsal.roll_back_control_plane()
