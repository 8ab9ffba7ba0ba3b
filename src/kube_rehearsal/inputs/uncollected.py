"""What follows from kinds that a snapshot or a bundle did not collect."""

from dataclasses import replace

from kube_rehearsal.inputs.prepare.objects import NO_BUDGETS
from kube_rehearsal.model.cluster import Inputs
from kube_rehearsal.model.description import PreparedObjects
from kube_rehearsal.model.kinds import BUDGET, CLAIM, KINDS, VOLUME, WEBHOOKS
from kube_rehearsal.model.objects import claims_of
from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.model.wording import listing

# Without these, a rehearsal in which nothing went wrong proves nothing.
_VITAL = ("Node", "Pod", BUDGET, "Deployment", "StatefulSet", *WEBHOOKS, "ResourceQuota", "LimitRange")
_VITAL_WITH_CLAIMS = (CLAIM, VOLUME)


def with_uncollected(prepared: PreparedObjects, inputs: Inputs) -> PreparedObjects:
    missing = inputs.not_collected
    has_claims = any(claims_of(each.body) for each in inputs.manifests if each.kind == "Pod")
    vital = [kind for kind in (*_VITAL, *(_VITAL_WITH_CLAIMS if has_claims else ())) if kind in missing]
    has_nodes = any(each.kind == "Node" for each in inputs.manifests)
    if NO_BUDGETS in prepared.remarks and not (
        has_nodes or inputs.version or vital or BUDGET in inputs.absent
    ):
        # `kubectl get all` gives such a dump, and never lists budgets.
        vital = [BUDGET]
    if inputs.version or BUDGET in (*vital, *inputs.absent):
        # A collector tells whether it listed budgets, so they cannot have been forgotten.
        prepared = replace(prepared, remarks=tuple(each for each in prepared.remarks if each != NO_BUDGETS))
    if not vital:
        return prepared
    command = f"kubectl get {','.join(KINDS[kind].plural for kind in vital)} -A -o yaml"
    question = remark(
        "not-collected",
        f"The input did not collect every {listing(vital, len(vital))}.",
        action=f"Give it what `{command}` prints too, and --none KIND for each of which there is none.",
    )
    return replace(prepared, remarks=(*prepared.remarks, question))
