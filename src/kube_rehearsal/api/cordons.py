"""What cordoning a whole group may do to a load balancer. No such controller runs, so this only warns."""

from collections.abc import Iterable, Iterator, Mapping

from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.objects import dig, namespaced_key
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.providers.settings import Settings


def emptied_balancers(settings: Mapping[str, Settings], manifests: Iterable[Manifest]) -> Iterator[Remark]:
    if all(each.strategy is not Strategy.BLUE_GREEN for each in settings.values()):
        return
    for each in manifests:
        if each.kind == "Service" and dig(each.body, "spec", "externalTrafficPolicy") == "Local":
            yield remark(
                "cordon-empties-balancer",
                "Blue-green cordons all old nodes at once, and this Service answers only on the nodes of its "
                "pods. A load balancer whose controller drops cordoned nodes, as old ones do, has no target "
                "until a pod has moved. Check yours, or move these pods first.",
                namespaced_key(each.body),
            )
