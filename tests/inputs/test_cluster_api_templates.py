import math
import re
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kube_rehearsal.documents.document import parse_documents, read_documents
from kube_rehearsal.inputs.nodegroups.capi.go_template import GoTemplateError, render
from kube_rehearsal.inputs.nodegroups.capi.reader import (
    is_template,
    read_cluster_api,
    with_quoted_placeholders,
)
from kube_rehearsal.model.cluster import ControlPlane, Taint
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.settings import Amount
from kube_rehearsal.model.version import Version
from support.node_templates import RESAVED, Reading, damaged
from support.objects import node

read = partial(Reading, read_cluster_api)

OPENSTACK = """
apiVersion: v1
kind: Secret
metadata: {name: "${NAME}-cloud"}
data: {clouds.yaml: "${CLOUDS}"}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: "${NAME}"}
spec:
  controlPlaneRef: {kind: KubeadmControlPlane, name: "${NAME}-plane"}
status:
  failureDomains: [{name: az1}, {name: az2, controlPlane: true}, {name: edge, controlPlane: false}]
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata: {name: "${NAME}-plane"}
spec:
  replicas: ${MEMBERS}
  version: ${VERSION}
  rollout: {strategy: {rollingUpdate: {maxSurge: 0}}}
  machineTemplate:
    spec:
      infrastructureRef: {kind: OpenStackMachineTemplate, name: "${NAME}-web"}
      deletion: {nodeDrainTimeoutSeconds: 30}
  kubeadmConfigSpec: {joinConfiguration: {nodeRegistration: {name: x}}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ${NAME}-web
  labels: {node-role.kubernetes.io/top: ""}
  annotations: {note: x}
spec:
  clusterName: ${NAME}
  replicas: ${WORKERS}
  rollout: {strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%}}}
  template:
    metadata:
      labels: {node-role.kubernetes.io/web: "", a.node.cluster.x-k8s.io/rack: r1, team: shop}
    spec:
      version: ${VERSION}
      failureDomain: ${ZONE}
      deletion: {nodeVolumeDetachTimeoutSeconds: 90}
      bootstrap: {configRef: {kind: KubeadmConfigTemplate, name: "${NAME}-web"}}
      infrastructureRef: {kind: OpenStackMachineTemplate, name: "${NAME}-web"}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: "${NAME}-web"}
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs: [{name: node-labels, value: "tier=web"}, {name: token, value: "${TOKEN}"}]
          taints: [{key: web, effect: NoSchedule}]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OpenStackMachineTemplate
metadata: {name: "${NAME}-web"}
spec: {template: {spec: {flavor: {filter: {name: "${FLAVOR}"}}, sshKeyName: "${KEY}"}}}
"""
VALUES = {"MEMBERS": "3", "VERSION": "1.30", "WORKERS": "4", "ZONE": "az1", "FLAVOR": "big"}
GIVEN = {"variables": VALUES, "machine_types": {"big": "cpu=4,memory=16Gi"}}
OWN_LABELS = {"tier": "web", "node-role.kubernetes.io/web": "", "a.node.cluster.x-k8s.io/rack": "r1"}
MEMBER = node("plane", labels={"node-role.kubernetes.io/control-plane": ""})

TOPOLOGY = """
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: shop}
spec:
  topology:
    class: usual
    version: v1.30.2
    controlPlane: {replicas: 3}
    variables: [{name: tier, value: web}]
    workers:
      machineDeployments:
        - {class: worker, name: web, replicas: 2, failureDomain: us-west-2b, nodeDrainTimeout: 5m}
        - class: worker
          name: big
          variables: {overrides: [{name: machine, value: {type: m6g.xlarge}}, {name: tier, value: ""}]}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: ClusterClass
metadata: {name: usual}
spec:
  controlPlane: {ref: {kind: KubeadmControlPlaneTemplate, name: plane}}
  workers:
    machineDeployments:
      - class: worker
        failureDomain: us-west-2a
        template:
          bootstrap: {ref: {kind: KubeadmConfigTemplate, name: worker}}
          infrastructure: {ref: {kind: AWSMachineTemplate, name: worker}}
  variables:
    - name: machine
      schema: {openAPIV3Schema: {default: {}, properties: {type: {default: m5.large}}}}
  patches:
    - name: type
      definitions:
        - selector: {kind: AWSMachineTemplate, matchResources: {machineDeploymentClass: {names: ["*"]}}}
          jsonPatches:
            - {op: replace, path: /spec/template/spec/instanceType, valueFrom: {variable: machine.type}}
            - {op: add, path: /spec/template/spec/ami, valueFrom: {template: "{{ sha1sum .tier }}"}}
    - name: tier
      enabledIf: "{{ if .tier }}true{{ end }}"
      definitions:
        - selector: {kind: KubeadmConfigTemplate, matchResources: {machineDeploymentClass: {names: [worker]}}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/joinConfiguration/nodeRegistration/kubeletExtraArgs/node-labels
              valueFrom: {template: "tier={{ .tier }}"}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata: {name: worker}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata: {name: worker}
spec: {template: {spec: {instanceType: REPLACED}}}
"""
TALOS = """{strategicPatches: ["machine: {nodeLabels: {tier: web}, kubelet: {extraConfig: {maxPods: 40}}}"],
  configPatches: [{op: add, path: /machine/nodeTaints, value: {web: "only:NoSchedule"}}]}"""


