"""Support bundles, `kubectl cluster-info dump`, archives and standard input."""

import gzip
import io
import json
import re
import subprocess
import sys
import tarfile

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kube_rehearsal.documents import document, limits
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.version import Version

NODE = {"metadata": {"name": "n1", "uid": "1"}}
POD = {"metadata": {"name": "web", "namespace": "shop", "uid": "2"}, "spec": {"containers": [{"name": "c"}]}}
BUDGET = {"metadata": {"name": "web", "namespace": "shop", "uid": "3"}, "spec": {"minAvailable": 1}}
WIDGET = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}
LISTS = {
    "events": "Event",
    "replication-controllers": "ReplicationController",
    "services": "Service",
    "daemonsets": "DaemonSet",
    "deployments": "Deployment",
    "replicasets": "ReplicaSet",
    "pods": "Pod",
}
START, END = (
    f"==== {word} logs for container c of pod shop/web ====\n".encode() for word in ("START", "END")
)


def typed(kind, *items, version="v1"):
    return {"kind": f"{kind}List", "apiVersion": version, "metadata": {}, "items": list(items)}


def dump(*namespaces):
    files = {"nodes": typed("Node", NODE)}
    for namespace in namespaces:
        for name, kind in LISTS.items():
            files[f"{namespace}/{name}"] = typed(kind, *[POD] * ((namespace, kind) == ("shop", "Pod")))
    return files


def stream(logs=b"listening\n", form="json"):
    show = as_yaml if form == "yaml" else lambda value: json.dumps(value, indent=1) + "\n"
    return b"".join(
        show(value).encode() + (START + logs + END) * (name == "shop/pods")
        for name, value in dump("shop", "kube-system").items()
    )


def as_yaml(value):
    return "---\n" + yaml.safe_dump(value)


BUNDLE = {
    "b/version.yaml": {"apiVersion": "troubleshoot.sh/v1beta2", "kind": "SupportBundle", "spec": {}},
    "b/cluster-info/cluster_version.json": {"string": "v1.31.4-eks-2d5f260"},
    "b/cluster-resources/groups.json": [{"name": ""}],
    "b/cluster-resources/nodes.json": typed("Node", NODE),
    "b/cluster-resources/namespaces.json": [{"metadata": {"name": "shop"}}, {"metadata": {"name": "vault"}}],
    "b/cluster-resources/pods/shop.json": typed("Pod", POD),
    "b/cluster-resources/pods/logs/shop/web/c.log": "{",
    "b/cluster-resources/pod-disruption-budgets/shop.json": [BUDGET],
    "b/cluster-resources/statefulsets/shop.json": typed("StatefulSet", version="apps/v1"),
    "b/cluster-resources/deployments/shop.json": typed("Deployment", version="apps/v1"),
    "b/cluster-resources/deployments-errors.json": {"vault": "forbidden"},
    "b/cluster-resources/statefulsets-errors.json": None,
    "b/cluster-resources/configmaps/shop.json": "kind: {",
    "b/cluster-resources/custom-resources/widgets.example.com/shop.json": [WIDGET],
    "b/cluster-resources/custom-resources/widgets.example.com/shop.yaml": [
        {**WIDGET, "spec": "***HIDDEN***"}
    ],
}


def as_bytes(value, encoding="utf-8"):
    return (value if isinstance(value, str) else json.dumps(value, indent=1)).encode(encoding)


def write(folder, files, suffix="", encoding="utf-8"):
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}{suffix}").write_bytes(as_bytes(value, encoding))
    return folder


