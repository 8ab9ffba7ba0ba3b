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
