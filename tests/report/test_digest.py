from kube_rehearsal.model.result import RehearsalWarning
from kube_rehearsal.report.grouping import digest


def test_a_flood_hides_nothing_grave():
    flood = [RehearsalWarning("no-readiness-probe", "No probe.", f"shop/w{each}") for each in range(500)]
    flood += [RehearsalWarning("job-interrupted", f"Path {each}.", f"shop/h{each}") for each in range(500)]
    assert digest([*flood, RehearsalWarning("node-change", "Too small.")], 4) == [
        "Too small.",
        "shop/w0, shop/w1, shop/w2 and 497 more: No probe.",
        "shop/h0: Path 0.",
        "shop/h1: Path 1. (result.json has 498 more like this, for shop/h2, shop/h3, shop/h4 and 495 more.)",
    ]


def test_kinds_that_get_no_line_are_named():
    warnings = [
        RehearsalWarning(kind, kind.upper()) for kind in ("empty-dir", "novel", "no-budget", "untried")
    ]
    assert digest(warnings, 3) == [
        "UNTRIED",
        "NO-BUDGET",
        "result.json has 2 more warnings: empty-dir and novel.",
    ]
    assert len(digest(warnings, 4)) == 4
    assert digest([], 4) == []
