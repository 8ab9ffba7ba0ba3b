import pytest

from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.sources.snapshot_file import DEPRECATED_CALLS
from kube_rehearsal.model.cluster import DeprecatedCall
from kube_rehearsal.model.version import Version

SAMPLE = (
    'apiserver_requested_deprecated_apis{{group="{}",removed_release="{}",resource="{}",'
    'subresource="{}",version="{}"}} 1\n'
)


def test_calls_reach_the_rehearsal_and_no_other_metric_is_saved(server):
    samples = [
        ("batch", "1.25", "cronjobs", "", "v1beta1"),
        ("batch", "1.25", "cronjobs", "status", "v1beta1"),
        ("", "", "componentstatuses", "", "v1"),
    ]
    metrics = "".join(SAMPLE.format(*each) for each in samples) + 'other{user="private"} 1\n'
    server.pages["/metrics"] = metrics.encode()
    server.snapshot()
    assert read_inputs([server.file]).deprecated_calls == (
        DeprecatedCall("batch/v1beta1", "cronjobs", Version(25)),
        DeprecatedCall("v1", "componentstatuses"),
    )
    assert "private" not in server.file.read_text()


@pytest.mark.parametrize("cue", [(403, {}, {}), (200, b"<html>Sign in</html>", {})])
def test_unread_calls_differ_from_none(server, cue):
    server.cues["/metrics"] = [cue]
    server.snapshot()
    inputs = read_inputs([server.file])
    assert (inputs.deprecated_calls, inputs.not_collected) == (None, {DEPRECATED_CALLS})
    server.snapshot()
    assert read_inputs([server.file]).deprecated_calls == ()
