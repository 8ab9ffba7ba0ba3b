import json

import pytest

from kube_rehearsal import InputError
from kube_rehearsal.inputs.prepare.images import CONTAINER_FILES
from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.known_images import ALWAYS, KNOWN_IMAGES, SETTINGS, image_facts
from kube_rehearsal.snapshot.redaction import redacted
from support.objects import make, service, workload

PGDATA = "/var/lib/postgresql/data"
EMPTY_DIR, CLAIM = {"emptyDir": {}}, {"persistentVolumeClaim": {"claimName": "disk"}}
EPHEMERAL = {"ephemeral": {"volumeClaimTemplate": {"spec": {}}}}
MARKER = "marker-4f1c9b"


def host(path):
    return {"hostPath": {"path": path}}


def running(image, mounts=None, *, name="app", kind="StatefulSet", replicas=3, stated=None, **container):
    volumes = [{"name": f"v{at}", **source} for at, source in enumerate((mounts or {}).values())]
    container["volumeMounts"] = [
        {"name": f"v{at}", "mountPath": path} for at, path in enumerate(mounts or {})
    ]
    annotations = {f"kube-rehearsal/{key}": value for key, value in (stated or {}).items()}
    container["image"] = image
    return workload(name, replicas, kind=kind, container=container, volumes=volumes, annotations=annotations)


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


@pytest.fixture(params=["dump", "snapshot"])
def facts(request):
    def of(*objects):
        given = [redacted(each) if request.param == "snapshot" else each for each in objects]
        return from_files(*given)

    return of


def from_files(subject, *others):
    prepared = prepare([Manifest(each) for each in (subject, *others)])
    [loaded] = [each.body for each in prepared.manifests if each.kind == subject["kind"]][:1]
    return image_facts(loaded)


def test_the_table_names_only_settings_that_exist():
    fields = ("keeps_data_if", "keeps_no_data_if", "needs_majority_if", "needs_no_majority_if")
    assert {getattr(each, field) for each in KNOWN_IMAGES for field in fields} <= {"", ALWAYS, *SETTINGS}


@pytest.mark.parametrize(
    ("subject", "data"),
    [
        (running("postgres:16", {PGDATA: EMPTY_DIR}), ["emptyDir v0"]),
        (running("mirror.invalid/library/postgres@sha256:00", {PGDATA: EMPTY_DIR}), ["emptyDir v0"]),
        (
            running("postgres:18", {"/var/lib/postgresql": {"emptyDir": {"medium": "Memory"}}}),
            ["emptyDir v0"],
        ),
        (running("postgres:16", {PGDATA: EMPTY_DIR, "/backup": CLAIM}), ["emptyDir v0"]),
        (running("postgres:16", {"/pg": host("/mnt/pg")}, env=env(PGDATA="/pg/data")), ["hostPath /mnt/pg"]),
        (running("mssql/server:2022", {"/var/opt/mssql": host("/tmp/db")}), ["hostPath /tmp/db"]),
        (running("minio/minio", {"/data": host("/mnt/a")}, kind="DaemonSet"), ["hostPath /mnt/a"]),
        (running("redis:7", {"/data": EMPTY_DIR}, args=["--appendonly", "yes"]), ["emptyDir v0"]),
        (running("prom/prometheus:v3", {"/prometheus": EMPTY_DIR}), ["emptyDir v0"]),
        (running("shop/ledger", {"/a": EMPTY_DIR}, stated={"data-volumes": "v0"}), ["emptyDir v0"]),
        (running("postgres:16", {PGDATA: EPHEMERAL}), ["the ephemeral volume v0"]),
        (running("mongo:8", {"/data/db": EMPTY_DIR}, env=env(MONGODB_REPLICA_SET_MODE="arbiter")), []),
        (running("rook/ceph", {"/c": host("/var/lib/rook/rook-ceph/crash")}), []),
        (running("postgres:16", {PGDATA: CLAIM, "/dev/shm": EMPTY_DIR}), []),
        (running("postgres:16", {"/var/lib": EMPTY_DIR, "/pg": CLAIM}, env=env(PGDATA="/pg/data")), []),
        (running("bitnami/zookeeper:3", {"/data": EMPTY_DIR, "/bitnami/zookeeper": CLAIM}), []),
        (running("postgres:16", {PGDATA: EMPTY_DIR}, stated={"data-volumes": "none"}), []),
        (running("postgres:16", {PGDATA: EMPTY_DIR}, kind="Job"), []),
        (running("postgres-exporter:1", {PGDATA: EMPTY_DIR}), []),
        (running("acme/server:1", {"/var/opt/mssql": EMPTY_DIR}), []),
        (running("memcached:1.6", {"/data": EMPTY_DIR}), []),
        (running("redis:7", {"/data": EMPTY_DIR}, name="page-cache"), []),
        (running("redis:7", {"/data": EMPTY_DIR}, args=["--save", "", "--port", "1"]), []),
        (running("prom/prometheus:v3", {"/prometheus": EMPTY_DIR}, args=["--agent"]), []),
        (running("hashicorp/consul:1", {"/consul/data": host("/var/consul")}, kind="DaemonSet"), []),
        (running("shop/shipper", {"/state": host("/var/lib/shipper")}, kind="DaemonSet"), []),
        (running("shop/web", {"/logs": host("/var/log/web"), "/c": host("/mnt/cache")}), []),
    ],
)
def test_where_a_workload_keeps_data_on_its_node(facts, subject, data):
    assert (list(facts(subject).data), facts(subject).may_be_data) == (data, ())


