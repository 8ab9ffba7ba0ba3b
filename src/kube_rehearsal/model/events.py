"""Declares every event that a history can hold. `at` is in seconds on the rehearsal clock.

Events are stored in history.jsonl.gz, so their fields and the values of their enums can never be renamed.
history/event_lines.py says under which name each one is stored.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from kube_rehearsal.model.failures import Failure
from kube_rehearsal.model.known_images import ImageFacts
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.placement import Obstacle
from kube_rehearsal.model.result import Ending, Focus, GroupSummary, OperationState
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.watching import Concern, WatchEnding
from kube_rehearsal.model.workloads import Workload


@dataclass(frozen=True)
class Event:
    at: float


@dataclass(frozen=True)
class Note(Event):
    """This is the base of the events that state something about the rehearsal, and change nothing in it."""


@dataclass(frozen=True)
class Began(Event):
    """A part of the upgrade begins. Later counts of ready pods are compared with those at the first one."""


@dataclass(frozen=True)
class Settled(Event):
    """The cluster is at rest, and nothing more will happen by itself."""


@dataclass(frozen=True)
class HistoryGap(Event):
    """The history may lack some changes of the cluster, so the verdict is `unknown`."""

    reason: str


@dataclass(frozen=True)
class Untried(Event):
    """The rehearsal left out something that could do harm. Its findings hold, but it cannot be `safe`."""

    reason: str


@dataclass(frozen=True)
class Refused(Event):
    """The API server rejected an object of the input. If it matters to the upgrade, `Unloaded` follows."""

    reason: str


@dataclass(frozen=True)
class Unloaded(Event):
    """An object that bears on the upgrade could not be loaded, so even the findings may be wrong."""

    reason: str


@dataclass(frozen=True)
class NeverStarted(Event):
    """A workload from a manifest did not come up, so the upgrade could not be tried on it."""

    workload: Workload
    # Whether some of its pods did.
    in_part: bool = False


@dataclass(frozen=True)
class PdbStatus:
    """Holds the spec and the status of a PodDisruptionBudget at one moment."""

    name: str
    # Such as "minAvailable: 66%".
    rule: str
    selector: str
    expected: int = 0
    healthy: int = 0
    needed: int = 0
    # Why Kubernetes could not work the budget out, if it could not.
    error: str = ""
    # If an operator manages it, these say why the operator has not allowed the eviction, and what to do.
    holds: str = ""
    fix: str = ""
    # The name of its operator, if we have no model of that and it might allow the eviction.
    depends_on: str = ""


@dataclass(frozen=True)
class WorkloadChanged(Event):
    """A workload has appeared, or the number of pods that it wants or needs has changed."""

    workload: Workload
    # None where the controller is absent or has no replica count.
    desired: int | None
    # Its min-ready, which is the fewest ready pods that the user accepts, if that is stated.
    floor: int | None = None
    # The number of ready pods that make its quorum, if that is stated.
    quorum: int | None = None
    # Whether it runs a program that is known to need a majority of its members.
    needs_majority: bool = False


@dataclass(frozen=True)
class WorkloadSurveyed(Event):
    """Lists a workload's PodDisruptionBudgets, Services and Ingresses at the start of the upgrade."""

    workload: Workload
    budgets: tuple[PdbStatus, ...] = ()
    # Budgets in its namespace that select no pod at all.
    idle_budgets: tuple[PdbStatus, ...] = ()
    labels: str = ""
    services: tuple[str, ...] = ()
    # Ingresses, routes and load balancers in front of its services.
    exposed_by: tuple[str, ...] = ()
    image: ImageFacts = field(default_factory=ImageFacts)
    priority: int = 0
    # How much of its pods' start is their probes' initial delay. None if they also wait for init containers
    # or readiness gates. With the next field, it keeps a measured timing free of what a rehearsal adds to it.
    probe_delay: float | None = None
    has_pre_stop: bool = False


@dataclass(frozen=True)
class PodChanged(Event):
    pod: str
    uid: str
    workload: Workload
    node: str
    ready: bool
    terminating: bool = False
    gone: bool = False
    preempted: bool = False
    # The PersistentVolumes behind its claims.
    volumes: tuple[str, ...] = ()
    # Its emptyDir volumes on disk, and the hostPath volumes that it can write to.
    scratch: tuple[str, ...] = ()
    # Whether pods on other nodes could use all of its PersistentVolumes at the same time.
    volumes_shared: bool = False
    # Whether its kubelet has failed it, because its node does not have the labels that it selects.
    rejected: bool = False


