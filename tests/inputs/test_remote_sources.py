"""Charts and git repositories from elsewhere, fetched by the real helm and git from servers on loopback."""

import json
import subprocess
import sys

import pytest

from kube_rehearsal.binaries import cache
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.sources.rendering import downloads, remote
from kube_rehearsal.inputs.sources.rendering.charts import read_chart_file
from kube_rehearsal.inputs.sources.rendering.source_types import NotRenderedError, RenderSettings
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.result import OpenQuestion
from support import registries
from support.sources import (
    MANIFEST_TYPE,
    chart,
    commit,
    digest,
    git,
    oci_artifact,
    packaged,
    serving,
    use_an_empty_cache,
    write,
)

WHERE = Source("apps.yaml", 3)
OFFLINE, ONLINE = RenderSettings(), RenderSettings(allow_remote=True)
ACCOUNT = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: %s}\n"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    use_an_empty_cache(tmp_path / "cache", monkeypatch)


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / "served") as running:
        running.publish("1.0.0", "1.1.0", "2.0.0")
        yield running


def next_night(server):
    """Forgets what a new process would not know."""
    remote._outcomes.clear()
    server.asked.clear()


def resource(version, kind, **spec):
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": "shop", "namespace": "ops"},
        "spec": spec,
    }


def application(**source):
    destination = {"server": "https://kubernetes.default.svc", "namespace": "shop"}
    return [resource("argoproj.io/v1alpha1", "Application", source=source, destination=destination)]


def argo(address, version):
    return application(repoURL=address, chart="shop", targetRevision=version, helm={"values": "size: big"})


def flux(version, **repository):
    stated = {"chart": "shop", "version": version, "sourceRef": {"kind": "HelmRepository", "name": "shop"}}
    return [
        resource("source.toolkit.fluxcd.io/v1", "HelmRepository", **repository),
        resource("helm.toolkit.fluxcd.io/v2", "HelmRelease", chart={"spec": stated}, values={"size": "big"}),
    ]


def flux_reference(address, version):
    reference = {"kind": "OCIRepository", "name": "shop"}
    return [
        resource(
            "source.toolkit.fluxcd.io/v1", "OCIRepository", url=f"{address}/shop", ref={"semver": version}
        ),
        resource("helm.toolkit.fluxcd.io/v2", "HelmRelease", chartRef=reference, values={"size": "big"}),
    ]


DEPLOYERS = {
    "Application": lambda server, version: argo(server.charts, version),
    "Application of a registry": lambda server, version: argo(f"{server.host}/team", version),
    "HelmRepository": lambda server, version: flux(version, url=server.charts),
    "HelmRepository of type oci": lambda server, version: flux(version, url=server.registry, type="oci"),
    "OCIRepository": lambda server, version: flux_reference(server.registry, version),
}


def read(folder, objects, **supplied):
    """Returns the names of the rendered accounts, and the open questions as text."""
    write(folder, {"repo/apps.yaml": "\n---\n".join(map(json.dumps, objects))})
    inputs = read_inputs([folder / "repo"], Supplied(**supplied))
    names = [each.body["metadata"]["name"] for each in inputs.manifests if each.kind == "ServiceAccount"]
    return names, " ".join(repr(each) for each in inputs.notes if isinstance(each, OpenQuestion))


def version_at(address, version, settings):
    return read_chart_file(remote.chart_at(address, "shop", version, settings, WHERE)).value["version"]


@pytest.mark.parametrize("deployer", DEPLOYERS.values(), ids=DEPLOYERS)
def test_a_chart_is_fetched_only_with_the_flag_and_then_serves_offline(tmp_path, server, deployer):
    objects = deployer(server, "1.0.0")
    names, questions = read(tmp_path, objects)
    assert (names, server.asked) == ([], [])
    assert "--allow-remote" in questions
    assert "--source" in questions
    assert read(tmp_path, objects, allow_remote=True) == (["shop-1.0.0-big"], "")
    assert server.asked
    next_night(server)
    for allow_remote in (False, True):
        assert read(tmp_path, objects, allow_remote=allow_remote) == (["shop-1.0.0-big"], "")
    assert read(tmp_path, deployer(server, "1.1.0"))[0] == []
    assert server.asked == []


