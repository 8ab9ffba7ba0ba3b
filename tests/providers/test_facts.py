"""A provider is one file of facts, and other code asks for a fact and never for a provider's name."""

import ast
import re
from pathlib import Path

import pytest

import kube_rehearsal
from kube_rehearsal.procedures import rollouts
from kube_rehearsal.providers import PROVIDERS
from kube_rehearsal.providers.settings import NAMES, defaults_of

SOURCE = Path(kube_rehearsal.__file__).parent
# The facts, the rollouts, the readers of one tool's files, and the model of Cluster API's own objects.
MAY_NAME_A_PROVIDER = (
    "providers/",
    "procedures/rollouts/",
    "inputs/nodegroups/capi/",
    "inputs/nodegroups/eks",
    "inputs/nodegroups/karpenter/",
    "inputs/nodegroups/terraform/",
    "procedures/cluster_api/",
    "api/cluster_api.py",
)
NAMES_AND_TITLES = {*PROVIDERS, *(each.title for each in PROVIDERS.values())}


def named_providers(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare(left=left, comparators=others):
                sides = [each for side in (left, *others) for each in getattr(side, "elts", [side])]
            case ast.MatchValue(value=side) | ast.Subscript(value=ast.Name(id="PROVIDERS"), slice=side):
                sides = [side]
            case ast.Attribute(attr="PROVIDER") | ast.alias(name="PROVIDER"):
                yield ast.unparse(node)
                continue
            case _:
                continue
        if any(is_a_name(side) for side in sides):
            yield ast.unparse(node)


def is_a_name(node):
    is_literal = isinstance(node, ast.Constant) and node.value in NAMES_AND_TITLES
    return is_literal or ast.unparse(node).startswith("DEFAULT_PROVIDER")


def test_no_other_code_names_a_provider():
    files = {path.relative_to(SOURCE).as_posix(): path for path in SOURCE.rglob("*.py")}
    found = {
        (name, expression)
        for name, path in files.items()
        if not name.startswith(MAY_NAME_A_PROVIDER)
        for expression in named_providers(path.read_text())
    }
    assert found == set()


@pytest.mark.parametrize(
    "source",
    [
        'provider.name == "eks"',
        'group.provider in ("gke", "aks")',
        'provider.title != "Cluster API"',
        "provider is karpenter.PROVIDER",
        "provider is DEFAULT_PROVIDER",
        'provider is PROVIDERS["talos"]',
        "from kube_rehearsal.providers.eks import PROVIDER",
        'match name:\n    case "capi": pass',
    ],
)
def test_each_way_of_naming_a_provider_is_found(source):
    assert list(named_providers(source))


def test_the_first_providers_keep_their_order():
    assert list(PROVIDERS)[:7] == ["kubectl", "eks", "gke", "aks", "karpenter", "capi", "talos"]


def test_each_file_has_the_name_of_its_provider():
    """A misnamed rollout would silently give its provider the general one."""
    stems = {name.replace("-", "_") for name in PROVIDERS}
    facts = {path.stem for path in (SOURCE / "providers").glob("*.py")}
    own_rollouts = {path.stem for path in (SOURCE / "procedures/rollouts").glob("*.py")}
    assert facts - {"__init__", "base", "nodes", "settings"} == stems
    assert own_rollouts - {"__init__", "rollout"} <= stems


@pytest.mark.parametrize("provider", PROVIDERS.values(), ids=str)
def test_a_provider_has_valid_settings_and_a_rollout(provider):
    assert set(defaults_of(provider)) <= set(provider.settings) <= set(NAMES)
    assert issubclass(rollouts.rollout_of(provider), rollouts.Rollout)


def test_the_feature_with_one_blocking_budget_has_a_row_for_every_provider(pytestconfig):
    feature = (pytestconfig.rootpath / "features/providers.feature").read_text()
    assert set(PROVIDERS) - set(re.findall(r"^ +\| (\S+)", feature, re.MULTILINE)) == set()
