"""Describes the HTTP request that the kind engine keeps sending to a Service during an upgrade."""

import re
from dataclasses import dataclass

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import key_of
from kube_rehearsal.model.wording import listing

_REQUEST = re.compile(r"([A-Za-z]+) +(/\S*)")


@dataclass(frozen=True)
class Probe:
    method: str = "GET"
    path: str = "/"
    # One of the Service's ports; None takes its first.
    port: int | None = None
    host: str | None = None
    # None takes any 2xx or 3xx for a good answer.
    status: int | None = None

    @classmethod
    def parse(cls, request: str, port: int | None, host: str | None, status: int | None) -> "Probe":
        match = _REQUEST.fullmatch(request.strip())
        if not match:
            raise InputError(f'"{request}" is not a request; write a method and a path, as in "GET /healthz"')
        if status is not None and not 200 <= status <= 599:
            raise InputError(f"{status} is not the status of an HTTP answer")
        if host is not None and not re.fullmatch(r"[!-~]+", host):
            raise InputError(f'"{host}" is not a host name')
        return cls(match[1].upper(), match[2], port, host, status)

    def target_in(self, service: KubeObject) -> int | str:
        """Gives the Service's targetPort that the request reaches, as a number or a name.

        It raises InputError if the Service has no selector, or no such TCP port.
        """
        if not service["spec"].get("selector"):
            raise InputError(f"the Service {key_of(service)} has no selector, so no pod is behind it")
        ports = {
            each["port"]: each["targetPort"]
            for each in service["spec"].get("ports", ())
            if each["protocol"] == "TCP"
        }
        target: int | str | None = ports.get(self.port) if self.port else next(iter(ports.values()), None)
        if target is None:
            has = f"; it has {listing(map(str, ports))}" if ports else ""
            raise InputError(f"the Service {key_of(service)} has no TCP port {self.port or 'at all'}{has}")
        return target

    def __str__(self) -> str:
        return f"{self.method} {self.path}"
