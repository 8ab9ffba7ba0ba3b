"""What Argo CD's Applications render, with the real helm and kustomize."""

import pytest

from support.gitops import URL, application, chart, deployment, make, read, write

CHART = {**chart(), "envs/prod.yaml": {"replicas": 2}, "charts/web/big.yaml": {"replicas": 9}}
BASE = {"base/kustomization.yaml": {"resources": ["web.yaml"]}, "base/web.yaml": deployment()}


@pytest.mark.parametrize(
    ("helm", "expected"),
    [
        ({}, {"shop/web": 1}),
        ({"valueFiles": ["../../envs/prod.yaml"]}, {"shop/web": 2}),
        ({"valueFiles": ["/envs/prod.yaml", "big.yaml"]}, {"shop/web": 9}),
        ({"valueFiles": ["none.yaml"], "ignoreMissingValueFiles": True}, {"shop/web": 1}),
        ({"valueFiles": ["big.yaml"], "values": "replicas: 3"}, {"shop/web": 3}),
        ({"values": "replicas: 3", "valuesObject": {"replicas": 4}}, {"shop/web": 4}),
        (
            {"valuesObject": {"replicas": 4}, "parameters": [{"name": "replicas", "value": "5"}]},
            {"shop/web": 5},
        ),
        ({"releaseName": "other"}, {"shop/other": 1}),
    ],
)
def test_helm_values_count_in_argo_cds_order(tmp_path, helm, expected):
    found = read(write(tmp_path, {**CHART, "apps/web.yaml": application("web", "charts/web", helm=helm)}))
    assert (found.replicas, found.asked, found.warnings) == (expected, {}, {})


def test_a_parameter_keeps_its_commas_and_gets_the_build_environment(tmp_path):
    helm = {"parameters": [{"name": "host", "value": "a,$ARGOCD_APP_NAME"}]}
    found = read(write(tmp_path, {**CHART, "apps/web.yaml": application("web", "charts/web", helm=helm)}))
    assert found.bodies["shop/web"]["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"] == "a,web"


def test_the_override_file_of_an_application_wins(tmp_path):
    override = {"helm": {"parameters": [{"name": "replicas", "value": "7"}]}}
    files = {"charts/web/.argocd-source-web.yaml": override, "a.yaml": application("web", "charts/web")}
    assert read(write(tmp_path, CHART | files)).replicas == {"shop/web": 7}


def test_a_mapped_chart_takes_values_from_another_source(tmp_path):
    address = "https://charts.example.invalid"
    remote = {"repoURL": address, "chart": "web", "targetRevision": "1.0.0"}
    sources = [{**remote, "helm": {"valueFiles": ["$own/envs/prod.yaml"]}}, {"repoURL": URL, "ref": "own"}]
    files = {"envs/prod.yaml": {"replicas": 2}, "web.yaml": application("web", sources=sources)}
    repository, charts = write(tmp_path / "repo", files), write(tmp_path / "charts", chart("web"))
    assert read(repository, local_sources={address: charts}).replicas == {"shop/web": 2}
    unmapped = read(repository)
    assert unmapped.replicas == {}
    assert address in unmapped.asked["argocd/web"]


def test_only_the_overlay_that_is_deployed_is_rendered_and_with_the_applications_edits(tmp_path):
    edits = {"namePrefix": "eu-", "replicas": [{"name": "web", "count": "4"}], "images": ["web=shop/web:2"]}
    files = {
        "overlays/prod/kustomization.yaml": {
            "resources": ["../../base"],
            "replicas": [{"name": "web", "count": 3}],
        },
        "overlays/dev/kustomization.yaml": {"resources": ["../../base"]},
        "apps/web.yaml": application("web", "overlays/prod", kustomize=edits),
    }
    found = read(write(tmp_path, BASE | files))
    assert found.replicas == {"shop/eu-web": 4}
    assert found.bodies["shop/eu-web"]["spec"]["template"]["spec"]["containers"][0]["image"] == "shop/web:2"


@pytest.mark.parametrize(
    ("directory", "expected"),
    [
        ({}, {"shop/a", "own/b"}),
        ({"recurse": True}, {"shop/a", "own/b", "shop/c"}),
        ({"recurse": True, "exclude": "{a.yaml,b.json}"}, {"shop/c"}),
        ({"recurse": True, "include": "*.yaml"}, {"shop/a", "shop/c"}),
    ],
)
def test_a_directory_gives_its_files_in_the_destinations_namespace(tmp_path, directory, expected):
    hook = make("batch/v1", "Job", "migrate")
    hook["metadata"]["annotations"] = {"argocd.argoproj.io/hook": "PreSync"}
    files = {
        "k8s/a.yaml": (deployment("a"), hook),
        "k8s/b.json": str(deployment("b", namespace="own")).replace("'", '"'),
        "k8s/more/c.yaml": deployment("c"),
        "k8s/values.yaml": {"replicas": 3},
        "app.yaml": application("all", "k8s", directory=directory),
    }
    found = read(write(tmp_path, files))
    assert (set(found.replicas), found.asked) == (expected, {})
    assert "Job" not in {each.kind for each in found.inputs.manifests}