def pool(
    machine="AWSMachineTemplate",
    spec="{instanceType: m5.large}",
    bootstrap="KubeadmConfigTemplate",
    config="{}",
    *,
    kind="MachineDeployment",
    cluster="shop",
    metadata="",
    status="{}",
):
    inner = f"{{template: {{spec: {spec}}}}}" if machine.endswith("Template") else spec
    return f"""
apiVersion: cluster.x-k8s.io/v1beta1
kind: {kind}
metadata: {{name: {cluster}-web, {metadata}}}
spec:
  clusterName: {cluster}
  template:
    spec:
      version: v1.30.2
      failureDomain: "1"
      bootstrap: {{configRef: {{kind: {bootstrap}, name: {cluster}}}}}
      infrastructureRef: {{kind: {machine}, name: {cluster}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: {machine}
metadata: {{name: {cluster}}}
spec: {inner}
status: {status}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: {bootstrap}
metadata: {{name: {cluster}}}
spec: {{template: {{spec: {config}}}}}
"""


def machine(name="n1", cluster="shop", *, labels=OWN_LABELS, named=True):
    taints = [{"key": "web", "effect": "NoSchedule"}]
    body = node(name, "az1", labels={"node.kubernetes.io/instance-type": "big", **labels}, taints=taints)
    marks = {
        "machine": name,
        "owner-name": f"{cluster}-web-x7k2p",
        **({"cluster-name": cluster} if named else {}),
    }
    body["metadata"]["annotations"] = {f"cluster.x-k8s.io/{key}": value for key, value in marks.items()}
    return body


def test_only_the_variables_that_matter_are_asked_for():
    reading = read(OPENSTACK)
    assert sorted(reading.lacks.flags) == [f"--var {name}=VALUE" for name in sorted(VALUES)]
    with pytest.raises(InputError, match=r"FLAVOR=VALUE\n.*template.yaml:\d+.*--machine-type"):
        reading.lacks.refuse()


def test_a_named_flavor_is_asked_for_with_the_variables_and_from_answers_for_the_version():
    flags = read(
        OPENSTACK, variables={"FLAVOR": "big", "MEMBERS": "1", "ZONE": "a"}, version="1.30"
    ).lacks.flags
    assert [each.partition("=")[0] for each in flags] == ["--var WORKERS", "--machine-type big"]


def test_a_filled_template():
    reading = read(OPENSTACK, **GIVEN)
    group, definition = reading.group, reading.definition
    assert (group.name, group.size, group.zones, group.allocatable["cpu"]) == ("web", 4, ("az1",), "4000m")
    assert definition.version == Version(30)
    assert definition.control_plane == ControlPlane(3, ("az1", "az2"), managed=False)
    assert group.labels.items() >= OWN_LABELS.items()
    assert group.labels.keys().isdisjoint({"team", "node-role.kubernetes.io/top"})
    assert group.taints == (Taint("web", "", "NoSchedule"),)


def test_workers_do_not_inherit_the_control_planes_rollout():
    reading = read(OPENSTACK, **GIVEN)
    assert reading.definition.settings == {"provider": "capi", "max-surge": Amount(0), "drain-timeout": 30}
    assert reading.group.settings == {
        "provider": "capi",
        "max-surge": Amount(1),
        "max-unavailable": Amount(25, percent=True),
        "drain-timeout": math.inf,
        "detach-timeout": 90,
    }


