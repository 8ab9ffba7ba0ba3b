"""A cluster's Docker network, and who has which address."""

import itertools
import json
from pathlib import Path

from tenacity import retry, retry_if_exception, stop_after_attempt

from kube_rehearsal.binaries.cache import locked
from kube_rehearsal.engines.kind.docker import CLUSTER_LABEL, FOLDER_LABEL, docker
from kube_rehearsal.model.errors import EngineError

# inside/prepare.sh goes by these too.
POD_SUBNET = "10.244.0.0/16"
_FIRST_WORKER, _BALANCER = 10, 254


class Network:
    """Addresses are fixed, so that a node which is killed comes back at its own."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self._label = f"--label={CLUSTER_LABEL}={name}"
        self._subnet = self._create(folder)
        self._workers = itertools.count(_FIRST_WORKER)
        self.balancer = f"{self._subnet}.{_BALANCER}"

    def member(self, index: int) -> str:
        """kind cannot be given an address, but its node alone asks Docker for one, and gets the first."""
        if 2 + index >= _FIRST_WORKER:
            raise EngineError(f"a cluster on kind has addresses for {_FIRST_WORKER - 2} members in all")
        return f"{self._subnet}.{2 + index}"

    def next_worker(self) -> str:
        number = next(self._workers)
        if number >= _BALANCER:
            raise EngineError(
                f"a cluster on kind has addresses for {_BALANCER - _FIRST_WORKER} workers in all"
            )
        return f"{self._subnet}.{number}"

    @retry(
        retry=retry_if_exception(lambda error: "overlaps" in str(error)),
        stop=stop_after_attempt(5),
        reraise=True,
    )
    def _create(self, folder: Path) -> str:
        """Docker allows fixed addresses only in a stated subnet. It is asked for a free one first."""
        create = ("network", "create", self._label, f"--label={FOLDER_LABEL}={folder}")
        with locked("networks"):
            docker(*create, self.name)
            ranges = json.loads(docker("network", "inspect", "--format={{json .IPAM.Config}}", self.name))
            docker("network", "rm", self.name)
            subnet = next(each["Subnet"] for each in ranges if "." in each["Subnet"]).rpartition(".")[0]
            docker(*create, f"--subnet={subnet}.0/24", self.name)
        return str(subnet)