def test_a_chart_of_applications_is_followed_with_the_root_applications_values(tmp_path):
    child = (
        write(tmp_path / "x", {"a": application("web", "charts/web", helm={"values": "replicas: N"})}) / "a"
    )
    files = {
        "apps/Chart.yaml": "apiVersion: v2\nname: apps\nversion: 1.0.0\n",
        "apps/values.yaml": {"size": 1},
        "apps/templates/web.yaml": child.read_text().replace(": N", ": {{ .Values.size }}"),
        "root.yaml": application("root", "apps", "argocd", helm={"valuesObject": {"size": 6}}),
    }
    found = read(write(tmp_path / "repo", CHART | files))
    assert (found.replicas, found.asked, found.warnings) == ({"shop/web": 6}, {}, {})


def test_an_application_set_over_folders_deploys_each(tmp_path):
    template = application("{{path.basename}}", "{{path}}", "{{path.basename}}")
    generator = {"git": {"repoURL": URL, "revision": "HEAD", "directories": [{"path": "teams/*"}]}}
    spec = {
        "generators": [generator, {"clusters": {}}],
        "template": {key: template[key] for key in ("metadata", "spec")},
    }
    files = {
        "teams/a/web.yaml": deployment(),
        "teams/b/web.yaml": deployment(replicas=2),
        "sets/teams.yaml": make("argoproj.io/v1alpha1", "ApplicationSet", "teams", "argocd", spec=spec),
    }
    found = read(write(tmp_path, files))
    assert found.replicas == {"a/web": 1, "b/web": 2}
    assert "clusters" in found.asked["argocd/teams"]


@pytest.mark.parametrize(
    ("source", "files", "cause"),
    [
        ({"plugin": {"name": "vault"}}, {}, "plugin"),
        ({"helm": {"valueFiles": ["none.yaml"]}}, {}, "none.yaml does not exist"),
        ({"helm": {"valueFiles": ["secrets://a.yaml"]}}, {}, "secrets://a.yaml"),
        (
            {"helm": {"valueFiles": ["a.yaml"]}},
            {"charts/web/a.yaml": "a: ENC[AES256_GCM,data:x]"},
            "encrypted",
        ),
        ({"helm": {"valueFiles": "a.yaml"}}, {}, "valueFiles must be a list"),
        ({"helm": {"values": "replicas: many"}}, {}, "replicas must be a whole number"),
        ({}, {"charts/web/templates/b.yaml": '{{ fail "no" }}'}, "helm failed"),
        ({"path": "jsonnet"}, {"jsonnet/a.jsonnet": "{}"}, "Jsonnet"),
        ({"path": "gone"}, {}, "gone does not exist"),
    ],
)
def test_what_cannot_be_rendered_is_asked_about_and_hides_no_other_release(tmp_path, source, files, cause):
    applications = (application("a", "base"), application("web", **{"path": "charts/web", **source}))
    found = read(write(tmp_path, {**CHART, **BASE, **files, "apps/all.yaml": applications}))
    assert found.replicas == {"shop/web": 1}
    assert list(found.asked) == ["argocd/web"]
    assert cause in found.asked["argocd/web"]


def test_the_rendered_output_of_a_release_answers_its_question(tmp_path):
    output = deployment(namespace="shop")
    output["metadata"]["labels"] = {"app.kubernetes.io/instance": "web"}
    repository = write(tmp_path / "repo", {**CHART, "web.yaml": application("web", "charts/web", plugin={})})
    found = read(repository, write(tmp_path / "rendered", {"web.yaml": output}))
    assert (found.replicas, found.asked) == ({"shop/web": 1}, {})


@pytest.mark.parametrize(("replicas", "asked"), [(1, []), (2, ["argocd/b"])])
def test_two_applications_may_share_an_object_only_if_they_agree(tmp_path, replicas, asked):
    shared = make("v1", "Namespace", "shop")
    files = {
        "a/all.yaml": (deployment(), shared),
        "b/all.yaml": (deployment(replicas=replicas), {**shared, "spec": {}}),
        "apps/all.yaml": (application("a", "a"), application("b", "b")),
    }
    found = read(write(tmp_path, files))
    assert (found.replicas, list(found.asked)) == ({"shop/web": 1}, asked)
