"""Renders a chart with `helm template`, into the objects that a release of it would leave in a cluster.

It makes up for what `helm template` does differently from `helm install`: it tells Helm which APIs the
cluster serves, drops the hooks that do not stay, and sets the namespace if the user named one.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import truediv

from kube_rehearsal.documents.archives import Entry
from kube_rehearsal.documents.document import Document, parse_as_helm_does, read_text
from kube_rehearsal.inputs.sources.objects import objects_in
from kube_rehearsal.inputs.sources.rendering.chart_copies import copy_chart
from kube_rehearsal.inputs.sources.rendering.charts import read_chart_file
from kube_rehearsal.inputs.sources.rendering.sandbox import RenderSandbox, open_sandbox
from kube_rehearsal.inputs.sources.rendering.source_types import HelmSource, RenderSettings, Values
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import KINDS, dig
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing

# Without a cluster, Helm's .Capabilities lists API groups but no kinds. A chart that checks for a kind would
# then omit its PodDisruptionBudget or fall back to an old API. Each row begins with the first minor that
# serves it.
_FURTHER_KINDS = (
    (0, "apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    (0, "apiregistration.k8s.io/v1", "APIService"),
    (0, "autoscaling/v2", "HorizontalPodAutoscaler"),
    (0, "batch/v1", "CronJob"),
    (0, "certificates.k8s.io/v1", "CertificateSigningRequest"),
    (0, "coordination.k8s.io/v1", "Lease"),
    (0, "discovery.k8s.io/v1", "EndpointSlice"),
    (0, "networking.k8s.io/v1", "Ingress IngressClass NetworkPolicy"),
    (0, "rbac.authorization.k8s.io/v1", "ClusterRole ClusterRoleBinding Role RoleBinding"),
    (0, "storage.k8s.io/v1", "CSIDriver CSINode VolumeAttachment"),
    (24, "storage.k8s.io/v1", "CSIStorageCapacity"),
    (29, "flowcontrol.apiserver.k8s.io/v1", "FlowSchema PriorityLevelConfiguration"),
    (30, "admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding"),
)
_WITHOUT_NAMESPACE = {kind for kind, each in KINDS.items() if not each.namespaced} | {
    "AKSNodeClass",
    "APIService",
    "CSIDriver",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "EC2NodeClass",
    "IngressClass",
    "NodePool",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
}
_TEMPLATE_START = re.compile(r"^---\n# Source: [^/\n]*/(.*)\n", re.MULTILINE)


def source_from_flags(chart: Entry, supplied: Supplied) -> HelmSource:
    """Describe the release of a chart that the user passed, which the --helm flags configure."""
    name = read_chart_file(chart).value["name"]
    if any("=" not in each for each in supplied.helm_set):
        raise InputError("--helm-set takes KEY=VALUE")
    return HelmSource(
        chart,
        supplied.helm_release or re.sub(r"[^a-z0-9]+", "-", name.lower())[:53].strip("-"),
        supplied.helm_namespace,
        tuple(Values(read_text(each), each) for each in supplied.helm_values),
        tuple(("--set", each) for each in supplied.helm_set),
    )


def note_on_flags(source: HelmSource) -> str:
    """Say with which name, namespace and values a chart that the user passed was rendered."""
    values = [*(each.name for each in source.values), *(["--helm-set"] if source.parameters else [])]
    return (
        f"The chart {source.chart} was rendered as the release {source.release} in the namespace "
        f"{source.namespace or 'default'}, with {listing(['its default values', *values])}, and with no "
        "cluster to look anything up in."
    )


def render_release(source: HelmSource, settings: RenderSettings) -> tuple[list[Document], list[str]]:
    """Return the release's objects, one in each document, and notes for the user on what was left out."""
    with open_sandbox(settings) as sandbox:
        copy = sandbox.folder / "chart"
        copy_chart(source.chart, copy, sandbox)
        for name, counts in (
            ("values.yaml", source.has_defaults),
            ("values.schema.json", source.checks_values),
        ):
            if not counts:
                sandbox.write(copy / name, b"{}", Source(str(source.chart)))
        arguments = [
            "template",
            *(["--include-crds"] if source.include_crds else []),
            f"--namespace={source.namespace or 'default'}",
            *capability_flags(settings.version, "--"),
            *(f"--api-versions={each}" for each in source.api_versions),
            *_values(source, sandbox),
            *("--", source.release, str(copy)),
        ]
        rendered = sandbox.render("helm", arguments, Source(str(source.chart)), sandbox.folder)
    objects = [item for document in _documents(rendered, source.chart) for item in objects_in(document)]
    kept = [each for each in objects if not is_temporary_hook(each)]
    if source.namespace:
        put_in_namespace(kept, source.namespace)
    notes = sandbox.notes
    dropped = [each.value for each in objects if is_temporary_hook(each)]
    if hooks := [f"{each.get('kind')} {dig(each, 'metadata', 'name')}" for each in dropped]:
        notes.append(
            f"Hooks and tests that do not outlast the chart's installation were left out: {listing(hooks)}."
        )
    return kept, notes


