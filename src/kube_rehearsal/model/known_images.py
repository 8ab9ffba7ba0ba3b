"""Lists well-known images: where they keep data, if they need a quorum, and if they may run twice.

An image is recognised by the end of its repository's name, so that mirrors work. Where the answer depends on
how the program is configured, its entry in `KNOWN_IMAGES` names one of the `SETTINGS`.
"""

import json
import re
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import annotations_of, repository_and_tag

_COMMAND_LINE = r"^(command|args) (.*\s)?"
# Each setting has a regular expression that finds it in a container's command, arguments and environment, in
# its pod's labels or in its ConfigMaps.
SETTINGS = {
    "append-only-file": r"appendonly[\"' =]+yes|aof_enabled=(yes|true)",
    "jetstream": r"jetstream|(^|\s)--?js(\s|$)",
    "raft": r"\braft\b|_raft_",
    "replica-set": r"replset|replica_set",
    "arbiter": r"(component|replica_set_mode)=arbiter",
    "no-master-node": r"node[-.]master=false|node[._]roles[=:](?!.*(master|cluster_manager))[ \[]*([a-z\]]|$)"
    r"|^label \S*(role|component|app)=(\S*-)?(data|client|coordinating\S*|ingest)$",
    "no-data-node": r"\A(?![\s\S]*node-data_\w+=true)[\s\S]*node[-.]data=false"
    r"|node[._]roles=(ingest|remote_cluster_client|,)*$",
    "quorum-member": r"controller-role=true|process[._]roles[=:].*controller|strimzi.io/name=\S*-zookeeper",
    "remote-copy": r"--agent|enable-feature=\S*agent|remote_write|thanos-sidecar",
    "external-storage": r"\bstorage\"?[ :={]+\"?(?!raft|file)(consul|gcs|s3|azure|dynamodb|etcd|spanner|"
    r"postgresql|mysql|cockroachdb|zookeeper|oci)",
    "auto-unseal": r"\bseal\"?[ :={]+\"?\w*(kms|keyvault|transit|pkcs11|kmip|static)|_seal_type=(?!shamir)"
    rf"|kms_seal_key|bank-vaults$|{_COMMAND_LINE}-dev(\s|$)",
    "cache": r"^label (?!argocd\.argoproj)\S*(cache|argo-?cd)|allkeys-"
    rf"|{_COMMAND_LINE}--save\s+(\"\"|''|--|$)",
    "client": rf"{_COMMAND_LINE}((vault|bao) (agent|proxy)|mongos)\b|component=mongos",
    "scheduler": rf"{_COMMAND_LINE}celery\b.*\bbeat\b",
    "aws-provider": r"--(cloud-)?provider[= ]\W?aws\b",
    "aws-region": r"--aws-region[= ]\W?[\w(]",
    "aws-vpc": r"--aws-vpc-(id|tags)[= ]\W?[\w(]",
    "cluster-name": r"--cluster-name[= ]",
    "allows-evictions": r"^strimzi_deny_eviction=false",
    "leaves-kafka": r"^strimzi_drain_kafka=false",
    "leaves-zookeeper": r"^strimzi_drain_zookeeper=false",
    "does-not-drain": r"^(cordon_only|dry_run)=true|^ignore_daemon_sets=false"
    r"|--(cordon-only|dry-run)(=true)?(\s|$)",
    "heeds-claims": r"ignore[-_]dra[-_]requests=(false|0)\b",
    "relaxes-min-values": r"min[-_]values[-_]policy[= ]besteffort",
    "own-command": r"^command ",
    "sleeps": r"^(command|args) (\S*sh -c )?(exec |while true; do )?(\S*/)?(sleep \w+|tail -f /dev/null)"
    r"(; done)?\s*$",
}
# A workload with a PersistentVolumeClaim is taken to have these settings, since their programs need a claim
# for nothing else.
SHOWN_BY_A_CLAIM = ("jetstream", "raft")
ALWAYS = "always"


