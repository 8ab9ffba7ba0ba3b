"""Defines the step that cuts a cluster down to some of its workloads."""

from kube_rehearsal import Rehearsal

from .phrases import NAMES, phrase


@phrase("Given", rf"the focus is on {NAMES}", 'the focus is on "shop/web" and "shop/orders"')
def focus_is_on(rehearsal: Rehearsal, names: list[str]) -> None:
    """Keeps only these workloads of the cluster's files and what they need, as `--focus` does. It goes right
    after the step that names the cluster.
    """
    rehearsal.focus(*names)
