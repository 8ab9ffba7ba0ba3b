"""A chart repository, an OCI registry and a git server on loopback, which record what they are asked."""

import hashlib
import io
import json
import os
import subprocess
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kube_rehearsal.binaries.cache import CACHE_VARIABLE
from kube_rehearsal.binaries.tools import renderer
from kube_rehearsal.model.progress import Progress

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"


def use_an_empty_cache(folder, monkeypatch):
    """Helm and Kustomize are kept, by putting them on PATH."""
    tools = [str(renderer(name, Progress()).parent) for name in ("helm", "kustomize")]
    monkeypatch.setenv("PATH", os.pathsep.join([*tools, os.environ["PATH"]]))
    monkeypatch.setenv(CACHE_VARIABLE, str(folder))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def git(folder, *arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, files):
    write(folder, files)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Change")
    return git(folder, "rev-parse", "HEAD")


def chart(version, name="shop"):
    """Returns the files of a chart whose one object tells the chart's version and the value `size`."""
    template = (
        "apiVersion: v1\nkind: ServiceAccount\n"
        "metadata:\n  name: {{ .Chart.Name }}-{{ .Chart.Version }}-{{ .Values.size }}\n"
    )
    return {
        f"{name}/Chart.yaml": f"apiVersion: v2\nname: {name}\nversion: {version}\n",
        f"{name}/values.yaml": "size: small\n",
        f"{name}/templates/account.yaml": template,
    }


def packaged(version, name="shop"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in chart(version, name).items():
            member = tarfile.TarInfo(path)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def digest(body):
    return f"sha256:{hashlib.sha256(body).hexdigest()}"


def oci_artifact(version, name="shop"):
    """Returns the manifest of a chart in a registry, and its two blobs."""
    config, layer = json.dumps({"name": name, "version": version}).encode(), packaged(version, name)

    def described(sort, body):
        return {"mediaType": f"application/vnd.cncf.helm.{sort}", "digest": digest(body), "size": len(body)}

    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": described("config.v1+json", config),
        "layers": [described("chart.content.v1.tar+gzip", layer)],
    }
    return json.dumps(manifest).encode(), [config, layer]


class Server:
    """Serves the chart `shop` under /charts and as oci://HOST/team, and `repository` under /app.git."""

    def __init__(self, host, repository):
        self.host, self.repository = host, repository
        self.charts, self.registry, self.git = (
            f"http://{host}/charts",
            f"oci://{host}/team",
            f"http://{host}/app.git",
        )
        self.asked, self._files, self._versions = [], {"/v2/": b"{}"}, []

    def publish(self, *versions):
        self._versions += versions
        for version in versions:
            manifest, blobs = oci_artifact(version)
            self._files[f"/charts/shop-{version}.tgz"] = blobs[1]
            self._files |= {f"/v2/team/shop/manifests/{it}": manifest for it in (version, digest(manifest))}
            self._files |= {f"/v2/team/shop/blobs/{digest(it)}": it for it in blobs}
        entries = [
            {"apiVersion": "v2", "name": "shop", "version": it, "urls": [f"shop-{it}.tgz"]}
            for it in self._versions
        ]
        index = {"apiVersion": "v1", "entries": {"shop": entries}}
        self._files["/charts/index.yaml"] = json.dumps(index).encode()
        self._files["/v2/team/shop/tags/list"] = json.dumps({"tags": self._versions}).encode()

    def answer(self, path, request):
        """Returns the content type and the body, or None for a path that does not exist."""
        pack = ["git", "upload-pack", "--stateless-rpc", self.repository]
        if path == "/app.git/info/refs":
            refs = subprocess.check_output([*pack, "--advertise-refs"])
            return (
                "application/x-git-upload-pack-advertisement",
                b"001e# service=git-upload-pack\n0000" + refs,
            )
        if path == "/app.git/git-upload-pack":
            ran = subprocess.run(pack, input=request, capture_output=True, check=False)
            return "application/x-git-upload-pack-result", ran.stdout
        sort = MANIFEST_TYPE if "/manifests/" in path else "application/octet-stream"
        return (sort, self._files[path]) if path in self._files else None


@contextmanager
def serving(repository):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(path := self.path.partition("?")[0])
            found = server.answer(path, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            sort, body = found or ("text/plain", b"")
            self.send_response(200 if found else 404)
            self.send_header("Content-Type", sort)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Docker-Content-Digest", digest(body))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def do_HEAD(self):
            self.do_GET()

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        server = Server(f"127.0.0.1:{listening.server_port}", repository)
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            listening.shutdown()