@dataclass(frozen=True)
class KnownImage:
    name: str
    # How the repository ends, as a regular expression.
    pattern: str
    # Where the usual builds keep data that is meant to last, with spaces between.
    data_folders: str = ""
    # The variable that moves the data elsewhere.
    data_variable: str = ""
    # The setting that shows the data to be meant to last, and the one that shows it to be a cache or a copy.
    # With neither, or with both, it is an open question.
    keeps_data_if: str = ALWAYS
    keeps_no_data_if: str = ""
    # The setting with which a StatefulSet of it needs a majority of its replicas, and the setting that rules
    # that out.
    needs_majority_if: str = ""
    needs_no_majority_if: str = ""
    # False where raising `replicas` gives a second, unrelated instance, or does each piece of work twice.
    may_run_twice: bool = False
    # Whether it starts sealed, and stays so until it is given its keys.
    starts_sealed: bool = False
    # Whether a DaemonSet of it is a node agent, whose state is the node's own.
    runs_as_agent: bool = False


KNOWN_IMAGES = (
    KnownImage(
        "PostgreSQL",
        r"postgres(ql)?(-\d+|-repmgr)?|postgis|pgvector|timescaledb(-ha)?|spilo.*|crunchy-postgres",
        "/var/lib/postgresql/data /bitnami/postgresql /home/postgres/pgdata /var/lib/pgsql/data /pgdata",
        data_variable="PGDATA",
    ),
    KnownImage(
        "Galera",
        r"mariadb-galera|percona-xtradb-cluster",
        "/var/lib/mysql /bitnami/mariadb",
        needs_majority_if=ALWAYS,
    ),
    KnownImage(
        "MySQL",
        r"mysql(-server)?|mariadb|percona(-server)?",
        "/var/lib/mysql /bitnami/mysql /bitnami/mariadb",
    ),
    KnownImage("SQL Server", r"mssql[/-]server", "/var/opt/mssql/data"),
    KnownImage(
        "MongoDB",
        r"mongo(db)?(-(community|enterprise)-server|-sharded)?|percona-server-mongodb",
        "/data/db /bitnami/mongodb",
        keeps_no_data_if="arbiter",
        needs_majority_if="replica-set",
    ),
    KnownImage(
        "Redis",
        r"redis(-stack(-server)?|-cluster)?|valkey(-cluster)?|keydb",
        "/data /bitnami/redis/data /bitnami/valkey/data",
        keeps_data_if="append-only-file",
        keeps_no_data_if="cache",
    ),
    KnownImage(
        "Elasticsearch",
        r"elasticsearch|opensearch",
        "/usr/share/elasticsearch/data /usr/share/opensearch/data /bitnami/elasticsearch/data "
        "/bitnami/opensearch/data",
        keeps_no_data_if="no-data-node",
        needs_majority_if=ALWAYS,
        needs_no_majority_if="no-master-node",
    ),
    KnownImage("Cassandra", r"cassandra|scylla", "/var/lib/cassandra /bitnami/cassandra /var/lib/scylla"),
    KnownImage("ClickHouse", r"clickhouse(-server)?", "/var/lib/clickhouse /bitnami/clickhouse"),
    KnownImage(
        "ClickHouse Keeper",
        r"clickhouse-keeper",
        "/var/lib/clickhouse-keeper /bitnami/clickhouse-keeper",
        needs_majority_if=ALWAYS,
    ),
    KnownImage("CockroachDB", r"cockroach", "/cockroach/cockroach-data", needs_majority_if=ALWAYS),
    KnownImage("CouchDB", r"couchdb", "/opt/couchdb/data"),
    KnownImage("Neo4j", r"neo4j", "/data"),
    KnownImage("Qdrant", r"qdrant", "/qdrant/storage"),
    KnownImage("InfluxDB", r"influxdb", "/var/lib/influxdb /var/lib/influxdb2 /bitnami/influxdb"),
    KnownImage("MinIO", r"minio", "/data /export /bitnami/minio/data"),
    KnownImage(
        "Prometheus",
        r"prometheus",
        "/prometheus",
        keeps_no_data_if="remote-copy",
        may_run_twice=True,
        runs_as_agent=True,
    ),
    KnownImage(
        "etcd",
        r"etcd",
        "/var/lib/etcd /var/run/etcd /bitnami/etcd",
        data_variable="ETCD_DATA_DIR",
        needs_majority_if=ALWAYS,
    ),
    KnownImage(
        "ZooKeeper",
        r"(cp-|kubernetes-)?zookeeper",
        "/data /bitnami/zookeeper /var/lib/zookeeper/data",
        data_variable="ZOO_DATA_DIR",
        needs_majority_if=ALWAYS,
    ),
    KnownImage(
        "Consul",
        r"consul(-enterprise)?",
        "/consul/data /bitnami/consul",
        needs_majority_if=ALWAYS,
        runs_as_agent=True,
    ),
    KnownImage(
        "Vault",
        r"vault(-enterprise)?|openbao",
        "/vault/data /vault/file /openbao/data",
        keeps_no_data_if="external-storage",
        needs_majority_if="raft",
        needs_no_majority_if="external-storage",
        starts_sealed=True,
    ),
    KnownImage("NATS", r"nats(-server)?", "/data", keeps_data_if="jetstream", needs_majority_if="jetstream"),
    KnownImage(
        "RabbitMQ",
        r"rabbitmq",
        "/var/lib/rabbitmq/mnesia /bitnami/rabbitmq/mnesia /opt/bitnami/rabbitmq/.rabbitmq/mnesia",
        needs_majority_if=ALWAYS,
    ),
    KnownImage(
        "Kafka",
        r"(cp-)?kafka|cp-server",
        "/var/lib/kafka/data /bitnami/kafka",
        data_variable="KAFKA_LOG_DIRS",
        needs_majority_if="quorum-member",
    ),
    KnownImage("Redpanda", r"redpanda", "/var/lib/redpanda/data", needs_majority_if=ALWAYS),
    KnownImage("Jenkins", r"jenkins", "/var/jenkins_home /bitnami/jenkins"),
    KnownImage("Gitea", r"gitea|forgejo", "/data"),
    KnownImage("Nexus", r"nexus3", "/nexus-data"),
    KnownImage("DynamoDB Local", r"(aws-)?dynamodb-local"),
    KnownImage("Grafana", r"grafana(-oss|-enterprise)?"),
    KnownImage("SonarQube", r"sonarqube"),
    KnownImage("ExternalDNS", r"external-dns"),
)

