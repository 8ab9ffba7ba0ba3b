"""What Flux's Kustomizations and HelmReleases render, with the real helm and kustomize."""

import base64

import pytest

from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.disclosure import decide_disclosure
from kube_rehearsal.inputs.gitops.substitution import substitute
from kube_rehearsal.inputs.values.supplied import Supplied
from support.gitops import URL, chart, deployment, helm_release, kustomization, make, read, write

ENCRYPTED = "ENC[AES256_GCM,data:abc=,iv:x,tag:y,type:str]"
SCALE = '[{"op": "replace", "path": "/spec/replicas", "value": 6}]'
PATCH = {"patch": SCALE, "target": {"kind": "Deployment"}}
FROM_SETTINGS = {"substituteFrom": [{"kind": "ConfigMap", "name": "settings"}]}


def cluster(folder, objects, files=None, **spec):
    """Write a repository whose cluster applies the folder apps/, which holds these objects."""
    start = {"clusters/prod/apps.yaml": kustomization("apps", "./apps", **spec)}
    return write(folder, {**chart(), **start, "apps/all.yaml": tuple(objects), **(files or {})})


def config_map(name, namespace="shop", **data):
    return make("v1", "ConfigMap", name, namespace, data=data)


def test_a_kustomization_patches_a_folder_that_has_no_kustomization_file(tmp_path):
    files = {"apps/db/kustomization.yaml": {"resources": ["a.yaml"]}, "apps/db/a.yaml": deployment("db")}
    files |= {
        "apps/db/off.yaml": deployment("off"),
        "apps/old.yaml": deployment("old"),
        ".sourceignore": "old.*",
    }
    found = read(cluster(tmp_path, [deployment()], files, targetNamespace="shop", patches=[PATCH]))
    assert (found.replicas, found.asked) == ({"shop/web": 6, "shop/db": 6}, {})


def test_a_bootstrapped_cluster_follows_itself_and_its_patches_reach_the_kustomizations_below(tmp_path):
    source = make(
        "source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", "flux-system", spec={"url": URL}
    )
    patch = {
        "patch": '[{"op": "add", "path": "/spec/targetNamespace", "value": "eu"}]',
        "target": {"name": "apps"},
    }
    files = {
        "clusters/prod/flux-system/kustomization.yaml": {"resources": ["gotk-sync.yaml"]},
        "clusters/prod/flux-system/gotk-sync.yaml": (
            source,
            kustomization("flux-system", "./clusters/prod", patches=[patch]),
        ),
    }
    found = read(cluster(tmp_path, [deployment()], files))
    assert (found.replicas, found.asked) == ({"eu/web": 1}, {})


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("${size}", 3),
        ("v${size}", "v3"),
        ("${unset}", None),
        ("${unset:=4}", 4),
        ("${unset:-${size}}", 3),
        ("$size and $${size}", "$size and ${size}"),
        ("${zone:0:2}-${zone/eu/us}-${zone^^}", "eu-us-1-EU-1"),
        ("one\n${zone}: two\n", "one\neu-1: two\n"),
    ],
)
def test_variables_are_substituted_into_the_yaml(written, expected):
    document = Document({"field": written, "other": "1e3"}, "a.yaml", None)
    filled, unknown = substitute(document, lambda name: {"size": "3", "zone": "eu-1"}.get(name, ""))
    assert (filled.value, unknown) == ({"field": expected, "other": "1e3"}, set())


def test_variables_come_from_a_config_map_that_a_later_kustomization_brings(tmp_path):
    files = {
        "clusters/prod/settings.yaml": kustomization("settings", "./settings"),
        "settings/a.yaml": config_map("settings", "flux-system", a="2", b="2"),
    }
    objects = [deployment("a", "${a}", "shop"), deployment("b", "${b}", "shop")]
    found = read(cluster(tmp_path, objects, files, postBuild={**FROM_SETTINGS, "substitute": {"b": "5"}}))
    assert (found.replicas, found.asked) == ({"shop/a": 2, "shop/b": 5}, {})


