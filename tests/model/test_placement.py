import pytest

from kube_rehearsal.model.placement import Barrier, Obstacle, obstacle
from kube_rehearsal.model.selectors import fits_terms, satisfies, selects, show_selector, tolerates
from kube_rehearsal.model.state import ClusterState
from support.objects import ZONE, make, node, pod

TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}
DATA = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


@pytest.mark.parametrize(
    ("operator", "values", "present", "absent"),
    [
        ("In", ["4"], True, False),
        ("NotIn", ["4"], False, True),
        ("Exists", None, True, False),
        ("DoesNotExist", None, False, True),
        ("Gt", ["3"], True, False),
        ("Lt", ["4"], False, False),
        ("Gt", ["x"], False, False),
    ],
)
def test_expressions(operator, values, present, absent):
    expression = {"key": "a", "operator": operator, "values": values}
    assert (satisfies({"a": "4"}, expression), satisfies({}, expression)) == (present, absent)


def test_empty_and_absent_selectors():
    assert (selects({}, {}), selects(None, {})) == (True, False)
    assert (show_selector({}), show_selector(None)) == ("every pod", "nothing")
    assert (fits_terms([], "n1", {}), fits_terms([{}], "n1", {})) == (True, False)


def test_a_term_can_name_its_node():
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}]
    assert (fits_terms(terms, "n1", {}), fits_terms(terms, "n2", {})) == (True, False)


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "team", "value": "a"}, True),
        ({"key": "team"}, False),
        ({"key": "team", "operator": "Exists", "effect": "NoExecute"}, False),
    ],
)
def test_tolerations(toleration, tolerated):
    assert tolerates([toleration], TAINT) is tolerated


@pytest.mark.parametrize(
    ("machine", "spec", "expected"),
    [
        ({}, {"cpu": "500m"}, None),
        ({}, {"cpu": "501m"}, Obstacle(Barrier.ROOM, "501m of cpu")),
        ({}, {"cpu": "2", "priority": 1}, None),
        ({"unschedulable": True}, {}, Obstacle(Barrier.OUT_OF_SERVICE, "cordoned")),
        ({"unschedulable": True}, {"tolerations": [{"operator": "Exists"}]}, None),
        ({"taints": [TAINT]}, {}, Obstacle(Barrier.TAINT, "team=a:NoSchedule")),
        ({"taints": [{**TAINT, "effect": "PreferNoSchedule"}]}, {}, None),
        ({}, {"nodeSelector": {"tier": "web"}}, Obstacle(Barrier.LABEL, "tier=web")),
        ({}, {"volumes": DATA}, Obstacle(Barrier.VOLUME, f"volume pv needs {ZONE}=b")),
    ],
)
def test_what_keeps_a_pod_off_a_node(machine, spec, expected):
    terms = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}]
    state = ClusterState()
    for each in (
        pod("tenant", "n1", cpu="1500m"),
        make("PersistentVolumeClaim", "data", spec={"volumeName": "pv"}),
        make("PersistentVolume", "pv", spec={"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}),
    ):
        state.put(each["kind"], each)
    assert obstacle(state, pod("new", "", **spec), node("n1", **machine)) == expected