# The labels that a program puts on its own leader, and hands on when that pod stops.
LEADER_LABELS = ("vault-active", "openbao-active", "mgr_role", "isMaster")


@dataclass(frozen=True)
class ImageFacts:
    """Says what is known of a workload's program, from `KNOWN_IMAGES` and the input.

    It is stored on the workload as an annotation.
    """

    program: str = ""
    may_run_twice: bool = True
    needs_majority: bool = False
    # Where on its node it keeps data that must last, such as "emptyDir data" or "hostPath /mnt/db".
    data: tuple[str, ...] = ()
    # The same, for volumes that may hold either such data or a cache.
    may_be_data: tuple[str, ...] = ()
    # Whether it is ready again after a restart with nobody's help, or None if nothing shows that.
    unseals: bool | None = True
    # Whether its pods only reserve spare capacity, and are meant to be preempted.
    is_placeholder: bool = False

    def as_annotation(self) -> dict[str, str]:
        return {annotations.IMAGE_FACTS: json.dumps(asdict(self))}


def image_facts(body: KubeObject) -> ImageFacts:
    return _parsed(annotations_of(body).get(annotations.IMAGE_FACTS, "{}"))


@lru_cache(maxsize=1024)
def _parsed(text: str) -> ImageFacts:
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in json.loads(text).items()
    }
    return ImageFacts(**fields)


@lru_cache(maxsize=4096)
def known_image(image: str) -> KnownImage | None:
    repository, _ = repository_and_tag(image)
    return next((each for each in KNOWN_IMAGES if re.search(f"(?:^|/)(?:{each.pattern})$", repository)), None)