@pytest.mark.parametrize(("replicas", "rehearsed"), [("${size}", {}), ("${size:=2}", {"shop/web": 2})])
def test_a_variable_that_the_input_lacks_is_asked_for(tmp_path, replicas, rehearsed):
    repository = cluster(tmp_path, [deployment("web", replicas, "shop")], postBuild=FROM_SETTINGS)
    found = read(repository)
    assert found.replicas == rehearsed
    assert "--var size=VALUE" in found.asked["flux-system/apps"]
    answered = read(repository, variables={"size": "3"})
    assert (answered.replicas, answered.asked) == ({"shop/web": 3}, {})


def test_a_missing_config_map_that_may_override_a_variable_is_asked_for(tmp_path):
    references = [*FROM_SETTINGS["substituteFrom"], {"kind": "ConfigMap", "name": "own", "optional": True}]
    objects = [deployment("web", "${size}", "shop"), config_map("settings", "flux-system", size="2")]
    found = read(cluster(tmp_path, objects, postBuild={"substituteFrom": references}))
    assert found.replicas == {"shop/web": 2}
    assert "ConfigMap own" in found.asked["flux-system/apps"]
    objects.append(config_map("own", "flux-system"))
    assert read(cluster(tmp_path, objects, postBuild={"substituteFrom": references})).asked == {}


def test_a_missing_variable_with_no_bearing_is_not_asked_for(tmp_path):
    containers = [{"name": "c", "image": "web", "env": [{"name": "A", "value": "${domain}"}]}]
    ingress = make("networking.k8s.io/v1", "Ingress", "web", "shop", spec={"rules": [{"host": "${domain}"}]})
    objects = [deployment(namespace="shop", containers=containers), ingress]
    found = read(cluster(tmp_path, objects, postBuild=FROM_SETTINGS))
    assert (found.replicas, found.asked) == ({"shop/web": 1}, {})


def test_a_variable_is_disclosed_only_if_it_shapes_the_rehearsal(tmp_path):
    release = helm_release(values={"replicas": "${size}", "host": "${password}"})
    supplied = Supplied(variables={"size": "3", "password": "hunter2"})
    disclosure = decide_disclosure([[cluster(tmp_path, [release], postBuild=FROM_SETTINGS)]], supplied)
    assert {each.name for each in disclosure.public} == {"size"}


VALUES = [
    config_map("three", **{"values.yaml": "replicas: 3", "size": "4"}),
    make("v1", "Secret", "five", "shop", data={"mine": base64.b64encode(b"replicas: 5").decode()}),
    make("v1", "Secret", "locked", "shop", stringData={"values.yaml": ENCRYPTED}, sops={"version": "3.8.1"}),
]
THREE, FIVE = {"kind": "ConfigMap", "name": "three"}, {"kind": "Secret", "name": "five", "valuesKey": "mine"}
LOCKED = {"kind": "Secret", "name": "locked"}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"values": {"replicas": 2}}, {"shop/web": 2}),
        ({"valuesFrom": [THREE, FIVE]}, {"shop/web": 5}),
        ({"valuesFrom": [FIVE], "values": {"replicas": 2}}, {"shop/web": 2}),
        ({"valuesFrom": [{**THREE, "valuesKey": "size", "targetPath": "replicas"}]}, {"shop/web": 4}),
        (
            {
                "valuesFrom": [{**THREE, "valuesKey": "size", "targetPath": "replicas"}],
                "values": {"replicas": 2},
            },
            {"shop/web": 2},
        ),
        ({"valuesFrom": [{**THREE, "valuesKey": "gone", "optional": True}]}, {"shop/web": 1}),
        ({"postRenderers": [{"kustomize": {"patches": [PATCH]}}]}, {"shop/web": 6}),
        ({"targetNamespace": "eu"}, {"eu/eu-web": 1}),
        ({"targetNamespace": "eu", "releaseName": "own"}, {"eu/own": 1}),
    ],
)
def test_a_helm_release_is_rendered_with_its_own_values(tmp_path, spec, expected):
    found = read(cluster(tmp_path, [helm_release(**spec), *VALUES]))
    assert (found.replicas, found.asked, found.warnings) == (expected, {}, {})


