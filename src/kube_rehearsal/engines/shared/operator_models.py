"""Runs the models in `operators/` on a rehearsal's cluster, and calls them again when it changes."""

from collections.abc import Iterator

from kube_rehearsal.engines.shared.model import Model, ModelContext
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import EvictionRefused, PendingReason
from kube_rehearsal.model.objects import PDB, is_active, key_of, uid_of
from kube_rehearsal.model.operators import OperatorBehaviour, operated, webhook_operator_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.workloads import has_ready_pod
from kube_rehearsal.operators import MODELS, WEBHOOK_MODELS
from kube_rehearsal.operators.models import OperatorModel, WebhookModel


def operator_models(context: ModelContext) -> list[Model]:
    return [
        *(_BudgetOperators(context, each) for each in MODELS.values()),
        *(_WebhookOperator(context, each) for each in WEBHOOK_MODELS),
    ]


class _ClusterAccess(Model):
    """Is the `operators.models.ClusterAccess` that an operator's model works with."""

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        self.clock, self.refused = context.clock, set[str]()
        self._events_read = 0
        self._not_admitted: set[tuple[str, str]] = set()

    @property
    def timings(self) -> Timings:
        return self.context.timings

    def create(self, body: KubeObject) -> None:
        self.context.informer.create(body)

    def try_to_create(self, pod: KubeObject) -> bool:
        try:
            # The webhooks' stand-ins let the rehearsal's own writes through, but not its dry runs.
            self.context.informer.client.create(pod, dry_run=True)
            self.context.informer.create(pod)
        except ApiError as refusal:
            detail = refusal.message.partition(": failed to call webhook")[0].rpartition("is forbidden: ")[2]
            if (key_of(pod), detail) not in self._not_admitted:
                self._not_admitted.add((key_of(pod), detail))
                reason = PendingReason.QUOTA if "quota" in detail else PendingReason.ADMISSION
                self.context.record_pending(pod, reason, detail)
            return False
        return True

    def patch(self, body: KubeObject, changes: KubeObject) -> None:
        self.context.informer.patch(body, changes)

    def delete(self, body: KubeObject) -> None:
        self.context.informer.delete(body)

    def disclose(self, said: Remark) -> None:
        self.context.history.remark(said)

    def is_up(self, known: OperatorBehaviour) -> bool:
        return all(any(has_ready_pod(self.state, it) for it in workloads) for workloads in known.needs)

    def newly_refused(self) -> Iterator[KubeObject]:
        """Yields the pods whose eviction was refused since the last call.

        A refused eviction changes no object, so only the history shows it.
        """
        for event in self.context.history.since(self._events_read):
            self._events_read += 1
            if isinstance(event, EvictionRefused) and (pod := self.state.get("Pod", event.pod)):
                self.refused.add(uid_of(pod))
                yield pod


class _BudgetOperators(_ClusterAccess):
    """Runs one class of operator model, with an instance for each PodDisruptionBudget that it applies to.

    The class applies if its `conduct`, the way in which an operator lets a drain past, is the budget's.
    """

    def __init__(self, context: ModelContext, model_class: type[OperatorModel]) -> None:
        super().__init__(context)
        self._class = model_class
        self._models: dict[str, OperatorModel] = {}

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == PDB and old is None and new is not None and key_of(new) not in self._models:
            if (known := operated(new)) and known.conduct == self._class.conduct:
                self._models[key_of(new)] = self._class(self, new, known)
                self.revisit(key_of(new))
        elif kind in ("Pod", "Node"):
            for key in self._models:
                self.revisit(key)

    def work(self) -> bool:
        for pod in self.newly_refused() if self._models and self._class.watches_evictions else ():
            for key in self._models.keys() & map(key_of, self.state.budgets_of(pod)):
                self.revisit(key)
        return super().work()

    def reconcile(self, key: str) -> None:
        model = self._models[key]
        model.follow()
        if self.is_up(model.known):
            model.act()


class _WebhookOperator(_ClusterAccess):
    """Runs the model of an operator that denies evictions, on the pods whose eviction was refused."""

    def __init__(self, context: ModelContext, model_class: type[WebhookModel]) -> None:
        super().__init__(context)
        self._model = model_class(self)
        # The key of each pod that is to be moved, by its uid, in the order of the refusals.
        self._to_move: dict[str, str] = {}

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if self._to_move and kind in ("Pod", "Node", "ResourceQuota"):
            self.revisit(self._model.conduct)

    def work(self) -> bool:
        for pod in self.newly_refused():
            if (known := webhook_operator_of(self.state, pod)) and known.conduct == self._model.conduct:
                self._to_move[uid_of(pod)] = key_of(pod)
                self.revisit(known.conduct)
        return super().work()

    def reconcile(self, key: str) -> None:
        self._model.follow()
        for uid, pod_key in list(self._to_move.items()):
            pod = self.state.get("Pod", pod_key)
            if pod is None or uid_of(pod) != uid or not is_active(pod):
                del self._to_move[uid]
            elif (known := webhook_operator_of(self.state, pod)) and self.is_up(known):
                self._model.move(pod, known)
