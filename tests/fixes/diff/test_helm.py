"""The diff changes the Helm value that a field comes from, where the release keeps its values."""

import pytest
import yaml

from kube_rehearsal.fixes.changes import Edit, ProposedFix
from kube_rehearsal.fixes.diff import helm_values
from support.diffs import WEB, apply_fixes, relax, scale
from support.gitops import URL, application, chart, git, helm_release, kustomization, make, write

VALUES, TEMPLATE = "charts/web/values.yaml", "charts/web/templates/web.yaml"
BUDGET = """{{- if .Values.pdb.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: NAME}
spec:
  {{- with .Values.pdb.minAvailable }}
  minAvailable: {{ . }}
  {{- end }}
  {{- with .Values.pdb.maxUnavailable }}
  maxUnavailable: {{ . }}
  {{- end }}
  selector: {matchLabels: {app: web}}
{{- end }}
"""
FROM_FILE = application("web", "charts/web", helm={"valueFiles": ["../../all.yaml", "../../prod.yaml"]})
WITH_FILES = {"apps/web.yaml": FROM_FILE, "all.yaml": "pool: main\n", "prod.yaml": "# Prod.\n"}


def with_budget(name="web-pdb", **defaults):
    files = chart() | {"charts/web/templates/pdb.yaml": BUDGET.replace("NAME", name)}
    return files | {VALUES: {**files[VALUES], "pdb": defaults}}


def application_set(elements, helm, generators=None):
    template = application("{{name}}", "charts/web", helm=helm)
    spec = {
        "generators": generators or [{"list": {"elements": elements}}],
        "template": {"metadata": {"name": "{{name}}"}, "spec": template["spec"]},
    }
    return make("argoproj.io/v1alpha1", "ApplicationSet", "all", "argocd", spec=spec)


def test_the_last_values_file_gets_the_value(tmp_path):
    fixed = apply_fixes(write(tmp_path, chart() | WITH_FILES), scale())
    assert fixed.changed == {"prod.yaml": "# Prod.\nreplicas: 2\n"}
    assert [*fixed.diff.changed.values()] == [["prod.yaml: replicas"]]


@pytest.mark.parametrize(
    ("helm", "old", "new"),
    [
        ("valuesObject: {replicas: 1} # ours", "s: 1", "s: 2"),
        ("values: |\n        # Ours.\n        replicas: 1\n\n        pool: main\n", "s: 1", "s: 2"),
        ("values: |-\n        pool: main", "main", "main\n        replicas: 2"),
        ("parameters: [{name: replicas, value: '1'}]", "'1'", "'2'"),
        ("releaseName: web", "Name: web", "Name: web\n      valuesObject:\n        replicas: 2"),
    ],
)
def test_an_application_keeps_the_value_in_the_way_it_has(tmp_path, helm, old, new):
    text = (
        "apiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {name: web}\nspec:\n  source:\n"
        f"    repoURL: {URL}\n    path: charts/web\n    helm:\n      {helm}\n"
        "  destination: {namespace: shop}\n"
    )
    fixed = apply_fixes(write(tmp_path, chart() | {"web.yaml": text}), scale())
    assert fixed.changed == {"web.yaml": text.replace(old, new)}


def test_a_values_file_that_another_cluster_uses_is_left_alone(tmp_path):
    helm = {"valueFiles": ["../../all.yaml"]}
    apps = {
        f"apps/{it}.yaml": application("web", "charts/web", cluster=it, helm=helm) for it in ("dev", "prod")
    }
    apps["apps/dev.yaml"]["metadata"]["name"] = "web-dev"
    write(tmp_path, chart() | apps | {"all.yaml": "replicas: 1\n"})
    fixed = apply_fixes(tmp_path, scale(), environments=("prod",))
    assert ([*fixed.changed], fixed.specs[WEB]["replicas"]) == (["apps/prod.yaml"], 2)


def test_a_chart_from_elsewhere_with_values_from_a_second_source(tmp_path):
    remote = {"repoURL": "https://charts.example.invalid", "chart": "web", "targetRevision": "1.0.0"}
    sources = [{"repoURL": URL, "ref": "own"}, {**remote, "helm": {"valueFiles": ["$own/prod.yaml"]}}]
    write(tmp_path, chart("vendor/web") | {"repo/web.yaml": application("web", sources=sources)})
    write(tmp_path, {"repo/prod.yaml": ""})
    options = {"paths": [tmp_path / "repo"], "local_sources": {remote["repoURL"]: tmp_path / "vendor"}}
    refused = apply_fixes(tmp_path, scale(with_budget=True), **options)
    assert (refused.changed, "No value of the release web adds" in refused.why) == ({}, True)
    assert apply_fixes(tmp_path, scale(), **options).changed == {"repo/prod.yaml": "replicas: 2\n"}


