"""Lists the API resources that a snapshot reads, and builds the ClusterRole that allows it to read them.

The role is made from the same lists as the requests, so the two cannot drift apart.
"""

from collections import defaultdict
from collections.abc import Iterable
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


ADMISSION = "admissionregistration.k8s.io"
DEVICES = "resource.k8s.io"
# Gatekeeper makes one kind in this API group for each of its ConstraintTemplates.
CONSTRAINTS = "constraints.gatekeeper.sh"
REVISIONS = ApiResource("apps", "controllerrevisions", "ControllerRevision")
STORAGE_AND_DEVICES = (
    ApiResource("storage.k8s.io", "csidrivers", "CSIDriver"),
    ApiResource("storage.k8s.io", "csinodes", "CSINode"),
    ApiResource("storage.k8s.io", "csistoragecapacities", "CSIStorageCapacity"),
    ApiResource("storage.k8s.io", "volumeattachments", "VolumeAttachment"),
    ApiResource("storage.k8s.io", "volumeattributesclasses", "VolumeAttributesClass"),
    ApiResource(DEVICES, "deviceclasses", "DeviceClass"),
    ApiResource(DEVICES, "resourceslices", "ResourceSlice"),
    ApiResource(DEVICES, "resourceclaims", "ResourceClaim"),
    ApiResource(DEVICES, "resourceclaimtemplates", "ResourceClaimTemplate"),
)
_ADMISSION_POLICIES = (
    ApiResource(ADMISSION, "validatingadmissionpolicies", "ValidatingAdmissionPolicy"),
    ApiResource(ADMISSION, "validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding"),
    ApiResource(ADMISSION, "mutatingadmissionpolicies", "MutatingAdmissionPolicy"),
    ApiResource(ADMISSION, "mutatingadmissionpolicybindings", "MutatingAdmissionPolicyBinding"),
)
# These kinds are built in, but not every version of Kubernetes serves them all.
WHERE_SERVED = (REVISIONS, *STORAGE_AND_DEVICES, *_ADMISSION_POLICIES)
_OF_POLICY_ENGINES = (
    ApiResource("kyverno.io", "clusterpolicies", "ClusterPolicy"),
    ApiResource("kyverno.io", "policies", "Policy"),
    ApiResource("policies.kyverno.io", "validatingpolicies", "ValidatingPolicy"),
    ApiResource("policies.kyverno.io", "namespacedvalidatingpolicies", "NamespacedValidatingPolicy"),
    ApiResource("wgpolicyk8s.io", "policyreports", "PolicyReport"),
    ApiResource("openreports.io", "reports", "Report"),
    ApiResource("config.gatekeeper.sh", "configs", "Config"),
)
# Every cluster serves these, and a rehearsal loads them into its own. Pods and their controllers change
# fastest, so they are read first and close together.
LOADED = tuple(
    ApiResource(KINDS[kind].api_version.rpartition("/")[0], KINDS[kind].plural, kind)
    for kind in dict.fromkeys(("Pod", *CONTROLLERS, *KINDS))
    if kind not in {each.kind for each in WHERE_SERVED}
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
    ApiResource("flowcontrol.apiserver.k8s.io", "flowschemas", "FlowSchema"),
    ApiResource("flowcontrol.apiserver.k8s.io", "prioritylevelconfigurations", "PriorityLevelConfiguration"),
    ApiResource("karpenter.sh", "nodepools", "NodePool"),
    ApiResource("karpenter.sh", "nodeclaims", "NodeClaim"),
    ApiResource("karpenter.k8s.aws", "ec2nodeclasses", "EC2NodeClass"),
    ApiResource("karpenter.azure.com", "aksnodeclasses", "AKSNodeClass"),
    ApiResource("eks.amazonaws.com", "nodeclasses", "NodeClass"),
    ApiResource("cluster.x-k8s.io", "machinedrainrules", "MachineDrainRule"),
    ApiResource("machineconfiguration.openshift.io", "machineconfigpools", "MachineConfigPool"),
    ApiResource("upgrade.cattle.io", "plans", "Plan"),
)
_OF_OPERATORS = {
    ApiResource(each.group, each.plural, each.kind): each for _, each in sorted(CUSTOM_RESOURCES.items())
}
# These custom resources hold the settings that decide whether an operator lets a drain go on.
_SETTINGS = tuple(resource for resource, each in _OF_OPERATORS.items() if each.kept_fields)
ALWAYS_LISTED = (*LOADED, *WHERE_SERVED, *NOT_LOADED, *_OF_POLICY_ENGINES, *_SETTINGS)
# A snapshot reads any custom resource that owns a workload. The role allows these well-known ones, and the
# user can add others to it.
USUAL_OWNERS = tuple(each for each in _OF_OPERATORS if each.plural and each not in _SETTINGS)
CONFIG_MAPS = ApiResource("", "configmaps", "ConfigMap")
SECRETS = ApiResource("", "secrets", "Secret")
METRICS_PATH = "/metrics"


_NAME = "kube-rehearsal-snapshot"
_HOW_TO_BIND = "# kubectl create clusterrolebinding {0} --clusterrole {0} --user USER\n"
_HELM_WARNING = (
    "# Helm keeps its releases in Secrets. RBAC cannot pick those out, so this reads every Secret.\n"
)
_NAMES_WARNING = (
    "# With this role, a snapshot shows whether the {0}s that pods refer to exist. It asks only for their\n"
    "# metadata, but RBAC cannot limit `list` to that: whoever has this role can read every {0}'s values.\n"
)
_ALSO_HELM = "# A snapshot then reads Helm's releases too, unless it is taken with --without-helm.\n"


def role_text(*, with_helm: bool = False, with_names: bool = False) -> str:
    """Return the read-only ClusterRole as YAML.

    `with_helm` adds a role that can list Secrets. `with_names` adds one for ConfigMaps and one for Secrets,
    so that the user can bind either without the other.
    """
    roles = [cluster_role(_NAME, listing_rules(METRICS_PATH))]
    if with_helm:
        roles.append(_HELM_WARNING + cluster_role(f"{_NAME}-helm", rules_for("list", [SECRETS])))
    for each in (CONFIG_MAPS, SECRETS) if with_names else ():
        warning = _NAMES_WARNING.format(each.kind) + (_ALSO_HELM if each == SECRETS else "")
        roles.append(warning + cluster_role(f"{_NAME}-{each.plural}", rules_for("list", [each])))
    return "---\n".join(roles)


def listing_rules(*further_paths: str) -> list[KubeObject]:
    """Return the rules that allow discovery, and the lists of the kinds above."""
    discovery = {"nonResourceURLs": ["/version", "/apis", "/apis/*", *further_paths], "verbs": ["get"]}
    constraints = ApiResource(CONSTRAINTS, "*", "Constraint")
    return [discovery, *rules_for("list", (*ALWAYS_LISTED, *USUAL_OWNERS, constraints))]


def rules_for(verb: str, resources: Iterable[ApiResource]) -> list[KubeObject]:
    plurals = defaultdict(list)
    for each in resources:
        plurals[each.group].append(each.plural)
    return [
        {"apiGroups": [group], "resources": sorted(own), "verbs": [verb]} for group, own in plurals.items()
    ]


def cluster_role(name: str, rules: list[KubeObject]) -> str:
    role = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": name},
        "rules": rules,
    }
    return _HOW_TO_BIND.format(name) + yaml.safe_dump(role, sort_keys=False, default_flow_style=None)
