"""Manifests that are deployed unchanged."""

import base64
import copy
import json

import pytest

from kube_rehearsal.inputs.prepare.as_is import GRANT, prepare_as_is
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.values.sensitive import BLANK, without_secrets
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import annotations_of, key_of
from support.objects import live, make, node, pod_spec, service, workload, write
from support.remarks import sentences_in

RBAC = "rbac.authorization.k8s.io/v1"
URL = {"url": "https://hook.invalid/?token=hunter2"}
BY_SERVICE = {"service": {"namespace": "shop", "name": "hook"}}
STACK = make("Stack", "stack", api_version="example.org/v1")


def crd(scope="Namespaced", **spec):
    spec = {"group": "example.org", "names": {"kind": "Stack"}, "scope": scope, **spec}
    return make("CustomResourceDefinition", "stacks", api_version="apiextensions.k8s.io/v1", spec=spec)


def webhook(client):
    return make("MutatingWebhookConfiguration", "hook", webhooks=[{"name": "a.b.c", "clientConfig": client}])


def cron_job(**pod):
    template = {"spec": {"template": {"spec": pod_spec(**pod)}}}
    return make("CronJob", "nightly", api_version="batch/v1", spec={"jobTemplate": template})


def secret(**fields):
    return make("Secret", "keys", api_version="v1", **fields)


def without_namespace(body):
    return {**body, "metadata": {"name": body["metadata"]["name"]}}


def prepared(*objects, loaded=(), may_leave=False):
    manifests = [Manifest(each, Source("app.yaml", line)) for line, each in enumerate(objects, 1)]
    return prepare_as_is(manifests, [Manifest(each) for each in loaded], may_leave=may_leave)


def keys(as_is):
    return [f"{each.kind} {key_of(each.body)}" for each in as_is.manifests]


def test_every_object_comes_unchanged_in_an_order_that_applies(tmp_path):
    in_order = [
        make("Namespace", "shop"),
        without_namespace(crd()),
        make("ServiceAccount", "web"),
        secret(stringData={"password": "hunter2"}),
        workload("web", 3, container={"env": [{"name": "A", "value": "b"}]}),
        STACK,
        webhook(BY_SERVICE),
    ]
    manifests = read_inputs([write(tmp_path / "app.json", in_order[::-1])]).manifests
    before = copy.deepcopy(manifests)
    as_is = prepare_as_is(manifests, [], may_leave=False)
    assert [each.body for each in as_is.manifests] == in_order
    assert (as_is.expected_up, sentences_in(as_is.remarks)) == ((("Deployment", "shop/web", 3),), ())
    assert manifests == before


@pytest.mark.parametrize(("scope", "key"), [("Namespaced", "default/stack"), ("Cluster", "stack")])
def test_namespaces_follow_each_kinds_scope(scope, key):
    role = without_namespace(make("Role", "reader", api_version=RBAC))
    objects = role, make("ClusterRole", "all", api_version=RBAC), without_namespace(STACK)
    as_is = prepared(*objects, loaded=[crd(scope)])
    assert keys(as_is) == ["Role default/reader", "ClusterRole all", f"Stack {key}"]


def test_a_namespace_is_made_unless_it_is_loaded():
    assert keys(prepared(secret())) == ["Namespace shop", "Secret shop/keys"]
    assert keys(prepared(secret(), loaded=[make("Namespace", "shop")])) == ["Secret shop/keys"]


def test_a_default_class_is_made_up_once():
    claim = make("PersistentVolumeClaim", "data", spec={"accessModes": ["ReadWriteOnce"]})
    as_is = prepared(claim)
    _, made, _ = as_is.manifests
    assert annotations_of(made.body) == {"storageclass.kubernetes.io/is-default-class": "true"}
    assert sentences_in(as_is.remarks) == (
        "The default StorageClass is not in the input, and is taken to make zonal disks.",
    )
    assert "StorageClass modelled" not in keys(prepared(claim, loaded=[made.body]))


def test_images_come_from_every_template():
    rollout = {**workload("canary", container={"image": "c:1"}), "apiVersion": "argoproj.io/v1"}
    as_is = prepared(
        workload("web", container={"image": "a:1"}, initContainers=[{"name": "init", "image": "init:1"}]),
        cron_job(container={"image": "b:1"}),
        rollout | {"kind": "Rollout"},
        make("Pod", "lone", spec=pod_spec(container={"image": "a:1"})),
    )
    lines = {image: source.line for image, source in as_is.images.items()}
    assert lines == {"init:1": 1, "a:1": 1, "b:1": 2, "c:1": 3}


