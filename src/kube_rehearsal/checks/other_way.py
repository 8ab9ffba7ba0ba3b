"""Asks how the nodes are upgraded, if the input leaves that open and the verdict depends on it."""

from collections.abc import Iterator, Mapping

from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.model.result import OpenQuestion, Result
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import PROVIDERS


def other_way_message(settings: Mapping[str, str]) -> str:
    stated = listing(f"{key}={value}" for key, value in settings.items())
    return f"Rehearsing again with {stated}, since the input does not show how the nodes are upgraded"


def way_questions(result: Result, other: Result, settings: Mapping[str, str]) -> Iterator[OpenQuestion]:
    """Yield a question if `other`, which was rehearsed with these settings, has another verdict.

    The keys of `settings` are as in --set, such as "workers.provider".
    """
    if other.verdict is result.verdict:
        return
    rehearsed = {each.group: each.provider for each in result.groups}
    groups, ways, flags, own_flags = [], [], [], []
    for key, value in settings.items():
        group, _, name = key.rpartition(".")
        is_provider = name == "provider"
        groups.append(group)
        ways.append(f"by {PROVIDERS[value].title}" if is_provider else "with a drain")
        flags.append(f"--set {key}={value}")
        own_flags.append(f"--set {key}={rehearsed.get(group, 'kubectl') if is_provider else 'false'}")
    harmed = dict.fromkeys(each.workload for each in other.findings)
    question = remark(
        "which-provider",
        f"The input does not show how the nodes of {listing(groups)} are upgraded. If that is "
        f"{listing(dict.fromkeys(ways))}, the verdict is {other.verdict}"
        + (f", with findings for {listing(harmed)}." if harmed else "."),
        action=f"If so, state {' '.join(flags)}. If it is as rehearsed, state {' '.join(own_flags)}.",
    )
    assert isinstance(question, OpenQuestion)
    yield question
