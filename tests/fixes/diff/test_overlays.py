"""The diff changes the overlay, and never a base that another environment shares."""

from dataclasses import replace

import pytest
import yaml

from kube_rehearsal.fixes.changes import Edit, EditType, ref_of
from support.changes import deployed, dump_file
from support.diffs import BUDGET, WEB, apply_fixes, relax, scale
from support.gitops import application, deployment, git, kustomization, make, write
from support.objects import workload

RULE = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
BASE = {
    "base/kustomization.yaml": "namespace: shop\nresources: [web.yaml]\n",
    "base/web.yaml": deployment(),
    "dev/kustomization.yaml": "resources: [../base]\n",
}
OWN, HEAD = "prod/kustomization.yaml", "# Prod.\nresources:\n  - ../base\n"
PATCH = (
    "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web, namespace: shop}\nspec:\n  replicas: 1\n"
)
OPERATION = """patches:
- target: {kind: Deployment, name: web}
  patch: |-
    - op: replace
      path: /spec/replicas
      value: 1
"""


def in_prod(folder, files, *fixes):
    git(write(folder, BASE | files), "init")
    return apply_fixes(folder, *fixes, paths=[folder / "prod"])


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({OWN: f"{HEAD}replicas:\n  - name: web\n    count: 1\n"}, OWN),
        ({OWN: f"{HEAD}patches: [{{path: few.yaml}}]\n", "prod/few.yaml": PATCH}, "prod/few.yaml"),
        ({OWN: f"{HEAD}patchesStrategicMerge: [few.yaml]\n", "prod/few.yaml": PATCH}, "prod/few.yaml"),
        ({OWN: HEAD + OPERATION}, OWN),
        ({OWN: "resources: [web.yaml]\n", "prod/web.yaml": deployment(namespace="shop")}, "prod/web.yaml"),
    ],
    ids=["replicas", "patch", "old patch", "inline JSON patch", "resource"],
)
def test_what_states_the_field_is_changed(tmp_path, files, name):
    text = files[name] if isinstance(files[name], str) else yaml.safe_dump(files[name])
    assert in_prod(tmp_path, files, scale()).changed == {name: text.replace(": 1\n", ": 2\n")}


def test_a_shared_base_is_patched_in_the_overlay_under_its_prefix(tmp_path):
    target = WEB._replace(name="prod-web")
    fixed = in_prod(tmp_path, {OWN: f"{HEAD}namePrefix: prod-\n"}, scale(target, with_budget=True))
    assert fixed.changed.keys() == {OWN, "prod/web-pdb.yaml"}
    assert fixed.changed[OWN].startswith(f"{HEAD}  - web-pdb.yaml\nnamePrefix: prod-\npatches:\n")
    assert (
        fixed.specs[target]["replicas"],
        fixed.specs[BUDGET._replace(name="prod-web")]["maxUnavailable"],
    ) == (2, 1)


def test_several_fixes_share_one_overlay(tmp_path):
    objects = (deployment(), deployment("cart"), make("policy/v1", "PodDisruptionBudget", "web", spec=RULE))
    cart = WEB._replace(name="cart")
    fixed = in_prod(tmp_path, {OWN: HEAD, "base/web.yaml": objects}, scale(), scale(cart, 3), relax())
    assert ([*fixed.changed], fixed.specs[WEB]["replicas"], fixed.specs[cart]["replicas"]) == ([OWN], 2, 3)
    assert fixed.budgets == [{"maxUnavailable": 1, "selector": RULE["selector"]}]


def test_a_base_that_nothing_else_uses_is_changed(tmp_path):
    fixed = in_prod(tmp_path, {OWN: HEAD, "dev/kustomization.yaml": "resources: []\n"}, scale())
    assert [*fixed.changed] == ["base/web.yaml"]


def test_a_folder_that_two_clusters_deploy_is_patched_by_the_flux_kustomization(tmp_path):
    clusters = {f"clusters/{each}/apps.yaml": kustomization("apps", "./base") for each in ("dev", "prod")}
    fixed = apply_fixes(write(tmp_path, BASE | clusters), scale(with_budget=True), environments=("prod",))
    assert ([*fixed.changed], fixed.specs[WEB]["replicas"]) == (["clusters/prod/apps.yaml"], 2), fixed.why


def test_a_flux_variable_is_changed_in_its_config_map(tmp_path):
    post_build = {"substituteFrom": [{"kind": "ConfigMap", "name": "settings"}]}
    files = {
        "clusters/prod/apps.yaml": kustomization("apps", "./apps", postBuild=post_build),
        "clusters/prod/settings.yaml": make("v1", "ConfigMap", "settings", "flux-system", data={"N": "1"}),
        "apps/web.yaml": deployment(replicas="${N}", namespace="shop"),
    }
    fixed = apply_fixes(write(tmp_path, files), scale())
    assert ([*fixed.changed], fixed.specs[WEB]["replicas"]) == (["clusters/prod/settings.yaml"], 2)


def test_a_variable_that_another_workload_uses_too_is_left_alone(tmp_path):
    files = {
        "clusters/prod/apps.yaml": kustomization("apps", "./apps", postBuild={"substitute": {"N": "1"}}),
        "apps/web.yaml": tuple(deployment(each, "${N}", "shop") for each in ("web", "cart")),
    }
    fixed = apply_fixes(write(tmp_path, files), scale())
    assert [fixed.specs[WEB._replace(name=each)]["replicas"] for each in ("web", "cart")] == [2, 1]


def test_an_applications_own_count_of_replicas(tmp_path):
    app = application("web", "base", kustomize={"replicas": [{"name": "web", "count": 1}]})
    fixed = apply_fixes(write(tmp_path, BASE | {"apps/web.yaml": app}), scale())
    assert fixed.changed == {"apps/web.yaml": yaml.safe_dump(app).replace("count: 1", "count: 2")}


def test_a_folder_of_manifests_that_state_no_namespace(tmp_path):
    write(tmp_path, {"apps/web.yaml": application("web", "web"), "web/all.yaml": deployment()})
    fixed = apply_fixes(tmp_path, scale(with_budget=True))
    assert ([*fixed.changed], "namespace" in fixed.changed["web/all.yaml"]) == (["web/all.yaml"], False)
    assert BUDGET in fixed.specs


@pytest.mark.parametrize("is_autoscaled", [False, True])
def test_beside_a_snapshot_only_the_repository_changes(tmp_path, is_autoscaled):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 3}
    scaler = (make("autoscaling/v2", "HorizontalPodAutoscaler", "web", "shop", spec=spec),) * is_autoscaled
    dump = dump_file(tmp_path, [*deployed(workload("web"), ["n1"]), *scaler], as_snapshot=True)
    repo = write(
        tmp_path / "repo",
        {"apps/web.yaml": application("web", "web"), "web/a.yaml": (workload("web"), *scaler)},
    )
    fix = scale(with_budget=True)
    if is_autoscaled:
        least = Edit(ref_of(scaler[0]), ("spec", "minReplicas"), 2)
        fix = replace(fix, edits=(least, replace(fix.edits[0], how=EditType.RAISE, follows=True)))
    fixed = apply_fixes(tmp_path, fix, paths=[dump, repo])
    assert ([*fixed.changed], fixed.diff.root) == (["repo/web/a.yaml"], repo), fixed.why
    assert fixed.specs[WEB]["replicas"] == 2