def file_in_chart(chart: Entry, path: str) -> Entry:
    """Return a file of a chart, which may not exist. The path cannot lead out of the chart."""
    return reduce(truediv, posixpath.normpath(f"/{path}").strip("/").split("/"), chart)


def capability_flags(version: Version | None, prefix: str) -> Iterator[str]:
    """Yield the flags that tell a chart the Kubernetes version, and the kinds that this version serves.

    They begin with "--" for Helm, and with "--helm-" for Kustomize, which passes them on.
    """
    if version:
        yield f"{prefix}kube-version={version.any_patch()}.{version.patch or 0}"
    yield from (f"{prefix}api-versions={each.api_version}/{kind}" for kind, each in KINDS.items())
    for since, api_version, kinds in _FURTHER_KINDS:
        if version is None or version.minor >= since:
            yield from (f"{prefix}api-versions={api_version}/{kind}" for kind in kinds.split())


def _values(source: HelmSource, sandbox: RenderSandbox) -> Iterator[str]:
    """Yield Helm's flags for the values and the parameters, and register them as possible secrets."""
    for number, values in enumerate(source.values):
        for document in parse_as_helm_does(values.text, values.name):
            if not isinstance(document.value, dict):
                raise document.error((), "a chart's values must be a mapping")
            sandbox.secrets.add(document.value)
        copy = sandbox.folder / f"values-{number + 1}.yaml"
        sandbox.write(copy, values.text.encode(), Source(values.name))
        # Helm parses this flag as CSV, so the quotes protect a comma in the path.
        yield f'--values="{copy}"'
    for flag, setting in source.parameters:
        value = setting.partition("=")[2]
        sandbox.secrets.add([value, *re.split(r"[,={}.]", value)])
        yield f"{flag}={setting}"


def _documents(rendered: str, chart: Entry) -> Iterator[Document]:
    """Parse Helm's output. Each document is named after the template that it came from."""
    before, *pieces = _TEMPLATE_START.split(rendered)
    yield from parse_as_helm_does(before, f"{chart} (rendered)")
    for template, text in zip(pieces[::2], pieces[1::2], strict=True):
        yield from (each for each in parse_as_helm_does(text, f"{chart}/{template} (rendered)") if each.value)


def is_temporary_hook(document: Document) -> bool:
    """Return whether this is a hook or test that is not running or present once the chart is installed.

    Helm waits for a hook's Job or Pod to end. Any other install or upgrade hook stays, unless its policy
    deletes it.
    """
    events = dig(document.value, "metadata", "annotations", "helm.sh/hook")
    if not isinstance(events, str):
        return False
    policy = dig(document.value, "metadata", "annotations", "helm.sh/hook-delete-policy")
    stays = re.search("install|upgrade", events) and "hook-succeeded" not in str(policy)
    return not stays or document.value.get("kind") in ("Job", "Pod")


def put_in_namespace(objects: Sequence[Document], namespace: str) -> None:
    """Set the release's namespace on each namespaced object that states none.

    `helm install` does that, and `helm template` does not.
    """
    specs = [each.value.get("spec") for each in objects]
    defined = {str(dig(each, "names", "kind")) for each in specs if dig(each, "scope") == "Cluster"}
    for each in objects:
        metadata = each.value.get("metadata")
        if isinstance(metadata, dict) and str(each.value.get("kind")) not in _WITHOUT_NAMESPACE | defined:
            metadata["namespace"] = metadata.get("namespace") or namespace
