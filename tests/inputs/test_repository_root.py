"""What is read from a folder that also holds other things, and what is left out."""

import json
from pathlib import Path

import pytest
import yaml

from kube_rehearsal.files.output_folder import CHECKSUMS, Checksums
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.sources.files import find_inputs
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.run.parallel import fingerprints
from support.sources import chart, commit, git, write

SAMPLES = Path(__file__).parent / "samples"
DUMP, DEFINITION = (SAMPLES / "dump.yaml").read_text(), (SAMPLES / "definition.yaml").read_text()
ACCOUNT = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: %s}\n"
WEB = """apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: web}]}
"""
BUDGET = """apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  minAvailable: 1
  selector: {matchLabels: {app: web}}
"""
ENC = "ENC[AES256_GCM,data:abc=,iv:x,tag:y,type:str]"
SOPS = "sops: {version: 3.8.1}\n"
SECRET = f"apiVersion: v1\nkind: Secret\nmetadata: {{name: db}}\ndata:\n  password: {ENC}\n{SOPS}"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*paths, excluded=()):
    inputs = read_inputs([*map(Path, paths)], Supplied(excluded=tuple(map(Path, excluded))))
    return [each.body["metadata"]["name"] for each in inputs.manifests], "\n".join(map(str, inputs.notes))


def accounts(*paths):
    return {each: ACCOUNT % Path(each).stem for each in paths}


def encrypted(text):
    def visit(value):
        if isinstance(value, dict):
            return {key: visit(each) for key, each in value.items()}
        return list(map(visit, value)) if isinstance(value, list) else ENC

    return yaml.safe_dump(visit(yaml.safe_load(text))) + SOPS


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("repo/tests", "abd"),
        ("./repo/apps/../tests/", "abd"),
        ("repo/*.yaml", "bdc"),
        ("**/tests", "ab"),
        ("repo/**/[cd].yaml", "ab"),
        ("repo/x [1]/*", "abdc"),
    ],
)
def test_a_path_or_a_glob_is_excluded(pattern, left):
    write(Path("repo"), accounts("a.yaml", "apps/b.yaml", "apps/tests/d.yaml", "tests/c.yaml"))
    if "[1]" in pattern:
        write(Path("repo"), accounts("x [1]/e.yaml"))
    names, notes = read("repo", excluded=[pattern])
    assert names == list(left)
    assert "as --exclude asks" in notes
    assert "matches nothing" not in notes


def test_an_exclusion_without_effect_is_named():
    write(Path(), accounts("repo/a.yaml", "repo/tests/b.yaml", "tests/c.yaml"))
    names, notes = read("repo", "repo/tests/b.yaml", excluded=["tests", "*.yml", "repo/tests/*"])
    assert names == ["a", "b"]
    assert "--exclude tests matches nothing" in notes
    assert "--exclude *.yml matches nothing" in notes
    assert "Read repo/tests/b.yaml although --exclude repo/tests/* matches" in notes


def test_excluding_a_link_leaves_its_target():
    write(Path("repo"), accounts("real/a.yaml"))
    Path("repo/link").symlink_to("real")
    assert read("repo", excluded=["repo/link"])[0] == ["a"]


def test_what_git_ignores_is_skipped_unless_it_is_tracked_or_named():
    repo = Path("repo")
    files = accounts("a.yaml", "build/tracked.yaml", "build/b.yaml", "c.local.yaml", "out/d.yaml")
    commit(repo, files | {".gitignore": "build/\nout/\n*.local.yaml\n"})
    git(repo, "add", "-f", "build/tracked.yaml")
    write(repo, accounts("new.yaml"))
    names, notes = read("repo")
    assert names == ["a", "tracked", "new"]
    assert "repo/build/b.yaml, repo/c.local.yaml and repo/out, which git ignores" in notes
    assert read("repo/build")[0] == ["b", "tracked"]
    assert sorted(read("repo", "repo/out", "repo/c.local.yaml")[0]) == ["a", "c.local", "d", "new", "tracked"]
    found = find_inputs([repo / "a.yaml"], Supplied(excluded=(repo / "new.yaml",)))
    paths = ("out/d.yaml", "new.yaml", "build/tracked.yaml", "build")
    assert [found.is_left_out(repo / each) for each in paths] == [True, True, False, False]