def test_an_untainted_control_plane_is_a_group():
    group = read(OPENSTACK.replace("{name: x}", "{taints: []}"), **GIVEN).group
    assert (group.name, group.size, group.zones, group.taints) == ("control-plane", 3, ("az1", "az2"), ())
    assert "node-role.kubernetes.io/control-plane" in group.labels


@pytest.mark.parametrize(("allowed", "groups"), [("true", 2), ("false", 1)])
def test_a_talos_control_plane(allowed, groups):
    patch = f'"cluster: {{allowSchedulingOnControlPlanes: {allowed}}}"'
    text = OPENSTACK.replace("KubeadmControlPlane", "TalosControlPlane").replace(
        "  kubeadmConfigSpec:",
        f"  controlPlaneConfig: {{controlplane: {{strategicPatches: [{patch}]}}}}\n  x:",
    )
    assert len(read(text, **GIVEN).definition.groups) == groups


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (
            "KubeadmConfigTemplate",
            """{joinConfiguration: {nodeRegistration: {kubeletExtraArgs: {max-pods: "40",
            node-labels: "tier=web,host={{ ds.host }}", register-with-taints: "web=only:NoSchedule"}}}}""",
        ),
        ("TalosConfigTemplate", TALOS),
        (
            "NodeadmConfigTemplate",
            "{kubelet: {config: {maxPods: 40}, flags: "
            '[--node-labels=tier=web, "--register-with-taints=web=only:NoSchedule"]}}',
        ),
        (
            "RKE2ConfigTemplate",
            '{agentConfig: {nodeLabels: [tier=web], nodeTaints: ["web=only:NoSchedule"], '
            "kubelet: {extraArgs: [max-pods=40]}}}",
        ),
    ],
)
def test_bootstrap_templates(kind, config):
    group = read(pool(bootstrap=kind, config=config)).group
    assert (group.labels["tier"], group.allocatable["pods"]) == ("web", "40")
    assert group.taints == (Taint("web", "only", "NoSchedule"),)


CAPACITY = "capacity.cluster-autoscaler.kubernetes.io"


@pytest.mark.parametrize(
    "text",
    [
        pool("AWSMachineTemplate", "{instanceType: m5.2xlarge}"),
        pool("GCPMachineTemplate", "{instanceType: n2-standard-8}"),
        pool("AzureMachineTemplate", "{vmSize: Standard_D8s_v3}"),
        pool("AzureMachinePool", "{template: {vmSize: Standard_D8s_v3}}", kind="MachinePool"),
        pool("VSphereMachineTemplate", "{numCPUs: 8, memoryMiB: 32768, template: ubuntu}"),
        pool("ProxmoxMachineTemplate", "{numSockets: 2, numCores: 4, memoryMiB: 32768}"),
        pool("NutanixMachineTemplate", "{vcpuSockets: 8, vcpusPerSocket: 1, memorySize: 32Gi}"),
        pool("HCloudMachineTemplate", "{type: '${TYPE}'}", status="{capacity: {cpu: 8, memory: 32Gi}}"),
        pool(
            "Metal3MachineTemplate",
            "{}",
            metadata=f"annotations: {{{CAPACITY}/cpu: '8', {CAPACITY}/memory: 32Gi}}",
        ),
    ],
)
def test_the_size_of_a_machine(text):
    allocatable = read(text).group.allocatable
    assert allocatable["cpu"] == "8000m"
    assert 29_000 < int(allocatable["memory"].removesuffix("Mi")) < 32_768


def test_a_machine_of_no_stated_size_is_asked_for_by_its_group():
    [flag] = read(pool("DockerMachineTemplate", "{}")).lacks.flags
    assert flag.startswith("--machine-type shop-web=")


def test_autoscaler_bounds_give_the_size_that_is_not_stated():
    bound = "cluster.x-k8s.io/cluster-api-autoscaler-node-group"
    group = read(pool(metadata=f"annotations: {{{bound}-min-size: '2', {bound}-max-size: '7'}}")).group
    assert (group.size, group.settings["autoscaler"], group.settings["max-size"]) == (2, True, 7)


def test_a_managed_pool_is_rolled_by_its_cloud():
    spec = """{eksNodegroupName: blue, instanceType: m5.large, updateConfig: {maxUnavailablePercentage: 30},
      taints: [{key: a, value: b, effect: no-execute}]}"""
    group = read(pool("AWSManagedMachinePool", spec, kind="MachinePool")).group
    assert (group.name, group.settings["provider"]) == ("blue", "eks")
    assert (group.settings["max-unavailable"], group.taints) == (
        Amount(30, True),
        (Taint("a", "b", "NoExecute"),),
    )