@pytest.mark.parametrize(
    ("defaults", "values"),
    [
        ({"enabled": False}, {"enabled": True, "maxUnavailable": 1}),
        ({"enabled": False, "minAvailable": 1}, {"enabled": True}),
        ({"enabled": False, "minAvailable": 2}, {"enabled": True, "minAvailable": None, "maxUnavailable": 1}),
    ],
)
def test_the_charts_own_switch_makes_the_budget(tmp_path, defaults, values):
    fixed = apply_fixes(write(tmp_path, with_budget(**defaults) | WITH_FILES), scale(with_budget=True))
    assert [*fixed.changed] == ["prod.yaml"], fixed.why
    assert yaml.safe_load(fixed.changed["prod.yaml"]) == {"replicas": 2, "pdb": values}


def test_a_budget_changes_its_rule(tmp_path):
    files = with_budget("web", enabled=True) | WITH_FILES | {"prod.yaml": "pdb:\n  minAvailable: 1 # why\n"}
    assert apply_fixes(write(tmp_path, files), relax()).changed == {
        "prod.yaml": "pdb:\n  maxUnavailable: 1 # why\n"
    }


def test_a_chart_with_no_budget_gets_a_template_that_changes_no_other_release(tmp_path):
    files = chart() | WITH_FILES | {"apps/dev.yaml": application("web-dev", "charts/web", "dev")}
    fixed = apply_fixes(write(tmp_path, files), scale(with_budget=True))
    assert fixed.changed.keys() == {"prod.yaml", "charts/web/templates/extra-objects.yaml"}
    assert len(fixed.budgets) == 1


def test_the_value_of_one_component_is_told_from_anothers_and_a_new_password_is_no_change(tmp_path):
    template = chart()[TEMPLATE].replace(".Values.host", "randAlphaNum 9")
    parts = {
        f"charts/web/templates/{it}.yaml": template.replace("{{ .Release.Name }}", name).replace(
            ".Values.replicas", f".Values.{it}.howMany"
        )
        for it, name in (("a", "cart"), ("web", "other"), ("z", "web"))
    }
    defaults = {"pool": "main", **{it: {"howMany": 1} for it in ("a", "web", "z")}}
    fixed = apply_fixes(write(tmp_path, chart() | parts | WITH_FILES | {VALUES: defaults}), scale())
    assert fixed.changed == {"prod.yaml": "# Prod.\nz:\n  howMany: 2\n"}


@pytest.mark.parametrize(
    ("old", "new"),
    [("{{ .Values.replicas }}", "1"), (".Values.pool", ".Values.replicas")],
    ids=["no value", "the value changes more"],
)
def test_no_value_is_taken_unless_it_gives_just_what_was_rehearsed(tmp_path, old, new):
    files = chart() | WITH_FILES
    fixed = apply_fixes(write(tmp_path, files | {TEMPLATE: files[TEMPLATE].replace(old, new)}), scale())
    assert (fixed.changed, "No value of the release web gives it" in fixed.why) == ({}, True)


def test_the_tries_are_bounded(tmp_path, monkeypatch):
    files, rendered, render = chart() | WITH_FILES, [], helm_values.render
    files[TEMPLATE] = files[TEMPLATE].replace("{{ .Values.replicas }}", "1")
    files[VALUES] |= {f"part{each}": {"replicas": 1} for each in range(500)}
    monkeypatch.setattr(helm_values, "render", lambda *given: rendered.append(1) or render(*given))
    assert apply_fixes(write(tmp_path, files), scale()).changed == {}
    assert 1 < len(rendered) <= helm_values.MOST_TRIES


def test_a_subchart_under_an_alias(tmp_path):
    parent = (
        "apiVersion: v2\nname: all\nversion: 1.0.0\ndependencies: [{name: web, version: 1.0.0, alias: ui}]\n"
    )
    write(tmp_path, chart("charts/web/charts/web") | WITH_FILES | {"charts/web/Chart.yaml": parent})
    assert apply_fixes(tmp_path, scale()).changed == {"prod.yaml": "# Prod.\nui:\n  replicas: 2\n"}