def test_an_ignored_dump_is_named():
    files = {f"junk/{number}.json": "{}" for number in range(9)} | {"junk/z/nodes.yaml": DUMP}
    commit(Path(), accounts("a.yaml") | files | {".gitignore": "junk/*\n!.keep\n", "junk/.keep": ""})
    assert "junk/z/nodes.yaml, which git ignores and which may describe the cluster" in read(".")[1]
    assert len(read("junk")[0]) == 5


def test_shards_agree_whatever_is_left_out():
    commit(Path(), accounts("a.yaml") | {".gitignore": "local.yaml"})
    before = fingerprints.of_files([Path()])
    write(Path(), accounts("local.yaml", "b.yaml"))
    assert fingerprints.of_files([Path()], [Path("b.yaml")]) == before != fingerprints.of_files([Path()])


@pytest.mark.parametrize("ignored", ["", "reports/"])
def test_our_results_are_not_read_and_add_no_note(ignored):
    commit(Path(), accounts("a.yaml") | {".gitignore": ignored})
    ours = ("snapshot.json", "clusters/eu/snapshot.json", "allure-results/a.json", "result.json")
    out = write(Path("reports/out"), dict.fromkeys(ours, json.dumps(yaml.safe_load(DUMP))))
    Checksums(out / CHECKSUMS).add([out / "result.json"])
    assert read(".") == (["a"], "")
    write(out, accounts("mine.yaml"))
    assert ("mine" in read(".")[0]) == (not ignored)


OTHERS = {
    "values.yaml": "replicaCount: 2\nkind: Deployment\n",
    "values-prod.yaml": "apiVersion: apps/v1\nkind: Deployment\nreplicas: 2\n",
    "twice.yaml": "a: 1\na: 2\nextra:\n- apiVersion: v1\n  kind: Pod\n",
    "sops.yaml": encrypted(SECRET.removesuffix(SOPS)),
    "vault.yml": "$ANSIBLE_VAULT;1.1;AES256\n6162\n",
    "git-crypt.yaml": b"\0GITCRYPT\0\xff\xfe",
    "picture.json": b"\x89PNG\r\n\x1a\n\0\0",
    "jinja.yaml": WEB.replace("  replicas: 1\n", "{% if big %}\n  replicas: {{ n }}\n{% endif %}\n"),
    "go.yaml": "{{- if .Values.on }}\n" + WEB.replace("name: web", "name: {{ .Name }}") + "{{- end }}\n",
    "quoted.yaml": WEB.replace("replicas: 1", 'replicas: "{{ n }}"'),
    "directive.yaml": WEB.replace("  replicas: 1\n", "%{ if big ~}\n  replicas: 3\n%{ endif ~}\n"),
    "ci.yml": "kind: pipeline\nsteps: [{name: a}]\n",
    "openapi.yaml": "openapi: 3.0.0\nschema:\n  items: {type: a}\n bad: [\n",
    "compose.yaml": "services: {web: {image: web}}\n",
    "kind.yaml": "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\nnodes: []\n",
    "skaffold.yaml": "apiVersion: skaffold/v4beta6\nkind: Config\nmetadata: {name: a}\n",
    "catalog-info.yaml": "apiVersion: backstage.io/v1alpha1\nkind: Component\nmetadata: {name: A}\nspec:\n",
    "kyverno-test.yaml": "apiVersion: cli.kyverno.io/v1alpha1\nkind: Test\nmetadata: {name: a}\n",
    "replicas.yaml": "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {replicas: 3}\n",
    "delete.yaml": "$patch: delete\napiVersion: v1\nkind: Service\nmetadata: {name: web}\n",
    "budget-patch.yaml": BUDGET.rpartition("  selector")[0],
    "operations.yaml": "- {op: add, path: /spec/replicas, value: 3}\n",
    "kustomization-prod.yaml": "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n",
}


