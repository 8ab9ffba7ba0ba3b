import math

import pytest

from kube_rehearsal.model.cluster import ClusterDescription, ControlPlane, PreparedObjects
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.settings import Amount, Strategy, show_setting
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers import PROVIDERS
from kube_rehearsal.providers.settings import NAMES, Choices, defaults_of, parse_setting, shown


@pytest.mark.parametrize(
    ("name", "stated", "value"),
    [
        ("drain-timeout", "1h30m", 5400),
        ("drain-timeout", 90, 90),
        ("drain-timeout", "1500ms", 1.5),
        ("drain-timeout", "never", math.inf),
        ("max-surge", "33%", Amount(33, percent=True)),
        ("max-surge", 2, Amount(2)),
        ("force", True, True),
        ("force", "false", False),
        ("max-size", "0", 0),
    ],
)
def test_a_value_is_read_and_shown_so_that_it_reads_the_same(name, stated, value):
    assert (
        parse_setting(name, stated) == value == parse_setting(name, show_setting(parse_setting(name, stated)))
    )


@pytest.mark.parametrize(
    ("name", "stated", "message"),
    [
        ("maxsurge", 1, "did you mean max-surge"),
        ("max-surge", "101%", "at most 100%"),
        ("max-surge", -1, "whole number"),
        ("max-size", True, "whole number"),
        ("drain-timeout", "soon", "a duration such as 15m"),
        ("drain-timeout", math.nan, "a duration"),
        ("pool-soak", "never", "must end"),
        ("force", "yes", "true or false"),
        ("provider", "acme", "one of kubectl, eks"),
    ],
)
def test_a_bad_value_is_refused(name, stated, message):
    with pytest.raises(InputError, match=message):
        parse_setting(name, stated)


def choices(cluster=None, **groups):
    def parsed(settings):
        return {name: parse_setting(name, value) for name, value in settings.items()}

    by_group = {name: parsed(each) for name, each in groups.items()}
    return Choices(
        ClusterDescription(
            Version(30),
            ControlPlane(),
            (),
            PreparedObjects(),
            Timings(),
            settings=parsed(cluster or {}),
            group_settings=by_group,
        )
    )


def test_the_user_wins_over_the_input_and_a_group_over_the_cluster():
    made = choices({"provider": "gke", "max-surge": 2}, a={"max-surge": 3})
    assert [made.of(each).max_surge.value for each in "ab"] == [3, 2]
    made.state("max-surge", Amount(5), "b")
    made.state("max-surge", Amount(4))
    assert [made.of(each).max_surge.value for each in "ab"] == [4, 5]


def test_a_setting_reaches_only_the_providers_that_have_it():
    made = choices({"force": True}, a={"provider": "eks"}, b={"provider": "gke"})
    assert (made.of("a").force, made.of("b").force) == (True, False)


@pytest.mark.parametrize(("asked", "provider"), [("eks", "karpenter"), ("kubectl", "kubectl")])
def test_a_clouds_name_leaves_karpenters_nodes_to_karpenter(asked, provider):
    made = choices(a={"provider": "karpenter"})
    made.state("provider", asked)
    assert (made.of("a").provider.name, made.of("a").strategy) == (provider, "surge")


def test_a_strategy_that_a_recognised_provider_lacks_is_followed_by_hand():
    assert choices(a={"provider": "eks"}).of("a", Strategy.IN_PLACE).provider.name == "kubectl"


@pytest.mark.parametrize(("cluster", "provider"), [("eks", "kubectl"), ("capi", "capi"), ("talos", "talos")])
def test_no_cloud_upgrades_control_plane_nodes(cluster, provider):
    assert choices({"provider": cluster}).of("control-plane", Strategy.BLUE_GREEN).provider.name == provider


def test_the_docs_explain_every_setting_and_a_result_shows_every_default(pytestconfig):
    page = (pytestconfig.rootpath / "docs/reference/providers.md").read_text()
    assert [name for name in NAMES if f"`{name}`" not in page] == []
    for provider, facts in PROVIDERS.items():
        assert set(defaults_of(facts)) <= set(shown(choices({"provider": provider}).of("a")))