def test_a_subnet_decides_the_zone():
    text = pool(spec="{instanceType: m5.large, subnet: {id: subnet-1}}").replace('failureDomain: "1"', "")
    assert read(text).lacks.flags == ["--subnet-zone subnet-1=ZONE"]
    assert read(text, subnet_zones={"subnet-1": "eu-west-1c"}).group.zones == ("eu-west-1c",)


def test_a_topology_is_made_from_its_class_and_patches():
    web, big = read(TOPOLOGY).definition.groups
    assert (web.name, web.size, web.zones, web.labels["tier"]) == ("shop-web", 2, ("us-west-2b",), "web")
    assert (web.labels["node.kubernetes.io/instance-type"], web.settings["drain-timeout"]) == (
        "m5.large",
        300,
    )
    assert (big.size, big.zones, big.architecture, "tier" in big.labels) == (
        1,
        ("us-west-2a",),
        "arm64",
        False,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TOPOLOGY.replace("tier={{ .tier }}", "tier={{ sha1sum .tier }}"), "needs more of Go's templates"),
        (TOPOLOGY.replace("class: usual", "class: other"), "ClusterClass other, which is not in the input"),
        (OPENSTACK.replace("${WORKERS}", "many"), "replicas must be a whole number"),
        (OPENSTACK.replace("${MEMBERS}", "0"), "must be at least 1"),
        (OPENSTACK.replace("effect: NoSchedule", "effect: Never"), "has an effect"),
        (OPENSTACK.partition("---")[0], "unfilled placeholder"),
    ],
)
def test_bad_input_names_its_place(text, cause):
    with pytest.raises(InputError, match=rf"template.yaml:\d+.*{cause}"):
        read(text, **GIVEN)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ('{{ if eq .a.b "x" }}yes{{ else }}no{{ end }}', "yes"),
        ("{{ if .missing }}{{ if .a }}x{{ else }}y{{ end }}{{ end }}", ""),
        ("a {{- (index .list 1).n -}} b", "a2b"),
        ('{{ .missing | default "d" | quote }}', '"d"'),
    ],
)
def test_go_templates(template, text):
    assert render(template, {"a": {"b": "x"}, "list": [{}, {"n": 2}]}) == text


def test_a_loop_is_not_rendered_as_nothing():
    with pytest.raises(GoTemplateError):
        render("{{ range .list }}x{{ end }}", {})


def test_a_dump_answers_every_variable_and_its_nodes_are_copied():
    reading = read(OPENSTACK, [machine(), MEMBER])
    assert (reading.lacks.flags, reading.definition.groups) == ([], ())
    assert reading.blueprint.group_settings["shop-web"]["detach-timeout"] == 90


def test_a_label_added_by_hand_is_not_on_new_nodes():
    group = read(OPENSTACK, [machine(labels={**OWN_LABELS, "disk": "ssd"}), MEMBER]).group
    assert (group.name, group.zones, "disk" in group.labels) == ("shop-web", ("az1",), False)
    assert group.allocatable.items() >= {"cpu": "2000m", "memory": "8192Mi", "pods": "30"}.items()


def test_the_dump_does_not_tell_the_size_of_another_flavor():
    [flag] = read(OPENSTACK, [machine(), MEMBER], variables={"FLAVOR": "small"}).lacks.flags
    assert flag.startswith("--machine-type small=")


MANAGEMENT = pool(cluster="shop", metadata="uid: a") + "---" + pool(cluster="lab", metadata="uid: b")


@pytest.mark.parametrize("named", [True, False])
def test_the_nodes_tell_which_cluster_is_meant(named):
    reading = read(MANAGEMENT, [machine(cluster="lab", named=named)])
    assert [each.name for each in reading.definition.groups] == ["lab-web"]
    assert "objects of shop were passed over" in reading.notes


def test_a_management_cluster_is_not_defined_by_the_clusters_that_it_manages():
    definition = read(MANAGEMENT, [node("n1")]).definition
    assert (definition.groups, definition.settings, definition.version) == ((), {}, None)


def test_with_no_nodes_the_user_chooses_the_cluster():
    assert read(MANAGEMENT).lacks.flags == ["--var CLUSTER_NAME=VALUE"]
    assert read(MANAGEMENT, variables={"CLUSTER_NAME": "lab"}).group.name == "lab-web"


