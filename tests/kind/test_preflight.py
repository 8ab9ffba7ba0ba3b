import pytest

from kube_rehearsal.engines.kind.host.capacity import GIB, ClusterSize, DockerHost
from kube_rehearsal.engines.kind.host.preflight import check_nodes, check_pods, check_size
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.errors import InputError
from support.objects import make, node, placed, pod, service, workload

ROOMY = DockerHost(cpus=2, memory=64 * GIB)
ARCH, OS = "kubernetes.io/arch", "kubernetes.io/os"


def manifests(*bodies):
    return [Manifest(each) for each in bodies]


def dumped_deployment():
    deployment = workload("web", 2)
    return [deployment, *placed("web-1", ["n1", "n2"], owner=deployment)]


@pytest.mark.parametrize(
    ("bodies", "pods"),
    [
        ([workload("web", 5), workload("db", 2, kind="StatefulSet")], "7 pods"),
        ([workload("agent", kind="DaemonSet")], "3 pods"),
        (dumped_deployment(), "2 pods"),
        (placed("web", ["n1", "n2"]), "2 pods"),
        ([workload("batch", kind="Job"), pod("bare", "n1")], "2 pods"),
        ([pod("db-0", "n1", owner=make("Database", "db", api_version="example.com/v1"))], "1 pod"),
        ([workload("idle", 0), service("idle")], "0 pods"),
    ],
)
def test_each_pod_is_counted_once(bodies, pods):
    with pytest.raises(InputError, match=f"up to 3 workers and {pods} is too large.*--engine embedded"):
        check_size(DockerHost(cpus=2, memory=1), manifests(*bodies), control_plane_nodes=1, workers=3)


def test_each_container_counts_towards_memory():
    machine = DockerHost(cpus=2, memory=int(ClusterSize(1, 1, pods=2, containers=2).cost.memory))
    web = workload("web", 2)
    check_size(machine, manifests(web), control_plane_nodes=1, workers=1)
    web["spec"]["template"]["spec"]["containers"].append({"name": "proxy"})
    with pytest.raises(InputError, match="of memory"):
        check_size(machine, manifests(web), control_plane_nodes=1, workers=1)


def test_services_count_too():
    services = manifests(*(service(f"web-{number}") for number in range(17)))
    check_size(ROOMY, services[:16], control_plane_nodes=1, workers=1)
    with pytest.raises(InputError, match="17 probed Services"):
        check_size(ROOMY, services, control_plane_nodes=1, workers=1)


@pytest.mark.parametrize("ready", ["False", "Unknown"])
def test_a_node_that_is_not_ready_is_refused(ready):
    with pytest.raises(InputError, match=r"the node n2 is not ready.*--engine embedded"):
        check_nodes(ROOMY, [node("n1"), node("n2", ready=ready)], [])


@pytest.mark.parametrize(("label", "stated", "real"), [(ARCH, "arm64", "amd64"), (OS, "windows", "linux")])
@pytest.mark.parametrize("by_affinity", [False, True])
def test_another_platform_is_refused_only_if_workloads_select_by_it(label, stated, real, by_affinity):
    terms = [{"matchExpressions": [{"key": label, "operator": "In", "values": [stated]}]}]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    }
    choosy = workload("web", **({"affinity": affinity} if by_affinity else {"nodeSelector": {label: stated}}))
    foreign = [node("n1", labels={label: stated})]
    check_nodes(ROOMY, foreign, manifests(workload("web")))
    check_nodes(ROOMY, [node("n1", labels={label: real}), node("n2")], manifests(choosy))
    with pytest.raises(InputError, match=f"n1 has {label}={stated}.* every node is {real}"):
        check_nodes(ROOMY, foreign, manifests(choosy))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({**pod("db-0", "n1"), "status": {"phase": "Failed"}}, "Pod shop/db-0 has finished"),
        (
            workload("db", container={"resources": {"limits": {"hugepages-2Mi": "2Mi"}}}),
            "asks for huge pages",
        ),
        (workload("db", container={"volumeDevices": [{"name": "data"}]}), "as a block device"),
    ],
)
def test_what_a_real_kubelet_cannot_be_true_to_is_refused(body, cause):
    with pytest.raises(InputError, match=f"{cause}.*--engine embedded"):
        check_pods(manifests(workload("web"), body), own_images=True)
