"""A workload that does everything right loses no request, on each version and with each strategy."""

import pytest
from on_docker.clusters import large_nodes

from kube_rehearsal import rehearse_upgrade
from kube_rehearsal.plugin.suite import built_in

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1500), pytest.mark.usefixtures("unchanged_host")]


@pytest.mark.parametrize(
    ("start", "target", "strategy", "members"),
    [
        *((f"1.{minor}", f"1.{minor + 1}", "in-place", 1) for minor in range(29, 34)),
        ("1.33", "1.34", "surge", 1),
        ("1.33", "1.34", "blue-green", 1),
        ("1.33", "1.34", "in-place", 3),
    ],
)
def test_a_graceful_server_loses_no_request(start, target, strategy, members, tmp_path):
    files = large_nodes(tmp_path, members), built_in("fixtures") / "graceful.yaml"
    options = {"strategy": strategy, "engine": "kind", "orders": 1, "out": tmp_path / "out"}
    result = rehearse_upgrade(*files, version=start, to=target, **options)
    assert result.errors == ()
    [traffic] = result.traffic
    print(f"{traffic.requests} requests to the Service, and {result.api}")
    assert (traffic.failed, traffic.requests > 1000) == (0, True)
    if members == 1:
        assert (result.verdict, [each.effect for each in result.findings]) == ("disruptive", ["api-outage"])
    else:
        assert (result.verdict, result.api.failed) == ("safe", 0)
