"""What Argo CD or Flux deploys is rehearsed with its own values, or else an open question names it."""

import pytest

from kube_rehearsal.model.errors import InputError
from support.gitops import (
    URL,
    application,
    chart,
    deployment,
    git,
    helm_release,
    kustomization,
    make,
    read,
    write,
)

WEB = {"web/web.yaml": deployment()}
REMOTE = {"repoURL": "https://charts.example.invalid", "chart": "web", "targetRevision": "1.0.0"}
SCALE = {
    "patch": '[{"op": "replace", "path": "/spec/replicas", "value": 6}]',
    "target": {"kind": "Deployment"},
}
ENCRYPTED = "ENC[AES256_GCM,data:abc=,iv:x,tag:y,type:str]"


def labelled(made, release="web"):
    return {**made, "metadata": {**made["metadata"], "labels": {"app.kubernetes.io/instance": release}}}


def own_source(**spec):
    spec = {"url": URL, **spec}
    return make("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", "flux-system", spec=spec)


def commit(folder, *branches):
    git(folder, "commit", "--allow-empty", "-m", "next")
    for each in branches:
        git(folder, "branch", each)


def test_a_chart_with_its_default_values_does_not_answer_for_a_release_of_it(tmp_path):
    files = {**chart(), "apps/web.yaml": application("web", **REMOTE)}
    files["charts/web/templates/web.yaml"] = files["charts/web/templates/web.yaml"].replace(
        "metadata:\n", "metadata:\n  labels: {app.kubernetes.io/instance: web}\n", 1
    )
    write(tmp_path, files)
    assert list(read(tmp_path).asked) == ["argocd/web"]
    answered = read(tmp_path, helm_set=("replicas=3",))
    assert (answered.replicas, answered.asked) == ({"/web": 3}, {})
    assert "have the label of Application web" in answered.notes


def test_a_cron_job_with_the_label_of_a_release_does_not_answer_for_it(tmp_path):
    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "backup"}]}}
    spec = {"schedule": "@daily", "jobTemplate": {"spec": {"template": pod}}}
    backup = labelled(make("batch/v1", "CronJob", "backup", "shop", spec=spec))
    write(tmp_path, {"all.yaml": (application("web", **REMOTE), backup)})
    assert list(read(tmp_path).asked) == ["argocd/web"]


@pytest.mark.parametrize(("namespace", "asked"), [(None, ["argocd/a", "argocd/b"]), ("a", ["argocd/b"])])
def test_one_rendering_answers_for_one_release(tmp_path, namespace, asked):
    both = tuple(application(it, namespace=it, helm={"releaseName": "web"}, **REMOTE) for it in "ab")
    write(tmp_path, {"apps.yaml": both, "rendered.yaml": labelled(deployment(namespace=namespace))})
    assert list(read(tmp_path).asked) == asked


@pytest.mark.parametrize(("replicas", "asked"), [(1, []), (3, ["argocd/web"])])
def test_a_stale_copy_does_not_silently_replace_what_is_deployed(tmp_path, replicas, asked):
    copy = labelled(deployment(replicas=replicas, namespace="shop"))
    write(tmp_path, {**WEB, "apps/web.yaml": application("web", "web"), "apps/copy.yaml": copy})
    assert list(read(tmp_path).asked) == asked


@pytest.mark.parametrize(("instances", "asked"), [(3, []), (1, ["argocd/b"])])
def test_two_applications_must_agree_on_a_database_too(tmp_path, instances, asked):
    files = {
        f"{name}/db.yaml": make("postgresql.cnpg.io/v1", "Cluster", "db", spec={"instances": size})
        for name, size in (("a", 3), ("b", instances))
    }
    write(tmp_path, {**files, "apps/all.yaml": (application("a", "a"), application("b", "b"))})
    assert list(read(tmp_path).asked) == asked


