"""What is changed in manifests that are deployed as they are."""

import copy

import pytest

from kube_rehearsal.engines.kind.hidden import HIDDEN_NODE
from kube_rehearsal.engines.kind.workloads.as_is import _name_on_nodes, _runnable
from kube_rehearsal.model.objects import HARD_AFFINITY, dig
from support.objects import make, pod_spec, service, workload

DIGEST = "0123456789abcdef" * 4


@pytest.mark.parametrize(
    ("image", "name"),
    [
        ("web:1", "web:1"),
        ("web", "web:latest"),
        ("images.example:5000/web", "images.example:5000/web:latest"),
        ("images.example:5000/web:1", "images.example:5000/web:1"),
        (f"web@sha256:{DIGEST}", f"kube-rehearsal/pinned:{DIGEST}"),
        (f"web:1@sha512:{DIGEST * 2}", f"kube-rehearsal/pinned:{DIGEST}"),
    ],
)
def test_an_image_has_one_tag_on_the_nodes(image, name):
    assert _name_on_nodes(image) == name


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("Pod", ["spec"]),
        ("Deployment", ["spec", "template", "spec"]),
        ("CronJob", ["spec", "jobTemplate", "spec", "template", "spec"]),
    ],
)
def test_only_the_source_of_images_changes_and_only_in_a_copy(kind, path):
    main = {"image": "web", "imagePullPolicy": "Always", "env": [{"name": "A", "value": "b"}]}
    fields = pod_spec(container=main, initContainers=[{"name": "setup", "image": "setup:2"}])
    for key in reversed(path):
        fields = {key: fields}
    original = make(kind, "web", api_version="v1", **fields)
    before, expected = copy.deepcopy(original), copy.deepcopy(original)
    dig(expected, *path, "containers")[0].update(image="web:latest", imagePullPolicy="Never")
    dig(expected, *path, "initContainers")[0].update(imagePullPolicy="Never")
    assert (_runnable(original), original) == (expected, before)


def test_a_pod_that_tolerates_everything_stays_off_the_hidden_nodes():
    spec = _runnable(workload("agent", tolerations=[{"operator": "Exists"}]))["spec"]["template"]["spec"]
    assert spec["affinity"]["nodeAffinity"][HARD_AFFINITY]["nodeSelectorTerms"] == [
        {"matchExpressions": [{"key": HIDDEN_NODE, "operator": "DoesNotExist"}]}
    ]


def test_volumes_become_the_engines_disks_and_claims_ask_for_files():
    volume = make("PersistentVolume", "disk", spec={"csi": {"driver": "ebs.csi.aws.com"}})
    claim = make("PersistentVolumeClaim", "data", spec={"volumeMode": "Block"})
    assert {"csi", "flexVolume"} & _runnable(volume)["spec"].keys() == {"flexVolume"}
    assert (_runnable(claim)["spec"], claim["spec"]) == (
        {"volumeMode": "Filesystem"},
        {"volumeMode": "Block"},
    )


@pytest.mark.parametrize(
    "body",
    [
        service("web"),
        make("Secret", "login", api_version="v1", stringData={"password": "made-up"}),
        make("CronJob", "incomplete", api_version="batch/v1"),
        make("Pod", "incomplete", spec={"containers": [{"name": "main"}]}),
    ],
)
def test_all_else_is_left_for_the_api_server_to_judge(body):
    assert _runnable(body) == body