def test_what_has_no_controller_is_told():
    ingress = make("Ingress", "web", api_version="networking.k8s.io/v1", spec={})
    assert sentences_in(prepared(ingress).remarks) == (
        "The cluster brings no ingress controller of its own for Ingress shop/web.",
    )


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([node("n1")], "Node n1 cannot be deployed"),
        (live(workload("web")), "comes from a dump.*stand-in"),
        ([workload("web") | {"status": {"replicas": 1}}], "comes from a dump"),
        ([make("Namespace", "kube-rehearsal")], "the rehearsal's own"),
        ([secret() | {"metadata": {"name": "a", "namespace": "kube-rehearsal"}}], "the rehearsal's own"),
        ([webhook(URL)], "clientConfig.url"),
        ([crd(conversion={"webhook": {"clientConfig": URL}})], "clientConfig.url"),
        ([webhook(BY_SERVICE), service("hook", type="ExternalName")], "stands for an address"),
        ([workload("web") | {"apiVersion": "extensions/v1beta1"}], "change it to apps/v1"),
    ],
)
def test_what_no_step_grants(objects, cause):
    with pytest.raises(InputError, match=f"^app.yaml:1: .*{cause}") as raised:
        prepared(*objects, may_leave=True)
    assert "hunter2" not in str(raised.value)


def test_the_status_that_generators_write_is_no_sign_of_a_dump():
    objects = (
        crd() | {"status": {"storedVersions": ["v1"]}},
        service("web") | {"status": {"loadBalancer": {}}},
    )
    assert ["status" in each.body for each in prepared(*objects).manifests] == [False] * 3


def secured(**context):
    return {"name": "main", "securityContext": context}


@pytest.mark.parametrize(
    ("body", "way"),
    [
        (workload("web", hostNetwork=True), "hostNetwork"),
        (cron_job(hostPID=True), "hostPID"),
        (workload("web", hostIPC=True) | {"apiVersion": "argoproj.io/v1", "kind": "Rollout"}, "hostIPC"),
        (workload("web", initContainers=[secured(privileged=True)]), "privileged in the container main"),
        (workload("web", container=secured(procMount="Unmasked")), "unmasked /proc"),
        (workload("web", container=secured(capabilities={"add": ["CHOWN", "ALL"]})), "capability ALL"),
        (workload("web", container=secured(capabilities={"add": ["cap_net_admin"]})), "cap_net_admin"),
        (workload("web", volumes=[{"name": "v", "hostPath": {"path": "/"}}]), "hostPath"),
        (make("PersistentVolume", "v", spec={"nfs": {"server": "nfs.invalid"}}), "nfs"),
        (workload("web", container={"livenessProbe": {"httpGet": {"host": "a.invalid"}}}), "livenessProbe"),
    ],
)
def test_a_way_out_needs_the_step(body, way):
    with pytest.raises(InputError, match=f"^app.yaml:1: .*{way}.*{GRANT}"):
        prepared(body)
    assert prepared(body, may_leave=True).manifests[-1].body == body


def test_harmless_settings_and_odd_custom_resources_pass():
    context = secured(privileged=False, capabilities={"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]})
    odd = {"template": {"spec": {"containers": [1, {"image": {"tag": 2}}], "volumes": "none"}}}
    as_is = prepared(
        workload("web", container=context, hostNetwork=False),
        make("Node", "disk", api_version="longhorn.io/v1", spec=odd),
    )
    assert keys(as_is) == ["Namespace shop", "Deployment shop/web", "Node disk"]
    assert list(as_is.images) == ["example.invalid/app:1"]


def encoded(text):
    return base64.b64encode(text.encode()).decode()


QUOTED = 'a"b<c\\é'
PRIVATE = [
    Manifest(secret(data={"a": encoded("hunter2\n"), "b": "not base64 é", "c": encoded("42"), "d": ""})),
    Manifest(secret(stringData={"a": QUOTED, "key": "line one\n  line two\n", "b": "ter2-and-more"})),
    Manifest(cron_job(container={"env": [{"name": "A", "value": "s3cret"}, {"name": "B", "value": "pod"}]})),
]


@pytest.mark.parametrize(
    "value",
    [
        "hunter2",
        encoded("hunter2\n"),
        "not base64 é",
        "42",
        QUOTED,
        encoded(QUOTED),
        json.dumps(QUOTED)[1:-1],
        json.dumps(json.dumps(QUOTED, ensure_ascii=False)[1:-1], ensure_ascii=False)[1:-1].replace(
            "<", "\\u003c"
        ),
        "line two",
        "hunter2-and-more",
        "s3cret",
    ],
)
def test_a_value_is_blanked_in_any_form(value):
    assert without_secrets(f"{value} in pod 1425: {value}.", PRIVATE) == f"{BLANK} in pod 1425: {BLANK}."
