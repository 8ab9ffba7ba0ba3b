"""Data that a move loses, or waits for."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from kube_rehearsal.advice.facts import Facts
from kube_rehearsal.advice.templates import Template, images, mappings
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, name_of
from kube_rehearsal.model.outcomes import Remark, remark

_LONGHORN = "driver.longhorn.io"
# How a database's image is named, and where its usual builds keep their data.
_DATA_PATHS = {
    r"postgres(ql)?(-\d+)?|postgis|pgvector|timescaledb(-ha)?|spilo.*": "/var/lib/postgresql/data "
    "/bitnami/postgresql /home/postgres/pgdata /var/lib/pgsql/data",
    r"mssql[/-]server": "/var/opt/mssql/data",
    r"(cp-)?zookeeper": "/data /bitnami/zookeeper /var/lib/zookeeper/data",
    r"minio": "/data /export /bitnami/minio/data",
    r"mysql(-server)?|mariadb|percona(-server)?": "/var/lib/mysql /bitnami/mysql /bitnami/mariadb",
    r"mongo(db)?(-(community|enterprise)-server)?": "/data/db /bitnami/mongodb",
    r"redis|valkey": "/data /bitnami/redis/data",
    r"elasticsearch|opensearch": "/usr/share/elasticsearch/data /usr/share/opensearch/data "
    "/bitnami/elasticsearch/data",
    r"etcd": "/var/lib/etcd /bitnami/etcd",
    r"cassandra": "/var/lib/cassandra",
    r"clickhouse(-server)?": "/var/lib/clickhouse",
    r"cockroach": "/cockroach/cockroach-data",
    r"(cp-)?kafka": "/var/lib/kafka/data /bitnami/kafka",
    r"rabbitmq": "/var/lib/rabbitmq/mnesia /bitnami/rabbitmq/mnesia",
    r"influxdb": "/var/lib/influxdb /var/lib/influxdb2",
    r"prometheus": "/prometheus",
}


def data_at_risk(facts: Facts) -> Iterator[Remark]:
    for template in facts.disturbed:
        for volume in _data_on_empty_dirs(template):
            yield remark(
                "empty-dir",
                f"It looks like a database, and its data is on the emptyDir {volume}, which goes with each "
                "pod. Unless that is a cache or a copy, use a PersistentVolumeClaim.",
                template.workload,
            )
    removed = set(map(name_of, facts.before)) - set(map(name_of, facts.after))
    if removed and any(dig(each, "spec", "csi", "driver") == _LONGHORN for each in facts.originals):
        yield remark(
            "replicas-rebuilt",
            "Nodes are replaced under Longhorn's volumes, and each lost replica was taken to be rebuilt "
            "before the next node goes. Longhorn holds a drain until then, and a provider that forces it can "
            "lose the volume. Evict the replicas from each node first.",
        )
    if any(map(_has_claims, facts.disturbed)):
        yield (
            "A disk that its old node does not release, for which a pod waits 6 minutes, and the time that a "
            "data store takes to recover after a move."
        )


def _data_on_empty_dirs(template: Template) -> Iterator[str]:
    volumes = mappings(template.spec.get("volumes"))
    scratch = [each.get("name") for each in volumes if "emptyDir" in each]
    for container, repository, _ in images(template):
        for name, paths in _DATA_PATHS.items():
            if container in template.containers and re.search(f"(?:^|/)(?:{name})$", repository):
                moved = [
                    each.get("value")
                    for each in mappings(container.get("env"))
                    if each.get("name") == "PGDATA"
                ]
                holders = (_holder(container, str(path)) for path in moved or paths.split())
                yield from (each for each in holders if each and each in scratch)


def _holder(container: KubeObject, path: str) -> str | None:
    """The volume that is mounted deepest at or above the path."""
    mounts = {
        PurePosixPath(str(each.get("mountPath"))): str(each.get("name"))
        for each in mappings(container.get("volumeMounts"))
    }
    data = PurePosixPath(path)
    return next((mounts[each] for each in (data, *data.parents) if each in mounts), None)


def _has_claims(template: Template) -> bool:
    return bool(dig(template.body, "spec", "volumeClaimTemplates")) or any(
        "persistentVolumeClaim" in each for each in mappings(template.spec.get("volumes"))
    )