@pytest.mark.parametrize("deployer", ["Application", "OCIRepository"])
def test_a_range_is_resolved_once_in_each_run_and_never_from_the_cache(tmp_path, server, deployer):
    objects = DEPLOYERS[deployer](server, "1.x")
    assert read(tmp_path, objects, allow_remote=True)[0] == ["shop-1.1.0-big"]
    server.publish("1.2.0")
    server.asked.clear()
    assert read(tmp_path, objects, allow_remote=True)[0] == ["shop-1.1.0-big"]
    assert "only an exact version is taken from the cache" in read(tmp_path, objects)[1]
    assert read(tmp_path, DEPLOYERS[deployer](server, "1.1.0"))[0] == ["shop-1.1.0-big"]
    assert server.asked == []
    next_night(server)
    assert read(tmp_path, objects, allow_remote=True)[0] == ["shop-1.2.0-big"]


def test_the_cache_keeps_addresses_apart(server):
    assert version_at(server.charts, "v1.0.0", ONLINE) == version_at(f"{server.charts}/", "1.0.0", OFFLINE)
    with pytest.raises(NotRenderedError, match="is at"):
        version_at(f"{server.charts}/other", "1.0.0", OFFLINE)


def test_a_damaged_entry_is_not_used(server):
    version_at(server.charts, "1.0.0", ONLINE)
    [entry] = cache.cached_sources()
    (entry / "chart.tgz").write_bytes(packaged("6.6.6"))
    assert version_at(server.charts, "1.0.0", ONLINE) == "1.0.0"


def test_parallel_runs_pull_a_chart_once_and_clean_removes_it(server):
    program = (
        "from kube_rehearsal.inputs.sources.rendering.remote import *;"
        f"chart_at({server.charts!r}, 'shop', '1.0.0', RenderSettings(True), Source('a'))"
    )
    runs = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(3)]
    assert [each.wait() for each in runs] == [0, 0, 0]
    assert server.asked.count("/charts/shop-1.0.0.tgz") == 1
    clean = [sys.executable, "-m", "kube_rehearsal", "clean", "--sources"]
    assert subprocess.check_output([*clean, "--dry-run"], text=True).startswith(
        "Would remove 1 cached source"
    )
    assert subprocess.check_output(clean, text=True).startswith("Removed 1 cached source")
    assert cache.cached_sources() == []


def test_a_real_registry_with_a_docker_login(tmp_path, monkeypatch):
    manifest, blobs = oci_artifact("1.0.0")
    with registries.real_registry(tmp_path) as registry:
        for blob in blobs:
            upload = registry.call("POST", "team/shop/blobs/uploads/").headers["Location"]
            registry.call("PUT", upload, params={"digest": digest(blob)}, data=blob)
        registry.call(
            "PUT", "team/shop/manifests/1.0.0", data=manifest, headers={"Content-Type": MANIFEST_TYPE}
        )
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        with pytest.raises(NotRenderedError, match="could not be fetched"):
            version_at(f"oci://{registry.address}/team", "1.0.0", ONLINE)
        registries.log_in(tmp_path, registry.address)
        assert version_at(f"oci://{registry.address}/team", "^1", ONLINE) == "1.0.0"


ARCHIVES = {f"shop-{it}.tgz": packaged(it) for it in ("1.0.0", "1.9.0", "1.10.0", "2.0.0", "2.1.0-rc.1")}


@pytest.mark.parametrize(
    ("key", "folder", "files", "wanted", "found"),
    [
        ("", "shop", chart("1.0.0"), "1.0.0", "1.0.0"),
        ("/", "", chart("1.0.0") | chart("3.0.0", "shop-db"), "", "1.0.0"),
        ("/shop", "renamed", chart("1.0.0", "renamed"), "v1.0.0", "1.0.0"),
        ("@1.0.0", "", chart("1.0.0"), "1.0.0", "1.0.0"),
        ("/shop@1.9.0", "", ARCHIVES, "1.9.0", "1.9.0"),
        ("", "", ARCHIVES, ">=1.0.0 <2.0.0", "1.10.0"),
        ("", "", ARCHIVES, "", "2.0.0"),
    ],
)
def test_a_mapped_folder_stands_in_for_the_server(tmp_path, server, key, folder, files, wanted, found):
    address = f"http://{server.host}"
    sources = {address + key: write(tmp_path / "vendor", files) / folder}
    assert version_at(address, wanted, RenderSettings(True, local_sources=sources)) == found
    assert server.asked == []


