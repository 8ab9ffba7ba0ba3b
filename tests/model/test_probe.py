import pytest

from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.probe import Probe


def test_a_request_is_read_with_its_options():
    probe = Probe.parse(" head   /Health?deep=1 ", 8080, "shop.example:8080", 204)
    assert probe == Probe("HEAD", "/Health?deep=1", 8080, "shop.example:8080", 204)
    assert str(probe) == "HEAD /Health?deep=1"


def test_the_plainest_request_is_the_default():
    assert Probe.parse("GET /", None, None, None) == Probe()


@pytest.mark.parametrize(
    "text", ["", "GET", "/healthz", "GET healthz", "GET http://shop.example/", "GET /a b", "GET /\r\nX: y"]
)
def test_anything_but_a_method_and_a_path_is_refused(text):
    with pytest.raises(InputError, match="write a method and a path"):
        Probe.parse(text, None, None, None)


@pytest.mark.parametrize(("good", "bad"), [(200, 199), (599, 600)])
def test_a_status_must_be_that_of_a_final_answer(good, bad):
    assert Probe.parse("GET /", None, None, good).status == good
    with pytest.raises(InputError, match=f"{bad} is not the status"):
        Probe.parse("GET /", None, None, bad)


@pytest.mark.parametrize("host", ["", "two words", "shop.example\n", "büro.example"])
def test_a_host_that_would_break_the_header_is_refused(host):
    with pytest.raises(InputError, match="is not a host name"):
        Probe.parse("GET /", None, host, None)


SHOP = {
    "metadata": {"name": "shop"},
    "spec": {
        "selector": {"app": "shop"},
        "ports": [
            {"port": 53, "targetPort": 53, "protocol": "UDP"},
            {"port": 80, "targetPort": "http", "protocol": "TCP"},
            {"port": 81, "targetPort": 9000, "protocol": "TCP"},
        ],
    },
}


def test_it_goes_to_the_named_port_or_else_the_first_for_tcp():
    assert (Probe().target_in(SHOP), Probe(port=81).target_in(SHOP)) == ("http", 9000)
    with pytest.raises(InputError, match="has no TCP port 53; it has 80 and 81"):
        Probe(port=53).target_in(SHOP)
    with pytest.raises(InputError, match="has no selector"):
        Probe().target_in({**SHOP, "spec": {}})
