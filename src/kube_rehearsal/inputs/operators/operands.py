"""Makes the workloads of the resources that the input has no pods for."""

from collections.abc import Callable, Iterator, Sequence

from kube_rehearsal.inputs.documents import Document
from kube_rehearsal.inputs.operators import postgres_instances, prometheus, rollouts
from kube_rehearsal.inputs.operators.evidence import Evidence
from kube_rehearsal.inputs.places import Place
from kube_rehearsal.inputs.schema import Required, Shape, check_shape
from kube_rehearsal.inputs.shapes import check_object
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.kinds import CONTROLLERS
from kube_rehearsal.model.objects import (
    annotations_of,
    api_group,
    controller_of,
    dig,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
    uid_of,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.wording import listing

_Maker = Callable[[KubeObject, Sequence[KubeObject]], Iterator[KubeObject]]
_MAKERS: dict[tuple[str, str], tuple[_Maker, Shape]] = {
    ("monitoring.coreos.com", "Prometheus"): (prometheus.prometheus, prometheus.SHAPE),
    ("monitoring.coreos.com", "Alertmanager"): (prometheus.alertmanager, prometheus.SHAPE),
    ("argoproj.io", "Rollout"): (rollouts.rollout, rollouts.SHAPE),
    ("postgresql.cnpg.io", "Cluster"): (postgres_instances.instances, postgres_instances.SHAPE),
}
# Beside these, any custom resource with a pod template stands for pods.
_WITHOUT_A_MAKER = (
    ("cassandra.datastax.com", "CassandraDatacenter"),
    ("clickhouse.altinity.com", "ClickHouseInstallation"),
    ("databases.spotahome.com", "RedisFailover"),
    ("k8s.keycloak.org", "Keycloak"),
    ("k8s.mariadb.com", "MariaDB"),
    ("kibana.k8s.elastic.co", "Kibana"),
    ("kubevirt.io", "VirtualMachine"),
    ("minio.min.io", "Tenant"),
    ("mongodbcommunity.mongodb.com", "MongoDBCommunity"),
    ("mysql.oracle.com", "InnoDBCluster"),
    ("opensearch.opster.io", "OpenSearchCluster"),
    ("pgv2.percona.com", "PerconaPGCluster"),
    ("psmdb.percona.com", "PerconaServerMongoDB"),
    ("pxc.percona.com", "PerconaXtraDBCluster"),
    ("rabbitmq.com", "RabbitmqCluster"),
    ("vault.banzaicloud.com", "Vault"),
    ("acid.zalan.do", "postgresql"),
    ("ceph.rook.io", "CephCluster"),
    ("elasticsearch.k8s.elastic.co", "Elasticsearch"),
    ("kafka.strimzi.io", "Kafka"),
    ("postgres-operator.crunchydata.com", "PostgresCluster"),
)
_MOST_OBJECTS = 1000


def with_operands(manifests: Sequence[Manifest], already_loaded: Sequence[Manifest] = ()) -> list[Manifest]:
    bodies = [each.body for each in (*manifests, *already_loaded)]
    owners = {owner for body in bodies if body["kind"] in ("Pod", *CONTROLLERS) for owner in _owners_of(body)}
    present = {(body["kind"], namespaced_key(body)) for body in bodies}
    made = [
        Manifest(body, each.source)
        for each in manifests
        if (api_group(each.body), each.kind) in _MAKERS
        and (each.kind, namespaced_key(each.body)) not in owners
        for body in _made_of(each, bodies)
        if (body["kind"], namespaced_key(body)) not in present
    ]
    return [*rollouts.with_templates_at_rest(manifests), *made]


def operands_told(bodies: Sequence[KubeObject]) -> Iterator[str]:
    resources = {
        f"{owner['kind']} {namespaced_key(body, owner['name'])}"
        for body in bodies
        if annotations.YIELDED in annotations_of(body) and (owner := controller_of(body))
    }
    if resources:
        yield f"The input has no pods of {listing(sorted(resources))}; a model of the operator made them."


def workloads_without_pods(evidence: Evidence) -> Iterator[Remark]:
    for each in filter(_stands_for_pods, evidence.originals):
        if not _has_pods(each, evidence):
            yield remark(
                "operator-workload",
                f"The input has no pods of this {each['kind']} resource, and no model makes them, so their "
                "budget and their downtime were not rehearsed.",
                namespaced_key(each),
                "Add a snapshot of the cluster to the paths.",
            )


def _has_pods(resource: KubeObject, evidence: Evidence) -> bool:
    """It owns them, or they are named or labelled after it. A dump has all the pods that it is to have."""
    name, namespace = name_of(resource), namespace_of(resource) or "default"
    owners = (
        dig(controller_of(each), "name")
        for kind in ("Pod", *CONTROLLERS)
        for each in evidence.state.in_namespace(kind, namespace)
    )
    return name in owners or any(
        uid_of(resource) or name in name_of(each) or name in labels_of(each).values()
        for each in evidence.state.in_namespace("Pod", namespace)
    )


def _stands_for_pods(body: KubeObject) -> bool:
    sort = api_group(body), body["kind"]
    has_template = "." in sort[0] and dig(body, "spec", "template", "spec", "containers")
    is_wanted = dig(body, "spec", "replicas") != 0 and dig(body, "spec", "running") is not False
    return is_wanted and sort not in _MAKERS and bool(has_template or sort in _WITHOUT_A_MAKER)


def _owners_of(body: KubeObject) -> Iterator[tuple[str, str]]:
    """Also by way of a StatefulSet or a ReplicaSet that the input lacks."""
    if owner := controller_of(body):
        yield owner["kind"], namespaced_key(body, owner["name"])
        if digest := labels_of(body).get(rollouts.REVISION):
            yield "Rollout", namespaced_key(body, owner["name"].removesuffix(f"-{digest}"))
        program, _, name = owner["name"].partition("-")
        if owner["kind"] == "StatefulSet" and name:
            yield program.capitalize(), namespaced_key(body, name)


def _made_of(resource: Manifest, bodies: Sequence[KubeObject]) -> list[KubeObject]:
    make, shape = _MAKERS[api_group(resource.body), resource.kind]
    body = {**resource.body, "spec": dig(resource.body, "spec", default={})}
    try:
        check_shape(_document(body), {"spec": Required(shape)})
        made: list[KubeObject] = []
        for each in make(body, bodies):
            if len(made) == _MOST_OBJECTS:
                raise InputError(f"it asks for more than {_MOST_OBJECTS} objects")
            check_object(_document(each))
            made.append(each)
    except InputError as error:
        raise InputError(f"{resource.kind} {name_of(body)}: {error.cause}", resource.source) from None
    return made


def _document(body: KubeObject) -> Document:
    return Document(body, "", lambda _path: Place(1))
