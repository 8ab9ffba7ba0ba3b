"""How a node's console and a program's log are read. tests/on_docker/test_crashes.py has real crashes."""

import pytest

from kube_rehearsal import EngineError
from kube_rehearsal.engines.kind.host.decisive_line import decisive_line
from kube_rehearsal.engines.kind.host.watchdog import Watchdog

NOISE = (
    'E1231 10:00:00.000001     210 kubelet.go:2412] "Skipping pod synchronization" err="PLEG is not healthy"'
)
CPUSET = '"Failed to start ContainerManager" err="failed to write \\"0-63\\": numerical result out of range"'
FLAG = '"command failed" err="failed to parse kubelet flag: unknown flag: --nope"'
PREFLIGHT = "[ERROR SystemVerification]: failed to parse kernel config"
PHASE = "error execution phase wait-control-plane: the kubelet is not healthy"


@pytest.mark.parametrize(
    ("lines", "decisive"),
    [
        ([NOISE, f"E1231 10:00:01.000002     210 kubelet.go:1643] {CPUSET}", NOISE], CPUSET),
        ([f"E1231 10:00:01.000002     210 run.go:72] {FLAG}", NOISE, "Usage:"], FLAG),
        (
            ["error execution phase preflight: errors occurred:", f"\t{PREFLIGHT}", "[preflight] If"],
            PREFLIGHT,
        ),
        (["ERROR: failed to create cluster", PHASE, "runtime.goexit", "\truntime/asm_amd64.s:1700"], PHASE),
        ([NOISE, "panic: out of range", "goroutine 1 [running]:"], "panic: out of range"),
        (["starting", "mount: permission denied", " "], "mount: permission denied"),
        ([], ""),
    ],
)
def test_the_decisive_line_is_found_among_others(lines, decisive):
    assert decisive_line("\n".join(lines)) == decisive


def crash_of(program):
    return [
        "\x1b[0;32m  OK  \x1b[0m] Reached target Multi-User System.\r\n",
        f"kube-rehearsal log of {program}: Error: unknown flag: --nope\r\n",
        f"kube-rehearsal log of {program}: Usage:\r\n",
        f"kube-rehearsal crashed: {program}\r\n",
    ]


@pytest.mark.parametrize("program", ["kubelet", "containerd", "etcd", "kube-apiserver"])
def test_a_crash_names_the_program_the_node_and_the_cause(program):
    watchdog = Watchdog()
    watchdog.read(crash_of(program), "the node a")
    with pytest.raises(
        EngineError, match=f"^{program} keeps crashing on the node a: Error: unknown flag: --nope$"
    ):
        watchdog.check()


def test_after_a_deliberate_failure_the_api_may_crash_but_a_kubelet_may_not():
    watchdog = Watchdog()
    watchdog.expects_api_crashes = True
    last_lines = watchdog.read([*crash_of("etcd"), *crash_of("kube-apiserver")], "the node a")
    watchdog.check()
    assert decisive_line(last_lines) == "OK  ] Reached target Multi-User System."
    watchdog.read(crash_of("kubelet"), "the node a")
    with pytest.raises(EngineError, match=r"^kubelet keeps crashing"):
        watchdog.check()
