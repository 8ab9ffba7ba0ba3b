from datetime import date

import pytest

from kube_rehearsal.advice.addon_table import ADDONS
from kube_rehearsal.snapshot.redaction import redacted
from support.advice import advice, left_out, said
from support.objects import workload


def installed(image):
    return workload("addon", container={"image": f"mirror.invalid:5000/{image}"})


@pytest.mark.parametrize(
    ("image", "last", "kind"),
    [
        ("eks/kube-proxy:v1.27.6-minimal-eksbuild.2", 30, "addon-unsupported"),
        ("coredns/coredns:v1.10.1", 28, "addon-behind"),
        ("cilium/cilium:v1.18.2@sha256:00", 33, "addon-unsupported"),
        ("calico/node:v3.28.1", 30, "addon-unsupported"),
        ("jetstack/cert-manager-controller:v1.14.4", 31, "addon-unsupported"),
        ("ingress-nginx/controller:v1.10.0", 29, "addon-unsupported"),
        ("ingress-nginx/controller:v1.10.4", 30, "addon-unsupported"),
        ("istio/pilot:1.22.3-distroless", 30, "addon-unsupported"),
        ("karpenter/controller:1.0.2", 30, "addon-unsupported"),
        ("karpenter/controller:1.0.8", 31, "addon-unsupported"),
        ("autoscaling/cluster-autoscaler:v1.30.1", 30, "addon-unsupported"),
    ],
)
@pytest.mark.parametrize("read", [dict, redacted], ids=["dump", "snapshot"])
def test_an_addon_is_warned_of_past_its_last_version(image, last, kind, read):
    addon = read(installed(image))
    assert not advice(addon, to=last).warnings
    assert "the versions fit" in left_out(advice(addon, to=last))
    assert "https://" in said(advice(addon, to=last + 1), kind)
    assert "mirror.invalid" not in str(advice(addon, to=last + 1))


@pytest.mark.parametrize(
    ("image", "told"),
    [
        ("cilium/cilium:v9.1.0-private", "Cilium 9.1.0 (not in the table)"),
        ("cilium/cilium@sha256:00", "Cilium (its image shows no version)"),
        ("amazon-k8s-cni:v1.20.1", "VPC CNI 1.20.1 (not in the table)"),
        ("aws-ebs-csi-driver:v1.30.0", "EBS CSI driver 1.30.0 (not in the table)"),
        ("something:1.2", "any add-on that the table lacks"),
    ],
)
def test_what_the_table_lacks_is_not_checked(image, told):
    result = advice(installed(image))
    assert not result.warnings
    assert f"was not checked for {told}" in left_out(result)
    assert "the versions fit" not in left_out(result)


def test_a_project_may_state_only_the_oldest_version():
    assert "Azure Disk CSI driver 1.30.6 on 1.34. By" in left_out(
        advice(installed("azuredisk-csi:v1.30.6"), to=34)
    )


def test_a_former_revision_is_not_installed():
    image = {"image": "calico/node:v3.25.0"}
    assert not advice(workload("old", 0, kind="ReplicaSet", container=image)).warnings


def test_every_row_has_a_source_and_a_date():
    for row in (row for addon in ADDONS for row in addon.rows):
        assert row.source.startswith("https://")
        assert date.fromisoformat(row.date).year >= 2024
        assert row.oldest <= row.newest


def test_a_release_that_is_older_than_one_which_falls_short():
    old = installed("rancher/nginx-ingress-controller:v1.2.1-hardened1")
    assert "1.2.1 is older than 1.3.1, which supports" in said(advice(old), "addon-unsupported")
    assert "not checked for ingress-nginx 1.2.1" in left_out(advice(old))
    assert not advice(old, to=24).warnings


@pytest.mark.parametrize(("mode", "warnings"), [("Reconcile", 0), ("EnsureExists", 1)])
def test_the_addon_manager_replaces_only_what_it_reconciles(mode, warnings):
    addon = installed("calico/node:v3.25.0")
    addon["metadata"]["labels"] = {"addonmanager.kubernetes.io/mode": mode}
    assert len(advice(addon).warnings) == warnings
