"""Defines the steps in which nodes, zones and hosts fail, the repairs that follow, and claims about both.

A host is a hypervisor, and a guest is the virtual machine of a node on it.
"""

from kube_rehearsal import InputError, Rehearsal, WorkloadView

from .phrases import (
    DURATION,
    EVERY_CHANGE,
    GROUP,
    HAS,
    NAMES,
    NODE,
    NUMBER,
    WORKLOAD,
    Selection,
    check_each,
    findings_of,
    in_seconds,
    is_called,
    judged,
    phrase,
    refused,
    require,
)

_FAILURES = {"dies": "dead", "is cut off": "cut off", "is lost for good": "lost", "comes back": "back"}
_GUEST = r'the guest "(?P<guest>[^"]+)"'
_EVENT = r'"(?P<{0}subject>[^"]+)" was (?P<{0}word>[a-z ]+?)'
# Kubernetes' timers start from a heartbeat, which comes every 10 s, and are looked at every 5 s.
_LEEWAY_ON_A_WALL_CLOCK = 20


@phrase(
    "When",
    rf'the (?P<unit>node|zone|host) "(?P<name>[^"]+)" (?P<failure>{"|".join(_FAILURES)})'
    rf'(?: (?:when|{DURATION} after) "(?P<subject>[^"]+)" is (?P<what>[a-z ]+))?',
    'the node "workers-2" dies',
    'the node "member 3" is lost for good',
    'the zone "us-west-2a" is cut off',
    'the host "pve1" comes back',
    'the node "workers-2" dies when "workers-1" is cordoned',
    'the node "workers-2" comes back 10 minutes after "workers-2" is dead',
)
def fails(
    rehearsal: Rehearsal,
    unit: str,
    name: str,
    failure: str,
    seconds: float | None,
    subject: str | None,
    what: str | None,
) -> None:
    """A machine that dies keeps its disks, and one that is cut off keeps running. With "when" or "after", put
    the step before the upgrade: it waits for an event, worded as in "these happened in order".
    """
    when = (subject, what) if subject and what else None
    rehearsal.failures().strike(unit, name, _FAILURES[failure], when=when, delay=seconds or 0)


@phrase("Given", "the next new node never becomes ready")
def never_becomes_ready(rehearsal: Rehearsal) -> None:
    """The next machine that is requested never joins the cluster."""
    rehearsal.failures().spoil_new_node()


@phrase("Given", "the cloud deletes the Nodes of lost machines")
def cloud_deletes_nodes(rehearsal: Rehearsal) -> None:
    """The cloud deletes each once Kubernetes has marked it as not ready, and adds no machine in its place."""
    rehearsal.failures().delete_lost_nodes()


@phrase("Given", rf"{WORKLOAD} needs? a quorum of {NUMBER}", '"ledger" needs a quorum of 2')
def needs_a_quorum(rehearsal: Rehearsal, workload: Selection, number: int) -> None:
    """With fewer ready pods than this, it has lost its quorum."""
    rehearsal.set_quorum(workload, number)


@phrase(
    "Given",
    rf'{_GUEST} is (?:on the host "(?P<host>[^"]+)"|(?P<state>HA-managed|ignored by HA))',
    'the guest "workers-2" is on the host "pve3"',
    'the guest "workers-1" is HA-managed',
    'the guest "workers-1" is ignored by HA',
)
def guest_is(rehearsal: Rehearsal, guest: str, host: str | None, state: str | None) -> None:
    """Overrides what the cluster definition says about that virtual machine."""
    rehearsal.failures().set_guest(guest, host=host, managed=state == "HA-managed" if state else None)


@phrase(
    "Given",
    "the hosts have (?P<some>a|no) quorum device",
    "the hosts have a quorum device",
    "the hosts have no quorum device",
)
def quorum_device(rehearsal: Rehearsal, some: str) -> None:
    """A quorum device gives its vote to the hosts that can reach it."""
    rehearsal.failures().set_quorum_device(present=some == "a")


@phrase("When", rf"a node is added to the node group {GROUP}", 'a node is added to the node group "workers"')
def node_is_added(rehearsal: Rehearsal, group: str) -> None:
    """Adds it in the zone where the group has the fewest nodes that are up."""
    rehearsal.repairs().add_node(group)


