"""The least that a user needs to take a snapshot."""

from collections import defaultdict

import yaml

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.snapshot import callers
from kube_rehearsal.snapshot.resources import ALWAYS_LISTED, SECRETS, USUAL_OWNERS

_NAME = "kube-rehearsal-snapshot"
_HOW_TO_BIND = "# kubectl create clusterrolebinding {0} --clusterrole {0} --user USER\n"
_HELM_WARNING = (
    "# Helm keeps its releases in Secrets. RBAC cannot pick those out, so this reads every Secret.\n"
)


def role_text(*, with_helm: bool = False) -> str:
    plurals = defaultdict(list)
    for each in (*ALWAYS_LISTED, *USUAL_OWNERS):
        plurals[each.group].append(each.plural)
    rules = [_listing(group, sorted(names)) for group, names in plurals.items()]
    discovery = {"nonResourceURLs": ["/version", "/apis", "/apis/*", callers.PATH], "verbs": ["get"]}
    text = _role(_NAME, [discovery, *rules])
    if with_helm:
        text += f"---\n{_HELM_WARNING}{_role(f'{_NAME}-helm', [_listing(SECRETS.group, [SECRETS.plural])])}"
    return text


def _listing(group: str, plurals: list[str]) -> KubeObject:
    return {"apiGroups": [group], "resources": plurals, "verbs": ["list"]}


def _role(name: str, rules: list[KubeObject]) -> str:
    role = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": name},
        "rules": rules,
    }
    return _HOW_TO_BIND.format(name) + yaml.safe_dump(role, sort_keys=False, default_flow_style=None)