@pytest.mark.parametrize("wanted", ["1.1.0", "2.x"])
def test_a_mapped_chart_of_another_version_is_refused(tmp_path, server, wanted):
    settings = RenderSettings(True, local_sources={server.charts: write(tmp_path, chart("1.0.0"))})
    with pytest.raises(NotRenderedError, match=rf"shop {wanted} is needed, but .* has the version 1\.0\.0"):
        version_at(server.charts, wanted, settings)
    assert server.asked == []


def test_a_mapped_folder_must_exist(tmp_path, server):
    with pytest.raises(InputError, match=r"--source \S+ names \S+absent, which is not a folder"):
        read(tmp_path, argo(server.charts, "1.0.0"), local_sources={server.charts: tmp_path / "absent"})


def test_a_mapped_folder_may_be_ignored_and_excluded(tmp_path, server):
    files = {".gitignore": "vendor/", "vendor/app/deploy/a.yaml": ACCOUNT % "a"}
    commit(tmp_path / "repo", files)
    git(tmp_path / "repo", "remote", "add", "origin", f"http://{server.host}/own.git")
    vendor = tmp_path / "repo/vendor"
    objects = application(repoURL=server.git, path="deploy")
    assert read(tmp_path, objects, local_sources={server.git: vendor / "app"}, excluded=(vendor,)) == (
        ["a"],
        "",
    )


def test_a_dependency_is_mapped_and_cached_too(tmp_path, server):
    files = chart("0.1.0", "outer")
    files["outer/Chart.yaml"] += (
        f"dependencies: [{{name: shop, version: 1.x, repository: '{server.charts}'}}]"
    )
    outer = write(tmp_path, files) / "outer"

    def names(**supplied):
        return {
            each.body["metadata"]["name"] for each in read_inputs([outer], Supplied(**supplied)).manifests
        }

    assert "shop-1.10.0-small" in names(local_sources={server.charts: write(tmp_path / "vendor", ARCHIVES)})
    write(
        outer,
        {"Chart.lock": f"dependencies: [{{name: shop, version: 1.0.0, repository: '{server.charts}'}}]"},
    )
    with pytest.raises(InputError, match=r"the dependency shop is not in charts/.*--allow-remote.*--source"):
        names()
    assert server.asked == []
    assert "shop-1.0.0-small" in names(allow_remote=True)
    next_night(server)
    assert "shop-1.0.0-small" in names()
    assert server.asked == []


@pytest.mark.parametrize("password", ["hunter2", "hunter2/hunter3", "hunter2@hunter3", "hunter2%21"])
@pytest.mark.parametrize("settings", [OFFLINE, ONLINE], ids=["offline", "online"])
def test_a_password_reaches_no_message(server, caplog, password, settings):
    # A tool takes the text before a slash for the host, so the user's name is a loopback address too.
    address = f"http://127.0.0.1:{password}@{server.host}/absent"
    with caplog.at_level("DEBUG"):
        with pytest.raises(NotRenderedError) as of_chart:
            remote.chart_at(address, "shop", "1.0.0", settings, WHERE)
        with pytest.raises(NotRenderedError) as of_git:
            remote.repository_at(address, "main", settings, WHERE)
    for error in (of_chart.value, of_git.value):
        assert f"http://{server.host}/absent" in error.cause
        assert "hunter" not in f"{error} {error.answer} {caplog.text}"


def test_a_password_is_not_cached(server):
    commit(server.repository, {"a.yaml": ACCOUNT % "a"})
    version_at(server.charts.replace("//", "//me:hunter2@"), "1.0.0", ONLINE)
    remote.repository_at(server.git.replace("//", "//me:hunter2@"), "", ONLINE, WHERE)
    kept = [str(it).encode() + it.read_bytes() for it in cache.cache_folder().rglob("*") if it.is_file()]
    assert kept
    assert not any(b"hunter2" in each for each in kept)
    assert version_at(server.charts, "1.0.0", OFFLINE) == "1.0.0"