@pytest.mark.parametrize(
    ("subject", "place"),
    [
        (running("shop/ledger", {"/books": host("/mnt/books")}), "hostPath /mnt/books"),
        (running("redis:7", {"/data": EMPTY_DIR}), "emptyDir v0"),
        (running("redis:7", {"/data": EMPTY_DIR}, args=["--appendonly", "yes", "--save", ""]), "emptyDir v0"),
        (running("redis:7", {"/data": host("/mnt/r")}, args=["--appendonly", "no"]), "hostPath /mnt/r"),
        (running("postgres:18", {"/var/lib/postgresql": EMPTY_DIR, "/backup": CLAIM}), "emptyDir v0"),
    ],
)
def test_what_may_be_data_or_a_cache(facts, subject, place):
    assert (facts(subject).data, facts(subject).may_be_data) == ((), (place,))


@pytest.mark.parametrize(
    ("image", "path", "options"),
    [
        ("etcd", "/d", {"command": ["etcd", "--data-dir=/d"]}),
        ("minio/minio", "/storage", {"args": ["server", "/storage"]}),
        ("strimzi/kafka", "/var/lib/kafka/data-0", {}),
        ("cassandra:5", "/var/lib/cassandra/data", {}),
        ("apache/kafka", "/d2", {"env": env(KAFKA_LOG_DIRS="/d1,/d2")}),
    ],
)
def test_a_data_folder_that_is_not_the_usual_one(facts, image, path, options):
    container = {"image": image, "volumeMounts": [{"name": "data", "mountPath": path}], **options}
    store = workload(
        "app", 3, kind="StatefulSet", container=container, volumes=[{"name": "data", **EMPTY_DIR}]
    )
    assert facts(store).data == ("emptyDir data",)


def test_a_database_behind_its_pooler(facts):
    store = running("postgres:16", {PGDATA: EMPTY_DIR})
    store["spec"]["template"]["spec"]["containers"].insert(0, {"name": "pool", "image": "pgbouncer"})
    assert facts(store).data == ("emptyDir v0",)


@pytest.mark.parametrize(("spec", "data"), [({}, ("emptyDir v0",)), ({"remoteWrite": [{"url": MARKER}]}, ())])
def test_an_operators_prometheus_that_writes_remotely_has_a_copy(facts, spec, data):
    resource = make("Prometheus", "k8s", api_version="monitoring.coreos.com/v1", spec=spec)
    store = running("prometheus/prometheus", {"/prometheus": EMPTY_DIR})
    store["metadata"]["ownerReferences"] = make("Pod", "any", owner=resource)["metadata"]["ownerReferences"]
    assert (facts(store, resource).data, MARKER in json.dumps(redacted(resource))) == (data, False)


def test_a_database_without_a_volume_keeps_its_data_in_the_container(facts):
    assert facts(running("mysql:8"), service("app")).data == (CONTAINER_FILES,)
    assert facts(running("mysql:8")).data == ()
    assert facts(running("mysql:8", command=["mysql-proxy"]), service("app")).data == ()
    assert (
        facts(running("mysql:8", {"/db": {"nfs": {"server": "a", "path": "/"}}}), service("app")).data == ()
    )


def test_a_stated_volume_that_does_not_exist_is_refused():
    with pytest.raises(
        InputError, match="data-volumes of StatefulSet shop/app names dat, which is no volume"
    ):
        from_files(running("shop/ledger", {"/a": EMPTY_DIR}, stated={"data-volumes": "dat"}))


@pytest.mark.parametrize(
    ("subject", "needs"),
    [
        *((running(each), True) for each in ("zookeeper:3", "quay.io/coreos/etcd", "consul", "rabbitmq:4")),
        (running("hashicorp/vault:1.20", {"/vault/data": CLAIM}), True),
        (running("hashicorp/vault:1.20", env=env(VAULT_RAFT_NODE_ID="a")), True),
        (running("hashicorp/vault:1.20"), False),
        (running("elasticsearch:8"), True),
        (running("elasticsearch:8", env=env(**{"node.roles": "[data, master]"})), True),
        (running("hashicorp/vault:1.20", env=env(VAULT_LOCAL_CONFIG='storage "gcs" {}')), False),
        (running("nats:2", args=["-js"]), True),
        (running("nats:2", {"/data": CLAIM}), True),
        (running("nats:2"), False),
        (running("mongo:8", args=["--replSet", "rs0"]), True),
        (running("mongo:8"), False),
        (running("elasticsearch:8", env=env(**{"node.roles": "master,data"})), True),
        (running("elasticsearch:8", env=env(**{"node.roles": "data"})), False),
        (running("apache/kafka:4", env=env(KAFKA_PROCESS_ROLES="broker,controller")), True),
        (running("apache/kafka:4", env=env(KAFKA_PROCESS_ROLES="broker")), False),
        (running("rabbitmq:4", kind="Deployment"), False),
        (running("postgres:16"), False),
    ],
)
def test_which_workloads_need_a_majority(facts, subject, needs):
    assert facts(subject).needs_majority == needs


