from pathlib import Path

import pytest

from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.nodegroups.upgrade_settings import ZONAL_ASSUMPTION
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.cluster import HealthCheck
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.settings import Amount, Strategy
from kube_rehearsal.model.version import Version
from support.objects import node, write
from support.remarks import sentences_in, warnings_in

SAMPLE = (Path(__file__).parent / "samples" / "settings.yaml").read_text()
HEAD = "format: 1\nkind: ClusterDefinition\nname: lab\n"
GROUP = "name: a, size: 2, allocatable: {cpu: 2, memory: 4Gi}"


@pytest.fixture
def described(tmp_path):
    def describe_text(text, *dump, timings=None):
        (path := tmp_path / "cluster.yaml").write_text(text)
        paths = [path, write(tmp_path / "dump.json", dump)] if dump else [path]
        return describe(read_inputs(paths), Version(30), timings or {})

    return describe_text


def test_every_key(described):
    cluster = described(SAMPLE)
    assert (cluster.name, cluster.order, cluster.control_plane.members) == ("shop", ("batch", "web"), 3)
    assert cluster.health_check == HealthCheck(5, 2.5, 3)
    assert cluster.settings == {"provider": "gke", "drain-timeout": 5400, "autoscaler": True}
    assert cluster.group_settings == {
        "web": {
            "strategy": Strategy.BLUE_GREEN,
            "batch-size": Amount(50, percent=True),
            "pool-soak": 600,
            "min-size": 1,
            "max-size": 6,
        },
        "batch": {"provider": "karpenter"},
        "legacy": {"max-surge": Amount(2)},
    }
    assert [each.message for each in warnings_in(cluster.prepared.remarks)] == [
        "The groupSettings of legacy fit no group; the cluster has batch and web."
    ]


@pytest.mark.parametrize("stated", ["provider: {}", "settings: {{provider: {}}}"])
@pytest.mark.parametrize(
    ("provider", "label", "cloud"),
    [
        ("eks", "eks.amazonaws.com/nodegroup", "aws"),
        ("gke", "cloud.google.com/gke-nodepool", "gcp"),
        ("aks", "kubernetes.azure.com/agentpool", "azure"),
        ("karpenter", "karpenter.sh/nodepool", "aws"),
        ("talos", None, None),
    ],
)
def test_a_groups_own_provider_decides_its_label_and_cloud(described, stated, provider, label, cloud):
    [group] = described(f"{HEAD}provider: eks\nnodeGroups: [{{{GROUP}, {stated.format(provider)}}}]").groups
    naming = [key for key, value in group.labels.items() if value == "a" and "/" in key]
    assert (naming, group.cloud) == ([label] if label else [], cloud)


def test_groups_keep_the_files_order_with_or_without_settings(described):
    text = f"{HEAD}nodeGroups: [{{{GROUP.replace('name: a', 'name: z')}}}, {{{GROUP}, provider: aks}}]"
    assert list(described(text).group_settings) == ["z", "a"]


def test_a_provider_may_be_stated_alike_both_ways(described):
    assert described(HEAD + "provider: aks\nsettings: {provider: aks}").settings == {"provider": "aks"}


@pytest.mark.parametrize(
    ("text", "timings", "seconds"),
    [
        ("provider: gke\ncontrolPlane: {location: zonal}", {}, 300),
        ("provider: gke\ncontrolPlane: {members: 1}", {}, 300),
        (f"controlPlane: {{members: 1}}\nnodeGroups: [{{{GROUP}, provider: gke}}]", {}, 300),
        ("provider: gke\ncontrolPlane: {location: zonal}\ntimings: {api-restart: 45}", {}, 45),
        ("provider: gke\ncontrolPlane: {location: zonal}", {"api-restart": 50}, 50),
        ("provider: gke\ncontrolPlane: {location: regional, members: 3}", {}, 30),
        ("provider: gke", {}, 30),
        ("provider: aks\ncontrolPlane: {location: zonal}", {}, 30),
    ],
)
def test_only_a_zonal_gke_outage_is_assumed(described, text, timings, seconds):
    cluster = described(HEAD + text, timings=timings)
    assert cluster.timings.api_restart == seconds
    assumed = f"{ZONAL_ASSUMPTION} 300 s; the timing api-restart sets it."
    assert sentences_in(cluster.prepared.remarks).count(assumed) == (seconds == 300)


