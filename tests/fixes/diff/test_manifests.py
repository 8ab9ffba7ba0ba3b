"""The diff for plain files: git takes it, it keeps their layout, and it shows no secret."""

import json
import random
from pathlib import Path

import pytest
import yaml

from kube_rehearsal.fixes.changes import Edit, GroupChange, ProposedFix, Ref, SettingChange
from kube_rehearsal.fixes.diff.unified import file_diff
from kube_rehearsal.fixes.output.file_edits import Patcher
from kube_rehearsal.inputs.reader import read_definition
from support.diffs import WEB, apply_fixes, git_apply, relax, scale
from support.gitops import DEFINITION, deployment, git, write
from support.objects import live, node, workload
from support.terraform import VPC, eks

MANIFEST = """# The shop.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: c, image: web}]}

  replicas: 1   # für now
"""
BUDGET = "apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {name: web, namespace: shop}\n"
SECRET = "hunter2-Xy"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("web.yaml", MANIFEST),
        ("crlf.yaml", MANIFEST.replace("\n", "\r\n")),
        ("mixed.yaml", MANIFEST.replace("\n", "\r\n", 8)),
        ("bom.yaml", f"\ufeff{MANIFEST}"),
        ("warned.yaml", f"Warning: v1 Endpoints is deprecated: use EndpointSlice\n{MANIFEST}"),
        ("helm.yaml", f"NAME: web\nSTATUS: pending-install\nMANIFEST:\n---\n{MANIFEST}"),
        ("unended.yaml", MANIFEST.rstrip()),
        ("my apps/the web.yaml", MANIFEST),
        ('it\'s "ours"/wéb\\.yaml', MANIFEST),
    ],
)
def test_only_the_value_changes(tmp_path, name, text):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(text.encode())
    fixed = apply_fixes(tmp_path, scale())
    assert fixed.changed == {name: text.replace("replicas: 1", "replicas: 2")}
    assert fixed.diff.changed == {scale(): [f"{name}: spec.replicas of Deployment web"]}