def test_two_members_beside_their_arbiter_are_no_cluster_of_two(facts):
    sets = [
        running("mongo:8", name=name, replicas=size, args=["--replSet"])
        for name, size in (("a", 2), ("b", 1))
    ]
    for each in sets:
        each["spec"]["template"]["metadata"]["labels"]["app.kubernetes.io/instance"] = "orders"
    assert facts(*sets).needs_majority
    sets[1]["spec"]["template"]["metadata"]["labels"]["app.kubernetes.io/component"] = "arbiter"
    assert not facts(*sets).needs_majority


def test_a_sidecar_does_not_make_its_pod_the_program(facts):
    app = running("shop/web")
    app["spec"]["template"]["spec"]["containers"].insert(0, {"name": "vault-agent", "image": "vault:1.13"})
    assert (facts(app).program, facts(app).unseals, facts(app).needs_majority) == ("", True, False)


@pytest.mark.parametrize(
    ("options", "unseals"),
    [
        ({}, None),
        ({"env": env(VAULT_SEAL_TYPE="awskms")}, True),
        ({"env": env(VAULT_SEAL_TYPE="shamir")}, None),
        ({"args": ["server", "-dev"]}, True),
        ({"stated": {"auto-unseal": "true"}}, True),
        ({"stated": {"auto-unseal": "false"}}, False),
    ],
)
def test_whether_vault_unseals_itself(facts, options, unseals):
    assert facts(running("hashicorp/vault:1.20", **options)).unseals is unseals


@pytest.mark.parametrize(
    ("image", "unseals"), [("lrstanley/vault-unseal", True), ("bank-vaults/vault-secrets-webhook", None)]
)
def test_only_an_unsealer_beside_vault_unseals_it(facts, image, unseals):
    assert (
        facts(running("hashicorp/vault:1.20"), running(image, name="other", kind="Deployment")).unseals
        is unseals
    )


@pytest.mark.parametrize(("line", "unseals"), [('seal "gcpckms" {', True), ('  #seal "gcpckms" {', None)])
def test_a_seal_in_vaults_config_map_counts_unless_it_is_commented_out(line, unseals):
    vault = running("hashicorp/vault:1.20", {"/vault/config": {"configMap": {"name": "config"}}})
    config = make("ConfigMap", "config", api_version="v1", data={"extra.hcl": f"ui = true\n{line}\n"})
    assert from_files(vault, config).unseals is unseals


@pytest.mark.parametrize(
    ("image", "container", "priority", "others", "is_placeholder"),
    [
        ("registry.k8s.io/pause:3.9", {}, -10, [], True),
        ("busybox", {"command": ["sleep", "infinity"]}, -1, [], True),
        ("registry.k8s.io/pause:3.9", {}, 0, [], False),
        ("shop/reports", {}, -10, [], False),
        ("shop/reports", {"command": ["sh", "-c", "while true; do work; sleep 5; done"]}, -10, [], False),
        ("busybox", {"command": ["sh", "-c", "httpd; sleep 9"]}, -10, [service("app")], False),
    ],
)
def test_a_placeholder_has_a_negative_priority_and_does_nothing(
    facts, image, container, priority, others, is_placeholder
):
    subject = running(image, kind="Deployment", **container)
    subject["spec"]["template"]["spec"]["priorityClassName"] = "low"
    assert (
        facts(subject, make("PriorityClass", "low", value=priority), *others).is_placeholder == is_placeholder
    )


@pytest.mark.parametrize(
    ("subject", "may"),
    [
        (running("shop/web", kind="Deployment", replicas=1), True),
        (running("postgres:16", kind="Deployment", replicas=1), False),
        (running("external-dns/external-dns", kind="Deployment", replicas=1), False),
        (running("shop/tasks", kind="Deployment", replicas=1, args=["celery", "-A", "shop", "beat"]), False),
        (running("shop/web", {"/a": {"awsElasticBlockStore": {"volumeID": "a"}}}, kind="Deployment"), False),
        (workload("app", spec={"strategy": {"type": "Recreate"}}), False),
    ],
)
def test_which_programs_may_run_twice(facts, subject, may):
    assert facts(subject).may_run_twice == may


def test_a_snapshot_keeps_the_names_of_settings_and_none_of_their_values():
    vault = running("hashicorp/vault:1.20", env=env(VAULT_SEAL_TYPE=MARKER), command=["vault", MARKER])
    saved = json.dumps(redacted(vault))
    assert ("auto-unseal" in saved, MARKER in saved) == (True, False)