def test_a_start_that_deploys_itself_is_read_only_as_flux_renders_it(tmp_path):
    itself = kustomization("flux-system", "./clusters/prod", patches=[SCALE])
    files = {
        "clusters/prod/kustomization.yaml": {"resources": ["sync.yaml", "web.yaml"]},
        "clusters/prod/sync.yaml": (own_source(), itself),
        "clusters/prod/web.yaml": deployment(namespace="shop"),
    }
    found = read(write(tmp_path, files))
    assert (found.replicas, found.asked) == ({"shop/web": 6}, {})


def test_a_root_application_may_get_its_namespace_from_itself(tmp_path):
    root = application("root", "apps", "argocd")
    del root["metadata"]["namespace"]
    found = read(write(tmp_path, {"apps/root.yaml": (root, deployment())}))
    assert (found.replicas, found.asked) == ({"argocd/web": 1}, {})


def test_a_root_application_becomes_what_it_renders_of_itself(tmp_path):
    def root(size):
        return application("root", "charts/web", helm={"valuesObject": {"replicas": size}})

    repository = write(tmp_path / "repo", {**chart(), "charts/web/templates/root.yaml": root(4)})
    assert read(repository).replicas == {"shop/root": 4}
    write(repository, {"root.yaml": root(2)})
    found = read(repository / "root.yaml", local_sources={URL: repository})
    assert (found.replicas, found.asked) == ({"shop/root": 4}, {})


@pytest.mark.parametrize("manages_argo_cd", [False, True])
def test_a_root_application_beside_a_kustomization_that_does_not_list_it_is_followed(
    tmp_path, manages_argo_cd
):
    files = {
        "argocd/kustomization.yaml": "resources:\n- server.yaml\n# - old.yaml\n",
        "argocd/server.yaml": deployment("server", namespace="argocd"),
        "argocd/old.yaml": application("old", "web", "old"),
        "argocd/root.yaml": application("root", "apps", "argocd", directory={"recurse": True}),
        "apps/plain/dns.yaml": deployment("dns"),
        "apps/web.yaml": application("web", "web", "shop"),
        "other/db.yaml": application("db", "web", "db"),
        **({"apps/argocd.yaml": application("argocd", "argocd", "argocd")} if manages_argo_cd else {}),
    }
    found = read(write(tmp_path, WEB | files))
    assert {"shop/web", "db/web", "argocd/dns"} == set(found.replicas) - {"argocd/server"}


def test_an_application_that_a_list_of_applications_leaves_out_is_warned_of(tmp_path):
    files = {
        "apps/kustomization.yaml": {"resources": ["web.yaml"]},
        "apps/web.yaml": application("web", "web"),
        "apps/off.yaml": application("off", "off"),
        "off/off.yaml": deployment("off"),
    }
    found = read(write(tmp_path, WEB | files))
    assert (found.replicas, found.asked) == ({"shop/web": 1}, {})
    assert "off/off.yaml" in found.warnings["not-deployed"]


def test_a_hub_that_goes_by_a_name_leads_to_the_clusters_below_it(tmp_path):
    files = {
        "root.yaml": application("root", "apps", "default", cluster="hub"),
        "apps/web.yaml": application("web", "web", cluster="prod"),
    }
    assert read(write(tmp_path, WEB | files)).replicas == {"shop/web": 1}
    write(tmp_path, {"more.yaml": tuple(application(it, "web", it, cluster=it) for it in ("prod", "test"))})
    found = read(tmp_path, environments=("prod",))
    assert (set(found.replicas), found.asked) == ({"shop/web", "prod/web"}, {})


def test_a_helm_release_that_brings_applications_leads_to_their_cluster(tmp_path):
    files = {
        "charts/web/Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n",
        "charts/web/templates/a.yaml": application("web", "web", cluster="prod"),
        "clusters/hub/all.yaml": (own_source(), kustomization("apps", "./apps")),
        "apps/release.yaml": helm_release("applications"),
    }
    assert read(write(tmp_path, WEB | files)).replicas == {"shop/web": 1}


