"""Kustomize trees and Helm charts, rendered by the real programs."""

import io
import json
import os
import subprocess
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from support.sources import use_an_empty_cache

WEB = """apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: web}]}
"""
ACCOUNT = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: %s}\n"
BASE = {"base/kustomization.yaml": "resources: [web.yaml]", "base/web.yaml": WEB + "---\n" + ACCOUNT % "web"}
PROD = {"prod/kustomization.yaml": "resources: [../base]\nnamespace: prod\nreplicas: [{name: web, count: 3}]"}
DEV = {"dev/kustomization.yaml": "resources: [../base]\nnamespace: dev"}
CHART = {
    "shop/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
    "shop/values.yaml": "replicas: 1\n",
    "shop/templates/web.yaml": WEB.replace("replicas: 1", "replicas: {{ .Values.replicas }}").replace(
        "metadata: {name: web}", "metadata:\n  name: {{ .Release.Name }}-web"
    ),
}
CACHE = {
    "cache/Chart.yaml": "apiVersion: v2\nname: cache\nversion: 2.0.0\n",
    "cache/values.yaml": "size: 1\n",
    "cache/templates/a.yaml": ACCOUNT % "cache",
}


def write(folder, files, encoding="utf-8", newline="\n"):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding=encoding, newline=newline)
    return folder