def test_settings_alone_go_beside_a_dump(described):
    text = HEAD + "controlPlane: {location: zonal}\ngroupSettings: {web: {max-surge: 2}}"
    cluster = described(text, node("n1", labels={"cloud.google.com/gke-nodepool": "web"}))
    assert cluster.group_settings == {"web": {"provider": "gke", "max-surge": Amount(2)}}
    assert (cluster.groups, warnings_in(cluster.prepared.remarks), cluster.timings.api_restart) == (
        (),
        (),
        300,
    )


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("groupSettings: {workers: {provider: talos}}", {"provider": "talos"}),
        ("groupSettings: {workers: {provider: kubectl}}", {"provider": "kubectl", "strategy": "surge"}),
        ("groupSettings: {workers: {strategy: in-place}}", {"provider": "kubectl", "strategy": "in-place"}),
        ("settings: {strategy: in-place}", {"provider": "kubectl"}),
    ],
)
def test_an_inferred_strategy_yields_to_what_is_stated(described, text, settings):
    cluster = described(HEAD + text, node("n1", providerID="aws:///us-west-2a/i-1"))
    assert cluster.group_settings == {"workers": settings}


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("drain-timeout", "drainTimeout", "there is no setting 'drainTimeout'; did you mean drain-timeout?"),
        ("1h30m", "soon", "the setting drain-timeout must be seconds"),
        ("1h30m", "${WAIT}", "unfilled placeholder ${WAIT}"),
        ("50%", "[1]", "nodeGroups[0].settings.batch-size must be a single value, but is a list"),
        ("provider: karpenter", "provider: carpenter", "did you mean karpenter?"),
        ("provider: karpenter", "provider: eks\n    settings: {provider: aks}", "on line 30 is aks"),
        ("min-size: 1", "min-size: 7", "is 7, which is more than the max-size of 6"),
        ("size: 3", "size: 0", "size is 0, which is less than its min-size of 1"),
        ("size: 3", "size: 7", "size is 7, which is more than its max-size of 6"),
        ("[batch, web]", "[web, web]", "order[1] names web a second time"),
        ("[batch, web]", "batch, web", "order must be a list, but is text"),
        ("regional", "global", "controlPlane.location cannot be 'global'"),
        ("location: regional", "members: 1\n  location: regional", "a regional control plane has 3"),
        ("interval: 5", "interval: 0", "loadBalancer.interval must be greater than 0"),
        ("interval: 5", "interval: .inf", "loadBalancer.interval must be"),
        ("retries: 3", "retries: 1.5", "must be a whole number"),
        ("retries: 3", "retry: 3", "did you mean retries?"),
        ("legacy:", "web:", "put these in that group's `settings`"),
        ("max-surge: 2", "max-surge: -2", "must be a whole number, or a percentage"),
    ],
)
def test_a_mistake_is_named_with_its_line(described, right, wrong, cause):
    with pytest.raises(InputError) as caught:
        described(SAMPLE.replace(right, wrong, 1))
    assert cause in caught.value.cause
    assert caught.value.source.line == SAMPLE.count("\n", 0, SAMPLE.index(right)) + 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("loadBalancer: {interval: 5, retries: 3}", "loadBalancer.timeout is missing"),
        (f"settings: {{max-size: 1}}\nnodeGroups: [{{{GROUP}}}]", "more than its max-size of 1"),
        ("groupSettings: {web: surge}", "groupSettings.web must be a mapping"),
    ],
)
def test_other_mistakes(described, text, cause):
    with pytest.raises(InputError, match=cause):
        described(HEAD + text)
