import pytest

from kube_rehearsal.model.events import VolumeLost
from support.histories import advice, effects, warnings

DB = "shop/db"


@pytest.fixture
def db(real):
    db = real.served("db", "n1", "n2", volumes=("pv",))
    real.write(DB, 1)
    real.begin()
    real.write(DB, 2, 3)
    real.wait(1)
    return db


def writes(real):
    [seen] = real.result().traffic
    return seen.writes_acknowledged, seen.writes_lost, seen.writes_unverified


def test_writes_that_are_read_back_are_kept(real, db):
    real.read(DB, 1, 2, 3, 4)
    real.write(DB, 4, 5)
    assert (real.result().verdict, writes(real)) == ("safe", (3, 0, 0))


def test_missing_writes_are_lost_also_those_from_before_the_upgrade(real, db):
    real.read(DB, 3)
    assert (effects(real.result()), writes(real)) == ([("data-loss", DB)], (3, 2, 0))
    assert advice(real.result(), "data-loss")[0] == (
        "Service db acknowledged 2 writes that none of its pods holds afterwards."
    )


def test_a_loss_stands_until_the_write_is_seen_again(real, db):
    real.read(DB, 3)
    real.read(DB, 2, 3, complete=False)
    assert writes(real) == (3, 1, 0)


def test_a_lost_volume_is_reported_once(real, db):
    real.add(VolumeLost, "pv", "shop/data", ("n1",))
    real.read(DB)
    assert advice(real.result(), "data-loss")[0].startswith("A volume that lives on one node")


def test_what_was_lost_before_the_upgrade_is_not_its_doing(real):
    real.served("db", "n1")
    real.write(DB, 1, 2)
    real.read(DB, 2)
    real.begin()
    real.wait(1)
    real.read(DB, 2)
    assert (real.result().verdict, writes(real)) == ("safe", (1, 0, 0))


def test_an_incomplete_reading_proves_no_loss_and_no_safety(real, db):
    real.read(DB, 1, complete=False)
    result = real.result()
    assert (result.findings, result.errors) == ((), ("2 writes to Service shop/db could not be read back",))


def test_a_reading_does_not_speak_for_pods_that_came_after_it(real, db):
    real.read(DB, 1, 2, 3)
    real.move(db, 0)
    assert (real.result().verdict, writes(real)) == ("unknown", (3, 0, 3))


def test_a_stranded_workloads_writes_need_no_warning_of_their_own(real, db):
    real.evict(db, 0)
    real.read(DB, complete=False)
    assert (effects(real.result()), writes(real)) == ([("stranded", DB)], (3, 0, 3))
    assert "untried" not in warnings(real.result())
