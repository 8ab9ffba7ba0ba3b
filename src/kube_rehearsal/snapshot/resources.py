"""What a snapshot lists. The role is made from the same tables."""

from dataclasses import dataclass

from kube_rehearsal.model.kinds import CONTROLLERS, KINDS
from kube_rehearsal.operators import CUSTOM_RESOURCES


@dataclass(frozen=True)
class Resource:
    group: str
    plural: str
    kind: str

    def api_version(self, version: str) -> str:
        return f"{self.group}/{version}" if self.group else version

    def path(self, version: str) -> str:
        return f"/{'apis' if self.group else 'api'}/{self.api_version(version)}/{self.plural}"


# Pods and their controllers change fastest, so they are read close together.
LOADED = tuple(
    Resource(KINDS[kind].api_version.rpartition("/")[0], KINDS[kind].plural, kind)
    for kind in dict.fromkeys(("Pod", *CONTROLLERS, *KINDS))
)
BESIDE = (
    Resource("batch", "cronjobs", "CronJob"),
    Resource("autoscaling", "horizontalpodautoscalers", "HorizontalPodAutoscaler"),
    Resource("networking.k8s.io", "ingresses", "Ingress"),
    Resource("gateway.networking.k8s.io", "httproutes", "HTTPRoute"),
    Resource("gateway.networking.k8s.io", "grpcroutes", "GRPCRoute"),
    Resource("apiextensions.k8s.io", "customresourcedefinitions", "CustomResourceDefinition"),
    Resource("apiregistration.k8s.io", "apiservices", "APIService"),
    Resource("admissionregistration.k8s.io", "validatingadmissionpolicies", "ValidatingAdmissionPolicy"),
    Resource("flowcontrol.apiserver.k8s.io", "flowschemas", "FlowSchema"),
    Resource("flowcontrol.apiserver.k8s.io", "prioritylevelconfigurations", "PriorityLevelConfiguration"),
    Resource("karpenter.sh", "nodepools", "NodePool"),
    Resource("karpenter.k8s.aws", "ec2nodeclasses", "EC2NodeClass"),
    Resource("karpenter.azure.com", "aksnodeclasses", "AKSNodeClass"),
    Resource("eks.amazonaws.com", "nodeclasses", "NodeClass"),
)
_OF_OPERATORS = {
    Resource(each.group, each.plural, each.kind): each for _, each in sorted(CUSTOM_RESOURCES.items())
}
# They decide whether an operator lets a drain go on.
_SETTINGS = tuple(resource for resource, each in _OF_OPERATORS.items() if each.kept_fields)
ALWAYS_LISTED = (*LOADED, *BESIDE, *_SETTINGS)
# Any custom resource that owns a workload is read. The role allows these, and the user can add to it.
USUAL_OWNERS = tuple(each for each in _OF_OPERATORS if each.plural and each not in _SETTINGS)
SECRETS = Resource("", "secrets", "Secret")