def pack(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def read(*paths, **supplied):
    return {
        (each.kind, each.body["metadata"].get("namespace"), each.body["metadata"]["name"]): each.body
        for each in read_inputs(paths, Supplied(**supplied)).manifests
    }


def depending_on(repository):
    dependency = f"dependencies:\n- name: cache\n  version: 2.x\n  repository: {repository}\n"
    return {**CHART, "shop/Chart.yaml": CHART["shop/Chart.yaml"] + dependency}


@pytest.fixture
def server(tmp_path_factory):
    folder, asked = tmp_path_factory.mktemp("served"), []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{listening.server_port}"
        write(folder, {"a.yaml": ACCOUNT % "remote"})
        pack(folder / "cache-2.0.0.tgz", CACHE)
        entry = {"apiVersion": "v2", "name": "cache", "version": "2.0.0", "urls": [f"{url}/cache-2.0.0.tgz"]}
        write(folder, {"index.yaml": json.dumps({"apiVersion": "v1", "entries": {"cache": [entry]}})})
        yield SimpleNamespace(url=url, asked=asked)
        listening.shutdown()


@pytest.mark.parametrize("path", ["", "prod", "prod/kustomization.yaml"])
def test_an_overlay_is_rendered_and_its_base_is_not_added(tmp_path, path):
    objects = read(write(tmp_path, BASE | PROD) / path)
    assert set(objects) == {("Deployment", "prod", "web"), ("ServiceAccount", "prod", "web")}
    assert objects["Deployment", "prod", "web"]["spec"]["replicas"] == 3


def test_overlays_of_one_base_must_be_chosen(tmp_path):
    write(tmp_path, BASE | PROD | DEV)
    with pytest.raises(InputError, match=r"dev and .*prod are overlays of one base; name those"):
        read(tmp_path)
    assert {namespace for _, namespace, _ in read(tmp_path / "dev", tmp_path / "prod")} == {"dev", "prod"}


def test_unrelated_trees_are_all_rendered_and_unlisted_files_noted(tmp_path):
    other = {"b/kustomization.yaml": "resources: [a.yaml]", "b/a.yaml": ACCOUNT % "b", "b/x.yaml": WEB}
    inputs = read_inputs([write(tmp_path, BASE | other)])
    assert len(inputs.manifests) == 3
    assert [note for note in inputs.notes if "x.yaml" in note]


def test_components_patches_generators_and_links(tmp_path):
    files = {
        "part/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\n"
        "patches: [{path: more.yaml}]",
        "part/more.yaml": "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {replicas: 5}",
        "app/kustomization.yaml": "resources: [linked]\ncomponents: [../part]\ntransformers: [prefix.yaml]\n"
        "configMapGenerator: [{name: c, envs: [c.env], files: [key=c.txt], literals: [url=http://127.0.0.1]}]",
        "app/prefix.yaml": "apiVersion: builtin\nkind: PrefixTransformer\nmetadata: {name: p}\nprefix: a-\n"
        "fieldSpecs: [{path: metadata/name}]",
        "app/c.env": "A=1",
        "app/c.txt": "{{ text",
    }
    (write(tmp_path, BASE | files) / "app/linked").symlink_to("../base")
    assert read(tmp_path)["Deployment", None, "a-web"]["spec"]["replicas"] == 5


@pytest.mark.parametrize("files", [BASE | PROD, CHART], ids=["kustomize", "helm"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, files, encoding):
    assert read(write(tmp_path / "Mes copies (2), é 材", files, encoding, "\r\n")) == read(
        write(tmp_path / "b", files)
    )


@settings(max_examples=12)
@given(
    st.integers(0, 500), st.from_regex(r"[a-z][a-z0-9]{0,8}", fullmatch=True) | st.sampled_from(["on", "1e3"])
)
def test_a_chart_a_tree_and_a_plain_file_of_one_workload_read_alike(tmp_path_factory, replicas, namespace):
    folder = tmp_path_factory.mktemp("alike")
    overlay = {
        "resources": ["../base"],
        "namespace": namespace,
        "replicas": [{"name": "web", "count": replicas}],
    }
    plain = WEB.replace("replicas: 1", f"replicas: {replicas}").replace(
        "web}", f"web, namespace: '{namespace}'}}", 1
    )
    write(folder, {**BASE, **CHART, "prod/kustomization.yaml": json.dumps(overlay), "plain.yaml": plain})
    chart = read(folder / "shop", helm_set=(f"replicas={replicas}",), helm_namespace=namespace)
    spec = read(folder / "plain.yaml")["Deployment", namespace, "web"]["spec"]
    assert read(folder / "prod")["Deployment", namespace, "web"]["spec"] == spec
    assert chart["Deployment", namespace, "shop-web"]["spec"] == spec


PATCHER = "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, path: 'URL/a.yaml'}"


@pytest.mark.parametrize(
    "field",
    [
        "resources: ['URL/a.yaml']",
        "Resources: ['URL/a.yaml']",
        "bases: ['URL/repo.git//app?ref=v1']",
        "components: ['git::URL/repo.git']",
        "crds: ['URL/a.yaml']",
        "configurations: ['URL/a.yaml']",
        "openapi: {path: 'URL/a.yaml'}",
        "patches: [{path: 'URL/a.yaml'}]",
        "patchesStrategicMerge: ['URL/a.yaml']",
        "replacements: [{path: 'URL/a.yaml'}]",
        "configMapGenerator: [{name: c, files: ['key=URL/a.yaml']}]",
        "secretGenerator: [{name: c, envs: ['URL/a.yaml']}]",
        "helmCharts: [{name: cache, repo: 'URL'}]",
        "helmCharts: [{name: cache, valuesFile: 'URL/a.yaml'}]",
        "transformers: [patcher.yaml]",
        f'transformers: ["{PATCHER}"]',
        "transformers: [plugins]",
    ],
)
def test_nothing_remote_is_fetched_without_the_flag(tmp_path, server, field):
    files = {
        "kustomization.yaml": "resources: [inner]",
        "inner/kustomization.yaml": field,
        "inner/patcher.yaml": PATCHER,
        "inner/plugins/kustomization.yaml": "resources: [p.yaml]\n"
        "patches: [{target: {name: p}, patch: '- {op: add, path: /path, value: \"URL/a.yaml\"}'}]",
        "inner/plugins/p.yaml": "apiVersion: builtin\nkind: PatchTransformer\nmetadata: {name: p}",
    }
    write(tmp_path, {name: text.replace("URL", server.url) for name, text in files.items()})
    with pytest.raises(InputError, match=r"inner.*:\d+: .*(is remote|is at http).*--allow-remote"):
        read(tmp_path)
    assert server.asked == []


def test_a_remote_base_and_chart_are_fetched_with_the_flag_and_not_saved(tmp_path, server):
    chart = {"name": "cache", "repo": server.url, "releaseName": "c"}
    text = json.dumps({"resources": [f"{server.url}/a.yaml"], "helmCharts": [chart]})
    write(tmp_path, {"kustomization.yaml": text})
    assert {name for *_, name in read(tmp_path, allow_remote=True)} == {"remote", "cache"}
    assert [each.name for each in tmp_path.iterdir()] == ["kustomization.yaml"]


def test_a_git_base_needs_the_flag(tmp_path):
    repository = write(tmp_path / "repo.git", BASE)
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "base"]):
        subprocess.run(["git", "-C", repository, *command], check=True)
    app = write(tmp_path / "app", {"kustomization.yaml": f"resources: ['file://{repository}//base']"})
    with pytest.raises(InputError, match="--allow-remote"):
        read(app)
    assert ("Deployment", None, "web") in read(app, allow_remote=True)