class WhenEmpty(StrEnum):
    """Says whether it is an outage when a Service has no ready endpoint."""

    OUTAGE = "outage"
    # It is no outage: the Service selects one replica or node agents, or the application itself moves the
    # selected label to a new leader.
    EXPECTED = "expected"
    UP_TO_AN_OPERATOR = "up to an operator"


@dataclass(frozen=True)
class EndpointsChanged(Event):
    service: str
    ready: int
    when_empty: WhenEmpty = WhenEmpty.OUTAGE
    # Whether a pod joined or left because its labels changed, as in a switchover.
    relabelled: bool = False


@dataclass(frozen=True)
class JobFailed(Event):
    workload: Workload
    # That of its Failed condition, such as "BackoffLimitExceeded".
    reason: str
    backoff_limit: int


@dataclass(frozen=True)
class WebhookRegistered(Event):
    """An admission webhook with `failurePolicy: Fail` was loaded. It needs a ready pod in its Service."""

    webhook: str
    # Such as "MutatingWebhookConfiguration istio-sidecar-injector".
    configuration: str
    service: str
    # Why no call succeeds even while its pods are ready, such as an expired CA, and what would help.
    fault: str = ""
    fix: str = ""


@dataclass(frozen=True)
class MutatingWebhook:
    name: str
    configuration: str
    # For a webhook that calls a URL, this is "/".
    service: str
    # Whether it has `failurePolicy: Ignore`, and the input shows a fault or the pods behind its Service.
    may_be_skipped: bool = False
    # These two are as in WebhookRegistered.
    fault: str = ""
    fix: str = ""


@dataclass(frozen=True)
class InjectionSeen(Event):
    """A workload's dumped pods have more than their template, and these mutating webhooks match them."""

    workload: Workload
    # Such as "container vault-agent" or "environment variable AWS_ROLE_ARN".
    added: tuple[str, ...]
    webhooks: tuple[MutatingWebhook, ...] = ()


class NodeWrite(StrEnum):
    CORDON = "cordon"
    UNCORDON = "uncordon"
    TAINT = "taint"
    DELETE = "delete"


@dataclass(frozen=True)
class NodeWriteRefused(Event):
    """Admission refused a write to a Node, and the rehearsal went on without it."""

    node: str
    write: NodeWrite
    cause: str = ""
    fix: str = ""
    # The write that was refused earlier is admitted now, or is no longer needed.
    is_over: bool = False


@dataclass(frozen=True)
class NodeChanged(Event):
    node: str
    group: str
    zone: str
    version: str
    # This is also true while the node has the taint that Karpenter sets in place of a cordon.
    cordoned: bool
    # This is the Ready condition, which stays true for a while after the machine has failed.
    ready: bool
    gone: bool = False
    failure: Failure | None = None
    fenced: bool = False
    # Whether that taint is all that it has.
    only_tainted: bool = False
    # It changes when the machine restarts, as it does for a new node image. Only a watch records it.
    boot_id: str = ""


@dataclass(frozen=True)
class ControlPlaneNodeChanged(Event):
    member: str
    version: str
    up: bool
    gone: bool = False


@dataclass(frozen=True)
class EtcdChanged(Event):
    """Lists the control-plane nodes that etcd itself has as voting members."""

    members: tuple[str, ...]


@dataclass(frozen=True)
class NodesAreReal(Event):
    """Kubelets, containers and traffic are real. The clock follows wall time, apart from `Skipped` waits."""


@dataclass(frozen=True)
class Skipped(Event):
    """With the cluster at rest, the clock jumped over the rest of a modelled wait. No request was sent."""

    seconds: float


@dataclass(frozen=True)
class ServiceProbed(Event):
    """From here on, requests go to the Service through a load balancer."""

    service: str
    # Such as "GET /".
    request: str
    # Whether its externalTrafficPolicy is Local.
    local_only: bool = False
    # Whether the user's own images answer, and not the stand-in server.
    own_images: bool = False
    # How many requests it is sent each second.
    per_second: float = 20


@dataclass(frozen=True)
class RequestOutcome(Event):
    """This is the base of the prober's reports on its requests.

    `at` is when the request was sent, so it may be earlier than that of the events before it.
    """


