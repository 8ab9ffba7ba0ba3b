from dataclasses import replace

import pytest

from kube_rehearsal.engines.kind.host.capacity import GIB, DockerHost
from kube_rehearsal.engines.kind.host.doctor import HostFacts, judge

MACHINE = DockerHost(
    8, 32 * GIB, available_memory=24 * GIB, free_disk=99 * GIB, inotify_instances=512, inotify_watches=999999
)
WELL = HostFacts(MACHINE, images=("kube-rehearsal/base:v1.30.3", "kindest/node:v1.31.4", "nginx:v1"))


def checks(facts):
    return {each.subject: each for each in judge(facts)}


def test_all_is_well():
    found = checks(WELL)
    assert {(each.level, each.advice) for each in found.values()} == {("ok", "")}
    assert found["node images"].finding == "built for 1.30.3; official for 1.31.4"


@pytest.mark.parametrize(
    ("change", "subject", "level", "advice"),
    [
        ({"rootless": True}, "Docker", "problem", "runs as root"),
        ({"os_type": "windows"}, "Docker", "problem", "Linux containers"),
        ({"cgroup_version": "1"}, "cgroups", "warning", "version 2"),
        ({"missing_controllers": ("memory",)}, "cgroups", "problem", "Enable"),
        ({"architecture": "s390x"}, "architecture", "problem", "amd64 and arm64"),
        ({"available_memory": GIB // 2}, "memory", "problem", "more memory"),
        ({"available_memory": GIB // 2}, "size", "problem", "above"),
        ({"available_memory": 3 * GIB}, "memory", "warning", "more memory"),
        ({"free_disk": 0}, "disk", "problem", "docker system df"),
        ({"free_disk": 5 * GIB}, "disk", "warning", "docker system df"),
        ({"free_disk": None}, "disk", "warning", "GiB free"),
        ({"inotify_instances": 8}, "inotify", "problem", "instances=512 fs.inotify.max_user_watches=999999"),
        ({"inotify_instances": 64}, "inotify", "warning", "sudo sysctl"),
        ({"inotify_watches": 8192}, "inotify", "warning", "max_user_watches=524288"),
        ({"inotify_instances": None}, "inotify", "warning", "sudo sysctl"),
    ],
)
def test_a_machine_that_falls_short(change, subject, level, advice):
    check = checks(replace(WELL, host=replace(MACHINE, **change)))[subject]
    assert check.level == level
    assert advice in check.advice


@pytest.mark.parametrize(
    ("change", "subject", "level", "advice"),
    [
        ({"images": ("nginx:v1",)}, "node images", "warning", "rehearse image build"),
        ({"leftovers": ("kube-rehearsal-abcdef",)}, "leftovers", "warning", "rehearse clean"),
        ({"running": ("kube-rehearsal-abcdef",)}, "leftovers", "ok", ""),
        ({"cache_trouble": "Permission denied"}, "cache", "problem", "KUBE_REHEARSAL_CACHE"),
    ],
)
def test_the_other_facts(change, subject, level, advice):
    check = checks(replace(WELL, **change))[subject]
    assert check.level == level
    assert advice in check.advice


def test_without_docker_the_cache_is_still_checked():
    found = judge(HostFacts(None, "Start Docker"))
    assert [(each.subject, each.level) for each in found] == [("Docker", "problem"), ("cache", "ok")]
