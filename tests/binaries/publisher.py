"""A loopback server that stands for conda-forge and the official downloads. Its programs are scripts."""

import io
import json
import tarfile
import threading
import zipfile
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kube_rehearsal.binaries.publishers import this_platform
from kube_rehearsal.binaries.versions import SERVERS


def script(says):
    return f"#!/bin/sh\necho '{says}'\n".encode()


def tar(files, compression):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class Publisher(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        # Path to the statuses to answer with before the file is served.
        self.refusals = {}
        # Downloads of this path stop halfway until `released` is set.
        self.held = None
        self.holding, self.released = threading.Event(), threading.Event()
        self._packages = {}
        self.files["/conda/noarch/repodata.json"] = b'{"packages": {}}'
        self._write_index()

    def conda(self, name, version, says=None):
        programs = {"etcd": ["etcd"], "kubernetes-kind": ["kind"]}.get(name, SERVERS)
        says = says or (f"etcd Version: {version}" if name == "etcd" else f"Kubernetes v{version}")
        body = tar({f"bin/{program}": script(says) for program in programs}, "bz2")
        file = f"{name}-{version}-0.tar.bz2"
        self._packages[file] = {
            "name": name,
            "version": version,
            "build": "0",
            "build_number": 0,
            "depends": ["kubernetes-node"],
            "size": len(body),
            "sha256": sha256(body).hexdigest(),
        }
        path = f"/conda/{this_platform().conda_subdir}/{file}"
        self.files[path] = body
        self._write_index()
        return path

    def kubernetes(self, version):
        body = script(f"Kubernetes v{version}")
        for name in SERVERS:
            path = f"/kubernetes/v{version}/bin/linux/{this_platform().architecture}/{name}"
            self.files[path] = body
            self.files[f"{path}.sha256"] = sha256(body).hexdigest().encode()
        for pointer in ("stable", f"stable-{version.rpartition('.')[0]}"):
            self.files[f"/kubernetes/{pointer}.txt"] = f"v{version}".encode()
        return path

    def kind(self, release):
        path, body = f"/kind/v{release}/kind-{this_platform()}", script(f"kind version {release}")
        self.files[path] = body
        self.files[f"{path}.sha256sum"] = f"{sha256(body).hexdigest()}  kind-{this_platform()}\n".encode()
        return path

    def etcd(self, release="3.5.21"):
        stem, body = f"etcd-v{release}-{this_platform()}", script(f"etcd Version: {release}")
        zipped = io.BytesIO()
        with zipfile.ZipFile(zipped, "w") as archive:
            archive.writestr(f"{stem}/etcd", body)
        archives = {f"{stem}.tar.gz": tar({f"{stem}/etcd": body}, "gz"), f"{stem}.zip": zipped.getvalue()}
        sums = "".join(f"{sha256(content).hexdigest()}  {name}\n" for name, content in archives.items())
        for name, content in {**archives, "SHA256SUMS": sums.encode()}.items():
            self.files[f"/etcd/v{release}/{name}"] = content
        return f"/etcd/v{release}/{stem}.tar.gz"

    def _write_index(self):
        subdir = this_platform().conda_subdir
        index = {"info": {"subdir": subdir}, "packages": self._packages}
        self.files[f"/conda/{subdir}/repodata.json"] = json.dumps(index).encode()

    def handle_error(self, request, client_address):
        """Some tests kill the client."""


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.server.files.get(self.path)
        refusals = self.server.refusals.get(self.path)
        self.send_response(refusals.pop() if refusals else 404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()

    def do_GET(self):
        self.server.requests.append(self.path)
        self.do_HEAD()
        body = self.server.files.get(self.path, b"")
        self.wfile.write(body[: len(body) // 2])
        if self.path == self.server.held:
            self.server.holding.set()
            self.server.released.wait()
        self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass
