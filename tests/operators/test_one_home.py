"""Each operator is described in `operators/`, and nowhere else."""

import re
from pathlib import Path

import pytest

import kube_rehearsal
from kube_rehearsal.model.operators import DrainBehaviour
from kube_rehearsal.operators import CUSTOM_RESOURCES, OPERATORS, REPLICATED_STORAGE

SOURCE = Path(kube_rehearsal.__file__).parent
# These are tables on other subjects, in which an operator's name is only data.
TABLES = ("checks/input_rules/addon_table.py", "model/known_images.py")
# Rendering what Argo CD and Flux deploy is a subject of its own, which needs the renderers of a higher layer.
GITOPS = "inputs/gitops/"
# The labels that do not begin with an API group, and that only their operator's own functions read.
PLAIN_LABELS = ("spilo-role", "rook-ceph-", "rook_file_system", "topology-location-", "rollouts-pod-template")


def pattern():
    """It is made from the declarations, so it covers a new operator too."""
    groups = {group for group, _ in CUSTOM_RESOURCES}
    # Labels often begin with only the domain of the group, as cnpg.io/cluster does.
    domains = {".".join(each.split(".")[-2:]) for each in groups} - {"k8s.io", "x-k8s.io", "cattle.io"}
    suffixes = (suffix for each in OPERATORS for suffix in each.idle_budget_suffixes)
    labels = (label for each in OPERATORS for label in (*each.member_labels, *each.release_labels))
    names = (*groups, *domains, *REPLICATED_STORAGE, *PLAIN_LABELS, *suffixes, *(f'"{it}"' for it in labels))
    return re.compile("|".join(map(re.escape, names)))


def test_no_other_source_names_an_operators_api_group_or_label():
    files = {file.relative_to(SOURCE).as_posix(): file for file in SOURCE.rglob("*.py")}
    named = pattern()
    found = [
        f"{name}: {match}"
        for name, file in files.items()
        if not name.startswith(("operators/", GITOPS, *TABLES))
        for match in named.findall(file.read_text(encoding="utf-8"))
    ]
    assert found == []


@pytest.mark.parametrize("line", ['"argoproj.io"', '"cnpg.io/cluster"', '"ceph_daemon_id"', '"spilo-role"'])
def test_such_a_name_would_be_noticed(line):
    assert pattern().search(line)


def test_no_two_operators_declare_the_same_thing():
    assert len(CUSTOM_RESOURCES) == sum(len(each.resources) for each in OPERATORS)
    conducts = [*DrainBehaviour, *(each.model.conduct for each in OPERATORS if each.model)]
    assert len(set(conducts)) == len(conducts)


def test_a_snapshot_can_list_each_kind_that_it_is_to_keep():
    assert [sort for sort, each in CUSTOM_RESOURCES.items() if each.kept_fields and not each.plural] == []
