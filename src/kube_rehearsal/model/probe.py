"""The HTTP request that a Service is probed with."""

import re
from dataclasses import dataclass

from kube_rehearsal.model.errors import InputError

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

    def __str__(self) -> str:
        return f"{self.method} {self.path}"
