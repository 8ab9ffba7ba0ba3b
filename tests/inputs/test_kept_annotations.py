import pytest

from kube_rehearsal.inputs.prepare.scrub import scrubbed
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.annotations import DO_NOT_DISRUPT, FAILS_ON
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import annotations_of
from support.objects import node, pod, workload, write


def annotated(body, annotations):
    """On the pod template, if there is one."""
    body["spec"].get("template", body)["metadata"]["annotations"] = annotations
    return body


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        *((each, True) for each in ("true", "30m", "1h30m", "1.5h", "500ms")),
        *((each, False) for each in ("false", "True", "30", "1d", "", "30m\n", "ask ops")),
    ],
)
def test_do_not_disrupt_is_kept_only_with_a_value_that_counts(value, kept):
    for original in (pod("web", "n1"), node("n1"), workload("web")):
        body = scrubbed(annotated(original, {DO_NOT_DISRUPT: value}))
        assert annotations_of(body["spec"].get("template", body)) == ({DO_NOT_DISRUPT: value} if kept else {})


def test_do_not_disrupt_means_nothing_on_a_controller():
    assert annotations_of(scrubbed(workload("web", annotations={DO_NOT_DISRUPT: "true"}))) == {}


def test_fails_on_moves_from_a_template_to_its_controller(tmp_path):
    path = write(tmp_path / "web.json", [annotated(workload("web"), {FAILS_ON: "1.31.4"})])
    body = scrubbed(read_inputs([path]).manifests[0].body)
    assert (annotations_of(body), annotations_of(body["spec"]["template"])) == ({FAILS_ON: "1.31.4"}, {})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            workload("web", annotations={FAILS_ON: "31"}),
            "must be a Kubernetes version such as 1.31, not '31'",
        ),
        (workload("web", annotations={FAILS_ON: 1.31}), "put it in quotes"),
        (annotated(node("n1"), {FAILS_ON: "1.31"}), "has no effect here"),
    ],
)
def test_a_wrong_fails_on_is_named_with_its_line(tmp_path, body, cause):
    path = write(tmp_path / "web.json", [body])
    with pytest.raises(InputError, match=cause) as caught:
        read_inputs([path])
    assert FAILS_ON in path.read_text().splitlines()[caught.value.source.line - 1]
