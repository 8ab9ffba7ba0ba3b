"""What is said of a GitOps repository is true, quotes no secret, and is no traceback."""

import pytest

from kube_rehearsal.model.errors import InputError
from support.gitops import application, chart, deployment, helm_release, kustomization, make, read, write

WEB = {"web/web.yaml": deployment()}
PASSWORD = "hunter2x"


def source(kind, **spec):
    return make("source.toolkit.fluxcd.io/v1", kind, "own", "shop", spec=spec)


def reference(kind):
    return {"kind": kind, "name": "own", "namespace": "shop"}


@pytest.mark.parametrize("is_supplied", [False, True])
@pytest.mark.parametrize(
    "objects",
    [
        (kustomization("inner", "./${token}"),),
        (
            helm_release(chartRef=reference("OCIRepository")),
            source("OCIRepository", url="oci://${token}.invalid/a"),
        ),
        (deployment(tolerations=[{"effect": "${token}"}], priority="${token}"),),
    ],
)
def test_no_question_quotes_a_substituted_secret(tmp_path, objects, is_supplied):
    secret = make("v1", "Secret", "all", "flux-system", stringData={"token": PASSWORD})
    apps = kustomization("apps", "./apps", postBuild={"substituteFrom": [{"kind": "Secret", "name": "all"}]})
    write(
        tmp_path, {"clusters/prod/a.yaml": (apps,) if is_supplied else (apps, secret), "apps/a.yaml": objects}
    )
    found = read(tmp_path, variables={"token": PASSWORD} if is_supplied else {})
    assert len(found.asked) == 1
    assert PASSWORD not in f"{found.asked} {found.notes}"


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ((application("a", repoURL=f"oci://me:{PASSWORD}@r.invalid"),), "names no chart"),
        ((application("a", "web", targetRevision="a\0"),), "NUL"),
        ((application("a", "web", targetRevision={"a": PASSWORD}),), "no branch, tag or commit"),
        ((kustomization("a", "./web", components=["a\0"]),), "NUL"),
        (
            (helm_release(chartRef=reference("OCIRepository")), source("OCIRepository", url=[PASSWORD])),
            "url must be text",
        ),
        (
            (
                kustomization("a", "./web", sourceRef=reference("ExternalArtifact")),
                source(
                    "ArtifactGenerator", artifacts=[{"name": "own"}], sources=[{"kind": ["a"], "name": "a"}]
                ),
            ),
            "kind must be text",
        ),
    ],
)
def test_a_malformed_deployer_is_asked_about(tmp_path, objects, cause):
    [question] = read(write(tmp_path, {**WEB, "apps/a.yaml": objects})).asked.values()
    assert cause in question
    assert PASSWORD not in question


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")]
)
def test_a_repository_that_was_written_on_windows_is_followed(tmp_path, encoding, newline):
    files = {
        "argocd/kustomization.yaml": {"resources": []},
        "argocd/root.yaml": application("root", "apps", "argocd"),
        "apps/a.yaml": (
            application("a", "charts/web", helm={"valueFiles": ["/big.yaml"]}),
            kustomization("b", "./web"),
        ),
        "big.yaml": {"replicas": 5},
    }
    write(tmp_path, WEB | files)
    for each in tmp_path.rglob("*.yaml"):
        each.write_text(each.read_text(), encoding, newline=newline)
    found = read(write(tmp_path, chart()))
    assert (found.replicas, found.asked) == ({"shop/a": 5, "/web": 1}, {})
    assert "2 of 2 Applications" in found.notes


def test_an_application_that_gives_nothing_is_named(tmp_path):
    both = (application("a", "web"), application("b", "web", directory={"include": "*.json"}))
    assert "No object came of Application b." in read(write(tmp_path, {**WEB, "apps/a.yaml": both})).notes


def test_a_release_that_two_kustomizations_bring_is_counted_once(tmp_path):
    both = tuple(kustomization(it, "./apps", commonMetadata={"labels": {"by": it}}) for it in "ab")
    write(tmp_path, {**chart(), "clusters/prod/a.yaml": both, "apps/web.yaml": helm_release()})
    assert "1 of 1 HelmRelease and 2 of 2 Kustomizations" in read(tmp_path).notes


def test_only_a_component_that_flux_does_not_add_is_called_unused(tmp_path):
    component = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "namePrefix": "a-"}
    web = kustomization("web", "./web", components=["../used", "../gone"], ignoreMissingComponents=True)
    files = {f"{it}/kustomization.yaml": component for it in ("used", "idle")}
    found = read(write(tmp_path, {**WEB, **files, "clusters/prod/a.yaml": web}))
    assert (found.replicas, found.asked) == ({"/a-web": 1}, {})
    assert f"the component {tmp_path / 'idle'}, which nothing uses" in found.notes


def test_two_found_kustomizations_may_differ_in_a_config_map_but_not_in_a_workload(tmp_path):
    files = {f"{it}/kustomization.yaml": {"resources": ["a.yaml"]} for it in "ab"}
    write(
        tmp_path,
        files | {f"{it}/a.yaml": (make("v1", "ConfigMap", "c", data={"a": it}), deployment()) for it in "ab"},
    )
    assert read(tmp_path).replicas == {"/web": 1}
    with pytest.raises(InputError, match="Deployment web is also at"):
        read(write(tmp_path, {"b/a.yaml": deployment(replicas=2)}))


def test_the_advice_for_a_remote_dependency_is_given_once(tmp_path):
    dependency = "dependencies: [{name: db, version: 1.0.0, repository: 'https://charts.example.invalid'}]"
    files = {**chart(), "apps/web.yaml": application("web", "charts/web")}
    files["charts/web/Chart.yaml"] += dependency
    assert read(write(tmp_path, files)).asked["argocd/web"].count("--allow-remote") == 1
