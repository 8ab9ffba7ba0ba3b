"""An EKS cluster with the usual add-ons, upgraded on a real control plane."""

import pytest

from kube_rehearsal import Rehearsal
from support.objects import budget, make, service, workload, write
from support.rehearsals import effects

pytestmark = [pytest.mark.cluster, pytest.mark.extended]

CLUSTER = """apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: shop, region: eu-west-1, version: "1.32"}
vpc:
  subnets:
    public: {eu-west-1a: {cidr: 10.0.0.0/24}, eu-west-1b: {cidr: 10.0.1.0/24}}
addons:
  - {name: kube-proxy, version: %s-eksbuild.2}
  - {name: coredns, version: v1.11.4-eksbuild.2}
  - {name: vpc-cni, version: latest}
managedNodeGroups:
  - {name: main, desiredCapacity: 2, instanceType: m6i.large, amiFamily: %s, labels: {pool: %s}}
"""
DAEMONS = {
    "kube-proxy": "eks/kube-proxy:v1.32.0-minimal-eksbuild.2",
    "aws-node": "amazon-k8s-cni:v1.19.2-eksbuild.1",
    "ebs-csi-node": "eks/aws-ebs-csi-driver:v1.41.0",
}
DEPLOYMENTS = {
    "coredns": "eks/coredns:v1.11.4-eksbuild.2",
    "ebs-csi-controller": "eks/aws-ebs-csi-driver:v1.41.0",
    "cert-manager": "jetstack/cert-manager-controller:v1.18.2",
    "ingress-nginx": "ingress-nginx/controller:v1.13.3",
    "metrics-server": "metrics-server/metrics-server:v0.8.0",
    "karpenter": "karpenter/controller:1.6.3",
    "cluster-autoscaler": "autoscaling/cluster-autoscaler:v1.32.1",
}


def upgraded(folder, cluster, new_groups):
    job = {"jobTemplate": workload("nightly", kind="Job", nodeSelector={"pool": "blue"})}
    objects = [make("CronJob", "nightly", api_version="batch/v1", spec=job)]
    for name, image in DAEMONS.items():
        objects.append(workload(name, kind="DaemonSet", container={"image": f"mirror.invalid/{image}"}))
    for name, image in DEPLOYMENTS.items():
        deployment = workload(name, 2, container={"image": f"mirror.invalid/{image}"})
        objects += [deployment, budget(name, maxUnavailable=1), service(name)]
    (folder / "cluster.yaml").write_text(cluster)
    (folder / "new.yaml").write_text(new_groups or "")
    with Rehearsal(folder / "cluster.yaml", write(folder / "addons.json", objects)) as rehearsal:
        rehearsal.upgrade("1.33", new_groups=folder / "new.yaml" if new_groups else None)
        return rehearsal.result()


def test_supported_releases_are_safe(tmp_path):
    result = upgraded(tmp_path, CLUSTER % ("v1.32.0", "AmazonLinux2023", "blue"), None)
    assert (result.verdict, result.open_questions) == ("safe", ())
    assert not [each for each in result.warnings if each.kind.startswith(("addon", "node", "label"))]


def test_new_groups_bring_their_own_image_pins_and_labels(tmp_path):
    old = CLUSTER % ("v1.29.0", "AmazonLinux2", "blue")
    result = upgraded(tmp_path, old, CLUSTER % ("v1.33.0", "AmazonLinux2023", "green"))
    assert effects(result) == {("stranded", "nightly")}
