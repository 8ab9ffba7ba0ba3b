from dataclasses import replace
from datetime import date

import pytest

from kube_rehearsal import InputError
from kube_rehearsal.checks import whole_run
from kube_rehearsal.cli.status import status_of
from kube_rehearsal.gate.judgement import gated
from kube_rehearsal.model.events import HistoryGap, Untried
from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.model.result import Tried
from kube_rehearsal.run.settings_file import read_settings
from support.histories import in_orders
from support.records import calm

SEALED = remark("auto-unseal", "It may stay sealed.", "shop/vault", "State that it unseals itself.")
FAILED_JOB = remark("job-failed", "It is evicted.", "shop/backup", "Let it retry.")
ACCEPTED = 'question = "auto-unseal"\nworkload = "shop/vault"'


def rehearsed(*remarks):
    return calm().result(remarks=remarks)


@pytest.fixture
def policy(tmp_path):
    def of(*entries):
        file = tmp_path / "rehearsal.toml"
        file.write_text("".join(f'[[accept]]\n{each}\nreason = "It uses KMS."\n' for each in entries))
        return read_settings(file).policy

    return of


def judged(result, policy, baseline=None):
    return gated(result, policy, baseline, strict=False, today=date(2030, 6, 15))


def test_an_accepted_question_passes_the_gate_and_the_verdict_stays_unknown(policy):
    done = judged(rehearsed(SEALED), policy(ACCEPTED))
    [question] = done.open_questions
    assert (done.verdict, status_of(done), done.gate.notes) == ("unknown", 0, ())
    assert (question.standing, question.note) == ("accepted", "Accepted: It uses KMS.")
    assert done.gate.headline == "The gate passes, with no finding. It accepts 1 open question."


@pytest.mark.parametrize(
    "entry",
    [
        ACCEPTED.replace("vault", "web"),
        ACCEPTED.replace("auto-unseal", "finalizer"),
        f"{ACCEPTED}\nexpires = 2030-06-14",
        'effect = "stranded"\nworkload = "*"',
        'warning = "auto-unseal"',
    ],
)
def test_nothing_else_excuses_a_question_and_neither_does_a_baseline(policy, entry):
    last_night = judged(rehearsed(SEALED), policy(ACCEPTED))
    done = judged(rehearsed(SEALED), policy(entry), baseline=last_night)
    assert (status_of(done), done.open_questions[0].standing) == (3, "new")
    assert "1 open question, about shop/vault" in done.gate.headline


def test_a_new_finding_fails_and_an_excused_one_does_not_hide_a_question(policy):
    both, excused = rehearsed(SEALED, FAILED_JOB), 'effect = "job-failed"\nworkload = "backup"'
    assert status_of(judged(both, policy(ACCEPTED))) == 1
    assert status_of(judged(both, policy(), baseline=rehearsed())) == 1
    assert "also needs 1 open question answered" in judged(both, policy(), rehearsed()).gate.headline
    assert status_of(judged(both, policy(excused))) == 3
    assert status_of(judged(both, policy(), baseline=both)) == 3
    assert status_of(judged(both, policy(excused, ACCEPTED))) == 0


@pytest.mark.parametrize("event", [HistoryGap, Untried])
def test_an_accepted_question_excuses_no_other_doubt(policy, event):
    script = calm()
    script.add(event, "etcd died")
    done = judged(script.result(remarks=[SEALED]), policy(ACCEPTED))
    assert (status_of(done), done.gate.headline) == (3, "The gate cannot be judged: etcd died.")


@pytest.mark.parametrize(
    ("other", "without", "accepting"),
    [
        (rehearsed(), 3, 0),
        (rehearsed(SEALED), 3, 0),
        (rehearsed(SEALED, FAILED_JOB), 1, 1),
        (replace(rehearsed(), verdict=rehearsed(SEALED).verdict, errors=("etcd died",)), 3, 3),
    ],
)
def test_several_orders_and_several_losses(policy, other, without, accepting):
    for whole in (
        in_orders({0: rehearsed(SEALED), 1: other}),
        whole_run.join_losses({"the node n1": rehearsed(SEALED), "the node n2": other}),
    ):
        assert SEALED.fact not in whole.headline
        assert (status_of(whole), status_of(judged(whole, policy(ACCEPTED)))) == (without, accepting)


def test_a_loss_takes_only_the_accepted_questions(policy):
    own = policy(ACCEPTED, 'effect = "job-failed"\nworkload = "*"').for_a_loss()
    assert status_of(judged(rehearsed(SEALED), own)) == 0
    assert status_of(judged(rehearsed(FAILED_JOB), own)) == 1
    assert judged(rehearsed(), own).gate.notes == ()


def test_upkeep_is_as_for_findings(policy):
    [notice] = judged(rehearsed(SEALED), policy(f"{ACCEPTED}\nexpires = 2030-06-20")).gate.notes
    assert notice.endswith("the accepted open question auto-unseal of shop/vault expires after 2030-06-20.")
    assert judged(rehearsed(), policy(ACCEPTED)).gate.notes == ()
    [unused] = judged(replace(rehearsed(), coverage={"cluster": Tried.FULLY}), policy(ACCEPTED)).gate.notes
    assert unused.endswith("no longer occurs, so the entry can go.")


@pytest.mark.parametrize(
    ("kind", "seen", "status", "note"),
    [
        ("job-failed", FAILED_JOB, 1, 'write effect = "job-failed".'),
        (
            "zone-without-node",
            remark("zone-without-node", "Which zone?", None, "Say."),
            3,
            'question = "zone-without-node".',
        ),
        ("no-endpoints", FAILED_JOB, 1, "is not a kind of warning, so this entry excuses nothing."),
    ],
)
def test_an_entry_for_what_is_no_warning_loads_and_excuses_nothing(policy, kind, seen, status, note):
    done = judged(rehearsed(seen), policy(f'warning = "{kind}"'))
    assert status_of(done) == status
    assert done.gate.notes[0].endswith(note)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (ACCEPTED.replace("unseal", "unsael"), r"toml:2: .*did you mean auto-unseal\?"),
        ('question = "finalizer"', "workload is missing"),
        (f'{ACCEPTED}\neffect = "outage"', "names either"),
    ],
)
def test_a_faulty_entry_is_refused(policy, entry, message):
    with pytest.raises(InputError, match=message):
        policy(entry)
