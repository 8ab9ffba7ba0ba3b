import pytest

from kube_rehearsal.model.failures import Failure
from kube_rehearsal.model.known_images import ImageFacts
from support.histories import advice, effects, warnings

LOST = [("data-loss", "shop/db")]


def keeping(script, place, *, field="data", kind="StatefulSet"):
    db = script.workload("db", "n1", "n2", kind=kind, scratch=(place,))
    script.survey(db, image=ImageFacts("PostgreSQL", **({field: (place,)} if field else {})))
    script.begin()
    return db


def test_an_empty_dir_goes_with_its_pod_even_if_that_comes_back_to_the_node(script):
    script.move(keeping(script, "emptyDir data"), 0, to="n1")
    assert effects(script.result()) == LOST
    cause = "The data that PostgreSQL keeps in emptyDir data is deleted with its pod on n1."
    assert advice(script.result(), "data-loss")[0] == cause


def test_a_host_path_is_kept_if_the_pod_comes_back_to_a_node_that_stays(script):
    script.move(keeping(script, "hostPath /db"), 0, to="n1")
    assert script.result().verdict == "safe"


@pytest.mark.parametrize("change", [{"gone": True}, {"failure": Failure.LOST}])
def test_a_host_path_is_destroyed_with_its_node(script, change):
    keeping(script, "hostPath /db")
    script.node("n3", **change)
    assert effects(script.result()) == []
    script.node("n1", **change)
    assert advice(script.result(), "data-loss")[0].endswith("in hostPath /db is destroyed with n1.")


@pytest.mark.parametrize(
    ("kind", "to", "found"),
    [("StatefulSet", "n2", LOST), ("Deployment", "n3", LOST), ("Deployment", "n2", [])],
)
def test_a_host_path_is_left_behind_if_the_pod_starts_elsewhere(script, kind, to, found):
    script.move(keeping(script, "hostPath /db", kind=kind), 0, to=to)
    assert effects(script.result()) == found


def test_scaling_down_loses_nothing(script):
    db = keeping(script, "emptyDir data")
    script.scale(db, 1)
    script.delete(db, 1)
    assert script.result().verdict == "safe"


def test_what_may_be_data_is_an_open_question(script):
    script.move(keeping(script, "hostPath /db", field="may_be_data"), 0)
    result = script.result()
    assert (result.verdict, [each.identity for each in result.open_questions]) == (
        "unknown",
        [("data-volume", "shop/db")],
    )


def test_scratch_space_is_a_warning(script):
    script.move(keeping(script, "emptyDir tmp", field=None), 0)
    assert script.result().verdict == "safe"
    assert warnings(script.result())["empty-dir"] == "The emptyDir volumes of shop/db start empty again."


def test_a_pod_that_is_not_ready_has_its_files_on_the_node_too(script):
    db = script.workload("db", "n1", kind="StatefulSet", ready=False)
    script.survey(db, image=ImageFacts("PostgreSQL", data=("hostPath /db",)))
    script.begin()
    script.node("n1", gone=True)
    assert effects(script.result()) == LOST
