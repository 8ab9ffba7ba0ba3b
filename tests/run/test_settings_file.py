import json
from dataclasses import fields
from datetime import date
from pathlib import Path

import pytest
import typer

from kube_rehearsal import InputError, Supplied
from kube_rehearsal.cli.commands import app
from kube_rehearsal.inputs.reader import read_result
from kube_rehearsal.model.result import BaselineStatus, Effect, Finding, Gate, GateOutcome, Result, Verdict
from kube_rehearsal.run.settings_file import read_settings
from kube_rehearsal.run.spec import RunSpec

# As release 1 stored it.
WHOLE = """format = 1

[upgrade]
paths = ["clusters/prod.json"]
from = 1.30
to = "next"
orders = 4
strict = true
set = { max-surge = "33%", workers.max-unavailable = 2, force = true }
timing = { pod-start = 20, node-boot = "2m" }
var = { region = "eu-west-1", size = 3 }

[[workload]]
match = "shop/*"
start-time = 1.5
min-ready = 2
tolerated-downtime = "1m30s"

[[accept]]
workload = "shop/db"
effect = "outage"
reason = "We take a window."
expires = 2030-06-30
"""


@pytest.fixture
def read(tmp_path):
    def of(text, encoding="utf-8"):
        (tmp_path / "rehearsal.toml").write_bytes(text.encode(encoding))
        return read_settings(tmp_path / "rehearsal.toml")

    return of


def test_every_sort_of_value(read, tmp_path):
    options = read(WHOLE)
    assert options.paths == (tmp_path / "clusters/prod.json",)
    assert (options.version, options.to, options.orders, options.strict) == ("1.30", "next", 4, True)
    assert options.settings == {"max-surge": "33%", "workers.max-unavailable": "2", "force": "true"}
    assert options.timings == {"pod-start": 20, "node-boot": 120}
    assert options.supplied == Supplied(variables={"region": "eu-west-1", "size": "3"}, version="1.30")
    [rule], [entry] = options.policy.rules, options.policy.accepted
    assert (rule.start_seconds, rule.min_ready, rule.tolerated_seconds, rule.source.line) == (1.5, 2, 90, 13)
    assert (entry.pattern, entry.effect, entry.expires) == ("shop/db", "outage", date(2030, 6, 30))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(read, encoding):
    assert read(WHOLE.replace("\n", "\r\n"), encoding) == read(WHOLE)


@pytest.mark.parametrize(
    ("old", "new", "line", "told"),
    [
        ("orders", "ordres", 7, "ordres is not a key here; did you mean orders?"),
        ("min-ready", "min_ready", 16, "did you mean min-ready?"),
        ("expires", "expiry", 23, "did you mean expires?"),
        ("[[accept]]", "[[accepted]]", 19, "did you mean accept?"),
        ("[[workload]]", "[workload]", 13, "must be a list"),
        ("format = 1", 'to = "1.31"', 1, "put it under [upgrade]"),
        ("format = 1", "format = 2", 1, "is 2, and this release reads 1"),
        ('reason = "We take a window."', "", 19, "reason is missing"),
        ("We take a window.", " ", 22, "reason is empty"),
        ('workload = "shop/db"', "", 19, "workload is missing"),
        ('effect = "outage"', "", 19, "either an effect"),
        ('"outage"', '"outgae"', 21, "did you mean outage?"),
        ("2030-06-30", '"soon"', 23, "must be a day"),
        ("2030-06-30", "2030-06-30T10:00:00", 23, "must be a day"),
        ('"1m30s"', '"never"', 17, "must be a duration"),
        ("= 1.5", "= -1", 15, "must be a duration"),
        ("orders = 4", "orders = 0", 7, "must be 1 or more"),
        ("strict = true", 'strict = "no"', 8, "must be true or false"),
        ("1.30", "30", 5, "must be a version"),
        ("max-surge", "max-srge", 9, "max-srge"),
        ("pod-start", "pod-strat", 10, "there is no timing"),
        ('to = "next"', "to = next", 6, "this is not TOML"),
    ],
)
def test_a_mistake_is_refused_with_its_line(read, old, new, line, told):
    with pytest.raises(InputError) as refused:
        read(WHOLE.replace(old, new))
    assert told in str(refused.value)
    assert refused.value.source.line == line


def test_every_flag_that_is_not_for_one_run_is_a_key(read):
    upgrade = typer.main.get_command(app).commands["upgrade"]
    flags = {each.opts[0].removeprefix("--") for each in upgrade.params}
    refused = set()
    for key in flags:
        with pytest.raises(InputError) as error:
            read(f"[upgrade]\n{key} = [[]]")
        refused |= {key} if "is not a key" in str(error.value) else set()
    assert refused == {"seed", "keep", "config", "no-config", "shard", "cluster", "verbose"}


@pytest.mark.parametrize(("name", "default"), [("strict", False), ("only", ()), ("engine", "embedded")])
def test_a_stated_default_overrides_the_file(read, name, default):
    file = read('[upgrade]\nstrict = true\nonly = ["gpu"]\nengine = "kind"')
    assert getattr(RunSpec.of(**{name: default}).over(file), name) == default
    assert getattr(RunSpec.of(**{name: None}).over(file), name) == getattr(file, name) != default


def test_flags_win_over_the_file(read):
    stated = RunSpec.of(to="1.31", timings={"pod-start": 3}, variables={"size": "5"})
    options = stated.over(read(WHOLE))
    assert (options.to, options.version, options.timings) == (
        "1.31",
        "1.30",
        {"pod-start": 3, "node-boot": 120},
    )
    assert options.supplied.variables == {"region": "eu-west-1", "size": "5"}
    assert all(
        getattr(RunSpec().over(options), it.name) == getattr(options, it.name) for it in fields(RunSpec)
    )


def test_named_files_keep_a_live_cluster_from_being_read():
    options = RunSpec.of(paths=(Path("a.yaml"),)).over(RunSpec.of(context="prod", kubeconfig=Path("config")))
    assert (options.context, options.kubeconfig) == (None, None)


def test_a_seed_replays_one_order_whatever_the_file_says(read):
    assert RunSpec.of(seed=3).over(read(WHOLE)).orders is None


def test_a_result_is_read_as_it_was_written(tmp_path):
    finding = Finding(Effect.OUTAGE, "shop/db", "Why.", "How.", 1.5, standing=BaselineStatus.KNOWN)
    written = Result(
        Verdict.DISRUPTIVE, "So.", (finding,), gate=Gate(GateOutcome.PASSED, "Fine.", (finding,))
    )
    (tmp_path / "result.json").write_text(json.dumps({**written.as_json(), "of a later release": 1}))
    assert read_result(tmp_path / "result.json") == written


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('{"kind": "List"}', "not the result.json of a rehearsal"),
        ('{"format": 2, "verdict": "safe", "findings": []}', "this release reads 1"),
        (
            '{"format": 1, "verdict": "safe",\n"findings": [{}]}',
            r"json:2: findings\[0\].effect cannot be read",
        ),
    ],
)
def test_what_is_no_result_is_refused(tmp_path, text, told):
    (tmp_path / "result.json").write_text(text)
    with pytest.raises(InputError, match=told):
        read_result(tmp_path / "result.json")
