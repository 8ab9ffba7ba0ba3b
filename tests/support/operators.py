"""Small dumps of what operators run, in the namespace "shop"."""

from support.objects import budget, live, make, placed, pod, stored, workload

ON = ("n1", "n2", "n3")
COREDNS = pod("coredns", "n1", owner=make("Daemon", "dns", api_version="example.invalid/v1"))
KUBE_SYSTEM = live({**COREDNS, "metadata": {**COREDNS["metadata"], "namespace": "kube-system"}})


def guard(name, labels, *, owner=None, annotations=None, **rule):
    spec = {"selector": {"matchLabels": labels}, **rule}
    return make("PodDisruptionBudget", name, spec=spec, owner=owner, annotations=annotations)


def operator(name):
    """It stays up throughout."""
    return [*placed(name, ON[:2]), budget(name, minAvailable=1)]


def cloudnative_pg(name, nodes=ON):
    cluster = make("Cluster", name, api_version="postgresql.cnpg.io/v1", spec={"instances": len(nodes)})
    labels = [
        {"cnpg.io/cluster": name, "cnpg.io/instanceRole": "replica" if i else "primary"}
        for i in range(len(nodes))
    ]
    pods = [pod(f"{name}-{i + 1}", on, owner=cluster, labels=labels[i]) for i, on in enumerate(nodes)]
    replicas = [guard(name, labels[1], owner=cluster, minAvailable=len(nodes) - 2)] if len(nodes) > 2 else []
    return [cluster, *pods, guard(f"{name}-primary", labels[0], owner=cluster, minAvailable=1), *replicas]


def with_a_primary(name, label, value, **options):
    """A StatefulSet whose first pod has a role, under a budget for that role alone."""
    members = workload(name, 3, kind="StatefulSet")
    roles = (value, "replica", "replica")
    pods = [pod(f"{name}-{i}", on, owner=members, labels={label: roles[i]}) for i, on in enumerate(ON)]
    return [members, *pods, guard(f"{name}-primary", {"app": name, label: value}, minAvailable=1, **options)]


def zalando_settings(**kubernetes):
    return make(
        "OperatorConfiguration",
        "postgres",
        api_version="acid.zalan.do/v1",
        configuration={"kubernetes": kubernetes},
    )


def kafka(name):
    pod_set = make("StrimziPodSet", name, api_version="core.strimzi.io/v1beta2")
    labels = {"strimzi.io/kind": "Kafka", "strimzi.io/name": f"{name}-kafka"}
    pods = [pod(f"{name}-{i}", on, owner=pod_set, labels=labels) for i, on in enumerate(ON)]
    return [pod_set, *pods, guard(f"{name}-kafka", labels, minAvailable=3)]


def drain_cleaner():
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/eviction"],
    }
    webhook = {
        "name": "strimzi-drain-cleaner.strimzi.io",
        "rules": [rule],
        "failurePolicy": "Ignore",
        "clientConfig": {"service": {"namespace": "shop", "name": "strimzi-drain-cleaner"}},
    }
    configuration = make("ValidatingWebhookConfiguration", "strimzi-drain-cleaner", webhooks=[webhook])
    return [configuration, *operator("strimzi-drain-cleaner")]


def elasticsearch(name, *, needed=2, annotations=None):
    labels = {"elasticsearch.k8s.elastic.co/cluster-name": name}
    members = workload(name, 3, kind="StatefulSet")
    members["spec"]["template"]["metadata"]["labels"] |= labels
    pods = [pod(f"{name}-{i}", on, owner=members) for i, on in enumerate(ON)]
    return [members, *pods, guard(f"{name}-es-default", labels, annotations=annotations, minAvailable=needed)]


def longhorn(replicas):
    """An instance manager on each node, and a volume that a pod on n1 uses."""
    objects = stored("data", "n1", to="n1")
    del objects[0]["spec"]["nodeAffinity"]
    objects[0]["spec"]["csi"] = {
        "driver": "driver.longhorn.io",
        "volumeHandle": "data",
        "volumeAttributes": {"numberOfReplicas": str(replicas)},
    }
    objects[2]["metadata"]["annotations"]["kube-rehearsal/min-ready"] = "0"
    for on in ON:
        name = f"instance-manager-{on}"
        manager = make("InstanceManager", name, api_version="longhorn.io/v1beta2")
        labels = {"longhorn.io/component": "instance-manager", "longhorn.io/node": on}
        objects += [pod(name, on, owner=manager, labels=labels), guard(name, labels, minAvailable=1)]
    return objects


def rook(nodes):
    """An OSD on each of these nodes, as a Deployment of its own."""
    cluster = make("CephCluster", "ceph", api_version="ceph.rook.io/v1")
    objects = [cluster, guard("rook-ceph-osd", {"app": "rook-ceph-osd"}, owner=cluster, maxUnavailable=1)]
    for number, on in enumerate(nodes):
        labels = {"app": "rook-ceph-osd", "osd": str(number), "topology-location-host": on}
        osd = workload(f"osd-{number}", owner=cluster, nodeSelector={"kubernetes.io/hostname": on})
        osd["spec"]["selector"]["matchLabels"] = osd["spec"]["template"]["metadata"]["labels"] = labels
        replica_set = make("ReplicaSet", f"osd-{number}-abc", owner=osd, spec=osd["spec"])
        objects += [
            osd,
            pod(f"osd-{number}-abc-x", on, owner=replica_set, labels={"pod-template-hash": "abc"}),
        ]
    return objects


def monitoring(kind, name, **spec):
    return make(kind, name, api_version="monitoring.coreos.com/v1", spec=spec)