@pytest.mark.parametrize(
    ("api_version", "kind", "name", "taken"),
    [
        ("addons.cluster.x-k8s.io/v1beta1", "ClusterResourceSet", "${A}", True),
        ("v1", "ConfigMap", "${A}-addon", True),
        ("v1", "Secret", "plain", False),
        ("apps/v1", "Deployment", "${A}", False),
        ("postgresql.cnpg.io/v1", "Cluster", "db", False),
    ],
)
def test_what_belongs_to_a_template(api_version, kind, name, taken):
    [document] = parse_documents(f"apiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {name}", "f")
    assert is_template(document) is taken


def test_a_placeholder_in_brackets():
    text = with_quoted_placeholders(OPENSTACK + "keys: [${KEYS}]\n")
    assert parse_documents(text, "f")[-1].value["keys"] == ["${KEYS}"]


@pytest.mark.parametrize("way", RESAVED)
def test_a_resaved_template_reads_the_same(way, tmp_path):
    (tmp_path / "t.yaml").write_bytes(RESAVED[way](OPENSTACK))
    assert read(read_documents(tmp_path / "t.yaml"), **GIVEN).group == read(OPENSTACK, **GIVEN).group


@settings(max_examples=20)
@given(st.sets(st.sampled_from(sorted(VALUES))))
def test_exactly_what_is_left_out_is_asked_for(left_out):
    variables = {name: value for name, value in VALUES.items() if name not in left_out}
    flags = read(OPENSTACK, **{**GIVEN, "variables": variables}).lacks.flags
    assert set(flags) == {f"--var {name}=VALUE" for name in left_out}


@settings(max_examples=60)
@given(st.one_of(*map(damaged, (OPENSTACK, TOPOLOGY, pool(bootstrap="TalosConfigTemplate", config=TALOS)))))
def test_a_damaged_template_is_read_or_refused_with_its_place(text):
    try:
        definition = read(text, **GIVEN).definition
    except InputError as error:
        message = str(error)
    else:
        message = str(definition.source) if definition else "template.yaml:"
    assert message.startswith("template.yaml:")


HOSTED = """
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: shop}
spec: {controlPlaneRef: {kind: PLANE, name: shop}}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: PLANE
metadata: {name: shop}
spec: {version: v1.31.0, NETWORK}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachinePool
metadata: {name: web}
spec:
  clusterName: shop
  template:
    spec:
      bootstrap: BOOTSTRAP
      infrastructureRef: {kind: POOL, name: web}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: POOL
metadata: {name: web}
spec: {sku: Standard_D4s_v3, awsLaunchTemplate: {instanceType: m5.large}}
"""


def hosted(**parts):
    return re.sub("|".join(parts), lambda match: parts[match[0]], HOSTED)


@pytest.mark.parametrize(
    ("kind", "spec", "slots"),
    [
        ("NodeadmConfig", "{}", "29"),
        ("EKSConfig", "{}", "29"),
        ("EKSConfig", "{useMaxPods: false}", "110"),
        ("EKSConfig", "{useMaxPods: false, kubeletExtraArgs: {max-pods: '40'}}", "40"),
    ],
)
def test_a_machine_that_joins_eks_has_its_slots_and_reservations(kind, spec, slots):
    bootstrap = f"{{configRef: {{kind: {kind}, name: web}}}}"
    text = hosted(
        PLANE="AWSManagedControlPlane",
        NETWORK="region: eu-west-1",
        BOOTSTRAP=bootstrap,
        POOL="AWSMachinePool",
    )
    text += f"---\napiVersion: bootstrap.cluster.x-k8s.io/v1beta2\nkind: {kind}\n"
    offered = read(f"{text}metadata: {{name: web}}\nspec: {spec}\n").group.allocatable
    assert (offered["pods"], offered["cpu"]) == (slots, "1930m")


@pytest.mark.parametrize(
    ("network", "slots"),
    [("location: eastus", "30"), ("networkPluginMode: overlay", "250"), ("networkPlugin: kubenet", "110")],
)
def test_an_aks_pool_has_the_slots_of_its_network_plugin(network, slots):
    text = hosted(
        PLANE="AzureManagedControlPlane", NETWORK=network, BOOTSTRAP="{}", POOL="AzureManagedMachinePool"
    )
    assert read(text).group.allocatable["pods"] == slots
