"""A change goes into a file's text, and leaves the rest of it as it is."""

import json

import pytest
import yaml

from kube_rehearsal.fixes.changes import Addition, Edit, EditType, ProposedFix, Ref
from kube_rehearsal.fixes.output.file_edits import Patcher
from support.objects import budget, workload

WEB, BUDGET = Ref("", "Deployment", "shop", "web"), Ref("", "PodDisruptionBudget", "shop", "web")
HEAD = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web, namespace: shop}\n"
TWO = Edit(WEB, ("spec", "replicas"), 2)
ADDED = Addition(budget("web", maxUnavailable=1), WEB)


def patched(text, *edits, additions=()):
    return Patcher([ProposedFix("", edits, additions)]).file(text.encode(), "app.yaml").decode()


@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        (
            "spec:\n    replicas: 1   # für now\n\n# end\n",
            TWO,
            "spec:\n    replicas: 2   # für now\n\n# end\n",
        ),
        ("spec:\n  paused: no\n# end\n", TWO, "spec:\n  paused: no\n  replicas: 2\n# end\n"),
        (
            "spec:\n  note: |\n    a\n    b\nx: 1\n",
            TWO,
            "spec:\n  note: |\n    a\n    b\n  replicas: 2\nx: 1\n",
        ),
        ("spec:\n  replicas:\n  x: 0644", TWO, "spec:\n  replicas: 2\n  x: 0644\n"),
        ("spec: {replicas: 1, x: 'y'} # flow\n", TWO, "spec: {replicas: 2, x: 'y'} # flow\n"),
        ("spec: { x: 1.30 }\n", TWO, "spec: { x: 1.30, replicas: 2 }\n"),
        ("spec: {}\n", TWO, "spec:\n  replicas: 2\n"),
        ("spec:\n  a: 1 # gone\n  b: 2\n", Edit(WEB, ("spec", "a"), how=EditType.DROP), "spec:\n  b: 2\n"),
        ("spec:\n  - a # 1\n", Edit(WEB, ("spec",), "b", EditType.APPEND), "spec:\n  - a # 1\n  - b\n"),
        ("spec:\n- a # 1\nx: 1\n", Edit(WEB, ("spec",), "b", EditType.APPEND), "spec:\n- a # 1\n- b\nx: 1\n"),
        (
            "spec:\n- a: 1 # 1\n- c: 3\n",
            Edit(WEB, ("spec", 0, "b"), "on"),
            "spec:\n- a: 1 # 1\n  b: 'on'\n- c: 3\n",
        ),
    ],
)
def test_comments_and_layout_stay(before, edit, after):
    assert patched(f"# Ours.\n---\n{HEAD}{before}", edit) == f"# Ours.\n---\n{HEAD}{after}"


def test_one_rule_takes_the_place_of_the_other():
    head = "apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {name: web, namespace: shop}\nspec:\n"
    edits = (
        Edit(BUDGET, ("spec", "minAvailable"), how=EditType.DROP),
        Edit(BUDGET, ("spec", "maxUnavailable"), 1),
    )
    text = patched(f"{head}  minAvailable: 66% # why\n  selector: {{}}\n", *edits)
    assert text == f"{head}  maxUnavailable: 1 # why\n  selector: {{}}\n"


def test_a_shared_anchor_changes_only_the_object_that_is_meant():
    text = "items:\n- {apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop},\n"
    text += (
        "   spec: &spec {replicas: 1}}\n- {apiVersion: apps/v1, kind: Deployment, spec: *spec}\nkind: List\n"
    )
    assert [each["spec"]["replicas"] for each in yaml.safe_load(patched(text, TWO))["items"]] == [2, 1]


def test_windows_line_ends_and_the_byte_order_mark_stay():
    text = f"\ufeff{HEAD}spec:\n  replicas: 1\n".replace("\n", "\r\n")
    assert patched(text, TWO) == text.replace("replicas: 1", "replicas: 2")


def test_a_file_without_the_object_is_not_touched():
    for data in (f"{HEAD}spec: {{}}".replace("shop", "other").encode(), b"web: [", b"web: 1"):
        assert Patcher([ProposedFix("", (TWO,))]).file(data, "other.yaml") is data


def test_a_new_object_follows_the_documents_or_joins_the_list():
    assert [*yaml.safe_load_all(patched(f"{HEAD}# last\n", additions=(ADDED,)))][1] == ADDED.body
    listed = "# dump\n" + yaml.safe_dump({"apiVersion": "v1", "items": [workload("web")], "kind": "List"})
    text = patched(listed, additions=(ADDED,))
    assert text.startswith("# dump\n")
    assert yaml.safe_load(text)["items"] == [workload("web"), ADDED.body]


def test_json_stays_one_json_value_with_its_indent():
    text = patched(json.dumps(workload("web"), indent=4), TWO, additions=(ADDED,))
    assert json.loads(text)["items"] == [workload("web", 2), ADDED.body]
    assert text.startswith('{\n    "')


def test_a_snapshot_stays_a_snapshot():
    snapshot = {"kind": "RehearsalSnapshot", "format": 1, "objects": [workload("web")]}
    text = patched(json.dumps(snapshot), TWO, additions=(ADDED,))
    assert json.loads(text) == {**snapshot, "objects": [workload("web", 2), ADDED.body]}
