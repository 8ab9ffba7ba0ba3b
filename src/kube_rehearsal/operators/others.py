"""Lists the operators of which only a fact or two are known, so that none needs a file of its own.

Most are here so that an input with their custom resource but without its pods gets an open question.
"""

from kube_rehearsal.operators.declaration import CustomResource, Operator, ReleaseFields, ReplicatedStorage

_CRUNCHY = "postgres-operator.crunchydata.com"
_RUN_PODS = (
    ("cassandra.datastax.com", "CassandraDatacenter"),
    ("clickhouse.altinity.com", "ClickHouseInstallation"),
    ("databases.spotahome.com", "RedisFailover"),
    ("k8s.keycloak.org", "Keycloak"),
    ("k8s.mariadb.com", "MariaDB"),
    ("minio.min.io", "Tenant"),
    ("mongodbcommunity.mongodb.com", "MongoDBCommunity"),
    ("mysql.oracle.com", "InnoDBCluster"),
    ("opensearch.opster.io", "OpenSearchCluster"),
    ("pgv2.percona.com", "PerconaPGCluster"),
    ("psmdb.percona.com", "PerconaServerMongoDB"),
    ("pxc.percona.com", "PerconaXtraDBCluster"),
    ("rabbitmq.com", "RabbitmqCluster"),
    ("vault.banzaicloud.com", "Vault"),
    (_CRUNCHY, "PostgresCluster"),
)

OPERATOR = Operator(
    resources=[
        *(CustomResource(group, kind, runs_pods=True) for group, kind in _RUN_PODS),
        CustomResource("helm.cattle.io", "HelmChart", release=ReleaseFields(in_own_namespace=True)),
    ],
    role_labels={f"{_CRUNCHY}/cluster": (f"{_CRUNCHY}/data", f"{_CRUNCHY}/pgbackrest")},
    # Koperator puts this label on each Kafka broker.
    member_labels=("brokerId",),
    storage=ReplicatedStorage("linstor.csi.linbit.com", ("placementcount", "autoplace")),
)
