"""Builds small GitOps repositories, and reads them."""

import subprocess
from types import SimpleNamespace

import yaml

from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.values.supplied import Supplied
from support.remarks import questions_in, sentences_in, warnings_in

URL = "https://git.example.invalid/acme/platform.git"
DEFINITION = {
    "format": 1,
    "kind": "ClusterDefinition",
    "name": "prod",
    "version": "1.32",
    "nodeGroups": [{"name": "main", "size": 3, "instanceType": "m6i.large", "zones": ["a"]}],
}
_TEMPLATE = """apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      nodeSelector: {pool: {{ .Values.pool | quote }} }
      containers: [{name: web, image: web, env: [{name: HOST, value: {{ .Values.host | quote }} }]}]
"""


def chart(folder="charts/web"):
    return {
        f"{folder}/Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n",
        f"{folder}/values.yaml": {"replicas": 1, "pool": "main", "host": "none"},
        f"{folder}/templates/web.yaml": _TEMPLATE,
    }


def make(api_version, kind, name, namespace=None, **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def deployment(name="web", replicas=1, namespace=None, **pod):
    labels = {"app": name}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "c", "image": "web"}], **pod},
    }
    spec = {"replicas": replicas, "selector": {"matchLabels": dict(labels)}, "template": template}
    return make("apps/v1", "Deployment", name, namespace, spec=spec)


def application(name, path=None, namespace="shop", *, sources=None, cluster=None, **source):
    destination = {"name": cluster} if cluster else {"server": "https://kubernetes.default.svc"}
    one = {"repoURL": URL, **({"path": path} if path else {}), **source}
    spec = {"sources": sources} if sources else {"source": one}
    spec["destination"] = {**destination, "namespace": namespace}
    return make("argoproj.io/v1alpha1", "Application", name, "argocd", spec=spec)


def kustomization(name, path, **spec):
    spec = {"path": path, "sourceRef": {"kind": "GitRepository", "name": "flux-system"}, **spec}
    return make("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, "flux-system", spec=spec)


def helm_release(name="web", **spec):
    source = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
    spec = {"chart": {"spec": {"chart": "./charts/web", "sourceRef": source}}, **spec}
    return make("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, "shop", spec=spec)


def write(folder, files):
    """Write each file, whose content is text, one YAML document, or a tuple of several."""
    for name, content in files.items():
        documents = content if isinstance(content, tuple) else [content]
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else yaml.safe_dump_all(documents))
    return folder


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, "-C", folder, *arguments], check=True, capture_output=True)


def read(*paths, **supplied):
    """Return the Deployments by namespace/name, and what was asked, warned of and noted."""
    inputs = read_inputs(list(paths), Supplied(**supplied))
    bodies = {
        f"{each.body['metadata'].get('namespace', '')}/{each.body['metadata']['name']}": each.body
        for each in inputs.manifests
        if each.kind == "Deployment"
    }
    return SimpleNamespace(
        inputs=inputs,
        bodies=bodies,
        replicas={key: each["spec"]["replicas"] for key, each in bodies.items()},
        asked={each.workload: f"{each.fact} {each.answer}" for each in questions_in(inputs.notes)},
        warnings={each.kind: each.message for each in warnings_in(inputs.notes)},
        notes=" ".join(sentences_in(inputs.notes)),
    )
