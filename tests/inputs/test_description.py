import pytest

from kube_rehearsal.inputs.description import describe
from kube_rehearsal.model.cluster import ClusterDefinition, ControlPlane, Inputs, Manifest, NodeGroup
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import HOSTNAME_LABEL, is_control_plane, name_of, taints_of
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.volumes import lives_on
from support.objects import live, make, node, pod, workload
from support.remarks import sentences_in, warnings_in

CURRENT = Version(30)
ROLE = {"node-role.kubernetes.io/control-plane": ""}
GREEN = ClusterDefinition(
    "shop", (NodeGroup("green", 2, ("a",), {"cpu": "2"}),), timings={"pod_start": 7, "pod_stop": 8}
)


def described(*objects, definition=None, version=CURRENT, timings=None):
    return describe(Inputs(tuple(map(Manifest, objects)), definition), version, timings or {})


def names(description):
    return [name_of(each) for each in description.nodes]


def test_a_dump_shows_its_version_provider_and_control_plane():
    worker = node("n2", version="v1.29.1", labels={"cloud.google.com/gke-nodepool": "pool"})
    description = described(node("n1", labels=ROLE), worker, version=None)
    assert (description.version, description.fitted) == (Version(30), False)
    assert description.group_settings == {"pool": {"provider": "gke"}}
    assert description.control_plane == ControlPlane(1, ("a",), managed=False, nodes=("n1",))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (workload("web"), "state it, as in --from 1.30"),
        ({**node("n1"), "status": {"nodeInfo": {"kubeletVersion": "v1.30.1"}}}, "size is unknown"),
    ],
)
def test_what_cannot_be_guessed_is_refused(body, message):
    with pytest.raises(InputError, match=message):
        described(body, version=None)


def test_a_definition_gives_nodes_and_timings():
    description = described(definition=GREEN, timings={"pod-start": 1})
    assert (names(description), warnings_in(description.prepared.remarks)) == (["green-1", "green-2"], ())
    assert (description.timings.pod_start, description.timings.pod_stop) == (1, 8)


def test_a_definition_that_fits_no_dumped_node_is_a_warning():
    assert (
        warnings_in(
            described(
                node("n1", labels={"karpenter.sh/nodepool": "green"}), definition=GREEN
            ).prepared.remarks
        )
        == ()
    )
    [warning] = warnings_in(described(node("n1"), definition=GREEN).prepared.remarks)
    assert warning.message == (
        "The definition of green was not used, because the dump's nodes belong to workers. "
        "To move to new groups, pass their file as --new-groups."
    )


def test_made_up_nodes_are_told():
    assert sentences_in(described(workload("web")).prepared.remarks) == (
        "The input has no nodes, so these were made up to fit it: "
        "3 nodes of 4000m CPU and 16384Mi in 3 zones.",
    )


def test_made_up_control_plane_nodes_keep_other_workloads_off():
    description = described(workload("web"), workload("admin", nodeSelector=ROLE))
    effects = {
        (is_control_plane(each), *(taint["effect"] for taint in taints_of(each)))
        for each in description.nodes
    }
    assert (effects, description.control_plane.managed) == ({(False,), (True, "PreferNoSchedule")}, True)


@pytest.mark.parametrize(
    "pinned",
    [
        workload("web", nodeName="host"),
        workload("web", kind="DaemonSet", nodeName="host"),
        workload("web", nodeSelector={HOSTNAME_LABEL: "host"}),
        make("Pod", "web", spec=pod("web", "host")["spec"]),
    ],
)
def test_a_named_host_is_made_up_and_its_successor_is_another(pinned):
    description = described(pinned)
    assert names(description) == ["fitted-1", "fitted-2", "fitted-3", "host"]
    assert not any(HOSTNAME_LABEL in group.labels for group in description.groups)
    assert warnings_in(description.prepared.remarks) == ()


def test_a_dumped_pods_node_is_not_made_up():
    assert names(described(*live(pod("web", "host")))) == ["fitted-1", "fitted-2", "fitted-3"]


@pytest.mark.parametrize("bound", [True, False])
@pytest.mark.parametrize(
    ("field", "key"),
    [
        ("matchExpressions", HOSTNAME_LABEL),
        ("matchExpressions", "topology.topolvm.io/node"),
        ("matchFields", "metadata.name"),
    ],
)
def test_a_pinned_volume_lives_on_exactly_one_made_up_node(field, key, bound):
    terms = [{field: [{"key": key, "operator": "In", "values": ["host"]}]}]
    volume = make(
        "PersistentVolume", "pv", spec={"csi": {}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
    )
    claim = make("PersistentVolumeClaim", "data", spec={"volumeName": "pv"} if bound else {})
    db = workload("db", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    assert [name_of(each) for each in described(volume, claim, db).nodes if lives_on(volume, each)] == [
        "host"
    ]
