"""Small dumps of what operators run, in the namespace "shop"."""

from support.objects import budget, live, make, placed, pod, stored, workload

ON = ("n1", "n2", "n3")
COREDNS = pod("coredns", "n1", owner=make("Daemon", "dns", api_version="example.invalid/v1"))
KUBE_SYSTEM = live({**COREDNS, "metadata": {**COREDNS["metadata"], "namespace": "kube-system"}})


def guard(name, labels, *, owner=None, annotations=None, **rule):
    spec = {"selector": {"matchLabels": labels}, **rule}
    return make("PodDisruptionBudget", name, spec=spec, owner=owner, annotations=annotations)


def by_expressions(pdb):
    """The same budget, with its selector written as matchExpressions."""
    labels = pdb["spec"]["selector"]["matchLabels"]
    rules = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
    return {**pdb, "spec": {**pdb["spec"], "selector": {"matchExpressions": rules}}}


def operator(name, image=None, **env):
    """It stays up throughout."""
    container = {"env": [{"name": key, "value": value} for key, value in env.items()]}
    container |= {"image": image} if image else {}
    return [*placed(name, ON[:2], container=container), budget(name, minAvailable=1)]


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


def kafka(name, needed=3):
    pod_set = make("StrimziPodSet", name, api_version="core.strimzi.io/v1beta2")
    labels = {"strimzi.io/kind": "Kafka", "strimzi.io/name": f"{name}-kafka"}
    pods = [pod(f"{name}-{i}", on, owner=pod_set, labels=labels) for i, on in enumerate(ON)]
    return [pod_set, *pods, guard(f"{name}-kafka", labels, minAvailable=needed)]


def drain_cleaner(release="1.6.0", **env):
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
    return [
        configuration,
        *operator("strimzi-drain-cleaner", f"quay.io/strimzi/drain-cleaner:{release}", **env),
    ]


def elasticsearch(name, *, needed=2, annotations=None):
    labels = {"elasticsearch.k8s.elastic.co/cluster-name": name}
    members = workload(name, 3, kind="StatefulSet")
    members["spec"]["template"]["metadata"]["labels"] |= labels
    pods = [pod(f"{name}-{i}", on, owner=members) for i, on in enumerate(ON)]
    return [members, *pods, guard(f"{name}-es-default", labels, annotations=annotations, minAvailable=needed)]


def elasticsearch_by_role(name, *, allowed=1, annotations=None):
    """Three masters and three data nodes, each under the budget that ECK 3.2 makes for its role."""
    group = "elasticsearch.k8s.elastic.co"
    resource = make("Elasticsearch", name, api_version=f"{group}/v1", spec={})
    objects = [resource]
    for role, label in (("master", "master"), ("data", "data_hot")):
        selected = {f"{group}/cluster-name": name, f"{group}/statefulset-name": f"{name}-es-{role}"}
        members = workload(f"{name}-es-{role}", 3, kind="StatefulSet", owner=resource)
        members["spec"]["template"]["metadata"]["labels"] |= {**selected, f"{group}/node-{label}": "true"}
        pods = [pod(f"{name}-es-{role}-{i}", on, owner=members) for i, on in enumerate(ON)]
        pdb = guard(
            f"{name}-es-default-{role}",
            selected,
            owner=resource,
            annotations=annotations,
            maxUnavailable=allowed,
        )
        objects += [members, *pods, by_expressions(pdb)]
    return objects


def longhorn_setting(name, value):
    return make("Setting", name, api_version="longhorn.io/v1beta2", value=value)


def longhorn_replicas(nodes, volume="data", **spec):
    """The Replicas of a volume, which are healthy and stopped unless `spec` says otherwise."""
    spec = {"healthyAt": "2026-01-01T00:00:00Z", "failedAt": "", "desireState": "stopped", **spec}
    return [
        make(
            "Replica",
            f"{volume}-r-{on}",
            api_version="longhorn.io/v1beta2",
            spec={"volumeName": volume, "nodeID": on, **spec},
        )
        for on in nodes
    ]


def detached(objects):
    """The objects of `longhorn`, without the workload that uses the volume."""
    return [*objects[:2], *objects[4:]]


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
    """An OSD on each of these nodes, as a Deployment of its own, under the budget that Rook 1.20 makes."""
    cluster = make("CephCluster", "ceph", api_version="ceph.rook.io/v1")
    pdb = guard("rook-ceph-osd", {"app": "rook-ceph-osd"}, owner=cluster, maxUnavailable=1)
    objects = [cluster, by_expressions(pdb)]
    for number, on in enumerate(nodes):
        labels = {"app": "rook-ceph-osd", "osd": str(number), "topology-location-host": on}
        labels |= {"topology-location-rack": f"rack-{on}", "topology-location-zone": f"zone-{on}"}
        osd = workload(f"osd-{number}", owner=cluster, nodeSelector={"kubernetes.io/hostname": on})
        osd["spec"]["selector"]["matchLabels"] = osd["spec"]["template"]["metadata"]["labels"] = labels
        replica_set = make("ReplicaSet", f"osd-{number}-abc", owner=osd, spec=osd["spec"])
        objects += [
            osd,
            pod(f"osd-{number}-abc-x", on, owner=replica_set, labels={"pod-template-hash": "abc"}),
        ]
    return objects


def virtual_machine(name, on="n1", *, strategy="LiveMigrate", migratable=True, run="Always", cpu="100m"):
    """A VirtualMachine, its instance and its pod, as KubeVirt 1.9 has them: without a budget."""
    machine = make("VirtualMachine", name, api_version="kubevirt.io/v1", spec={"runStrategy": run})
    condition = {"type": "LiveMigratable", "status": str(migratable)}
    condition |= {} if migratable else {"reason": "DisksNotLiveMigratable"}
    instance = make(
        "VirtualMachineInstance",
        name,
        api_version="kubevirt.io/v1",
        owner=machine,
        spec={"evictionStrategy": strategy} if strategy else {},
        status={"conditions": [condition], "nodeName": on},
    )
    labels = {"kubevirt.io": "virt-launcher", "kubevirt.io/created-by": f"uid-of-{name}"}
    launcher = pod(
        f"virt-launcher-{name}-abcde", on, owner=instance, labels=labels, restartPolicy="Never", cpu=cpu
    )
    return [machine, instance, launcher]


def monitoring(kind, name, **spec):
    return make(kind, name, api_version="monitoring.coreos.com/v1", spec=spec)
