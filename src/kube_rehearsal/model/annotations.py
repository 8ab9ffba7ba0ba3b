"""Names the annotations that kube-rehearsal puts on objects, or lets the user put there.

The models keep no tables beside the cluster. What they need to know of an object, such as how long a pod
takes to start, is an annotation on it. The user states some of these, and the rest are derived on loading.
"""

PREFIX = "kube-rehearsal/"

# The user may state these.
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
# On a PodDisruptionBudget: how its operator gets a drain past it, and how long that takes.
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

# These are derived from the input when it is loaded.
OBSERVED_START_SECONDS = PREFIX + "observed-start-seconds"
PRE_STOP_SECONDS = PREFIX + "pre-stop-seconds"
# On a replicated PersistentVolume: it is faulted or was never written to, so an upgrade has no data to lose.
NO_HEALTHY_REPLICA = PREFIX + "no-healthy-replica"
# On a replicated PersistentVolume: its replicas are rebuilt even while no pod of the input uses it.
REBUILDS_DETACHED = PREFIX + "rebuilds-detached"
# On a pod template that was given the sidecars of its dumped pods: a checksum from before that change.
BEFORE_INJECTION = PREFIX + "before-injection"
# On a controller: a JSON list of what its dumped pods have beyond its template, such as "container envoy".
INJECTED = PREFIX + "injected"
# On a pod template and its new pods: the name of the VerticalPodAutoscaler that sets their requests.
REQUESTS_FROM = PREFIX + "requests-from"
# On a webhook configuration: a JSON map from each webhook that cannot be called to the cause and the fix.
WEBHOOK_FAULTS = PREFIX + "webhook-faults"
# On a pod, or on the template of a revision that fails: the phase in which it is stuck.
FAILING = PREFIX + "failing"
# On a controller: a JSON map of such pods' names to their phases.
FAILING_PODS = PREFIX + "failing-pods"
# On a Service: what brings traffic to it from outside the cluster.
EXPOSED_BY = PREFIX + "exposed-by"
# On a Service: the input has all of its pods, so if it selects none here, it has none in the real cluster.
COMPLETE = PREFIX + "complete"
# On a Service: its externalTrafficPolicy is Local.
LOCAL_TRAFFIC = PREFIX + "local-traffic"
# On a pod or controller: the name of its topmost owner, where that is not loaded.
TOP_OWNER = PREFIX + "top-owner"
# On a PodDisruptionBudget, or on a workload under an eviction webhook: what its operator does, as JSON.
OPERATED = PREFIX + "operated"
# On a controller that runs one replica of an operator's daemon: the name that the replicas share.
PEERS = PREFIX + "peers"
# On a pod or a controller that an operator keeps on one node: the name that it shares with those on others.
PER_NODE = PREFIX + "per-node"
# On a pod: the input already shows it Terminating under a finalizer.
STUCK = PREFIX + "stuck"
# On a workload: what is known of its image, as JSON.
IMAGE_FACTS = PREFIX + "image-facts"
# On a volume or a StorageClass: the input lacks it, and nothing shows that its data outlasts a node.
ASSUMED = PREFIX + "assumed"
# On a Service: what it means when it has no ready endpoint, if that is not simply an outage.
WHEN_EMPTY = PREFIX + "when-empty"
# On a pod template whose resource claims could not be rehearsed: a checksum of them.
CLAIMS_LEFT_OUT = PREFIX + "claims-left-out"
# On an object that was not in the input, but was derived from an operator's custom resource.
YIELDED = PREFIX + "yielded"
# On a pod, a pod template, a PersistentVolume or a StorageClass: what a pod needs in order to start, as JSON.
NEEDS = PREFIX + "needs"
# On a PersistentVolume: its CSIDriver says that it is attached to a node before it is mounted.
ATTACHED = PREFIX + "attached"
# On a DaemonSet: what its pods provide to others on their node, as JSON.
PROVIDES = PREFIX + "provides"
# On a StatefulSet: its partition, and one of the pods that this keeps on an older revision, as JSON.
PARTITION = PREFIX + "partition"
# On a pod template and its pods: the number of the step that rolled them out.
REVISION = PREFIX + "revision"
# On a terminating pod: no further pod is made when it has gone.
NOT_REPLACED = PREFIX + "not-replaced"
# On a claim that is being deleted: the real reclaim policy of its volume.
RECLAIM_POLICY = PREFIX + "reclaim-policy"

# On a pod or a template in a snapshot: the names of the known settings that its containers showed.
SHOWN_SETTINGS = "snapshot.kube-rehearsal/settings"

# On a webhook configuration in a snapshot: a JSON map from each webhook to when its caBundle expires.
CA_EXPIRY = "snapshot.kube-rehearsal/ca-expiry"

# On an object in a snapshot: which of its fields held the address of which node, without the addresses.
NODE_REFERENCES = "snapshot.kube-rehearsal/node-references"

# On a ConfigMap or a Secret in a snapshot: only its name was read, so its keys are not known.
NAME_ONLY = "snapshot.kube-rehearsal/name-only"

# On a pod template in a snapshot: a digest of the original, which keeps templates apart that differed.
TEMPLATE_DIGEST = "snapshot.kube-rehearsal/template"

# On a watched controller that cannot create its pods: "quota NAME", "webhook NAME" or "admission".
CREATE_REFUSED = "watch.kube-rehearsal/create-refused"

# On a dumped pod that a manifest has changed: it no longer suits its node, so the scheduler places it anew.
DISPLACED = "change.kube-rehearsal/displaced"
# On a dumped workload that a manifest has changed: how many of its pods should be ready afterwards.
EXPECTED_READY = "change.kube-rehearsal/expected-ready"

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
# Karpenter does not disrupt a node if the node or one of its pods has this.
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"

# Changing this makes a controller look at an object again.
NUDGE = PREFIX + "nudge"
# This is a label. It marks objects that serve the rehearsal and stand for nothing in the input.
OWN = PREFIX + "own"

# A dump of a cluster that --keep left running has these. They are ignored there, and derived afresh.
DERIVED = (
    OBSERVED_START_SECONDS,
    PRE_STOP_SECONDS,
    NO_HEALTHY_REPLICA,
    REBUILDS_DETACHED,
    BEFORE_INJECTION,
    INJECTED,
    REQUESTS_FROM,
    WEBHOOK_FAULTS,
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
    NEEDS,
    ATTACHED,
    PROVIDES,
    PARTITION,
    REVISION,
    NOT_REPLACED,
    RECLAIM_POLICY,
    CLAIMS_LEFT_OUT,
    NUDGE,
)
