"""What `rehearse watch` shows: the go or no-go, the live screen and the plain lines."""

import fcntl
import io
import os
import pty
import re
import shlex
import struct
import termios
from contextlib import contextmanager

import pytest
from rich.console import Console
from watch.histories import NEW, OLD, WatchScript

from kube_rehearsal.checks.live_status import LiveStatus
from kube_rehearsal.model.events import PdbStatus, PendingReason, Refusal
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.watching import Concern, ConcernType
from kube_rehearsal.report.drain_commands import Kubectl
from kube_rehearsal.report.text.live import live_view, show_preflight
from kube_rehearsal.report.text.live_screen import Screen

SCALE = "kubectl --context prod -n shop scale deployment/ledger --current-replicas=1 --replicas=2"
HOSTILE = "[red]x\x1b[2J\x9b\r\n"


def troubled():
    """The budget of ledger holds n2, cart is down, web is degraded, and a probe fails."""
    script = WatchScript()
    cart, web = script.workload("cart", "n1"), script.workload("web", "n1", "n3")
    ledger = script.workload("ledger", "n2")
    script.probe("shop")
    script.begin(
        Concern(ConcernType.BUDGET, "shop/ledger", "Its budget allows no eviction.", "Relax it.", True)
    )
    script.upgrade_api(down=0)
    script.wait(5)
    script.drain("n1")
    script.evict(cart, 0)
    script.evict(web, 0)
    script.start(cart, 1, "", ready=False)
    script.hinder(cart, PendingReason.UNSCHEDULABLE, "no room", pod=1)
    script.drain("n2")
    script.hold(ledger, 0, deadline=script.now + 900, by="EKS", ending=Ending.FAILED, waited=900)
    script.fail("shop", 42)
    return script


def large(nodes=60, workloads=300):
    script = WatchScript(nodes=())
    names = [f"ip-10-0-{number}-17.eu-central-1.compute.internal" for number in range(nodes)]
    for number, name in enumerate(names):
        script.node(name, version=OLD if number < 40 else NEW, group=f"group-{number % 3}")
    apps = [script.workload(f"app-{number}", names[number % 20]) for number in range(workloads)]
    script.begin()
    return script, names, apps


def screen(script, width=120, height=50):
    status = LiveStatus()
    status.take(script.events)
    lines = Screen(status, script.now, Kubectl("prod"), ["about 5 min left"], width).lines(height)
    assert len(lines) <= height
    assert all(each.cell_len <= width and each.plain.isprintable() for each in lines)
    return "\n".join(each.plain for each in lines)


def words(text):
    return " ".join(text.split())


def commands(text):
    return [
        shlex.split(each) for each in re.findall(r"^ *(kubectl .*)", text.replace("\\\n", ""), re.MULTILINE)
    ]


@contextmanager
def piped(script, **options):
    """Yields a function that shows what is new in the script, and returns the lines without their times."""
    console, taken = Console(file=io.StringIO()), 0
    with live_view(console, None, **options) as update:

        def show():
            nonlocal taken
            start, events, taken = console.file.tell(), script.events[taken:], len(script.events)
            update(events, script.now)
            lines = console.file.getvalue()[start:].split("\n")[:-1]
            assert all(re.match(r"\d\d:\d\d:\d\d \S| {9}", each) and each.isprintable() for each in lines)
            return [each[9:] for each in lines]

        yield show


def test_the_screen_says_everything_about_a_stuck_drain_first():
    shown = words(screen(troubled()))
    expected = [
        "STUCK n2 for 42 s, held by pod shop/ledger-0",
        "PodDisruptionBudget the-budget (minAvailable: 1) needs 1 of 1 replica.",
        "In 14 min 18 s, EKS fails the upgrade.",
        "This is inferred",
        SCALE,
        "DOWN shop/cart for 42 s",
        "Its only ready pod, cart-0, was evicted from n1. A new pod fits no node (no room).",
        "degraded shop/web for 42 s, 1 of 2 ready",
        "n2 stuck, 1 pod left",
        "n1 drained",
        "n3 waiting",
        f"Control plane: {NEW} (was {OLD})",
        "about 5 min left",
        "Probe shop: FAILING for 41 s (HTTP 502)",
        "NO-GO",
    ]
    assert re.search(".*".join(map(re.escape, expected)), shown), shown


@pytest.mark.parametrize("width", [5, 20, 40, 50, 80, 200])
def test_the_screen_fits_any_size_and_never_cuts_a_command(width):
    script = troubled()
    for height in range(1, 45):
        shown = screen(script, width, height)
        assert commands(shown) in ([], [shlex.split(SCALE)])
        if width >= 40:
            assert "STUCK" in shown
            assert "shop/cart" in shown or height == 1
            assert commands(shown) or height < 15