def test_one_cluster_may_have_two_names(tmp_path):
    write(
        tmp_path,
        {**WEB, "a/all.yaml": (application("a", "web", "a"), application("b", "web", "b", cluster="prod"))},
    )
    one = read(tmp_path, environments=("prod",))
    assert set(one.replicas) == {"b/web"}
    assert "deployed to in-cluster by Application a" in one.notes
    assert set(read(tmp_path, environments=("prod", "in-cluster")).replicas) == {"a/web", "b/web"}


@pytest.mark.parametrize(
    ("wanted", "error"), [("porod", "is not in the input"), ("dev", "only deploys to prod")]
)
def test_the_only_destination_is_not_rehearsed_under_another_name(tmp_path, wanted, error):
    write(tmp_path, {**WEB, "apps/web.yaml": application("web", "web", cluster="prod")})
    with pytest.raises(InputError, match=error):
        read(tmp_path, environments=(wanted,))
    assert read(tmp_path, environments=("production",)).replicas == {"shop/web": 1}


def test_the_chosen_environment_is_read_although_only_another_has_deployers(tmp_path):
    files = {
        "clusters/dev/apps.yaml": kustomization("apps", "./web"),
        "clusters/prod/a.yaml": deployment("a"),
    }
    assert read(write(tmp_path, WEB | files), environments=("prod",)).replicas == {"/a": 1}


def test_a_folder_that_is_no_alternative_to_the_chosen_environment_is_asked_about(tmp_path):
    places = {"prod": "a", "eu": "a", "aws": "b", "dev": "c"}
    files = {f"{top}/overlays/{name}/a.yaml": application(name, "web", name) for name, top in places.items()}
    write(tmp_path, WEB | files)
    assert list(read(tmp_path, environments=("prod",)).asked) == ["aws"]
    both = read(tmp_path, environments=("prod", "aws"))
    assert (set(both.replicas), both.asked) == ({"prod/web", "aws/web"}, {})


@pytest.mark.parametrize(("named", "is_asked"), [("a", False), ("b", True)])
def test_a_named_file_that_only_another_environment_deploys_is_asked_about(tmp_path, named, is_asked):
    files = {f"{it}/web.yaml": deployment(it) for it in "ab"}
    files |= {"envs/prod/a.yaml": application("a", "a"), "envs/dev/b.yaml": application("b", "b")}
    found = read(write(tmp_path, files), tmp_path / named / "web.yaml", environments=("prod",))
    assert (found.replicas, bool(found.asked)) == ({"shop/a": 1}, is_asked)


@pytest.mark.parametrize("deployer", [application, kustomization])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (make("apps/v1", "Deployment", "coredns", spec={"replicas": 1}), "only a part of an object"),
        ("apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: {{ name }}\n", "a template"),
        ("\0GITCRYPT\0abcdefgh", "encrypted"),
        ({"replicas": 3}, None),
    ],
)
def test_a_file_that_is_applied_and_cannot_be_read_is_asked_about(tmp_path, deployer, content, cause):
    found = read(write(tmp_path, {**WEB, "web/more.yaml": content, "apps/web.yaml": deployer("web", "web")}))
    assert len(found.replicas) == 1
    assert [cause in each for each in found.asked.values()] == ([True] if cause else [])


def test_a_decrypted_copy_answers_for_an_encrypted_workload(tmp_path):
    locked = {**deployment(namespace="shop", nodeSelector={"pool": ENCRYPTED}), "sops": {"version": "3.8.1"}}
    files = {"web/kustomization.yaml": {"resources": ["web.yaml"]}, "web/web.yaml": locked}
    repository = write(tmp_path / "repo", {**files, "apps/web.yaml": kustomization("web", "./web")})
    assert "is encrypted" in read(repository).asked["flux-system/web"]
    found = read(repository, write(tmp_path / "copy", {"web.yaml": deployment(namespace="shop")}))
    assert (found.replicas, found.asked) == ({"shop/web": 1}, {})


