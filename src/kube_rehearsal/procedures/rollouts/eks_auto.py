"""Models how EKS Auto Mode replaces nodes: as Karpenter does, but with automatic node repair.

It replaces a node that has not been ready for 30 minutes (the EKS user guide, "Automatically repair nodes in
EKS clusters"), so such a node holds up its NodePool only that long. It repairs none while more than 20% of a
pool are not ready (kubernetes-sigs/karpenter v1.14.1, pkg/controllers/node/health).
"""

from kube_rehearsal.model.clock import Procedure, Until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import name_of
from kube_rehearsal.model.settings import Amount
from kube_rehearsal.procedures.rollouts.karpenter import KarpenterRollout

_REPAIR_SECONDS = 30 * 60
_MOST_UNHEALTHY = Amount(20, percent=True)


class EksAutoRollout(KarpenterRollout):
    def roll(self) -> Procedure[None]:
        yield from self.concurrently([self._repair(), super().roll()])

    def _repair(self) -> Procedure[None]:
        while (yield Until(lambda: not self.left or bool(self._to_repair()))) and self.left:
            unhealthy = set(map(name_of, self._to_repair()))
            yield Until(self._needs_no_repair, self.engine.clock.now + _REPAIR_SECONDS)
            self.stop_if_halted()
            for node in self._to_repair() if self.left else ():
                if name_of(node) in unhealthy:
                    yield from self.remove(node)

    def _needs_no_repair(self) -> bool:
        return self.request.is_halted() or not (self.left and self._to_repair())

    def _to_repair(self) -> list[KubeObject]:
        names, unhealthy = self.census()
        return unhealthy if len(unhealthy) <= _MOST_UNHEALTHY.of(len(names)) else []


ROLLOUT = EksAutoRollout
