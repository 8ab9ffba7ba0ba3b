"""Where a repository's cluster starts, which files are its own, and what is refused."""

import pytest

from kube_rehearsal.inputs.reader import read_renderings
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from support.gitops import (
    DEFINITION,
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
from support.objects import live, placed

WEB = {"web/web.yaml": deployment()}
TWO_SIZES = {
    "base/kustomization.yaml": {"resources": ["web.yaml"]},
    "base/web.yaml": deployment(namespace="shop"),
    **{
        f"overlays/{name}/kustomization.yaml": {
            "resources": ["../../base"],
            "replicas": [{"name": "web", "count": size}],
        }
        for name, size in (("prod", 3), ("test", 2))
    },
}
LAYOUTS = {
    "Flux's folders": lambda name: {
        f"clusters/{name}/apps.yaml": kustomization("apps", f"./overlays/{name}"),
        f"clusters/{name}/nodes.yaml": {**DEFINITION, "name": name},
    },
    "Argo CD's folders": lambda name: {f"envs/{name}/web.yaml": application(name, f"overlays/{name}")},
    "one name twice": lambda name: {f"argocd/{name}.yaml": application("web", f"overlays/{name}")},
    "destinations": lambda name: {
        f"apps/{name}.yaml": application(name, f"overlays/{name}", cluster=name),
        "root.yaml": application("root", "apps", "argocd"),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_several_clusters_are_listed_and_one_is_named(tmp_path, layout):
    write(tmp_path, TWO_SIZES | LAYOUTS[layout]("prod") | LAYOUTS[layout]("test"))
    with pytest.raises(InputError, match=r"prod and test; name one.* --environment"):
        read(tmp_path)
    for name, size in (("prod", 3), ("test", 2)):
        found = read(tmp_path, environments=(name,))
        assert (found.replicas, found.asked) == ({"shop/web": size}, {})
        assert not found.inputs.definition or found.inputs.definition.name == name


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_only_cluster_needs_no_name_and_a_wrong_one_is_refused(tmp_path, layout):
    assert read(write(tmp_path, TWO_SIZES | LAYOUTS[layout]("prod"))).replicas == {"shop/web": 3}
    with pytest.raises(InputError, match=r"--environment live is not in the input.*prod"):
        read(tmp_path, environments=("live",))


def test_an_environment_also_picks_among_plain_overlays(tmp_path):
    assert read(write(tmp_path, TWO_SIZES), environments=("test",)).replicas == {"shop/web": 2}


@pytest.mark.parametrize("has_git", [True, False])
def test_a_clusters_folder_may_be_named_in_place_of_the_root(tmp_path, monkeypatch, has_git):
    flux = LAYOUTS["Flux's folders"]
    repository = write(tmp_path / "repo", TWO_SIZES | flux("prod") | flux("test"))
    git(repository, "init") if has_git else monkeypatch.chdir(tmp_path)
    assert read(repository / "clusters/test").replicas == {"shop/web": 2}


def test_only_what_is_deployed_or_beside_the_start_is_read_and_node_groups_are_read_anywhere(tmp_path):
    files = {
        "argocd/web.yaml": application("web", "web"),
        "argocd/server.yaml": deployment("server", namespace="argocd"),
        "examples/a.yaml": deployment("example"),
        "examples/broken.yaml": "kind: Deployment\napiVersion: [",
        "nodes/groups.yaml": DEFINITION,
    }
    found = read(write(tmp_path, WEB | files | chart()))
    assert set(found.replicas) == {"shop/web", "argocd/server"}
    assert found.inputs.definition.name == "prod"
    assert all(each in found.warnings["not-deployed"] for each in ("examples/a.yaml", "charts/web"))
    assert "/example" in read(tmp_path, tmp_path / "examples/a.yaml").replicas


def test_manifests_beside_releases_of_remote_charts_are_all_read(tmp_path):
    remote = application("db", repoURL="https://charts.example.invalid", chart="db", targetRevision="1.0.0")
    found = read(write(tmp_path, {**WEB, "argocd/db.yaml": remote}))
    assert (found.replicas, list(found.asked)) == ({"/web": 1}, ["argocd/db"])


def test_an_excluded_application_or_folder_is_not_rendered(tmp_path):
    files = {f"apps/{name}.yaml": application(name, name, name) for name in "abc"}
    files |= {f"{name}/web.yaml": deployment() for name in "abc"}
    write(tmp_path, {**files, "root.yaml": application("root", "apps", "argocd")})
    found = read(tmp_path, excluded=(tmp_path / "apps/a.yaml", tmp_path / "b"))
    assert (found.replicas, found.asked) == ({"c/web": 1}, {})


@pytest.mark.parametrize(
    ("remote", "is_own"),
    [("git@git.example.invalid:fork/platform.git", True), ("https://git.example.invalid/acme/other", False)],
)
def test_gits_remote_decides_whether_an_address_is_this_repository(tmp_path, remote, is_own):
    write(tmp_path, {**WEB, "apps/web.yaml": application("web", "web")})
    git(tmp_path, "init")
    git(tmp_path, "remote", "add", "origin", remote)
    found = read(tmp_path)
    assert ("shop/web" in found.replicas, not found.asked) == (is_own, is_own)
    assert read(tmp_path, local_sources={URL: tmp_path}).replicas == {"shop/web": 1}


def test_a_second_address_with_the_same_path_is_another_repository(tmp_path):
    other = application("other", "web", "other", repoURL="https://git.example.invalid/acme/other")
    found = read(write(tmp_path, {**WEB, "apps/all.yaml": (application("web", "web"), other)}))
    assert (found.replicas, list(found.asked)) == ({"shop/web": 1}, ["argocd/other"])


@pytest.mark.parametrize(
    ("revision", "is_asked"),
    [("main", False), ("HEAD", False), ("v2.0", False), ("v1.0", True), ("develop", False), ("other", True)],
)
def test_a_revision_that_is_not_checked_out_is_asked_about(tmp_path, revision, is_asked):
    write(tmp_path, {**WEB, "apps/web.yaml": application("web", "web", targetRevision=revision)})
    git(tmp_path, "init", "-b", "develop")
    for tag in ("v1.0", "v2.0"):
        git(tmp_path, "commit", "--allow-empty", "-m", tag)
        git(tmp_path, "tag", tag)
    found = read(tmp_path)
    assert found.replicas == {"shop/web": 1}
    assert (f"@{revision}=FOLDER" in found.asked.get("argocd/web", "")) == is_asked


def test_an_application_may_deploy_itself_but_a_cycle_is_refused(tmp_path):
    own = {
        "apps/root.yaml": application("root", "apps", "argocd"),
        "apps/web.yaml": application("web", "web"),
    }
    assert read(write(tmp_path / "own", WEB | own)).replicas == {"shop/web": 1}
    cycle = {"a/a.yaml": application("a", "b", "argocd"), "b/b.yaml": application("b", "a", "argocd")}
    with pytest.raises(
        InputError, match=r"\.yaml:1: there is a cycle: Application . deploys Application . deploys"
    ):
        read(write(tmp_path / "cycle", cycle))


@pytest.mark.parametrize(
    ("files", "link"),
    [
        ({"a.yaml": application("a", "../outside")}, None),
        ({"a.yaml": application("a", "web/../../gone")}, None),
        ({"a.yaml": kustomization("a", "./../outside")}, None),
        (
            {"a.yaml": application("a", "charts/web", helm={"valueFiles": ["../../../outside/web.yaml"]})},
            None,
        ),
        (
            {
                "a.yaml": application("a", "k"),
                "k/kustomization.yaml": {"resources": ["../../outside/web.yaml"]},
            },
            None,
        ),
        ({"a.yaml": application("a", "link")}, ("link", "outside")),
        ({"a.yaml": application("a", "web")}, ("web/b.yaml", "outside/web.yaml")),
        ({"a.yaml": application("a", "charts/web")}, ("charts/web/templates/b.yaml", "outside/web.yaml")),
    ],
)
def test_a_path_that_leaves_the_repository_is_refused(tmp_path, files, link):
    write(tmp_path, {"outside/web.yaml": deployment("outside")})
    repository = write(tmp_path / "repo", WEB | chart() | files)
    if link:
        (repository / link[0]).symlink_to(tmp_path / link[1])
    with pytest.raises(InputError, match=r"a\.yaml:1: \w+ a: the path \S+ leaves the repository"):
        read(repository)


def test_too_many_applications_are_refused_before_any_is_rendered(tmp_path):
    one = (
        (write(tmp_path, {"a": application("aNUMBER", "gone")}) / "a")
        .read_text()
        .replace("NUMBER", "{{ . }}")
    )
    files = {
        "apps/Chart.yaml": "apiVersion: v2\nname: apps\nversion: 1.0.0\n",
        "apps/templates/all.yaml": "{{ range until 2001 }}\n---\n" + one + "{{ end }}",
        "root.yaml": application("root", "apps", "argocd"),
    }
    with pytest.raises(InputError, match="more than 2000 Applications"):
        read(write(tmp_path / "repo", files))


def labelled(labels):
    made = deployment(namespace="shop")
    made["metadata"]["labels"] = labels
    return made


RELEASE = helm_release("pay")
K3S = make("helm.cattle.io/v1", "HelmChart", "pay", "shop", spec={})


@pytest.mark.parametrize("release", [RELEASE, K3S])
@pytest.mark.parametrize(
    ("others", "is_dumped", "is_asked"),
    [
        ([deployment()], False, True),
        ([labelled({"app.kubernetes.io/instance": "other"})], False, True),
        ([labelled({"app.kubernetes.io/instance": "pay"})], False, False),
        (
            [{**make("v1", "ConfigMap", "a"), "metadata": {"name": "a", "labels": {"release": "pay"}}}],
            False,
            True,
        ),
        (live(*placed("web", ["n1"])), False, True),
        (live(*placed("web", ["n1"])), True, False),
    ],
)
def test_a_release_whose_objects_are_not_in_the_input_is_asked_about(
    tmp_path, release, others, is_dumped, is_asked
):
    own = {**release, "metadata": {**release["metadata"], **({"uid": "1"} if is_dumped else {})}}
    write(tmp_path, {"release.yaml": own, "others.yaml": tuple(others)})
    assert list(read(tmp_path).asked) == ["shop/pay"] * is_asked


def test_an_app_of_apps_that_is_kept_elsewhere_is_asked_about_for_every_cluster(tmp_path):
    root = application(
        "root", "apps", "argocd", cluster="hub", repoURL="https://git.example.invalid/acme/other"
    )
    write(tmp_path, {**WEB, "argocd/all.yaml": (application("web", "web", cluster="prod"), root)})
    found = read(tmp_path, environments=("prod",))
    assert (found.replicas, list(found.asked)) == ({"shop/web": 1}, ["argocd/root"])


def test_an_application_with_an_excluded_source_is_not_whole_and_so_prunes_nothing(tmp_path):
    sources = [{"repoURL": URL, "path": each} for each in ("web", "db")]
    write(tmp_path, {**WEB, "db/db.yaml": deployment("db"), "apps/a.yaml": application("a", sources=sources)})
    assert [each.is_partial for each in read_renderings([tmp_path])] == [False, False]
    excluded = Supplied(excluded=(tmp_path / "db",))
    assert [each.is_partial for each in read_renderings([tmp_path], excluded)] == [True]
