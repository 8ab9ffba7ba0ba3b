"""Claims about what a loss did, and about what mended it."""

from kube_rehearsal import InputError, Rehearsal

from .phrases import (
    DURATION,
    NAMES,
    NUMBER,
    WORKLOAD,
    findings_of,
    in_seconds,
    judged,
    phrase,
    refused,
    require,
)

_HAPPENING = r'"(?P<{0}subject>[^"]+)" was (?P<{0}word>[a-z ]+?)'
# Kubernetes' timers start from a heartbeat, which comes every 10 s, and are looked at every 5 s.
_LEEWAY_ON_A_WALL_CLOCK = 20


@phrase("Then", rf"{WORKLOAD} has {NUMBER} ready pods?", '"web" has 3 ready pods')
def has_ready_pods(rehearsal: Rehearsal, workload: str, number: int) -> None:
    """Once the cluster has settled."""
    seen = rehearsal.workload(workload)
    why = findings_of(rehearsal.result(), seen.reported_as)
    require(seen.ready_now == number, f"{seen.name} has {seen.ready_now}{why}")


@phrase("Then", rf"{WORKLOAD} runs on a fresh volume", '"queue" runs on a fresh volume')
def runs_on_a_fresh_volume(rehearsal: Rehearsal, workload: str) -> None:
    """A ready pod of it uses a PersistentVolume that none used before."""
    result, seen = judged(rehearsal), rehearsal.workload(workload)
    why = findings_of(result, seen.reported_as)
    require(seen.volumes_now - seen.volumes_before, f"no ready pod of {seen.name} has a new volume{why}")


@phrase(
    "Then",
    r'the volume of the claim "(?P<claim>[^"]+)" has (?P<has>\d+) of (?P<expected>\d+) replicas?',
    'the volume of the claim "data-ledger-0" has 2 of 3 replicas',
)
def volume_is_short(rehearsal: Rehearsal, claim: str, has: str, expected: str) -> None:
    """For a replicated volume that is short or lost."""
    short = [
        each for each in judged(rehearsal).volumes if claim in (each.claim, each.claim.partition("/")[2])
    ]
    require(short, f"no volume of the claim {claim} is short")
    seen = short[-1]
    require((seen.has, seen.expected) == (int(has), int(expected)), f"it has {seen.has} of {seen.expected}")


@phrase("Then", "no volume is short of replicas", "no volume is short of replicas")
def no_volume_is_short(rehearsal: Rehearsal) -> None:
    """Those that are lost altogether are findings, and do not count here."""
    short = [
        f"{each.claim} has {each.has} of {each.expected}" for each in judged(rehearsal).volumes if each.has
    ]
    require(not short, "; ".join(short))


@phrase(
    "Then",
    rf"the members of etcd are {NAMES}",
    'the members of etcd are "member 1", "member 3" and "member 4"',
)
def etcd_members_are(rehearsal: Rehearsal, names: list[str]) -> None:
    """As etcd itself lists them."""
    members = rehearsal.repairs().etcd_members()
    require(sorted(members) == sorted(names), f"they are {', '.join(members)}")


@phrase("Then", "etcd kept its quorum", "etcd kept its quorum")
def etcd_kept_its_quorum(rehearsal: Rehearsal) -> None:
    """It answered a read after each failure of members."""
    lost = (each for each in judged(rehearsal).findings if each.workload == "kube-system/etcd")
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


@phrase("Then", "nothing ran in two places", "nothing ran in two places")
def no_split_brain(rehearsal: Rehearsal) -> None:
    """No guest and no pod, and no volume had two writers."""
    doubled = [each.cause for each in judged(rehearsal).findings if each.effect == "split-brain"]
    require(not doubled, " ".join(doubled))


@phrase(
    "Then",
    r'the guest "(?P<guest>[^"]+)" (?:runs on the host "(?P<host>[^"]+)"|is off)',
    'the guest "workers-1" runs on the host "pve2"',
    'the guest "workers-2" is off',
)
def guest_runs_on(rehearsal: Rehearsal, guest: str, host: str | None) -> None:
    """Once the cluster has settled."""
    actual = rehearsal.failures().host_of(guest)
    require(actual == host, f"it runs on {actual}" if actual else "it is off")


@phrase(
    "Then",
    rf"{_HAPPENING.format('')} about {DURATION} after {_HAPPENING.format('first_')}",
    '"pve1" was reset about 60 seconds after "pve1" was cut off',
)
def happened_after(
    rehearsal: Rehearsal, subject: str, word: str, seconds: float, first_subject: str, first_word: str
) -> None:
    """In the words of "these happened in order". "About" is within a second, and on kind within 20."""
    leeway = 1 if judged(rehearsal).clock == "modelled" else _LEEWAY_ON_A_WALL_CLOCK
    firsts = _times(rehearsal, first_subject, first_word)
    require(firsts, f"{first_subject} was never {first_word}")
    gaps = [at - firsts[0] for at in _times(rehearsal, subject, word) if at >= firsts[0]]
    require(gaps, f"{subject} was not {word} after that")
    require(abs(gaps[0] - seconds) <= leeway, f"that was after {in_seconds(gaps[0])}")


@phrase("Then", r'"(?P<subject>[^"]+)" was never (?P<word>[a-z ]+)', '"pve3" was never reset')
def never_happened(rehearsal: Rehearsal, subject: str, word: str) -> None:
    """In the words of "these happened in order". Something else must have happened to it."""
    judged(rehearsal)
    times = _times(rehearsal, subject, word)
    require(not times, f"{subject} was {word} after {in_seconds(min(times, default=0))}")
    if not any(subject in (each.subject, each.subject.rpartition("/")[2]) for each in rehearsal.story()):
        raise InputError(
            f'nothing at all happened to "{subject}", so this could not fail; is the name right?'
        )


def _times(rehearsal: Rehearsal, subject: str, word: str) -> list[float]:
    return [
        each.at
        for each in rehearsal.story(word)
        if subject in (each.subject, each.subject.rpartition("/")[2])
    ]
