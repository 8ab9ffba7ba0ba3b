from pathlib import Path

from kube_rehearsal.report.text.terminal import kept_message


def test_it_says_what_goes_on_under_either_engine():
    message = kept_message(Path("kubeconfig"))
    assert "On the embedded engine, no pod will start or stop." in message
    assert (
        "On kind, pods go on running, the prober has stopped, and `rehearse clean` also ends it." in message
    )


def test_its_commands_can_be_pasted_into_a_shell():
    assert kept_message(Path("/my files/kubeconfig")).splitlines()[-2:] == [
        "  Use it:  export KUBECONFIG='/my files/kubeconfig'",
        "  End it:  rm '/my files/kubeconfig'",
    ]