@dataclass(frozen=True)
class Probed(RequestOutcome):
    """A request to the API server was answered, or failed."""

    reused_connection: bool
    # Empty when the API server answered.
    error: str = ""


@dataclass(frozen=True)
class Requested(RequestOutcome):
    """A request to a Service was answered, or failed."""

    service: str
    reused_connection: bool
    # Empty when the Service answered well.
    error: str = ""


@dataclass(frozen=True)
class Written(RequestOutcome):
    """A Service acknowledged a write, whose number is `serial`."""

    service: str
    serial: int


@dataclass(frozen=True)
class ProberStalled(RequestOutcome):
    """The prober sent nothing for `seconds`, so nothing is known of the API or any Service in that time."""

    seconds: float


@dataclass(frozen=True)
class ReadBack(Event):
    """Lists the writes that a Service's ready pods hold. Each earlier `Written` should be among them."""

    service: str
    serials: frozenset[int]
    # False if a pod behind the Service was not ready, or could not be read.
    complete: bool


@dataclass(frozen=True)
class VolumeMoved(Event):
    volume: str
    node: str
    attached: bool


@dataclass(frozen=True)
class VolumeLost(Event):
    volume: str
    claim: str
    nodes: tuple[str, ...]
    # For a replicated volume: how many replicas it should have.
    replicas: int | None = None
    # Whether the node failed, and was not removed on purpose.
    by_failure: bool = False
    # For a replicated volume: what keeps its replicas, such as "Longhorn".
    system: str = ""


@dataclass(frozen=True)
class ClaimDeleted(Event):
    """A claim that the input shows as being deleted has gone, because its last pod has."""

    claim: str
    volume: str
    # Whether the volume's reclaim policy keeps the disk.
    retained: bool


@dataclass(frozen=True)
class VolumeInDoubt(Event):
    """A node was removed, and the workload had used a volume on it that may or may not be local."""

    workload: Workload
    node: str


@dataclass(frozen=True)
class DrainBegan(Event):
    node: str


@dataclass(frozen=True)
class Evicted(Event):
    pod: str
    workload: Workload
    node: str


class Refusal(StrEnum):
    """Says why a pod does not leave a node that is being drained."""

    BUDGET = "budget"
    OVERLAPPING_BUDGETS = "overlapping budgets"
    NO_CONTROLLER = "no controller"
    FINALIZER = "finalizer"
    DEAD_NODE = "dead node"
    # It is still within its grace period.
    SLOW = "slow"
    # An annotation or a label asks the provider to leave it alone.
    SPARED = "spared"
    # Each replacement lands on the cordoned node again.
    RETURNS = "returns"
    VOLUME = "volume"
    # The provider sees no node that it could go to.
    NO_PLACE = "no place"
    # It was evicted, but admission refuses its kubelet's request to delete it.
    DELETION = "deletion"
    # The provider ends the machine without a drain, so no eviction was asked for.
    NOT_DRAINED = "not drained"
    # An operator's admission webhook denies the eviction.
    OPERATOR = "operator"
    OTHER = "other"


@dataclass(frozen=True)
class EvictionRefused(Event):
    pod: str
    workload: Workload
    node: str


@dataclass(frozen=True)
class Held(Event):
    """A pod has not left its node within the time that kubectl or the provider waits for a drain."""

    pod: str
    workload: Workload
    node: str
    refusal: Refusal
    # The API server's answer, or the finalizers' names.
    detail: str = ""
    budgets: tuple[PdbStatus, ...] = ()
    # Every workload under those budgets. Any of them may be what uses the budget up.
    sharing: tuple[Workload, ...] = ()
    pod_ready: bool = True
    by: str = "kubectl"
    ending: Ending = Ending.STALLED
    waited: float = 0
    # What to do about it, if an operator's webhook holds the pod.
    fix: str = ""


@dataclass(frozen=True)
class DrainBlocked(Held):
    """The drain does not finish, and the node keeps its old version."""


@dataclass(frozen=True)
class ForcedOut(Held):
    """The provider deletes the pod or ends its machine, whatever protects the pod."""


@dataclass(frozen=True)
class MachineOrdered(Event):
    """A new machine was requested. It counts against the cloud's quota before its Node has joined."""

    node: str
    # The provider has given up on it, and ended it.
    withdrawn: bool = False


@dataclass(frozen=True)
class OperationChanged(Event):
    # Such as "the upgrade of the control plane to 1.31".
    what: str
    state: OperationState