def test_a_local_chart_in_a_kustomization(tmp_path):
    files = {f"charts/{name}": text for name, text in CHART.items()}
    files["kustomization.yaml"] = "helmCharts: [{name: shop, releaseName: a, valuesInline: {replicas: 4}}]"
    [web] = read(write(tmp_path, files)).values()
    assert (web["metadata"]["name"], web["spec"]["replicas"]) == ("a-web", 4)


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ("generators: [plugin.yaml]", "runs none"),
        ("helmCharts: [{name: a, releaseName: --post-renderer=./run.sh}]", "begins with a dash"),
        ("helmGlobals: {configHome: .}\nhelmCharts: [{name: a}]", "configHome"),
        ("resources: [absent.yaml]", "absent.yaml, which does not exist"),
        ("kind: Kustomisation\nnamespace: a", "kind should be Kustomization"),
        ("resources: [.]", "kustomize failed"),
    ],
)
def test_a_tree_that_cannot_be_rendered(tmp_path, field, cause):
    plugin = (
        "apiVersion: example.com/v1\nkind: Run\nmetadata:\n  name: run\n  annotations:\n"
        "    config.kubernetes.io/function: 'exec: {path: ./run.sh}'"
    )
    write(tmp_path, {"kustomization.yaml": field, "plugin.yaml": plugin})
    with pytest.raises(InputError, match=cause):
        read(tmp_path, allow_remote=True)


SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {password: hunter2}\n"


@pytest.mark.parametrize(
    "files",
    [
        {"kustomization.yaml": "resources: [s.yaml]", "s.yaml": SECRET.replace("{name: s}", "{}")},
        {"kustomization.yaml": "resources: [s.yaml]", "s.yaml": SECRET.replace("kind: Secret\n", "")},
        {"kustomization.yaml": "secretGenerator: [{name: s, literals: [hunter2]}]"},
        {"kustomization.yaml": "secretGenerator: [{name: s, literals: [a=hunter2, a=hunter2]}]"},
        {"kustomization.yaml": "patches: [{path: s.yaml}]", "s.yaml": SECRET},
        {"kustomization.yaml": json.dumps({"patches": [{"patch": SECRET.replace("kind", "knd")}]})},
        {"kustomization.yaml": json.dumps({"patches": [{"patch": "password: hunter2"}]})},
        {"kustomization.yaml": json.dumps({"patchesStrategicMerge": [SECRET.replace("kind", "knd")]})},
        {**CHART, "shop/templates/a.yaml": '{{ fail (print "bad " .Values.word) }}'},
        {**CHART, "shop/templates/a.yaml": "{{ .Values.word }}"},
        {**CHART, "shop/values.schema.json": '{"properties": {"word": {"pattern": "^x"}}}'},
    ],
    ids=range(11),
)
def test_a_failure_shows_no_secret(tmp_path, files):
    with pytest.raises(InputError, match=r"(kustomize|helm) failed: \S") as caught:
        read(write(tmp_path, files), helm_set=("word=hunter2",) if "shop/Chart.yaml" in files else ())
    assert "hunter2" not in str(caught.value)


def test_values_release_and_namespace(tmp_path):
    write(tmp_path, CHART | {"a,b.yaml": "replicas: 2", "later.yaml": "replicas: 3"})
    chart, values = tmp_path / "shop", (tmp_path / "a,b.yaml", tmp_path / "later.yaml")
    assert read(chart)["Deployment", None, "shop-web"]["spec"]["replicas"] == 1
    assert read(chart, helm_values=values)["Deployment", None, "shop-web"]["spec"]["replicas"] == 3
    chosen = read(chart, helm_values=values, helm_set=("replicas=4",), helm_release="a", helm_namespace="b")
    assert chosen["Deployment", "b", "a-web"]["spec"]["replicas"] == 4


def test_a_packaged_chart_reads_as_its_folder(tmp_path):
    assert read(pack(tmp_path / "shop-1.0.0.tgz", CHART)) == read(write(tmp_path, CHART) / "shop/Chart.yaml")


def test_definitions_are_included_and_passing_hooks_left_out(tmp_path):
    hook = "apiVersion: v1\nkind: %s\nmetadata: {name: hook, annotations: {helm.sh/hook: %s}}\n"
    files = {
        "shop/crds/a.yaml": "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n"
        "metadata: {name: as.example.com}",
        "shop/templates/hooks.yaml": "---\n".join(
            hook % each
            for each in [("Pod", "test"), ("Job", "pre-install"), ("ServiceAccount", "pre-install")]
        ),
    }
    assert set(read(write(tmp_path, CHART | files), helm_namespace="n")) == {
        ("CustomResourceDefinition", None, "as.example.com"),
        ("Deployment", "n", "shop-web"),
        ("ServiceAccount", "n", "hook"),
    }


