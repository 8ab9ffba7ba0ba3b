"""Steps that change the cluster. Each starts as soon as the one before has ended, as a runbook's would."""

from collections.abc import Callable
from pathlib import Path

from kube_rehearsal import Rehearsal

from .phrases import GROUP, NAMES, NUMBER, QUOTED, STRATEGY, VERSION, WORKLOAD, phrase


@phrase(
    "When",
    rf"the cluster is upgraded to {VERSION}{STRATEGY}(?: onto the node groups in (?P<files>{QUOTED}))?",
    "the cluster is upgraded to 1.31",
    'the cluster is upgraded to 1.31 with the "blue-green" strategy onto the node groups in "green.yaml"',
)
def cluster_is_upgraded(
    rehearsal: Rehearsal,
    find_input: Callable[..., Path],
    version: str,
    strategy: str | None,
    files: list[str],
) -> None:
    """What `rehearse upgrade` does: the control plane and then every node, one minor at a time."""
    rehearsal.upgrade(version, strategy=strategy, new_groups=find_input(files[0]) if files else None)


@phrase(
    "When",
    rf"the control plane (?P<how>is upgraded|starts upgrading) to {VERSION}",
    "the control plane is upgraded to 1.31",
    "the control plane starts upgrading to 1.31",
)
def control_plane_is_upgraded(rehearsal: Rehearsal, how: str, version: str) -> None:
    """One minor, member by member. After "starts", the next step runs while the first member is out."""
    rehearsal.upgrade_control_plane(version, wait=how == "is upgraded")


@phrase(
    "When",
    rf"the (?:nodes are|node group {GROUP} is) upgraded to {VERSION}{STRATEGY}",
    "the nodes are upgraded to 1.31",
    'the node group "workers" is upgraded to 1.31 with the "surge" strategy',
)
def nodes_are_upgraded(rehearsal: Rehearsal, group: str | None, version: str, strategy: str | None) -> None:
    """One node at a time. The strategy is "in-place" unless it is "surge" or "blue-green"."""
    rehearsal.upgrade_nodes(version, group=group, strategy=strategy or "in-place")


@phrase(
    "When",
    rf'a node group {GROUP} like "(?P<like>[^"]+)" is added on {VERSION}(?: with {NUMBER} nodes?)?'
    rf'(?: in {NAMES})?(?: without the label "(?P<label>[^"]+)")?',
    'a node group "green" like "blue" is added on 1.31',
    'a node group "green" like "blue" is added on 1.31 with 2 nodes in "us-west-2b" without the label "type"',
)
def group_is_added(
    rehearsal: Rehearsal,
    group: str,
    like: str,
    version: str,
    number: int | None,
    names: list[str],
    label: str | None,
) -> None:
    """The other group's size, zones, labels, taints and machines, but for what the step says."""
    rehearsal.add_group(
        group, like=like, version=version, size=number, zones=names, without_labels=[label] if label else []
    )


@phrase(
    "When",
    rf"the node group {GROUP} is (?P<how>drained|deleted)",
    'the node group "blue" is drained',
    'the node group "blue" is deleted',
)
def group_is_drained(rehearsal: Rehearsal, group: str, how: str) -> None:
    """Cordons all its nodes and drains each; "deleted" removes each node that was drained."""
    rehearsal.drain_group(group, delete=how == "deleted")


@phrase(
    "When", rf"{WORKLOAD} is moved to the node group {GROUP}", '"web" is moved to the node group "canary"'
)
def is_moved(rehearsal: Rehearsal, workload: str, group: str) -> None:
    """Rolls a Deployment onto that group, by a node selector and tolerations."""
    rehearsal.move(workload, group)
