"""Lists the API resources that a snapshot reads, and builds the ClusterRole that allows it to read them.

The role is made from the same lists as the requests, so the two cannot drift apart.
"""

from collections import defaultdict
from dataclasses import dataclass

import yaml

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import CONTROLLERS, KINDS
from kube_rehearsal.operators import CUSTOM_RESOURCES


@dataclass(frozen=True)
class ApiResource:
    group: str
    plural: str
    kind: str

    def api_version(self, version: str) -> str:
        return f"{self.group}/{version}" if self.group else version

    def path(self, version: str) -> str:
        return f"/{'apis' if self.group else 'api'}/{self.api_version(version)}/{self.plural}"


# A rehearsal loads these into its own cluster. Pods and their controllers change fastest, so they are read
# first and close together.
LOADED = tuple(
    ApiResource(KINDS[kind].api_version.rpartition("/")[0], KINDS[kind].plural, kind)
    for kind in dict.fromkeys(("Pod", *CONTROLLERS, *KINDS))
)
# A rehearsal reads these for its checks and models, but does not load them into its cluster.
NOT_LOADED = (
    ApiResource("batch", "cronjobs", "CronJob"),
    ApiResource("autoscaling", "horizontalpodautoscalers", "HorizontalPodAutoscaler"),
    ApiResource("networking.k8s.io", "ingresses", "Ingress"),
    ApiResource("gateway.networking.k8s.io", "httproutes", "HTTPRoute"),
    ApiResource("gateway.networking.k8s.io", "grpcroutes", "GRPCRoute"),
    ApiResource("apiextensions.k8s.io", "customresourcedefinitions", "CustomResourceDefinition"),
    ApiResource("apiregistration.k8s.io", "apiservices", "APIService"),
    ApiResource("admissionregistration.k8s.io", "validatingadmissionpolicies", "ValidatingAdmissionPolicy"),
    ApiResource("flowcontrol.apiserver.k8s.io", "flowschemas", "FlowSchema"),
    ApiResource("flowcontrol.apiserver.k8s.io", "prioritylevelconfigurations", "PriorityLevelConfiguration"),
    ApiResource("karpenter.sh", "nodepools", "NodePool"),
    ApiResource("karpenter.k8s.aws", "ec2nodeclasses", "EC2NodeClass"),
    ApiResource("karpenter.azure.com", "aksnodeclasses", "AKSNodeClass"),
    ApiResource("eks.amazonaws.com", "nodeclasses", "NodeClass"),
)
_OF_OPERATORS = {
    ApiResource(each.group, each.plural, each.kind): each for _, each in sorted(CUSTOM_RESOURCES.items())
}
# These custom resources hold the settings that decide whether an operator lets a drain go on.
_SETTINGS = tuple(resource for resource, each in _OF_OPERATORS.items() if each.kept_fields)
ALWAYS_LISTED = (*LOADED, *NOT_LOADED, *_SETTINGS)
# A snapshot reads any custom resource that owns a workload. The role allows these well-known ones, and the
# user can add others to it.
USUAL_OWNERS = tuple(each for each in _OF_OPERATORS if each.plural and each not in _SETTINGS)
SECRETS = ApiResource("", "secrets", "Secret")
METRICS_PATH = "/metrics"


_NAME = "kube-rehearsal-snapshot"
_HOW_TO_BIND = "# kubectl create clusterrolebinding {0} --clusterrole {0} --user USER\n"
_HELM_WARNING = (
    "# Helm keeps its releases in Secrets. RBAC cannot pick those out, so this reads every Secret.\n"
)


def role_text(*, with_helm: bool = False) -> str:
    """Return the read-only ClusterRole as YAML. `with_helm` adds a second role that can list Secrets."""
    plurals = defaultdict(list)
    for each in (*ALWAYS_LISTED, *USUAL_OWNERS):
        plurals[each.group].append(each.plural)
    rules = [_listing(group, sorted(names)) for group, names in plurals.items()]
    discovery = {"nonResourceURLs": ["/version", "/apis", "/apis/*", METRICS_PATH], "verbs": ["get"]}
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
