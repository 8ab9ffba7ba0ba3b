"""The prober's container. It shares the balancer's network, so both are reached on its loopback."""

import json
import re
import string
import threading
from urllib.parse import quote

from kube_rehearsal.engines.kind.containers import Container
from kube_rehearsal.engines.kind.haproxy import ADMIN_PORT, API_PORT
from kube_rehearsal.engines.kind.prober_output import Acknowledged, Answer, ProberOutput, Report, Stall
from kube_rehearsal.model.errors import EngineError, InputError

__all__ = ["Acknowledged", "Answer", "Prober", "Report", "Stall"]

_CONTROL_PORT = 9998
# Answered from etcd, so it fails when a server is up but cannot serve.
_API_PATH = "/api/v1/namespaces/default"


class Prober:
    def __init__(self, cluster: str, balancer_container: str, image: str) -> None:
        self._container = Container(cluster, "prober", image)
        self.container_name = self._container.name
        self._balancer_container = balancer_container
        self._output = ProberOutput()

    def start(self) -> None:
        self._container.start(
            ["python3", "-S", "/kube-rehearsal/prober.py", str(_CONTROL_PORT)],
            network_mode=f"container:{self._balancer_container}",
        )
        self._output = output = ProberOutput()
        lines = self._container.follow()
        threading.Thread(target=output.follow, args=[lines], name="prober's output", daemon=True).start()
        try:
            output.wait_for_first_line()
        except EngineError as error:
            raise self._explained(error) from error

    def stop(self) -> None:
        self._container.stop()

    def logs(self) -> str:
        """What it printed beside its reports."""
        return self._container.logs(stdout=False)

    def admin(self, commands: list[str]) -> str:
        """Sends commands to the balancer. Gives their answers as a JSON list."""
        return self._send(ADMIN_PORT, commands)

    def probe_api(self, ca: bytes, cert: bytes, key: bytes) -> None:
        # As files, because a command's arguments show in `ps` and in Docker's events.
        self._container.copy_in("/authority.pem", ca)
        self._container.copy_in("/identity.pem", cert + b"\n" + key)
        self._order(
            service=None,
            port=API_PORT,
            path=_API_PATH,
            host="kubernetes",
            authority="/authority.pem",
            identity="/identity.pem",
        )

    def probe_service(
        self,
        service: str,
        port: int,
        method: str = "GET",
        path: str = "/",
        host: str | None = None,
        status: int | None = None,
        writes: bool = False,
    ) -> None:
        """`port` is the balancer's for the Service. A second call replaces the request."""
        if not re.fullmatch(r"[A-Za-z-]+", method):
            raise InputError(f"{method!r} is not an HTTP method")
        if not path.startswith("/"):
            raise InputError(f"the path {path!r} must begin with /")
        if host and not re.fullmatch(r"[!-~]+", host):
            raise InputError(f"{host!r} is not a host name")
        self._order(
            service=service,
            port=port,
            method=method.upper(),
            path=quote(path, safe=string.punctuation),
            host=host or "localhost",
            status=status,
            writes=writes,
        )

    def drain(self) -> list[Report]:
        """What has been reported since the last call, in the order of completion."""
        try:
            return self._output.drain()
        except EngineError as error:
            raise self._explained(error) from error

    @property
    def settled_until(self) -> float:
        """The time.monotonic() before which every request that was sent has been handed out by `drain`."""
        return self._output.settled_until

    def _order(self, **order: object) -> None:
        [answer] = json.loads(self._send(_CONTROL_PORT, [json.dumps(order)]))
        if answer != "ok":
            raise EngineError(f"the prober refused to probe {order['service'] or 'the API'}: {answer}")

    def _send(self, port: int, commands: list[str]) -> str:
        return self._container.run(["python3", "-IS", "/kube-rehearsal/admin.py", str(port), *commands])

    def _explained(self, error: EngineError) -> EngineError:
        return EngineError(f"{error}\n{self.logs()[-1200:]}".strip())
