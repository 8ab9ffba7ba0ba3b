import pytest

from kube_rehearsal import InputError
from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.inputs.prepare.pod_autoscalers import above_minimum
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.run.repeating import upgrade_steps
from kube_rehearsal.run.spec import RunSpec
from support.objects import make, workload, write


def horizontal(minimum):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": minimum}
    return make("HorizontalPodAutoscaler", "web", api_version="autoscaling/v2", spec=spec)


def keda(**spec):
    spec = {"scaleTargetRef": {"name": "web"}, **spec}
    return make("ScaledObject", "web", api_version="keda.sh/v1alpha1", spec=spec)


def cargo_of(folder, *objects):
    return prepare(read_inputs([write(folder / "web.json", objects)]).manifests)


@pytest.mark.parametrize(
    ("stated", "autoscaler", "replicas"),
    [
        (None, horizontal(3), 3),
        (None, keda(minReplicaCount=2), 2),
        (None, keda(), 1),
        (5, horizontal(3), 5),
        (1, horizontal(3), 3),
        (0, horizontal(3), 0),
    ],
)
def test_a_manifest_without_replicas_starts_at_its_minimum(tmp_path, stated, autoscaler, replicas):
    web = workload("web", stated)
    if stated is None:
        del web["spec"]["replicas"]
    prepared = cargo_of(tmp_path, web, autoscaler)
    assert [each.body["spec"]["replicas"] for each in prepared.manifests if each.kind == "Deployment"] == [
        replicas
    ]


def test_a_rollout_is_scaled_through_its_replica_set(tmp_path):
    rollout, autoscaler = make("Rollout", "web", api_version="argoproj.io/v1alpha1"), horizontal(1)
    autoscaler["spec"]["scaleTargetRef"]["kind"] = "Rollout"
    objects = rollout, workload("web-abc", 3, kind="ReplicaSet", owner=rollout), autoscaler
    state = ClusterState()
    for each in cargo_of(tmp_path, *objects).manifests:
        state.put(each.kind, each.body)
    [(body, minimum)] = above_minimum(state, map(Manifest, objects))
    assert (body["metadata"]["name"], minimum.replicas) == ("web-abc", 1)


@pytest.mark.parametrize("minimum", ["two", -1, True])
def test_a_minimum_that_is_no_count_is_refused_with_its_place(tmp_path, minimum):
    with pytest.raises(InputError, match=r"web\.json.*minReplicas of HorizontalPodAutoscaler web"):
        cargo_of(tmp_path, workload("web"), horizontal(minimum))


def test_the_saved_feature_repeats_the_flag(tmp_path):
    spec = RunSpec.of(paths=tmp_path / "web.json", to="1.31", at_minimum=True)
    assert upgrade_steps(spec, tmp_path)[1] == "And the autoscaled workloads are at their minimum"