def test_a_drain_that_waits_for_a_replacement_is_one_line_until_it_is_stuck():
    script = WatchScript()
    web = script.workload("web", "n1", "n1")
    script.begin()
    script.drain("n1")
    script.evict(web, 0)
    script.start(web, 2, "", ready=False)
    budgets = (PdbStatus("web", "maxUnavailable: 1", "app=web", 2, 1, 1),)
    script.hold(web, 1, is_stuck=False, budgets=budgets)
    assert "n1 waits for a new pod of shop/web." in screen(script)
    assert "STUCK" not in screen(script)
    script.hinder(web, PendingReason.UNSCHEDULABLE, "no room", pod=2)
    script.hold(web, 1, budgets=budgets)
    shown = screen(script)
    assert "has only 1 ready, because a new pod fits no node (no room)" in words(shown)
    assert "This takes shop/web down" in words(shown)
    assert [each[5:8] for each in commands(shown)] == [["describe", "pod", "web-2"], ["patch", "pdb", "web"]]


def test_nothing_is_shown_as_up_while_contact_is_lost():
    script = troubled()
    script.lose_contact(75)
    shown = words(screen(script))
    assert "CONTACT LOST for 1 min 15 s Reason: the API server did not answer." in shown
    assert not re.search(r"Nodes:|Workloads:|Control plane|STUCK|left", shown)
    script.regain_contact()
    assert re.search(r"1 min 15 s not seen.*STUCK.*Nodes:", words(screen(script)))


def test_many_nodes_are_counted_by_group_and_only_those_under_way_are_listed():
    script, names, apps = large()
    script.drain(names[1])
    script.evict(apps[1], 0)
    shown = screen(script, 100, 24)
    assert "Nodes: 20 of 60 upgraded, 1 draining, 39 waiting" in shown
    assert "group-1 1 draining, 12 waiting, 7 upgraded" in words(shown)
    assert [each for each in names if each in shown] == [names[1]]
    assert "draining, 14 pods left" in shown


def test_what_does_not_fit_is_counted():
    script, names, apps = large()
    for number in range(10):
        script.drain(names[number])
        script.hold(apps[number], 0)
        script.evict(apps[20 + number], 0)
    for height in range(14, 60):
        shown = screen(script, 80, height)
        more = re.search(r"and (\d+) more stuck", shown)
        assert shown.count("STUCK") + (int(more[1]) if more else 0) == 10
        assert "10 down" in shown
        assert commands(shown)


def test_names_from_the_cluster_stay_text():
    script = WatchScript(nodes=(HOSTILE,))
    odd = script.workload(HOSTILE, HOSTILE)
    script.probe(HOSTILE, error=HOSTILE)
    script.begin(Concern(ConcernType.POD, HOSTILE, HOSTILE))
    script.drain(HOSTILE)
    script.hold(odd, 0, Refusal.FINALIZER, detail=HOSTILE)
    script.evict(odd, 0)
    script.wait(2)
    assert "[red]x\ufffd[2J" in screen(script)
    with piped(script) as show:
        assert any("[red]x\ufffd[2J" in each for each in show())


def test_a_pipe_gets_one_line_for_each_change():
    script = WatchScript()
    cart, ledger = script.workload("cart", "n1"), script.workload("ledger", "n1")
    script.probe("shop")
    script.begin()
    with piped(script, kubeconfig="my config") as show:
        assert show() == [
            f"The control plane is on {OLD}.",
            "Progress: 0 of 3 nodes upgraded; 0 workloads down, 0 degraded.",
        ]
        script.lose_contact(8)
        assert show()[0].startswith("CONTACT LOST: the API server did not answer.")
        script.regain_contact()
        script.upgrade_api(down=0)
        assert show() == [
            "Contact is back. The cluster was not seen for 8 s.",
            f"The control plane is on {NEW}, and was on {OLD}.",
        ]
        script.drain("n1")
        script.evict(cart, 0)
        script.fail("shop", 4)
        assert show() == [
            "Node n1 is draining, 1 pod left.",
            "DOWN: shop/cart. Its only ready pod, cart-0, was evicted from n1.",
            "Probe shop is FAILING: HTTP 502.",
        ]
        script.start(cart, 0, "n2")
        script.wait(3)
        assert [each.partition(".")[0] for each in show()] == [
            "BACK: shop/cart, after 4 s",
            "Probe shop is back after 4 s",
        ]
        script.hold(ledger, 0)
        stuck = show()
        assert stuck[0].startswith("STUCK: the drain of n1 is held by pod shop/ledger-0. PodDisruptionBudget")
        assert "inferred" in stuck[1]
        assert stuck[-1].strip() == SCALE.replace("kubectl", "kubectl --kubeconfig 'my config'")
        script.wait(6)
        assert show() == []
        script.free(ledger, 0)
        assert "FREED: the drain of n1 is no longer stuck on shop/ledger-0, after 6 s." in show()