@dataclass(frozen=True)
class ManagementLost(Event):
    """Cluster API's bootstrap cluster was deleted while it held the only copy of a cluster's objects."""

    cluster: str
    # The kind of each object.
    kinds: tuple[str, ...]


class PendingReason(StrEnum):
    """Says why a pod is not created, not scheduled or not ready."""

    UNSCHEDULABLE = "unschedulable"
    WEBHOOK = "webhook"
    QUOTA = "quota"
    ADMISSION = "admission"
    VOLUME_IN_USE = "volume in use"
    FAILING = "failing"
    # A pod that runs the user's own image does not start.
    NOT_STARTING = "not starting"
    PREDECESSOR = "predecessor"
    # The pod stays on a node that is down: for its tolerationSeconds, for ever, or until the node is fenced.
    TOLERATING = "tolerating"
    NOT_MOVED = "not moved"
    HANGING = "hanging"
    VOLUME_HELD = "volume held"
    VOLUME_UNREADABLE = "volume unreadable"
    # The pod has a node, but lacks something that it needs there, such as a ConfigMap or a volume driver.
    UNMET_NEED = "unmet need"
    # The pod names a scheduler of its own, and that is down.
    NO_SCHEDULER = "no scheduler"


@dataclass(frozen=True)
class PodHeldUp(Event):
    """Something keeps a pod from being created, placed or started."""

    workload: Workload
    hindrance: PendingReason
    detail: str
    # Empty for a pod that could not be created.
    pod: str = ""
    # For an unschedulable pod: what is in its way, and on which nodes.
    obstacles: tuple[tuple[Obstacle, tuple[str, ...]], ...] = ()
    # What would help, if the model that held the pod up knows that.
    fix: str = ""
    # For an unschedulable pod: the name of the VerticalPodAutoscaler that set its requests.
    requests_from: str = ""


@dataclass(frozen=True)
class MachineChanged(Event):
    """The machine of a node or a control-plane node has failed or come back, unknown to Kubernetes."""

    machine: str
    # None once it is back.
    failure: Failure | None


@dataclass(frozen=True)
class FailureInjected(Event):
    # As the user named it, such as "the zone a".
    target: str


@dataclass(frozen=True)
class Planned(Event):
    """A failure was scheduled for a later point of the rehearsal, or that point has come."""

    what: str
    has_come: bool = False


@dataclass(frozen=True)
class QuorumChanged(Event):
    """Tells whether etcd still answered a read, after control-plane nodes had failed or come back."""

    kept: bool
    voters: tuple[str, ...]
    down: tuple[str, ...]


@dataclass(frozen=True)
class HostChanged(Event):
    host: str
    # None once it is back.
    failure: Failure | None


@dataclass(frozen=True)
class HostReset(Event):
    """The watchdog of a virtualisation host has reset it, because it had lost the hosts' quorum."""

    host: str
    # Whether it was cut off itself, and not left without quorum by the others.
    was_cut_off: bool


@dataclass(frozen=True)
class GuestChanged(Event):
    guest: str
    host: str
    running: bool
    from_the_start: bool = False


@dataclass(frozen=True)
class CopiesChanged(Event):
    """The number of a replicated volume's replicas that are on working nodes has changed."""

    volume: str
    claim: str
    expected: int
    has: int


@dataclass(frozen=True)
class OutOfReach(Event):
    """No node can use this volume any more, because its zone is lost."""

    volume: str
    claim: str
    zone: str


@dataclass(frozen=True)
class Stopped(Event):
    """An operation, such as the upgrade of a node group, cannot go on, and no pod is to blame."""

    # The node or control-plane node at which it stopped.
    place: str
    # The name that the finding carries.
    subject: str
    cause: str
    fix: str
    ending: Ending


