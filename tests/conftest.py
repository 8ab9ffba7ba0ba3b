import gc
import os
import signal

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support.cases")

# The same examples every time, so that a failure is never chance.
settings.register_profile("seeded", derandomize=True, deadline=None)
settings.load_profile("seeded")

# Tests take programs from conda-forge alone. The official downloads are tested against a loopback server.
os.environ.setdefault("KUBE_REHEARSAL_KUBERNETES_URL", "off")
os.environ.setdefault("KUBE_REHEARSAL_ETCD_URL", "off")
os.environ.setdefault("KUBE_REHEARSAL_KIND_URL", "off")

# A shell starts a background job with SIGINT ignored, which the commands that tests start would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# As in the `rehearse` command. With thousands of tests in memory, each full collection takes a second.
gc.set_threshold(100_000, 20, 50)

# Left to `tox -e extended`, so that the usual test command stays under a quarter of an hour.
EXTENDED_WITH_A_CLUSTER = (
    *(
        f"tests/{each}/"
        for each in ("adoption", "cluster_api", "failures", "fixes", "incidents", "providers", "released")
    ),
    "tests/engine/test_members.py",
    "tests/run/",
    "tests/watch/",
)
EXTENDED = (
    "features/",
    "tests/adoption/test_init.py",
    "tests/adoption/test_workflows.py",
    "tests/cli/test_failure.py",
    "tests/cli/test_many_scenarios.py",
    "tests/cli/test_open_values.py",
    "tests/cli/test_run.py",
    "tests/cli/test_saved_feature.py",
    "tests/cli/test_secrets.py",
    "tests/cli/test_terminal.py",
    "tests/cli/test_upkeep.py",
    "tests/engine/test_control_plane_nodes.py",
    "tests/engine/test_shortcuts.py",
    "tests/fixes/diff/test_helm.py",
    "tests/run/test_users_files.py",
    "tests/snapshot/test_real_cluster.py",
    "tests/watch/test_claims.py",
)
CORE_FEATURES = tuple(f"features/{each}.feature" for each in ("blue-green", "control-plane", "rolling-nodes"))
# These and all other features are left to `tox -e long`, so that CI stays under 50 minutes.
LONG_WITH_A_CLUSTER = (
    "tests/cli/test_many_scenarios.py",
    "tests/cluster_api/test_pivot.py",
    "tests/engine/test_shortcuts.py",
    "tests/failures/test_during_upgrades.py",
    "tests/failures/test_timers.py",
    "tests/fixes/test_other_clusters.py",
    "tests/incidents/",
    *(
        f"tests/providers/test_{each}.py"
        for each in ("autoscaler", "in_place_tools", "node_pools", "replacing_tools", "scope")
    ),
)
FEATURES_IN_CI = (*CORE_FEATURES, "features/providers.feature", "features/runbook.feature")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        name, has_cluster = item.nodeid, item.get_closest_marker("cluster")
        places = EXTENDED + (EXTENDED_WITH_A_CLUSTER if has_cluster else ())
        if name.startswith(places) and not name.startswith(CORE_FEATURES):
            item.add_marker("extended")
        is_further_feature = name.startswith("features/") and not name.startswith(FEATURES_IN_CI)
        if is_further_feature or (has_cluster and name.startswith(LONG_WITH_A_CLUSTER)):
            item.add_marker("long")
