import json
import os
import subprocess
from pathlib import Path

import pytest

from kube_rehearsal.engines.kind import inside
from kube_rehearsal.engines.kind.workloads.disks import as_disk, is_attached_disk
from kube_rehearsal.model.volumes import disk_options, is_on_a_host_disk, lives_on
from support.objects import ZONE, make, node

SCRIPT = Path(inside.__file__).with_name("disk.sh")
HOST = "kubernetes.io/hostname"
EBS = {"csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "x"}}


def volume(source=EBS, *terms, mode="ReadWriteOnce", labels=None):
    spec = {**source, "accessModes": [mode], "capacity": {"storage": "1Gi"}, "volumeMode": "Block"}
    if terms:
        rules = [{"key": key, "operator": "In", "values": values} for key, *values in terms]
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [r]} for r in rules]}}
    return make("PersistentVolume", "data", labels=labels, spec=spec)


@pytest.mark.parametrize(
    ("original", "scope", "attached"),
    [
        (volume(EBS, (ZONE, "a")), "zone", True),
        (volume(EBS, ("topology.ebs.csi.aws.com/zone", "a")), "zone", True),
        (volume(labels={ZONE: "a"}), "zone", True),
        (volume(EBS, (ZONE, "a"), mode="ReadWriteMany"), "zone", False),
        (volume(labels={ZONE: "a__b"}), "shared", True),
        (volume(EBS, (ZONE, "a", "b")), "shared", True),
        (volume(EBS, (ZONE, "a"), ("disk", "fast")), "shared", True),
        (volume({"nfs": {"server": "modelled.invalid", "path": "/"}}), "shared", False),
        (volume({"csi": {"driver": "efs.csi.aws.com"}}), "shared", False),
        (volume({"hostPath": {"path": "/data"}}), "node", False),
        (volume({"local": {"path": "/data"}}, (ZONE, "a")), "node", False),
        (volume(EBS, (HOST, "n1")), "node", False),
        (volume(EBS, ("topology.topolvm.io/node", "n1")), "node", False),
    ],
)
def test_a_converted_volume_is_where_the_original_was(original, scope, attached):
    disk = as_disk(original)
    assert (disk_options(disk)["scope"], is_attached_disk(disk)) == (scope, attached)
    assert disk_options(disk).get("zone") == ("a" if scope == "zone" else None)
    assert not disk["spec"].keys() & {"csi", "nfs", "hostPath", "local"}
    assert disk["spec"]["volumeMode"] == "Filesystem"
    assert disk["spec"].get("nodeAffinity") == original["spec"].get("nodeAffinity")
    assert is_on_a_host_disk(disk) == is_on_a_host_disk(original)
    for each in (node("n1", "a", labels={"topology.topolvm.io/node": "n1"}), node("n2", "b")):
        assert lives_on(disk, each) == lives_on(original, each)
    assert as_disk(disk) == disk