class Risk(StrEnum):
    """Names a way in which the node order, the scheduler's ties or an autoscaler can harm a workload."""

    # No PodDisruptionBudget protects it, and the nodes of its replicas may be drained one after the other.
    BACK_TO_BACK = "back to back"
    # The same, but another workload's PodDisruptionBudget may have delayed those drains enough to hide it.
    # That cannot happen if the nodes are the first to be drained.
    MASKED_BY_ANOTHER_PDB = "saved by a hold"
    # A replacement may find no room, or only the node of another replica.
    NO_SPARE_NODE = "no spare node"
    # No budget protects it, and its replacements may land on surge nodes that are removed one after another.
    SURGE_NODES_GO = "surge nodes go"
    # A replacement may find no room while its budget holds a second pod on the same node.
    DEADLOCK = "deadlock"
    # A replacement may find no room, and no further node comes.
    NO_ROOM_AT_THE_END = "no room at the end"
    PREEMPTS = "preempts"
    # Its operator lets the primary go only if a replica is ready on a node that stays in service.
    NEEDS_A_PEER = "needs a peer"
    # Its budget may hold a drain for longer than the provider waits.
    TIMEOUT = "timeout"
    # A Job may be evicted more often than it may fail.
    FEW_RETRIES = "few retries"
    # The nodes with a volume's replicas may be replaced faster than a replica is rebuilt.
    VOLUME_REPLICAS = "volume replicas"
    # At its autoscaler's minimum it has no pod to spare.
    MINIMUM = "minimum"
    # It goes down in any order, and for longer if its replacement has to move too.
    MOVED_AGAIN = "moved again"
    # Its last replacement may be created while the webhook that injects its pods is down and is skipped.
    NOT_INJECTED = "not injected"
    # Pods found no room in a rehearsal, so another order may do harm. This risk is about the whole cluster.
    LITTLE_ROOM = "little room"

    @property
    def is_optional(self) -> bool:
        """Tells whether the risk is tried only if a rehearsal is left over.

        If such a risk stays untried, it raises no open question.
        """
        return self in (Risk.MOVED_AGAIN, Risk.LITTLE_ROOM)


@dataclass(frozen=True)
class AtRisk(Event):
    """Another node order or placement might harm this workload. Only a rehearsal makes that a finding."""

    workload: Workload | None
    risk: Risk
    # The condition under which it happens, as a clause such as "n4 is drained right after n1".
    luck: str
    # The seeds that bring that condition about.
    seeds: tuple[int, ...]
    # For nodes that are drained back to back: their names, and how close the first and the last of them can
    # come in the provider's order, counted in turns of draining.
    nodes: tuple[str, ...] = ()
    turns_apart: int = 0
    # The favourable seeds that still have this risk, although some other order does not.
    not_avoided_by: tuple[int, ...] = ()


@dataclass(frozen=True)
class OrderChosen(Event):
    """Says which node order the seed of this rehearsal stands for."""

    # Such as "name order".
    what: str
    # The favourable seeds, whose node orders are chosen to avoid the risks.
    lucky_seeds: tuple[int, ...] = ()


@dataclass(frozen=True)
class ScaledToMinimum(Event):
    workload: Workload
    # Such as "HorizontalPodAutoscaler web".
    autoscaler: str
    before: int
    replicas: int
    # False if the user asked for it, and true if the seed chose it.
    by_seed: bool


# These API groups are built in. Any other belongs to a CRD or an aggregated server, even under k8s.io.
OWN_GROUPS = frozenset(
    {
        *("", "apps", "autoscaling", "batch", "extensions", "policy"),
        "admissionregistration.k8s.io",
        "apiextensions.k8s.io",
        "apiregistration.k8s.io",
        "authentication.k8s.io",
        "authorization.k8s.io",
        "certificates.k8s.io",
        "coordination.k8s.io",
        "discovery.k8s.io",
        "events.k8s.io",
        "flowcontrol.apiserver.k8s.io",
        "internal.apiserver.k8s.io",
        "networking.k8s.io",
        "node.k8s.io",
        "rbac.authorization.k8s.io",
        "resource.k8s.io",
        "scheduling.k8s.io",
        "settings.k8s.io",
        "storage.k8s.io",
        "storagemigration.k8s.io",
    }
)


@dataclass(frozen=True)
class ServedKind:
    api_version: str
    kind: str
    plural: str
    namespaced: bool


@dataclass(frozen=True)
class ApisServed(Event):
    """All API servers now run this minor version, and serve these built-in kinds.

    A kind's preferred API version comes first.
    """

    version: Version
    kinds: tuple[ServedKind, ...]


@dataclass(frozen=True)
class Described(Note):
    """Adds to `Result.upgrade`, which says what was rehearsed. The last value for each key counts."""

    # The keys are "from", "to", "engine", "provider", "strategy" and "loss".
    upgrade: dict[str, str]
    groups: tuple[GroupSummary, ...] = ()