def test_a_new_object_follows_a_file_that_has_no_final_newline(tmp_path):
    (tmp_path / "web.yaml").write_bytes(MANIFEST.replace("\n", "\r\n").rstrip().encode())
    fixed = apply_fixes(tmp_path, scale(with_budget=True))
    assert fixed.budgets == [{"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}}]
    assert "\n" not in fixed.changed["web.yaml"].replace("\r\n", "")


def test_json_keeps_its_layout_and_a_new_object_gets_a_file(tmp_path):
    body = deployment(namespace="shop")
    del body["spec"]["replicas"]
    text = json.dumps(body, indent="\t")
    fixed = apply_fixes(write(tmp_path, {"web.json": text}), scale(with_budget=True))
    assert fixed.changed.keys() == {"web.json", "web-pdb.yaml"}
    assert fixed.changed["web.json"].replace(',\n\t\t"replicas": 2', "") == text


def test_one_rule_takes_the_place_of_the_other_in_flow_style(tmp_path):
    text = f"{BUDGET}spec: {{ minAvailable: 2, selector: {{matchLabels: {{app: 'web'}}}} }} # ours\n"
    fixed = apply_fixes(write(tmp_path, {"a.yaml": text}), relax())
    assert fixed.changed == {"a.yaml": text.replace("minAvailable: 2", "maxUnavailable: 1")}
    told = "a.yaml: spec.minAvailable and spec.maxUnavailable of PodDisruptionBudget web"
    assert fixed.diff.changed == {relax(): [told]}


def test_paths_start_at_the_top_of_git_from_any_subfolder(tmp_path, monkeypatch):
    git(write(tmp_path, {"k8s/shop/web.yaml": MANIFEST}), "init")
    monkeypatch.chdir(tmp_path / "k8s")
    fixed = apply_fixes(tmp_path, scale(), paths=["shop"])
    assert (fixed.diff.root, [*fixed.changed]) == (tmp_path, ["k8s/shop/web.yaml"])


@pytest.mark.parametrize(("path", "root"), [("k8s", "k8s"), ("k8s/web.yaml", ".")])
def test_without_git_they_start_at_the_named_folder_or_else_the_working_one(
    tmp_path, monkeypatch, path, root
):
    monkeypatch.chdir(write(tmp_path, {"k8s/web.yaml": MANIFEST}))
    fixed = apply_fixes(tmp_path, scale(), paths=[path])
    assert (fixed.diff.root, fixed.specs[WEB]["replicas"]) == (tmp_path / root, 2)


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (json.dumps({"kind": "List", "items": live(node("n1"), workload("web"))}), "a dump"),
        (MANIFEST.encode("utf-16"), "not UTF-8"),
        (MANIFEST.replace("replicas: 1", "replicas: &n 1\n  minReadySeconds: *n"), "YAML anchor"),
    ],
    ids=["dump", "UTF-16", "anchor"],
)
def test_what_cannot_be_edited_is_left_out_with_the_reason(tmp_path, content, why):
    (tmp_path / "a.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    write(tmp_path, {"b.yaml": deployment("cart", namespace="shop")})
    fixed = apply_fixes(tmp_path, scale(), scale(WEB._replace(name="cart")))
    assert ([*fixed.changed], [*fixed.diff.left_out]) == (["b.yaml"], [scale()])
    assert why in fixed.why


def test_a_setting_is_in_no_file(tmp_path):
    surge = ProposedFix("", settings=(SettingChange("main", "strategy", "surge"),))
    assert "a setting" in apply_fixes(write(tmp_path, {"web.yaml": MANIFEST}), surge).why


def test_a_cluster_definition_is_edited(tmp_path):
    text = "# Ours.\n" + yaml.safe_dump(DEFINITION).replace("'1.32'", "1.30")
    more = ProposedFix("", groups=(GroupChange("main", size=5),))
    fixed = apply_fixes(write(tmp_path, {"cluster.yaml": text}), more)
    assert fixed.changed == {"cluster.yaml": text.replace("size: 3", "size: 5")}


def test_a_terraform_variable_is_edited_and_the_password_beside_it_is_not_shown(tmp_path):
    group = "{ main = { instance_types = [var.type], min_size = 1, desired_size = 1, max_size = 1 } }"
    variables = f'type = "m5.large"\nword = "{SECRET}"\n'
    write(tmp_path, {"main.tf": 'variable "type" {}\nvariable "word" {}\n' + VPC + eks(group)})
    write(tmp_path, {"terraform.tfvars": variables})
    fixed = apply_fixes(tmp_path, ProposedFix("", groups=(GroupChange("main", machine_type="m5.xlarge"),)))
    assert fixed.changed == {"terraform.tfvars": variables.replace("m5.large", "m5.xlarge")}
    assert [*fixed.diff.changed.values()] == [["terraform.tfvars: type"]]
    assert SECRET.encode() not in fixed.diff.text
    assert read_definition(tmp_path).groups[0].labels["node.kubernetes.io/instance-type"] == "m5.xlarge"


def test_git_skips_the_reason_for_each_binary_patch(tmp_path):
    files = {
        "a": "n: 1\n",
        "b": f"n: 1\npassword: {SECRET}\n",
        "c": f"n: 1\ntoken: {SECRET}\n",
        "d": "n: 1\n",
    }
    after = {name: text.replace("n: 1", "n: 2").encode() for name, text in files.items()}
    text = b"".join(file_diff(it, files[it].encode(), after[it], is_values=True, secrets=()) for it in files)
    assert text.count(b"# The next patch is binary") == 2
    git_apply(write(tmp_path, files), text)
    assert {name: (tmp_path / name).read_bytes() for name in files} == after


def test_a_name_with_a_double_quote(tmp_path):
    role = {"apiVersion": "rbac.authorization.k8s.io/v1beta1", "kind": "Role", "metadata": {"name": 'a"b'}}
    fix = ProposedFix(
        "", (Edit(Ref("", "Role", "default", 'a"b'), ("apiVersion",), "rbac.authorization.k8s.io/v1"),)
    )
    text = json.dumps(role)
    assert b"v1beta1" not in Patcher([fix]).file(text.encode(), "a.json")
    assert apply_fixes(write(tmp_path, {"a.json": text}), fix).changed == {
        "a.json": text.replace("beta1", "")
    }


@pytest.mark.parametrize(
    ("text", "is_values", "is_readable"),
    [
        (f"word: {SECRET}\nreplicas: 1\nimage:\n  tag: v1\n  word: {SECRET}\n", True, True),
        (f"replicas: 1\nword: {SECRET}\n", True, False),
        (f"replicas: 1\n# word: {SECRET}\n", True, False),
        (f"replicas: 1 # {SECRET}\n", True, False),
        (f"{{replicas: 1, word: {SECRET}}}\n", True, False),
        (f"cert: |\n  {SECRET}=\nreplicas: 1\n", True, True),
        (f"stringData:\n  a: {SECRET}\n---\nreplicas: 1\n", False, True),
        (f"env:\n- name: A\n  value: {SECRET}\nreplicas: 1\n", False, True),
        (f"spec:\n  values:\n    replicas: 1\n    word: {SECRET}\n", False, False),
    ],
)
def test_a_line_that_may_be_secret_is_never_shown(tmp_path, text, is_values, is_readable):
    new = text.replace("replicas: 1", "replicas: 2")
    diff = file_diff("a.yaml", text.encode(), new.encode(), is_values=is_values, secrets=())
    git_apply(write(tmp_path, {"a.yaml": text}), diff)
    assert (tmp_path / "a.yaml").read_text() == new
    assert (SECRET.encode() in diff, b"+" in diff and b"replicas: 2" in diff) == (False, is_readable)


def test_git_takes_the_diff_wherever_the_changes_and_the_secrets_are(tmp_path):
    chance, old, new = random.Random(1), {}, {}
    choices = ["a: 1\n", "b: 2\r\n", "\n", "c:\n", f"word: {SECRET}\n"]
    for number in range(400):
        lines = chance.choices(choices, k=chance.randrange(1, 12))
        old[name := f"{number}.yaml"] = "".join(lines).removesuffix(chance.choice(["", "\n"])) or "z: 1"
        for _ in range(chance.randrange(1, 3)):
            at = chance.randrange(len(lines) + 1)
            lines[at : at + chance.randrange(2)] = [f"new: {number}\n"]
        new[name] = "".join(lines).removesuffix(chance.choice(["", "\n"]))
        Path(tmp_path, name).write_bytes(old[name].encode())
    diff = b"".join(
        file_diff(it, old[it].encode(), new[it].encode(), is_values=True, secrets=()) for it in old
    )
    git_apply(tmp_path, diff)
    assert {name: Path(tmp_path, name).read_bytes().decode() for name in old} == new
    assert SECRET.encode() not in diff