@pytest.mark.parametrize("name", OTHERS)
def test_another_tools_file_is_passed_over(name):
    names, notes = read(write(Path("repo"), {"web.yaml": WEB, name: OTHERS[name]}))
    assert names == ["web"]
    assert notes.startswith(f"Passed over 1 file: repo/{name} (")


def test_one_short_note_counts_them_all():
    notes = read(write(Path(), OTHERS | {"web.yaml": WEB}))[1]
    assert notes.startswith(
        f"Passed over {len(OTHERS)} files: git-crypt.yaml, sops.yaml and vault.yml (encrypted);"
    )
    assert len(notes) < 300


def test_what_terraform_or_a_policy_test_uses_is_passed_over():
    files = {
        "tf/main.tf": 'locals { a = templatefile("${path.module}/web.yaml", {}) }',
        "tf/web.yaml": WEB.replace("replicas: 1", "replicas: ${n}"),
        "tests/kyverno-test.yaml": OTHERS["kyverno-test.yaml"] + "resources: [bad.yaml]",
        "tests/bad.yaml": WEB.replace("replicas: 1", "replicas: 7"),
    }
    assert read(write(Path(), files | {"web.yaml": WEB}))[0] == ["web"]


@pytest.mark.parametrize("whole", [WEB, BUDGET], ids=["workload", "budget"])
def test_no_slip_in_one_line_drops_a_workload_or_a_budget(whole):
    lines = whole.splitlines(keepends=True)
    for at, line in enumerate(lines):
        slips = (f" {line}", f"  {line}", line.lstrip(), f"\t{line}", line.replace(":", "", 1), "", line * 2)
        for slip in (*slips, line.replace("e", "", 1), line.swapcase(), line.replace("}", "", 1)):
            text = "".join([*lines[:at], slip, *lines[at + 1 :]])
            try:
                names = read(write(Path(), accounts("a.yaml") | {"web.yaml": text}))[0]
            except InputError as error:
                names = ["a", error.source.file]
            assert len(names) == 2, text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encrypted(WEB), "SOPS has encrypted"),
        (encrypted(BUDGET), "SOPS has encrypted"),
        (WEB.replace("replicas: 1", f"replicas: {ENC}") + SOPS, "SOPS has encrypted"),
        (WEB.replace("replicas: 1", "replicas: ${N}"), "unfilled placeholder"),
        (
            WEB.replace("name: web\n", "name: web\n  annotations: {a: '{{ .b }}'}\n bad: 1\n"),
            "not valid YAML",
        ),
        (f"# caf\xe9\n{WEB}".encode("latin-1"), "not UTF-8"),
        (bytes(100), "not UTF-8"),
        (OTHERS["kind.yaml"] + "---\n" + WEB.replace("  replicas", "\treplicas"), "not valid YAML"),
    ],
    ids=range(8),
)
def test_a_workload_that_cannot_be_read_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        read(write(Path(), accounts("a.yaml") | {"web.yaml": content}))


def test_an_encrypted_file_in_the_folder_of_an_application_is_named():
    source = {"repoURL": "https://example.invalid/a.git", "path": "web"}
    application = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": "app"},
        "spec": {"source": source, "destination": {"name": "in-cluster", "namespace": "shop"}},
    }
    files = {
        "boot/app.json": json.dumps(application),
        "web/a.yaml": WEB,
        "web/b.yaml": OTHERS["git-crypt.yaml"],
    }
    names, notes = read(write(Path(), files))
    assert "web" in names
    assert "web/b.yaml (encrypted)" in notes


def test_an_encrypted_secret_exists_if_its_name_is_readable():
    assert read(write(Path(), {"db.yaml": f"{SECRET}---\n{WEB}{SOPS}"}))[0] == ["db", "web"]


@pytest.mark.parametrize("name", ["sops.yaml", "vault.yml", "git-crypt.yaml"])
def test_a_named_file_that_is_encrypted_is_refused_as_that(name):
    with pytest.raises(InputError, match="this file is encrypted"):
        read(write(Path(), OTHERS) / name)


