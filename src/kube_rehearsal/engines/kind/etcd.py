"""A member's etcd, through its JSON gateway. No image is sure to have etcdctl, but every node has kubectl."""

import json

from kube_rehearsal.engines.kind.machine import Machine
from kube_rehearsal.model.cluster import KubeObject

_KEYS = "/etc/kubernetes/pki/etcd"
_LOGIN = (
    "--kubeconfig=/dev/null",
    "--server=https://127.0.0.1:2379",
    f"--certificate-authority={_KEYS}/ca.crt",
    f"--client-certificate={_KEYS}/healthcheck-client.crt",
    f"--client-key={_KEYS}/healthcheck-client.key",
)


def hand_over_leadership(member: Machine, successor: Machine) -> None:
    """A leader that is killed fails requests on every member, until the others have elected another."""
    status = _ask(member, "status", {})
    if status["leader"] == status["header"]["member_id"]:
        _ask(
            member, "transfer-leadership", {"targetID": _ask(successor, "status", {})["header"]["member_id"]}
        )


def _ask(member: Machine, what: str, request: KubeObject) -> KubeObject:
    call = ("kubectl", *_LOGIN, "create", f"--raw=/v3/maintenance/{what}", "--filename=-")
    answer: KubeObject = json.loads(member.run(*call, stdin=json.dumps(request).encode()))
    return answer