class Nodes:
    """Calls the driver as kubelets would, with a `mount` that only says whether it agrees."""

    def __init__(self, folder):
        self.folder = folder
        for name, zone in (("n1", "a"), ("n2", "a"), ("n3", "b")):
            (folder / zone).mkdir(exist_ok=True)
            (folder / name / "zones").mkdir(parents=True)
            (folder / name / "zones" / zone).symlink_to(folder / zone)
            (folder / name / "shared").symlink_to(folder / "shared")
            (folder / name / "node-name").write_text(f"{name}\n")
        (folder / "shared").mkdir()
        self.mount_does(f'echo "$2" > {folder}/mounted')

    def mount_does(self, script):
        (self.folder / "mount").write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "mount").chmod(0o755)

    def environment(self, name):
        root = self.folder / name
        return {"KUBE_REHEARSAL_ROOT": str(root), "KUBE_REHEARSAL_OWN_DISKS": str(root / "own")}

    def target(self, name, pod):
        return self.folder / name / "pods" / pod / "volumes/kube-rehearsal~disk/data"

    def call(self, name, *arguments):
        environment = {**self.environment(name), "PATH": f"{self.folder}:{os.environ['PATH']}"}
        run = subprocess.run(
            ["sh", SCRIPT, *arguments], env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        answer = json.loads(run.stdout)
        assert (run.returncode == 0) == (answer["status"] == "Success")
        return answer

    def mount(self, name, pod, original):
        """The folder that was mounted, or why none was."""
        answer = self.call(name, "mount", self.target(name, pod), options_of(original))
        return answer.get("message") or Path((self.folder / "mounted").read_text().strip()).resolve()

    def unmount(self, name, pod):
        assert self.call(name, "unmount", self.target(name, pod)) == {"status": "Success"}


def options_of(original):
    options = {"kubernetes.io/pod.name": "zone", **disk_options(as_disk(original))}
    return json.dumps(options, separators=(",", ":"), sort_keys=True)


@pytest.fixture
def nodes(tmp_path):
    return Nodes(tmp_path)


def test_the_driver_attaches_nothing_and_declines_other_calls(nodes):
    assert nodes.call("n1", "init")["capabilities"]["attach"] is False
    assert nodes.call("n1", "getvolumename", "{}") == {"status": "Not supported"}


def test_a_zonal_disk_is_on_one_node_of_its_zone_until_its_last_pod_there_is_gone(nodes, tmp_path):
    disk, data = volume(EBS, (ZONE, "a")), tmp_path / "a/data/data"
    assert nodes.mount("n3", "p0", disk) == "volume data is in zone a, and node n3 is not"
    assert nodes.mount("n1", "p1", disk) == nodes.mount("n1", "p2", disk) == data
    assert data.stat().st_mode & 0o777 == 0o777
    nodes.unmount("n1", "p1")
    assert nodes.mount("n2", "p3", disk) == "volume data is attached to n1"
    nodes.unmount("n1", "p2")
    assert nodes.mount("n2", "p3", disk) == data
    assert [each.relative_to(data.parent) for each in data.parent.glob("holders/*/*")] == [
        Path("holders/n2/p3")
    ]


def test_a_file_system_is_shared_and_a_local_disk_is_not(nodes, tmp_path):
    files, local = volume(mode="ReadWriteMany"), volume({"hostPath": {"path": "/x"}})
    assert nodes.mount("n1", "p1", files) == nodes.mount("n3", "p2", files) == tmp_path / "shared/data/data"
    assert nodes.mount("n1", "p3", local) == tmp_path / "n1/own/data/data"


def test_a_mount_that_fails_says_why_and_holds_nothing(nodes, tmp_path):
    nodes.mount_does("""printf 'no "room"\\nat all' >&2; exit 32""")
    assert nodes.mount("n1", "p1", volume()).split() == ["mount", "failed:", "no", "room", "at", "all"]
    assert not list(tmp_path.glob("shared/data/holders/*/*"))


def test_a_zone_cannot_lead_to_another_folder(nodes):
    assert nodes.mount("n1", "p1", volume(EBS, (ZONE, ".."))) == "volume data names no valid zone"


def test_data_outlives_a_real_mount_that_was_asked_for_twice(nodes, tmp_path):
    if subprocess.run(["sh", "-c", "unshare --mount true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    target = nodes.target("n1", "p1")
    steps = 'sh "$0" mount "$1" "$2"; sh "$0" mount "$1" "$2"; echo kept > "$1/file"; sh "$0" unmount "$1"'
    subprocess.run(
        ["unshare", "--mount", "sh", "-ec", f'{steps}; rmdir "$1"', SCRIPT, target, options_of(volume())],
        env={**nodes.environment("n1"), "PATH": os.environ["PATH"]},
        check=True,
    )
    assert (tmp_path / "shared/data/data/file").read_text() == "kept\n"