@pytest.mark.parametrize("name", ["Chart.yaml", "kustomization.yaml"])
def test_a_broken_chart_or_kustomization_fails_only_when_it_is_rendered(name):
    found = find_inputs([write(Path(), {f"old/{name}": "a: [", **accounts("a.yaml")})], Supplied())
    assert [*found.charts, *found.kustomizations] == [Path("old")]
    with pytest.raises(InputError, match=f"old/{name}"):
        read(".")


def test_what_lies_below_a_kustomization_in_the_root():
    files = {
        "kustomization.yaml": "resources:\n- used\n# - off\n",
        "infra/cluster.yaml": DEFINITION,
        "infra/dump.yaml": DUMP,
        "infra/dns/main.tf": 'resource "aws_s3_bucket" "a" {}\n',
        "variant/kustomization.yaml": "resources: [../used]",
        **{f"{it}/kustomization.yaml": f"resources: [{it}.yaml]" for it in ("used", "off", "other")},
        **accounts("used/used.yaml", "off/off.yaml", "other/other.yaml", "loose.yaml"),
        **chart("1.0.0"),
    }
    found = find_inputs([write(Path(), files)], Supplied())
    assert [str(each.entry) for each in found.files] == ["infra/cluster.yaml", "infra/dump.yaml"]
    assert [each.folder for each in found.terraform] == [Path("infra/dns")]
    assert (found.kustomizations, found.charts) == ([Path(), Path("other")], [Path("shop")])
    assert find_inputs([Path("kustomization.yaml")], Supplied()).kustomizations == [Path()]


KUBECTL = """Warning: v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice
E0102 10:11:12.123456   42 memcache.go:287] couldn't get resource list for metrics.k8s.io/v1beta1: no
Defaulted container "a" out of: a, b
No resources found in shop namespace.
"""
HELM = """WARNING: Kubernetes configuration file is group-readable. This is insecure. Location: /a
Pulled: example.invalid/shop:1.0.0
Digest: sha256:0a1b
Release "shop" has been upgraded. Happy Helming!
NAME: shop
LAST DEPLOYED: Sat Jan  2 10:11:12 2027
NAMESPACE: shop
STATUS: pending-upgrade
REVISION: 2
USER-SUPPLIED VALUES:
kind: Deployment

HOOKS:
MANIFEST:
---
"""
NOTES = "\nNOTES:\n1. Get the URL: run {this\n---\n\tThanks!\n"


@pytest.mark.parametrize("path", [".", "a.yaml"])
@pytest.mark.parametrize(
    ("above", "between", "below"),
    [(KUBECTL, f"{KUBECTL}---\n", KUBECTL), (HELM, NOTES + HELM, NOTES), (HELM, f"{NOTES}---\n", "")],
    ids=["kubectl", "helm", "notes"],
)
def test_a_tools_messages_are_read_past(path, above, between, below):
    text = above + WEB + between + BUDGET + below
    write(Path(), {"a.yaml": text.replace("\n", "\r\n")})
    manifests = read_inputs([Path(path)]).manifests
    assert [each.body for each in manifests] == [yaml.safe_load(WEB), yaml.safe_load(BUDGET)]
    assert [each.source.line for each in manifests] == [
        text[: text.index(each)].count("\n") + 1 for each in (WEB, BUDGET)
    ]


def test_messages_around_json():
    write(Path(), {"a.json": KUBECTL + json.dumps(yaml.safe_load(WEB)) + "\n" + KUBECTL})
    assert read_inputs([Path()]).manifests[0].source.line == 5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            WEB + "Error from server (Forbidden): pods is forbidden\n",
            r"a.yaml:11: .*\(Forbidden\).*incomplete",
        ),
        ("Error from server: etcdserver: request timed out\n", "a.yaml:1: .*incomplete"),
        (HELM + WEB + NOTES + "Error from server (NotFound): no\n", "incomplete"),
        ("error: unexpected EOF\n" + WEB, "a.yaml:1: .*objects may be missing"),
        (HELM + WEB + NOTES + BUDGET, "among Helm's NOTES"),
    ],
    ids=range(5),
)
def test_a_tools_error_is_never_read_past(text, cause):
    with pytest.raises(InputError, match=cause):
        read(write(Path(), accounts("b.yaml") | {"a.yaml": text}))