def test_a_chart_that_is_passed_alone_gets_new_defaults_unless_it_has_other_values(tmp_path):
    write(tmp_path, chart() | {"prod.yaml": "pool: main\n"})
    options = {"paths": [tmp_path / "charts/web"], "helm_namespace": "shop"}
    assert "--helm-set" in apply_fixes(tmp_path, scale(), helm_set=("replicas=1",), **options).why
    assert [*apply_fixes(tmp_path, scale(), helm_values=(tmp_path / "prod.yaml",), **options).changed] == [
        "prod.yaml"
    ]
    assert [*apply_fixes(tmp_path, scale(), **options).changed] == [VALUES]


def test_an_element_of_an_application_set(tmp_path):
    elements = [{"name": it, "count": "1"} for it in ("cart", "web")]
    write(tmp_path, chart() | {"set.yaml": application_set(elements, {"values": "replicas: {{count}}\n"})})
    [generator] = yaml.safe_load(apply_fixes(tmp_path, scale()).changed["set.yaml"])["spec"]["generators"]
    assert generator["list"]["elements"] == [{"name": "cart", "count": "1"}, {"name": "web", "count": "2"}]


def test_a_file_of_a_git_generator(tmp_path):
    generators = [{"git": {"repoURL": URL, "files": [{"path": "config/*.json"}]}}]
    helm = {"parameters": [{"name": "replicas", "value": "{{size.pods}}"}]}
    files = {f"config/{it}.json": f'{{"name": "{it}", "size": {{"pods": 1}}}}' for it in ("cart", "web")}
    write(tmp_path, chart() | files | {"set.yaml": application_set([], helm, generators)})
    assert apply_fixes(tmp_path, scale()).changed == {
        "config/web.json": '{"name": "web", "size": {"pods": 2}}'
    }


def test_a_template_that_several_applications_share_is_left_alone(tmp_path):
    write(tmp_path, chart() | {"set.yaml": application_set([{"name": "cart"}, {"name": "web"}], {})})
    fixed = apply_fixes(tmp_path, scale())
    assert (fixed.changed, "template of ApplicationSet all was left alone" in fixed.why) == ({}, True)


def test_an_application_that_a_chart_makes_of_a_list(tmp_path):
    child = yaml.safe_dump(application("NAME", "charts/web", helm={"valuesObject": "VALUES"}))
    child = child.replace("NAME", "{{ .name }}").replace("VALUES", "{{ toJson .values }}")
    values = "apps:\n- name: cart\n  values: {replicas: 1}\n- name: web\n  values: {replicas: 1}\n"
    files = {
        "charts/apps/Chart.yaml": "apiVersion: v2\nname: apps\nversion: 1.0.0\n",
        "charts/apps/templates/apps.yaml": f"{{{{- range .Values.apps }}}}\n---\n{child}{{{{- end }}}}\n",
        "charts/apps/values.yaml": values,
        "root.yaml": application("root", "charts/apps", "argocd"),
    }
    fixed = apply_fixes(write(tmp_path, chart() | files), scale())
    assert fixed.changed == {"charts/apps/values.yaml": values.removesuffix("1}\n") + "2}\n"}, fixed.why


def flux(**files):
    clusters = {f"clusters/{it}/apps.yaml": kustomization("apps", f"./apps/{it}") for it in ("dev", "prod")}
    overlays = {f"apps/{it}/kustomization.yaml": "resources:\n- ../base\n" for it in ("dev", "prod")}
    base = {"apps/base/kustomization.yaml": "resources: [web.yaml]\n", "apps/base/web.yaml": helm_release()}
    return (
        chart()
        | clusters
        | overlays
        | base
        | {name.replace("__", "/") + ".yaml": it for name, it in files.items()}
    )


def test_a_helm_release_in_a_shared_base_gets_a_patch_in_the_overlay(tmp_path):
    fixed = apply_fixes(write(tmp_path, flux()), scale(with_budget=True), environments=("prod",))
    assert fixed.changed.keys() == {"apps/prod/kustomization.yaml", "apps/prod/web-pdb.yaml"}, fixed.why
    assert (fixed.specs[WEB]["replicas"], len(fixed.budgets)) == (2, 1)


@pytest.mark.parametrize("target", [None, {"kind": "HelmRelease"}, {"name": "w.*"}, {"labelSelector": "!a"}])
def test_the_overlays_patch_of_a_helm_release_is_changed(tmp_path, target):
    patch = yaml.safe_dump({**helm_release(), "spec": {"values": {"replicas": 1}}})
    entry = {"path": "web.yaml", **({"target": target} if target else {})}
    overlay = {"resources": ["../base"], "patches": [entry]}
    files = flux(apps__prod__kustomization=overlay, apps__prod__web=patch)
    fixed = apply_fixes(write(tmp_path, files), scale(), environments=("prod",))
    assert fixed.changed == {"apps/prod/web.yaml": patch.replace("replicas: 1", "replicas: 2")}


