"""Holds the connections and the credentials for one kubeconfig context, and logs in again for all threads.

The Kubernetes Python client is used only to set up TLS, the proxy and the authorization header.
"""

import socket
import ssl
import threading
import time
import warnings
from importlib.metadata import version
from typing import Any, NamedTuple

import urllib3
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject
from kubernetes.config import ConfigException, load_kube_config_from_dict

from kube_rehearsal.model.errors import InputError
from kube_rehearsal.snapshot.kubeconfig import Context, credentials, impersonation, read_again
from kube_rehearsal.snapshot.proxy import set_up_proxy

# There is one for each watch, and a few for other requests.
_MOST_CONNECTIONS = 32
# With these, the system gives up a connection whose other end has been gone for five seconds. macOS calls the
# first option TCP_KEEPALIVE.
_KEEPALIVE = {"TCP_KEEPIDLE": 2, "TCP_KEEPALIVE": 2, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 3}
_LONGEST_PAUSE_SECONDS = 15


class Connections(NamedTuple):
    pool: urllib3.PoolManager
    headers: urllib3.HTTPHeaderDict


class Login:
    def __init__(self, context: Context) -> None:
        self._context = context
        address = context.cluster["server"].rstrip("/")
        self.address = address if "://" in address else f"https://{address}"
        try:
            self._url = urllib3.util.parse_url(self.address)
        except ValueError:
            raise InputError(f'the server of context "{context.name}" is no URL', context.source) from None
        self.host = self._url.netloc
        if context.cluster.get("insecure-skip-tls-verify"):
            # urllib3 would repeat its warning with every request, which a watch sends each second.
            warnings.simplefilter("default", urllib3.exceptions.InsecureRequestWarning)
        # Once this is set, a credential plugin gets no terminal, and repeated logins are spaced out.
        self.is_unattended = False
        # How often it has logged in again, and why the latest login failed or has not ended, as a clause.
        self.count, self.problem = 0, ""
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._not_before = self._pause = 0.0
        self.connections = self._log_in()

    def close(self) -> None:
        """Close the idle connections, and end an unattended credential plugin that is still running."""
        self._closed.set()
        if self._lock.acquire(timeout=1):
            self._lock.release()
        self.drop_connections()

    def drop_connections(self) -> None:
        """Have the next requests use new connections."""
        self.connections.pool.clear()

    def renew(self, count: int) -> None:
        """Log in again after a 401, unless another thread has done so since the request was sent.

        `count` is what `self.count` was before that request. It raises InputError if the login fails.
        """
        with self._lock:
            if count != self.count or self._closed.is_set():
                return
            if self.is_unattended and time.monotonic() < self._not_before:
                return
            self.problem = "logging in again has not finished, and may need someone at another terminal"
            try:
                self._context = read_again(self._context)
                stale, self.connections = self.connections, self._log_in()
            except InputError as error:
                self.problem = error.cause
                raise
            finally:
                self._space_logins()
            self.count, self.problem = self.count + 1, ""
            stale.pool.clear()

    def _space_logins(self) -> None:
        """Put the next login off, for longer each time that one is needed soon after the last."""
        now = time.monotonic()
        is_repeated = now < self._not_before + _LONGEST_PAUSE_SECONDS
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE_SECONDS) if is_repeated and self._pause else 0.5
        self._not_before = now + self._pause

    def _log_in(self) -> Connections:
        context, until = self._context, self._closed if self.is_unattended else None
        # Like kubectl, send no credentials over plain HTTP.
        user = credentials(context, until) if self._url.scheme == "https" else {}
        config = {
            "clusters": [{"name": "it", "cluster": {**context.cluster, "server": self.address}}],
            "users": [{"name": "it", "user": user}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        settings = Configuration()
        settings.connection_pool_maxsize = _MOST_CONNECTIONS
        try:
            load_kube_config_from_dict(config, "it", settings, persist_config=False)
            set_up_proxy(settings, context, self._url.host or "")
            pool: urllib3.PoolManager = RESTClientObject(settings).pool_manager
            tls = _tls(settings)
        except (ConfigException, OSError, ValueError, TypeError, ImportError) as error:
            cause = f'the context "{context.name}" cannot be used: {error}'
            raise InputError(cause, context.source) from None
        # urllib3 would load the files again for each connection, while other threads use the TLS settings.
        pool.connection_pool_kw |= dict.fromkeys(("ca_certs", "cert_file", "key_file"))
        pool.connection_pool_kw |= {"ssl_context": tls, "socket_options": _socket_options()}
        headers = urllib3.HTTPHeaderDict(impersonation(context))
        logins: Any = settings.auth_settings()
        headers.update({each["key"]: each["value"].strip() for each in logins.values()})
        headers["User-Agent"] = f"kube-rehearsal/{version('kube-rehearsal')}"
        return Connections(pool, headers)


def _socket_options() -> list[tuple[int, int, int]]:
    tcp = {"TCP_NODELAY": 1, **_KEEPALIVE}
    known = [(socket.IPPROTO_TCP, getattr(socket, name), tcp[name]) for name in tcp if hasattr(socket, name)]
    return [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), *known]


def _tls(settings: Configuration) -> ssl.SSLContext:
    """Return TLS settings that accept the certificates of older clusters, as kubectl does.

    From Python 3.13 on, the default settings are stricter and refuse them.
    """
    tls = urllib3.util.create_urllib3_context(
        cert_reqs=ssl.CERT_REQUIRED if settings.verify_ssl else ssl.CERT_NONE
    )
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.ssl_ca_cert:
        tls.load_verify_locations(settings.ssl_ca_cert)
    else:
        tls.load_default_certs()
    if settings.cert_file:
        # Without a password, OpenSSL would ask for that of an encrypted key on the terminal.
        tls.load_cert_chain(settings.cert_file, settings.key_file, password="")
    return tls
