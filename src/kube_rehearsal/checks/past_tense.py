"""Rewords the checks' remarks for an upgrade that has really happened.

The checks say what an upgrade does, as suits a rehearsal and the live screen of a watch. The result of a
watch says what it did, and gives advice that can be followed on a real cluster. Each phrase in these tables
has a space, which no name in a cluster has, so only our own words are replaced.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.result import Finding, OpenQuestion, RehearsalWarning

PAST = {
    # Outages and Services.
    "It stays down longer": "It stayed down longer",
    "It does not come back": "It did not come back",
    "It goes down ": "It went down ",
    "when the history ends": "when the watch ended",
    "holds a drain back for it": "held a drain back for it",
    " allows that": " allowed that",
    ", and counts ": ", and counted ",
    " where this workload has ": " where this workload had ",
    " loses its last ready endpoint": " lost its last ready endpoint",
    " goes down with ": " went down with ",
    ", and is empty ": ", and was empty ",
    "No new pod has": "No new pod had",
    "No other ready pod has": "No other ready pod had",
    ", and nothing in the input moves them": "",
    "no node that is left gets": "no node that was left got",
    # What did not recover.
    "It ends with ": "It ended with ",
    "The DaemonSet ends with": "The DaemonSet ended with",
    " never finishes terminating": " did not finish terminating",
    "it has no controller to replace it": "it had no controller to replace it",
    "nothing starts the virtual machine": "nothing started the virtual machine",
    "Its pod is evicted from": "Its pod was evicted from",
    "It loses ": "It lost ",
    "that is one failure more": "that was one failure more",
    "Kubernetes gives it up": "Kubernetes gave it up",
    "The Job ends Failed": "The Job ended Failed",
    "The Job loses its pod": "The Job lost its pod",
    " and never goes on": " and did not go on",
    "The Job's pod hangs on": "The Job's pod hung on",
    " until that node is deleted": " until the watch ended",
    # Holds of a drain.
    ") needs ": ") needed ",
    " and has ": " and had ",
    "That also holds ": "That also held ",
    ", which is not ready itself": ", which was not ready itself",
    " is refused": " was refused",
    "Kubernetes cannot work out": "Kubernetes could not work out",
    " allows no eviction": " allowed no eviction",
    " counts no replicas": " counted no replicas",
    " select the same ": " selected the same ",
    " has no controller to replace it": " had no controller to replace it",
    " stays Terminating": " stayed Terminating",
    "which nothing clears": "which nothing cleared",
    "on a node that is not ready": "on a node that was not ready",
    " has the annotation ": " had the annotation ",
    " has the label ": " had the label ",
    "A webhook denies the eviction": "A webhook denied the eviction",
    "The API server refuses to evict": "Nothing evicted",
    "no budget holds it, so either a webhook denies its eviction, or the drain has stopped": (
        "no budget held it, so either a webhook denied its eviction, or the drain had stopped"
    ),
    " cannot be drained": " could not be drained",
    ", Someone ": ", someone ",
    # Pods that waited.
    "no new pod can be created": "no new pod could be created",
    " refuses it, or cannot be called": " refused it, or could not be called",
    " refuses it": " refused it",
    "the new pod has to wait": "the new pod had to wait",
    " is attached to ": " was attached to ",
    " does not get ready": " did not get ready",
    " cannot start: ": " could not start: ",
    "which is down": "which was down",
    " and cannot let go": " and could not let go",
    "the StatefulSet makes no further pod": "the StatefulSet made no further pod",
    "fits no node": "fitted no node",
    "is not placed": "was not placed",
    "the scheduler gives no reason": "the scheduler gave no reason",
    "there is no node": "there was no node",
    " lacks the label ": " lacked the label ",
    " lack the label ": " lacked the label ",
    "it does not tolerate": "it did not tolerate",
    " rules out ": " ruled out ",
    " has no room for ": " had no room for ",
    " have no room for ": " had no room for ",
    " has no storage capacity": " had no storage capacity",
    " have no storage capacity": " had no storage capacity",
    " does not exist": " did not exist",
    " is cordoned": " was cordoned",
    " are cordoned": " were cordoned",
    " is not ready": " was not ready",
    " are not ready": " were not ready",
    # Data.
    "is destroyed with": "was destroyed with",
    "is deleted with its pod": "was deleted with its pod",
    "is left behind on": "was left behind on",
    "while a new pod starts without": "while a new pod started without",
    "What it writes ": "What it wrote ",
    " start empty again": " started empty again",
    "is being deleted already, and goes as soon as its pod does": "was being deleted, and went with its pod",
    " and its data are deleted": " and its data were deleted",
    "the next pod starts on": "the next pod started on",
    # The API and requests.
    "is down while it is upgraded": "was down while it was upgraded",
    "Pods keep serving meanwhile, but nothing can be": "Pods kept running meanwhile, but nothing could be",
    " (here: every 5 s, 3 failures)": "",
    "The workload has no outage": "The workload had no outage",
    # Warnings.
    "It has only ": "It had only ",
    "It drops to ": "It dropped to ",
    ", and stays up only if its pods start as fast as they did here": (
        ", and stayed up only because its pods started fast enough"
    ),
    "the cluster has no pods, so there was nothing to disrupt; add or render its workloads": (
        "the watch saw no pods, so there was nothing to disrupt"
    ),
    "; run it again on a less busy machine": "",
}
# The lines of related_events.py, beyond the above. A pod or a volume may be called "is".
_STATES = (
    *("back after ", "deleted on ", "detached from ", "down,", "down.", "evicted from ", "forced off "),
    *("preempted on ", "ready on ", "removed.", "tainted.", "up."),
)
_PAST_OF_EVENTS = {
    **{f" is {each}": f" was {each}" for each in _STATES},
    " blocks the drain": " blocked the drain",
    " stops being ready": " stopped being ready",
}
ADVICE = {
    "Run with --keep and look at the pod.": "Look at the pod's events and its log.",
    "Run with --keep and look at the workload.": "Look at the workload's events, and at those of its pods.",
    "Run with --keep and look at the DaemonSet.": "Look at the DaemonSet's events, and at those of its pods.",
    "Run with --keep and try the eviction.": "Look at what the tool that drains the node reports.",
    "Look at the events in the report, or run with --keep and look at the pod's log.": (
        "Look at the pod's events and its log."
    ),
    "Look at the node logs in the report, or run with --keep and look at the pods.": (
        "Look at the logs of the pods and of the load balancer."
    ),
    "before the upgrade": "before the next upgrade",
    "Before the upgrade": "Before the next upgrade",
}


def _replacing(phrases: Mapping[str, str]) -> Callable[[str], str]:
    pattern = re.compile("|".join(map(re.escape, sorted(phrases, key=len, reverse=True))))
    return lambda text: pattern.sub(lambda match: phrases[match[0]], text)


in_the_past, for_a_real_cluster = _replacing(PAST), _replacing(ADVICE)
event_in_the_past = _replacing(PAST | _PAST_OF_EVENTS)


def as_watched(remark: Remark) -> Remark:
    """Return a check's remark as the result of a watch has it."""
    match remark:
        case Finding():
            return replace(remark, cause=in_the_past(remark.cause), fix=for_a_real_cluster(remark.fix))
        case OpenQuestion():
            return replace(remark, fact=in_the_past(remark.fact))
        case RehearsalWarning():
            return replace(remark, message=in_the_past(remark.message))
        case _:
            return remark