@pytest.mark.parametrize("way", ["submodule", "include"])
def test_files_of_another_repository_that_are_not_checked_out_are_asked_about(tmp_path, way):
    files = {
        "submodule": {".gitmodules": '[submodule "db"]\n\tpath = web/db\n'},
        "include": {
            "apps/git.yaml": own_source(include=[{"repository": {"name": "db"}, "toPath": "web/db"}])
        },
    }
    write(tmp_path, {**WEB, **files[way], "apps/web.yaml": kustomization("web", "./web")})
    assert way in read(tmp_path).asked["flux-system/web"]
    found = read(write(tmp_path, {"web/db/db.yaml": deployment("db")}))
    assert (set(found.replicas), found.asked) == ({"/web", "/db"}, {})


@pytest.mark.parametrize(
    ("source", "expected"), [({}, "shop/own"), ({"helm": {"releaseName": "a"}}, "shop/a")]
)
def test_argo_cd_takes_the_kustomization_of_a_folder_that_is_a_chart_too(tmp_path, source, expected):
    files = {"web/kustomization.yaml": {"resources": ["a.yaml"]}, "web/a.yaml": deployment("own")}
    write(tmp_path, {**chart("web"), **files, "apps/web.yaml": application("web", "web", **source)})
    assert set(read(tmp_path).replicas) == {expected}


def test_optional_variables_count_even_if_what_brings_them_had_to_wait_longer(tmp_path):
    def substituting(name, holder):
        references = [{"kind": "ConfigMap", "name": holder, "optional": True}]
        return kustomization(
            name, f"./{name}", postBuild={"substitute": {"a": "b"}, "substituteFrom": references}
        )

    files = {
        "clusters/prod/all.yaml": (substituting("web", "settings"), substituting("settings", "gone")),
        "settings/a.yaml": make("v1", "ConfigMap", "settings", "flux-system", data={"size": "1"}),
        "web/web.yaml": deployment(replicas="${size:=3}"),
    }
    found = read(write(tmp_path, files))
    assert (found.replicas, found.asked) == ({"/web": 1}, {})


@pytest.mark.parametrize(
    ("ref", "is_asked"),
    [
        ({"tag": "v1.0"}, True),
        ({"branch": "live"}, True),
        ({"branch": "main"}, False),
        ({"branch": "x"}, False),
    ],
)
def test_fluxs_own_source_may_lag_behind_the_checkout(tmp_path, ref, is_asked):
    write(tmp_path, {**WEB, "clusters/prod/all.yaml": (own_source(ref=ref), kustomization("web", "./web"))})
    git(tmp_path, "init", "-b", "main")
    commit(tmp_path, "live")
    git(tmp_path, "tag", "v1.0")
    commit(tmp_path)
    assert bool(read(tmp_path).asked) == is_asked


@pytest.mark.parametrize("first", ["live", "elsewhere"])
def test_only_the_application_on_another_branch_is_asked_about(tmp_path, first):
    both = tuple(application(it, "web", it, targetRevision=it) for it in (first, "main"))
    git(write(tmp_path, {**WEB, "apps/all.yaml": both}), "init", "-b", "main")
    commit(tmp_path, "live")
    commit(tmp_path)
    assert list(read(tmp_path).asked) == [f"argocd/{first}"]


def test_another_owners_repository_of_the_same_name_is_not_this_one(tmp_path):
    other = application("other", "web", "other", repoURL=URL.replace("acme", "vendor"))
    git(write(tmp_path, {**WEB, "apps/all.yaml": (other, application("web", "web"))}), "init")
    git(tmp_path, "remote", "add", "origin", "git@alias:acme/platform.git")
    found = read(tmp_path)
    assert (found.replicas, list(found.asked)) == ({"shop/web": 1}, ["argocd/other"])
