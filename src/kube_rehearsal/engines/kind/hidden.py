"""What the engine itself puts into a cluster. None of it is in the state, the history or a verdict."""

from kube_rehearsal.engines.kind.images import OWN_NAMESPACE
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import is_mirror, labels_of, name_of, namespace_of


def is_hidden(cluster: str, body: KubeObject) -> bool:
    if body["kind"] == "Node":
        return name_of(body).startswith(f"{cluster}-control-plane")
    if namespace_of(body) == "kube-system" and (is_mirror(body) or _is_kubeadms(body)):
        return True
    return namespace_of(body) == OWN_NAMESPACE or annotations.OWN in labels_of(body)


def _is_kubeadms(body: KubeObject) -> bool:
    is_proxy = body["kind"] in ("DaemonSet", "Pod") and labels_of(body).get("k8s-app") == "kube-proxy"
    return is_proxy or name_of(body).startswith("upgrade-health-check")