def test_a_chart_is_told_the_version_and_the_kinds_that_a_cluster_serves(tmp_path):
    template = (
        '{{ if .Capabilities.APIVersions.Has "policy/v1/PodDisruptionBudget" }}\n'
        "apiVersion: v1\nkind: ServiceAccount\nmetadata:\n  name: first\n"
        "  name: v{{ .Capabilities.KubeVersion.Minor }}\n{{ end }}"
    )
    definition = "format: 1\nkind: ClusterDefinition\nname: a\nversion: 1.29"
    write(tmp_path, CHART | {"shop/templates/a.yaml": template, "cluster.yaml": definition})
    assert ("ServiceAccount", None, "v29") in read(tmp_path)
    assert ("ServiceAccount", None, "v30") in read(tmp_path, version="1.30")


@pytest.mark.parametrize(("version", "name"), [("1.28", "vfalse"), ("1.29", "vtrue")])
def test_a_chart_is_told_of_a_kind_from_the_version_that_serves_it(tmp_path, version, name):
    asked = '{{ .Capabilities.APIVersions.Has "flowcontrol.apiserver.k8s.io/v1/FlowSchema" }}'
    template = f"apiVersion: v1\nkind: ServiceAccount\nmetadata:\n  name: v{asked}"
    write(tmp_path, CHART | {"shop/templates/a.yaml": template})
    assert ("ServiceAccount", None, name) in read(tmp_path, version=version)


def test_an_error_in_a_rendered_object_names_its_template(tmp_path):
    with pytest.raises(
        InputError, match=r"shop/templates/web.yaml \(rendered\):6: .*replicas must be a whole"
    ):
        read(write(tmp_path, CHART), helm_set=("replicas=many",))


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ('{{ required "set the host" .Values.host }}', r"a\.yaml:1.*set the host"),
        ("{{ .Values.absent.port }}", r"a\.yaml:1.*nil pointer"),
    ],
)
def test_a_chart_that_cannot_be_rendered_tells_where_and_why(tmp_path, template, cause):
    with pytest.raises(InputError, match=cause):
        read(write(tmp_path, CHART | {"shop/templates/a.yaml": template}))


def test_a_remote_dependency_needs_the_flag_and_is_not_saved(tmp_path, tmp_path_factory, monkeypatch, server):
    use_an_empty_cache(tmp_path_factory.mktemp("cache"), monkeypatch)
    before = set(write(tmp_path, depending_on(server.url)).rglob("*"))
    with pytest.raises(InputError, match=r"Chart.yaml:7: the dependency cache .*--allow-remote"):
        read(tmp_path)
    assert server.asked == []
    assert ("ServiceAccount", None, "cache") in read(tmp_path, allow_remote=True)
    assert set(tmp_path.rglob("*")) == before


def test_a_vendored_dependency_needs_no_flag(tmp_path, server):
    pack(write(tmp_path, depending_on(server.url)) / "shop/charts/cache-2.0.0.tgz", CACHE)
    assert ("ServiceAccount", None, "cache") in read(tmp_path)
    assert server.asked == []


def test_a_dependency_beside_the_chart_is_rendered_once(tmp_path):
    files = (
        depending_on("file://../cache") | CACHE | {"cache/templates/a.yaml": ACCOUNT % "{{ .Release.Name }}"}
    )
    assert {name for *_, name in read(write(tmp_path, files))} == {"shop", "shop-web"}


def test_what_a_schema_refers_to_is_not_fetched(tmp_path, server):
    write(tmp_path, CHART | {"shop/values.schema.json": json.dumps({"$ref": f"{server.url}/schema.json"})})
    assert [note for note in read_inputs([tmp_path]).notes if "not checked against" in note]
    assert server.asked == []


def test_the_program_on_path_is_used_without_the_kubeconfig(tmp_path, monkeypatch):
    script = f'#!/bin/sh\necho "$KUBECONFIG $HELM_KUBETOKEN" > {tmp_path}/seen\necho "{ACCOUNT % "own"}"'
    write(tmp_path, CHART | {"bin/helm": script})
    (tmp_path / "bin/helm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("KUBECONFIG", "users-own")
    monkeypatch.setenv("HELM_KUBETOKEN", "users-own")
    assert set(read(tmp_path / "shop")) == {("ServiceAccount", None, "own")}
    assert (tmp_path / "seen").read_text().strip().endswith("no-kubeconfig")


def test_the_log_names_the_renderer_and_the_folder_but_no_value(tmp_path, caplog):
    with caplog.at_level("DEBUG", "kube_rehearsal"):
        read(write(tmp_path, CHART) / "shop", helm_set=("word=hunter2",))
    assert f"Running helm template on {tmp_path / 'shop'}" in caplog.messages
    assert "hunter2" not in caplog.text
