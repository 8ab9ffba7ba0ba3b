"""The annotations through which objects tell the models how they behave."""

PREFIX = "kube-rehearsal/"

# Stated by the user.
START_SECONDS = PREFIX + "start-seconds"
STOP_SECONDS = PREFIX + "stop-seconds"
RUN_SECONDS = PREFIX + "run-seconds"
MIN_READY = PREFIX + "min-ready"
QUORUM = PREFIX + "quorum"
# On a StorageClass or a PersistentVolume: how many replicas of the data there are, and on which nodes.
VOLUME_REPLICAS = PREFIX + "volume-replicas"
VOLUME_NODES = PREFIX + "volume-nodes"
OF_STORAGE = {"StorageClass": (VOLUME_REPLICAS,), "PersistentVolume": (VOLUME_REPLICAS, VOLUME_NODES)}
# A Kubernetes version on whose nodes the pods never get ready.
FAILS_ON = PREFIX + "fails-on"
# Only a stand-in that serves real requests has a use for these two.
RESPOND_SECONDS = PREFIX + "respond-seconds"
WRITES = PREFIX + "writes"
WAYS_TO_WRITE = ("durable", "memory", "off")
# How long a pod's finalizers stay once it has stopped.
FINALIZER_SECONDS = PREFIX + "finalizer-seconds"
# On a budget: how its operator gets a drain past it, and how long that takes.
LETS_GO = PREFIX + "lets-go"
LETS_GO_SECONDS = PREFIX + "lets-go-seconds"
OF_BUDGETS = (LETS_GO, LETS_GO_SECONDS)
# The names of the pod's emptyDir and hostPath volumes whose data must last, with commas between, or "none".
DATA_VOLUMES = PREFIX + "data-volumes"
# Whether a Vault that restarts unseals itself.
AUTO_UNSEAL = PREFIX + "auto-unseal"
OF_PODS = (
    START_SECONDS,
    STOP_SECONDS,
    RUN_SECONDS,
    FINALIZER_SECONDS,
    RESPOND_SECONDS,
    WRITES,
    FAILS_ON,
    DATA_VOLUMES,
    AUTO_UNSEAL,
)
# On a Service: "true" if something moves the label that it selects to another pod when its pod stops.
FAILOVER = PREFIX + "failover"
OF_WORKLOADS = (MIN_READY, QUORUM)
STATED = (*OF_PODS, *OF_WORKLOADS)
# On a MachinePool: "true" if something drains its nodes before their machines are ended.
DRAINS = PREFIX + "drains"

# Derived from the input when it is loaded.
OBSERVED_START_SECONDS = PREFIX + "observed-start-seconds"
PRE_STOP_SECONDS = PREFIX + "pre-stop-seconds"
# On a template that was given its pods' sidecars: a digest of what it was.
BEFORE_INJECTION = PREFIX + "before-injection"
# On a pod: the phase in which it is stuck.
FAILING = PREFIX + "failing"
# On a controller: a JSON map of such pods' names to their phases.
FAILING_PODS = PREFIX + "failing-pods"
# On a Service: what brings traffic to it from outside the cluster.
EXPOSED_BY = PREFIX + "exposed-by"
# On a Service: the input shows all of its pods, so that having none is a fact and not a gap.
COMPLETE = PREFIX + "complete"
# On a Service: its externalTrafficPolicy is Local.
LOCAL_TRAFFIC = PREFIX + "local-traffic"
# On a pod or controller: the name of its topmost owner, where that is not loaded.
TOP_OWNER = PREFIX + "top-owner"
# On a budget: what is known of its operator, as JSON.
OPERATED = PREFIX + "operated"
# On a controller that runs one replica of an operator's daemon: the name that the replicas share.
PEERS = PREFIX + "peers"
# The same for a pod or a controller that an operator keeps on one node, as a DaemonSet would.
PER_NODE = PREFIX + "per-node"
# On a pod: a finalizer held it in the input already.
STUCK = PREFIX + "stuck"
# On a workload: what is known of its image, as JSON.
IMAGE_FACTS = PREFIX + "image-facts"
# On a volume or a StorageClass: the input lacks it, and nothing shows that its data outlasts a node.
ASSUMED = PREFIX + "assumed"
# On a Service: what it means when it has no ready endpoint, if that is not simply an outage.
WHEN_EMPTY = PREFIX + "when-empty"
# On an object that a model of an operator made of its resource.
YIELDED = PREFIX + "yielded"

# On a pod or a template in a snapshot: the names of the known settings that its containers showed.
SHOWN_SETTINGS = "snapshot.kube-rehearsal/settings"

# Karpenter's own, on a pod or a node.
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"

NUDGE = PREFIX + "nudge"
# A label, on objects that serve the rehearsal and stand for nothing in the input.
OWN = PREFIX + "own"

# A dump of a kept cluster has these. They are passed over, and derived afresh.
DERIVED = (
    OBSERVED_START_SECONDS,
    PRE_STOP_SECONDS,
    BEFORE_INJECTION,
    FAILING,
    FAILING_PODS,
    EXPOSED_BY,
    COMPLETE,
    LOCAL_TRAFFIC,
    TOP_OWNER,
    OPERATED,
    PEERS,
    PER_NODE,
    STUCK,
    YIELDED,
    IMAGE_FACTS,
    ASSUMED,
    WHEN_EMPTY,
    NUDGE,
)