def test_a_host_that_does_not_answer_is_tried_once(server, monkeypatch):
    pulls, pull = [], downloads.pull_chart
    monkeypatch.setattr(downloads, "pull_chart", lambda *it: pulls.append(it[:3]) or pull(*it))
    closed = f"http://{registries.free_address()}"
    for address, version in [(closed, "1.0.0"), (closed, "1.1.0"), *[(server.charts, "9.0.0")] * 2]:
        with pytest.raises(NotRenderedError, match="could not be fetched"):
            version_at(address, version, ONLINE)
    assert version_at(server.charts, "1.0.0", ONLINE) == "1.0.0"
    assert [version for *_, version in pulls] == ["1.0.0", "9.0.0", "1.0.0"]


def test_a_repository_by_branch_tag_commit_and_range(tmp_path, server):
    first = commit(server.repository, {"deploy/a.yaml": ACCOUNT % "first"})
    git(server.repository, "tag", "-am", "Release", "v1.0.0")
    git(server.repository, "tag", "stable")
    commit(server.repository, {"deploy/a.yaml": ACCOUNT % "second"})
    fixed = dict.fromkeys(("v1.0.0", first, first[:8]), "first")
    moving = {"": "second", "main": "second", "stable": "first", "1.*": "first"}

    def names(revision, **supplied):
        return read(
            tmp_path, application(repoURL=server.git, path="deploy", targetRevision=revision), **supplied
        )[0]

    assert (names("v1.0.0"), server.asked) == ([], [])
    for revision, name in (fixed | moving).items():
        assert names(revision, allow_remote=True) == [name], revision
    next_night(server)
    assert [names(each) for each in fixed | moving] == [["first"]] * len(fixed) + [[]] * len(moving)
    assert server.asked == []
    commit(server.repository, {"deploy/a.yaml": ACCOUNT % "third"})
    assert names("main", allow_remote=True) == ["third"]
    with pytest.raises(NotRenderedError, match="no such branch or tag"):
        remote.repository_at(server.git, "absent", ONLINE, WHERE)


def test_git_runs_no_hook_and_a_submodule_is_no_empty_folder(tmp_path, server, monkeypatch):
    first = commit(server.repository, {"a.yaml": ACCOUNT % "a"})
    git(server.repository, "update-index", "--add", "--cacheinfo", f"160000,{first},module")
    git(server.repository, "commit", "-qm", "Add a submodule")
    for hook in ("post-checkout", "post-index-change", "reference-transaction"):
        write(tmp_path, {f"hooks/{hook}": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
        (tmp_path / "hooks" / hook).chmod(0o755)
    write(tmp_path, {"config": f"[core]\nhooksPath = {tmp_path}/hooks\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    assert [each.name for each in remote.repository_at(server.git, "", ONLINE, WHERE).iterdir()] == ["a.yaml"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("address", "revision"), [("ext::true", ""), ("--version", ""), ("ssh://-V", ""), ("URL", "--version")]
)
def test_what_git_could_take_for_a_command_is_refused(server, monkeypatch, address, revision):
    monkeypatch.setattr(downloads, "_git", lambda *_: pytest.fail("git was run"))
    with pytest.raises(NotRenderedError, match=r"is not (the address|a branch)"):
        remote.repository_at(address.replace("URL", server.git), revision, ONLINE, WHERE)


def test_the_spellings_of_an_address_are_one_key():
    spellings = [
        "git@example.com:Acme/shop.git",
        "ssh://git@example.com/acme/shop",
        "https://a:b@example.com/acme/shop/",
    ]
    assert set(map(remote.address_key, spellings)) == {"example.com/acme/shop"}
    for key in (
        "https://example.com@1.2.3",
        "git@example.com:acme/shop@release/1",
        "oci://example.com:5000/a@main",
    ):
        assert remote.shown_address(key) == key