def test_the_values_files_of_a_chart_replace_its_defaults(tmp_path):
    release = helm_release()
    release["spec"]["chart"]["spec"]["valuesFiles"] = ["./prod.yaml"]
    found = read(cluster(tmp_path, [release], {"prod.yaml": {"replicas": 8}}))
    assert found.replicas == {"shop/web": 8}
    assert not found.bodies["shop/web"]["spec"]["template"]["spec"]["nodeSelector"]["pool"]


@pytest.mark.parametrize(
    ("spec", "rehearsed", "cause"),
    [
        ({"valuesFrom": [LOCKED]}, {}, "Secret locked, which is encrypted"),
        ({"valuesFrom": [{**THREE, "name": "gone"}]}, {}, "ConfigMap gone"),
        (
            {"valuesFrom": [{**THREE, "name": "gone", "optional": True}]},
            {"shop/web": 1},
            "without the ConfigMap gone",
        ),
        ({"valuesFrom": [{**LOCKED, "targetPath": "host"}]}, {"shop/web": 1}, "encrypted"),
        ({"valuesFrom": [{**LOCKED, "targetPath": "pool"}]}, {}, "encrypted"),
        ({"values": {"host": "${domain}"}}, {"shop/web": 1}, "--var domain=VALUE"),
        ({"values": {"pool": "${pool}"}}, {}, "--var pool=VALUE"),
    ],
)
def test_an_unknown_value_is_asked_for_and_never_made_up(tmp_path, spec, rehearsed, cause):
    found = read(cluster(tmp_path, [helm_release(**spec), *VALUES], postBuild=FROM_SETTINGS))
    assert (found.replicas, list(found.asked)) == (rehearsed, ["shop/web"])
    assert cause in found.asked["shop/web"]


def test_a_readable_copy_of_an_encrypted_secret_answers_the_question(tmp_path):
    repository = cluster(tmp_path / "repo", [helm_release(valuesFrom=[LOCKED]), *VALUES])
    copy = make("v1", "Secret", "locked", "shop", stringData={"values.yaml": "replicas: 7"})
    found = read(repository, write(tmp_path, {"copy.yaml": copy}) / "copy.yaml")
    assert (found.replicas, found.asked) == ({"shop/web": 7}, {})


def test_a_chart_learns_of_the_definitions_that_other_releases_bring(tmp_path):
    spec = {"group": "acme.example", "names": {"kind": "Queue"}, "versions": [{"name": "v1"}]}
    check = '{{ if not (.Capabilities.APIVersions.Has "acme.example/v1") }}{{ fail "no" }}{{ end }}'
    files = {
        "charts/web/templates/check.yaml": check,
        "crds/a.yaml": make(
            "apiextensions.k8s.io/v1", "CustomResourceDefinition", "q.acme.example", spec=spec
        ),
    }
    found = read(cluster(tmp_path, [helm_release(), kustomization("crds", "./crds")], files))
    assert (found.replicas, found.asked) == ({"shop/web": 1}, {})


def test_a_remote_resource_is_asked_about_and_hides_no_release_beside_it(tmp_path):
    files = {"apps/kustomization.yaml": {"resources": ["https://example.invalid/all.yaml", "all.yaml"]}}
    found = read(cluster(tmp_path, [helm_release()], files))
    assert found.replicas == {"shop/web": 1}
    assert "--allow-remote" in found.asked["flux-system/apps"]


def test_a_kustomization_that_fails_names_the_releases_in_it(tmp_path):
    files = {"apps/kustomization.yaml": {"resources": ["all.yaml", "gone.yaml"]}}
    question = read(cluster(tmp_path, [helm_release()], files)).asked["flux-system/apps"]
    assert "gone.yaml" in question
    assert "HelmRelease web" in question


def test_a_release_that_is_switched_off_is_named_and_not_rendered(tmp_path):
    files = {
        "apps/kustomization.yaml": {"resources": ["all.yaml"]},
        "apps/off.yaml": helm_release("off"),
        "old/apps.yaml": kustomization("old", "./old/web"),
        "old/web/web.yaml": deployment("old"),
    }
    found = read(cluster(tmp_path, [helm_release()], files))
    assert (found.replicas, found.asked) == ({"shop/web": 1}, {})
    assert "apps/off.yaml" in found.notes
    assert "old/apps.yaml" in found.notes