@phrase("When", "a control-plane node is added")
def control_plane_node_is_added(rehearsal: Rehearsal) -> None:
    """The new node joins etcd, as the member with the next number."""
    rehearsal.repairs().add_member()


@phrase("When", rf"{NODE} is removed from etcd", '"member 2" is removed from etcd')
def member_is_removed(rehearsal: Rehearsal, node: str) -> None:
    """Removes an etcd member that is down. Name it like this, or by its Node."""
    rehearsal.repairs().remove_member(node)


@phrase(
    "When",
    rf"the node {NODE} is marked (?P<how>out of|in) service",
    'the node "workers-1" is marked out of service',
    'the node "workers-1" is marked in service',
)
def node_is_fenced(rehearsal: Rehearsal, node: str, how: str) -> None:
    """Sets or lifts the taint node.kubernetes.io/out-of-service."""
    rehearsal.repairs().fence(node, fenced=how == "out of")


@phrase("When", rf"the node {NODE} is deleted", 'the node "workers-1" is deleted')
def node_is_deleted(rehearsal: Rehearsal, node: str) -> None:
    """Deletes the Node of a machine that is down."""
    rehearsal.repairs().delete_node(node)


@phrase("When", rf"the claims pinned to {NODE} are deleted", 'the claims pinned to "workers-1" are deleted')
def claims_are_deleted(rehearsal: Rehearsal, node: str) -> None:
    """Deletes the PersistentVolumeClaims whose local volume or last replica was lost with that node."""
    rehearsal.repairs().delete_lost_claims(node)


@phrase("When", "the Pending pods are deleted")
def pending_pods_are_deleted(rehearsal: Rehearsal) -> None:
    """Deletes the pods that have no node."""
    rehearsal.repairs().delete_pending_pods()


@phrase("When", "the volumes' replicas are restored")
def volumes_are_restored(rehearsal: Rehearsal) -> None:
    """Gives each volume that is short of replicas new ones, on nodes that have none of it."""
    rehearsal.repairs().restore_volumes()


@phrase("Then", rf"{WORKLOAD} {HAS} {NUMBER} ready pods?", '"web" has 3 ready pods')
def has_ready_pods(rehearsal: Rehearsal, workload: Selection, number: int) -> None:
    """Counts its ready pods once the cluster has settled."""
    result = rehearsal.result()

    def check(seen: WorkloadView) -> None:
        why = findings_of(result, seen.reported_as)
        require(seen.ready_now == number, f"{seen.name} has {seen.ready_now}{why}")

    check_each(rehearsal, workload, check)


@phrase("Then", rf"{WORKLOAD} runs? on a fresh volume", '"queue" runs on a fresh volume')
def runs_on_a_fresh_volume(rehearsal: Rehearsal, workload: Selection) -> None:
    """A ready pod of it uses a PersistentVolume that none used before."""
    result = judged(rehearsal)

    def check(seen: WorkloadView) -> None:
        why = findings_of(result, seen.reported_as)
        require(seen.volumes_now - seen.volumes_before, f"no ready pod of {seen.name} has a new volume{why}")

    check_each(rehearsal, workload, check, lambda seen: seen.volumes_before or seen.volumes_now)


@phrase(
    "Then",
    r'the volume of the claim "(?P<claim>[^"]+)" has (?P<has>\d+) of (?P<expected>\d+) replicas?',
    'the volume of the claim "data-ledger-0" has 2 of 3 replicas',
)
def volume_is_short(rehearsal: Rehearsal, claim: str, has: str, expected: str) -> None:
    """Checks a replicated volume that has lost some or all of its replicas."""
    short = [
        each
        for each in judged(rehearsal, "volume replicas").volumes
        if claim in (each.claim, each.claim.partition("/")[2])
    ]
    require(short, f"no volume of the claim {claim} is short")
    seen = short[-1]
    require((seen.has, seen.expected) == (int(has), int(expected)), f"it has {seen.has} of {seen.expected}")