def packed(files, mode="w:gz"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as archive:
        for name, value in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(as_bytes(value))
            archive.addfile(member, io.BytesIO(as_bytes(value)))
    return data.getvalue()


def kinds(inputs):
    return sorted(each.kind for each in inputs.manifests)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("collected") / "input"

    def read_bytes(data):
        path.write_bytes(data)
        return read_inputs([path])

    return read_bytes


def test_a_dump_folder_tells_what_kubectl_does_not_collect(tmp_path):
    write(tmp_path, {"shop/web/logs.txt": "{"})
    inputs = read_inputs([write(tmp_path, dump("shop", "kube-public"), ".json")])
    assert (kinds(inputs), inputs.notes) == (["Node", "Pod"], ())
    assert {"PodDisruptionBudget", "StatefulSet", "PersistentVolume"} <= inputs.not_collected
    assert inputs.not_collected.isdisjoint({"Node", *LISTS.values()})


@pytest.mark.parametrize(("uid", "is_missing"), [("3", False), (None, True)])
def test_a_further_dump_makes_up_for_a_kind_and_a_manifest_does_not(tmp_path, uid, is_missing):
    budgets = typed(
        "PodDisruptionBudget", {**BUDGET, "metadata": {"name": "a", "uid": uid}}, version="policy/v1"
    )
    inputs = read_inputs([write(tmp_path, dump("shop") | {"budgets": budgets}, ".json")])
    assert kinds(inputs) == ["Node", "Pod", "PodDisruptionBudget"]
    assert ("PodDisruptionBudget" in inputs.not_collected) is is_missing


@settings(max_examples=25)
@given(st.binary(max_size=40) | st.just(json.dumps(WIDGET).encode()), st.sampled_from(["json", "yaml"]))
def test_a_dump_in_one_stream_is_read_whatever_its_pods_log(read, logs, form):
    inputs = read(stream(logs, form))
    assert kinds(inputs) == ["Node", "Pod"]
    assert "StatefulSet" in inputs.not_collected
    assert "--all-namespaces" in inputs.notes[0]


@pytest.mark.parametrize("before", [END, b'{\n "kind": "PodList"'])
def test_a_stream_that_was_cut_off(read, before):
    with pytest.raises(InputError, match="cut off"):
        read(stream().partition(before)[0])


def test_a_stream_as_powershell_saves_it(read):
    assert read(stream().decode().replace("\n", "\r\n").encode("utf-16")) == read(stream())


@pytest.mark.parametrize("form", ["", "b/cluster-resources", "utf-16", "w:gz", "w"])
def test_a_support_bundle(tmp_path, read, form):
    if form.startswith("w"):
        inputs = read(packed(BUNDLE, form))
    elif form == "utf-16":
        inputs = read_inputs([write(tmp_path, BUNDLE, encoding=form)])
    else:
        inputs = read_inputs([write(tmp_path, BUNDLE) / form])
    assert kinds(inputs) == ["Namespace", "Namespace", "Node", "Pod", "PodDisruptionBudget", "Widget"]
    assert inputs.version == Version(31, 4)
    # One namespace's pods are missing.
    assert {"DaemonSet", "Deployment", "Pod"} <= inputs.not_collected
    assert inputs.not_collected.isdisjoint({"StatefulSet", "PodDisruptionBudget"})
    [note] = inputs.notes
    assert "namespace vault" in note


def test_what_redaction_does_to_a_bundle(tmp_path):
    twice = json.dumps([WIDGET | {"spec": {"10.0.0.1": 1, "10.0.0.2": 2}}])
    files = {
        "b/cluster-resources/custom-resources/widgets.example.com/shop.json": re.sub(
            r"10[.\d]+", "***HIDDEN***", twice
        ),
        "b/cluster-resources/custom-resources/gadgets.example.com/shop.yaml": "- kind: {",
        "b/cluster-resources/custom-resources/hosts.example.com/shop.yaml": "- apiVersion: example.com/v1\n"
        "  kind: Host\n  metadata: {name: h}\n  spec:\n    ip: ***HIDDEN***",
    }
    inputs = read_inputs([write(tmp_path, BUNDLE | files)])
    assert {"Widget", "Host"} <= set(kinds(inputs))
    assert "gadgets.example.com" in inputs.notes[-1].message
    with pytest.raises(InputError, match=r"pods.shop\.json"):
        read_inputs([write(tmp_path, {"b/cluster-resources/pods/shop.json": '{"items": [***'})])


def test_a_folder_that_is_only_named_like_a_bundle(tmp_path):
    inputs = read_inputs([write(tmp_path, {"cluster-resources/pods/a.json": typed("Pod", POD)})])
    assert (kinds(inputs), inputs.not_collected) == (["Pod"], frozenset())


def test_a_compressed_file(read):
    assert kinds(read(gzip.compress(stream()))) == ["Node", "Pod"]


def test_an_archive_has_no_say_outside_itself(tmp_path, read):
    with pytest.raises(InputError, match="does not lie inside"):
        read(packed({"../a.json": WIDGET}))
    data, link = io.BytesIO(), tarfile.TarInfo("a.json")
    link.type, link.linkname = tarfile.SYMTYPE, str(write(tmp_path, {"a.json": WIDGET}) / "a.json")
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        archive.addfile(link)
    with pytest.raises(InputError, match="no Kubernetes object"):
        read(data.getvalue())


@settings(max_examples=40)
@given(st.sampled_from(["w:gz", "w"]), st.integers(300, 700))
def test_an_archive_that_was_cut_off(read, mode, end):
    with pytest.raises(InputError, match="cut off"):
        read(packed(BUNDLE, mode)[:end])


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.XHDTYPE, None], ids=["file", "header", "gzip"])
def test_an_archive_bomb(read, monkeypatch, kind):
    monkeypatch.setattr(limits, "SMALL_ARCHIVE_BYTES", 1024**2)
    member = tarfile.TarInfo("a.json")
    member.size, member.type = 4 * 1024**2, kind or tarfile.REGTYPE
    with pytest.raises(InputError, match="more than 300 times its size"):
        read(gzip.compress((member.tobuf() if kind else b"") + b" " * member.size))


def test_a_file_past_the_limit_is_not_opened(tmp_path):
    with (path := tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit of 1 GiB"):
        read_inputs([path])


def test_a_pipe_past_the_limit(monkeypatch):
    monkeypatch.setattr(document, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        document.read_stream(io.BytesIO(bytes(11)), "pipe")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x7fELF\2\1\1\0\0", "binary file"),
        (b"\x89PNG\1\2", "binary file"),
        (b"PK\3\4\x14\0", "terraform show -json"),
        ("kind: é".encode()[:-1], "cut off"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"apiVersion": "eksctl.io/v1alpha5", "a": ' + b"[" * 400 + b"]" * 400 + b"}", "nested too deeply"),
        (b'resource "a" "b" {\n  c = 1\n}\n', "Terraform source"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_is_told_by_its_cause(read, data, cause):
    with pytest.raises(InputError, match=cause):
        read(data)


@pytest.mark.parametrize(
    "data", [stream(), packed(dict(list(BUNDLE.items())[2:4]) | {"a.json": WIDGET})], ids=["text", "tar"]
)
def test_standard_input_can_be_read_again(data):
    program = (
        "import pathlib; from kube_rehearsal.inputs.reader import read_inputs\n"
        "for _ in 'ab': print(*{m.source.file[:14] for m in read_inputs([pathlib.Path('-')]).manifests})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], input=data) == b"standard input\n" * 2
