"""The configuration file of the members' schedulers."""

import json

from kube_rehearsal.engines.shared.scheduler_config import scheduler_config
from kube_rehearsal.model.version import Version

SCHEDULER_CONFIG = "/kube-rehearsal/scheduler.json"
EXTENDER_PORT = 9997
# In a node's image, which serves many clusters. inside/prepare.sh puts the address in its place.
ANY_BALANCER = "BALANCER_ADDRESS"


def scheduler_file(version: Version, balancer: str) -> str:
    config = scheduler_config(version, f"http://{balancer}:{EXTENDER_PORT}")
    # With no answer, as in a cluster that is kept, the scheduler goes on and picks at random.
    config["extenders"][0].update(ignorable=True, httpTimeout="2s")
    # Given a file, the scheduler ignores kubeadm's --kubeconfig.
    return json.dumps({**config, "clientConnection": {"kubeconfig": "/etc/kubernetes/scheduler.conf"}})