@pytest.mark.parametrize(
    "patch",
    [
        "- {op: replace, path: /spec/replicas, value: 1}\n",
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {replicas: 1}\n",
    ],
    ids=["JSON patch", "strategic merge"],
)
def test_a_post_renderer_that_overrides_the_value_is_changed(tmp_path, patch):
    renderers = [{"kustomize": {"patches": [{"target": {"kind": "Deployment"}, "patch": patch}]}}]
    files = with_budget(enabled=False, maxUnavailable=1) | {
        "clusters/prod/apps.yaml": kustomization("apps", "./apps"),
        "apps/web.yaml": helm_release(values={"replicas": 3}, postRenderers=renderers),
    }
    fixed = apply_fixes(write(tmp_path, files), scale(with_budget=True))
    assert (fixed.specs[WEB]["replicas"], len(fixed.budgets)) == (2, 1), fixed.why
    spec = yaml.safe_load(fixed.changed["apps/web.yaml"])["spec"]
    assert spec["values"] == {"replicas": 3, "pdb": {"enabled": True}}
    assert spec["postRenderers"][0]["kustomize"]["patches"][0]["patch"] == patch.replace(": 1}", ": 2}")


@pytest.mark.parametrize("is_generated", [False, True])
def test_the_config_map_of_values_from(tmp_path, is_generated):
    generator = "configMapGenerator: [{name: web, namespace: shop, files: [values.yaml=web.yaml]}]\n"
    listed = f"resources: [../base]\n{generator}generatorOptions: {{disableNameSuffixHash: true}}\n"
    config_map = (
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: web, namespace: shop}\ndata:\n  values.yaml: |\n"
    )
    text = "replicas: 1 # few\n" if is_generated else f"{config_map}    replicas: 1 # few\n"
    files = flux(
        apps__base__web=helm_release(valuesFrom=[{"kind": "ConfigMap", "name": "web"}], values={"pool": "a"}),
        apps__prod__kustomization=listed if is_generated else "resources: [../base, web.yaml]\n",
        apps__prod__web=text,
    )
    fixed = apply_fixes(write(tmp_path, files), scale(), environments=("prod",))
    assert fixed.changed == {"apps/prod/web.yaml": text.replace("replicas: 1", "replicas: 2")}


def test_a_flux_variable_in_the_values(tmp_path):
    files = flux(
        apps__base__web=helm_release(values={"replicas": "${WEB_REPLICAS:=1}"}),
        clusters__prod__apps=kustomization("apps", "./apps/prod", postBuild={"substitute": {"A": "b"}}),
    )
    fixed = apply_fixes(write(tmp_path, files), scale(), environments=("prod",))
    assert [*fixed.changed] == ["clusters/prod/apps.yaml"]
    assert "WEB_REPLICAS: '2'" in fixed.changed["clusters/prod/apps.yaml"]


def test_a_list_in_the_pod_template(tmp_path):
    spread = [{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}]
    files = chart() | WITH_FILES
    files[TEMPLATE] += "      topologySpreadConstraints: {{ toJson .Values.topologySpreadConstraints }}\n"
    fix = ProposedFix("", (Edit(WEB, ("spec", "template", "spec", "topologySpreadConstraints"), spread),))
    assert yaml.safe_load(apply_fixes(write(tmp_path, files), fix).changed["prod.yaml"]) == {
        "topologySpreadConstraints": spread
    }


def test_a_charts_defaults_are_shared_even_if_one_application_lists_them(tmp_path):
    apps = {
        "apps/web.yaml": application(
            "web", "charts/web", cluster="prod", helm={"valueFiles": ["values.yaml"]}
        ),
        "apps/dev.yaml": application("web-dev", "charts/web", cluster="dev"),
    }
    fixed = apply_fixes(write(tmp_path, chart() | apps), scale(), environments=("prod",))
    assert [*fixed.changed] == ["apps/web.yaml"]


def test_a_values_file_that_another_environments_application_set_may_use(tmp_path):
    each_set = application_set([{"name": "web"}], {"valueFiles": ["../../values/{{name}}.yaml"]})
    sets = {f"repo/clusters/{each}/set.yaml": each_set for each in ("dev", "prod")}
    git(write(tmp_path, chart("repo/charts/web") | sets | {"repo/values/web.yaml": "replicas: 1"}), "init")
    fixed = apply_fixes(tmp_path, scale(), paths=[tmp_path / "repo"], environments=("prod",))
    assert [*fixed.changed] == ["repo/clusters/prod/set.yaml"], fixed.why