def test_an_outage_that_was_partly_unseen_says_so():
    script = WatchScript()
    cart = script.workload("cart", "n1")
    script.begin()
    script.evict(cart, 0)
    script.wait(2)
    script.lose_contact(30)
    script.start(cart, 0, "n2")
    script.regain_contact()
    with piped(script) as show:
        assert "BACK: shop/cart, after 32 s, of which 30 s were not seen." in show()


def test_a_pipe_is_not_flooded_and_counts_the_outages_that_it_leaves_out():
    script, _, apps = large()
    with piped(script) as show:
        lines = show()
        for app in apps[:-1]:
            script.move(app, 0, after=0.1)
            lines += show()
        script.evict(apps[-1], 0)
        script.wait(60)
        lines += show() + show()
    assert sum(each.startswith("BACK") for each in lines) == 20
    assert "279 further outages came and went. The report lists them." in lines
    assert lines[-1].startswith("DOWN: shop/app-299.")


def test_a_closed_pipe_fails_neither_the_view_nor_what_is_printed_after_it():
    reading, writing = os.pipe()
    os.close(reading)
    script = troubled()
    with os.fdopen(writing, "w") as file:
        with live_view(Console(file=file), None) as update:
            update(script.events, script.now)
        assert file.write("The result") == 10
        file.flush()


@contextmanager
def terminal(**environment):
    """Yields a console on a pseudo-terminal, a function that resizes it, and one that reads what is new."""
    ours, theirs = pty.openpty()

    def resize(width, height):
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", height, width, 0, 0))

    def read():
        os.write(theirs, b"\0")
        received = b""
        while not received.endswith(b"\0"):
            received += os.read(ours, 65536)
        return received[:-1].decode()

    resize(100, 20)
    with os.fdopen(ours, "rb"), os.fdopen(theirs, "w", encoding="utf-8") as file:
        yield Console(file=file, _environ={"TERM": "xterm", **environment}), resize, read


def test_a_terminal_is_redrawn_in_place_follows_a_resize_and_is_restored_after_an_error():
    script = troubled()
    with terminal() as (console, resize, read):
        with pytest.raises(KeyboardInterrupt), live_view(console, None) as update:  # noqa: PT012
            update(script.events, script.now)
            first = read()
            update([], script.now + 1)
            second = read()
            resize(50, 15)
            update([], script.now + 1)
            third = read()
            raise KeyboardInterrupt
        assert read().endswith("\x1b[?25h\x1b[?1049l")
    assert SCALE in first
    assert "\n" not in first + second + third
    assert "43 s" in second
    assert "kubectl" not in second
    rows = re.split(r"\x1b\[\d+;1H", third)[1:]
    assert len(rows) == 15
    assert max(len(re.sub(r"\x1b\[[\d;]*\w", "", each)) for each in rows) <= 50


@pytest.mark.parametrize(
    ("environment", "has_colour", "has_escapes"),
    [({}, True, True), ({"NO_COLOR": "1"}, False, True), ({"TERM": "dumb"}, False, False)],
)
def test_no_color_and_a_dumb_terminal_are_honoured(environment, has_colour, has_escapes):
    script = troubled()
    with terminal(**environment) as (console, _, read), live_view(console, None) as update:
        update(script.events, script.now)
        shown = read()
    assert "STUCK" in shown
    assert (bool(re.search(r"[\[;]3\dm", shown)), "\x1b" in shown) == (has_colour, has_escapes)


def preflight(concerns, **options):
    console = Console(file=io.StringIO(), width=100, markup=False)
    show_preflight(console, concerns, **options)
    return console.file.getvalue()


def test_the_go_or_no_go_comes_last_below_its_reasons():
    pods = [Concern(ConcernType.POD, f"shop/app-{n}", "It is not ready.", "Fix it.") for n in range(30)]
    blocker = Concern(
        ConcernType.BUDGET, "shop/db", "The budget of shop/db allows nothing.", "Relax it.", True
    )
    assert preflight([]).startswith(" GO ")
    assert preflight(pods).splitlines()[-1].startswith(" GO ")
    assert preflight([blocker, *pods]).splitlines()[-4:] == [
        "  - and 27 more, which --verbose lists",
        "PodDisruptionBudgets (no-go)",
        "  - The budget of shop/db allows nothing. Relax it.",
        " NO-GO  1 problem to fix first, and 30 things to know.",
    ]
    assert "shop/app-29: It is not ready. Fix it." in preflight(pods, verbose=True)