@dataclass(frozen=True)
class Focused(Note):
    """The cluster was cut down to some of its workloads before it started."""

    focus: Focus
    # The cut workloads, Services and PodDisruptionBudgets. What the input shows of them is not reported.
    cut_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class ControlPlaneIsSelfManaged(Note):
    """No cloud runs the control plane, so an outage of the API is a finding."""


@dataclass(frozen=True)
class Remarked(Note):
    """A reader of inputs or a model reported a finding, an open question, a warning or an assumption."""

    remark: Remark
    # An earlier assumption that this one brings up to date.
    replaces: str = ""


@dataclass(frozen=True)
class InputChecked(Note):
    """Holds what the rules on removed APIs, add-ons and new nodes found, given the upgrade up to now.

    A scenario may ask for its result and then go on, so only the last of these events counts.
    """

    remarks: tuple[Remark, ...]
    # The node groups that have had a node removed or upgraded.
    replaced_groups: tuple[str, ...]


@dataclass(frozen=True)
class Withdrawn(Note):
    """An applied manifest has cured what an earlier `Remarked` said of the input."""

    remark: Remark


@dataclass(frozen=True)
class WorkloadLabelled(Note):
    """A workload has these labels: its own, and those of its pods. Pods that differ get an event each."""

    workload: Workload
    labels: dict[str, str]


@dataclass(frozen=True)
class PodsPending(Note):
    """Lists the pods in the phase Pending, with their workloads, as the cluster comes to rest."""

    pods: tuple[tuple[str, Workload], ...]
    # The workloads that are short of pods which could not even be created.
    not_created: tuple[Workload, ...] = ()


@dataclass(frozen=True)
class NodesLeftOut(Event):
    """A step upgrades, cordons or drains single nodes, and these others have yet to have their turn."""

    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Breached(Event):
    """A claim that was to hold throughout no longer does, so the running operation is stopped."""

    claim: str


# The remaining events occur only in the history of `rehearse watch`, whose clock counts from its start.


@dataclass(frozen=True)
class Watching(Note):
    """This is the history of a real cluster, which someone else upgrades."""

    context: str
    # The time at which the clock was 0, in seconds since the epoch.
    started: float


@dataclass(frozen=True)
class PreflightChecked(Note):
    """Lists what was wrong with the cluster, or had changed since the rehearsal, when the watch began."""

    concerns: tuple[Concern, ...]


@dataclass(frozen=True)
class LongCordoned(Note):
    """The node had been cordoned for so long when the watch began that it was not for this upgrade."""

    node: str


@dataclass(frozen=True)
class DrainHeld(Note):
    """A pod stays on a node that is being drained. A later one for the same pod replaces this.

    The API keeps no trace of a refused eviction, so the reason is inferred. If the pod turns out to block the
    drain, `DrainBlocked` or `ForcedOut` follows.
    """

    # Its `at` is when the pod began to be held, and its `ending` is what the provider does at the deadline.
    hold: Held
    # False while the drain only waits for something that is under way, such as a replacement's start.
    is_stuck: bool
    # When the provider stops waiting, or None if it never does.
    deadline: float | None = None


@dataclass(frozen=True)
class DrainFreed(Note):
    """The pod of an earlier `DrainHeld` no longer holds the drain of its node."""

    pod: str
    node: str
    # Whether it is still there, and the drain was given up.
    was_given_up: bool = False


@dataclass(frozen=True)
class ContactLost(Note):
    """The watches have stopped showing the cluster. `Unseen` follows, unless the command is killed first.

    It is repeated with the same `at` if the reason changes meanwhile.
    """

    # As a clause, such as "the API server did not answer".
    reason: str


@dataclass(frozen=True)
class Unseen(RequestOutcome):
    """The cluster was not seen for `seconds` from `at`. The changes of that time are recorded just before.

    Their times are too late, and some may be missing. A pod counts as having stayed ready only if it is the
    same pod, with the same labels, and its Ready condition has not changed.
    """

    seconds: float
    reason: str
    # Each workload of which a pod did not stay ready, with the number of those that did.
    stayed_ready: tuple[tuple[Workload, int], ...] = ()
    # The Services that had a ready endpoint before, and none that stayed ready.
    services_in_doubt: tuple[str, ...] = ()
    # Whether the watch ended before it saw the cluster again. Then nothing is known to have stayed ready.
    is_open_ended: bool = False


@dataclass(frozen=True)
class WatchEnded(Event):
    """The watch ends. `Settled` follows if nothing was under way in the cluster."""

    by: WatchEnding