@phrase("Then", "no volume is short of replicas")
def no_volume_is_short(rehearsal: Rehearsal) -> None:
    """A volume that has lost all its replicas is a finding, and does not count here."""
    short = [
        f"{each.claim} has {each.has} of {each.expected}"
        for each in judged(rehearsal, "volume replicas").volumes
        if each.has
    ]
    require(not short, "; ".join(short))


@phrase(
    "Then",
    rf"the members of etcd are {NAMES}",
    'the members of etcd are "member 1", "member 3" and "member 4"',
)
def etcd_members_are(rehearsal: Rehearsal, names: list[str]) -> None:
    """Checks the members that etcd itself lists."""
    members = rehearsal.repairs().etcd_members()
    require(sorted(members) == sorted(names), f"they are {', '.join(members)}")


@phrase("Then", "etcd kept its quorum")
def etcd_kept_its_quorum(rehearsal: Rehearsal) -> None:
    """etcd answered a read after each failure of its members."""
    lost = (each for each in judged(rehearsal, "etcd").findings if each.workload == "kube-system/etcd")
    require(not (why := [each.cause for each in lost if each.effect == "quorum-loss"]), " ".join(why))


@phrase(
    "Then",
    rf"adding a control-plane node is refused(?:, naming {NAMES})?",
    'adding a control-plane node is refused, naming "member 2"',
)
def adding_is_refused(rehearsal: Rehearsal, names: list[str]) -> None:
    """Tries to add one, which etcd must refuse."""
    with refused(names, otherwise="it was added"):
        rehearsal.repairs().add_member()


@phrase("Then", "nothing ran in two places")
def no_split_brain(rehearsal: Rehearsal) -> None:
    """No virtual machine and no pod ran twice at once, and no volume had two writers."""
    doubled = [
        each.cause for each in judged(rehearsal, "split-brain").findings if each.effect == "split-brain"
    ]
    require(not doubled, " ".join(doubled))


@phrase(
    "Then",
    r'the guest "(?P<guest>[^"]+)" (?:runs on the host "(?P<host>[^"]+)"|is off)',
    'the guest "workers-1" runs on the host "pve2"',
    'the guest "workers-2" is off',
)
def guest_runs_on(rehearsal: Rehearsal, guest: str, host: str | None) -> None:
    """Checks where the virtual machine runs once the cluster has settled."""
    actual = rehearsal.failures().host_of(guest)
    require(actual == host, f"it runs on {actual}" if actual else "it is off")


@phrase(
    "Then",
    rf"{_EVENT.format('')} about {DURATION} after {_EVENT.format('first_')}",
    '"pve1" was reset about 60 seconds after "pve1" was cut off',
)
def happened_after(
    rehearsal: Rehearsal, subject: str, word: str, seconds: float, first_subject: str, first_word: str
) -> None:
    """Events are worded as in "these happened in order". "About" is within 1 s, and on kind within 20 s."""
    leeway = 1 if judged(rehearsal, EVERY_CHANGE).clock == "modelled" else _LEEWAY_ON_A_WALL_CLOCK
    firsts = _times(rehearsal, first_subject, first_word)
    require(firsts, f"{first_subject} was never {first_word}")
    gaps = [at - firsts[0] for at in _times(rehearsal, subject, word) if at >= firsts[0]]
    require(gaps, f"{subject} was not {word} after that")
    require(abs(gaps[0] - seconds) <= leeway, f"that was after {in_seconds(gaps[0])}")


@phrase("Then", r'"(?P<subject>[^"]+)" was never (?P<word>[a-z ]+)', '"pve3" was never reset')
def never_happened(rehearsal: Rehearsal, subject: str, word: str) -> None:
    """The event is worded as in "these happened in order". Some other event must have that subject."""
    judged(rehearsal, EVERY_CHANGE)
    times = _times(rehearsal, subject, word)
    require(not times, f"{subject} was {word} after {in_seconds(min(times, default=0))}")
    if not any(is_called(each.subject, subject) for each in rehearsal.story()):
        raise InputError(
            f'nothing at all happened to "{subject}", so this could not fail; is the name right?'
        )


def _times(rehearsal: Rehearsal, subject: str, word: str) -> list[float]:
    return [each.at for each in rehearsal.story(word) if is_called(each.subject, subject)]
