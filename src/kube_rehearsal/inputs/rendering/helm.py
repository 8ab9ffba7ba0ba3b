"""Render a chart with Helm, into the objects that a release of it leaves in a cluster."""

import re
from collections.abc import Iterator, Sequence

from kube_rehearsal.documents.archives import Entry
from kube_rehearsal.documents.document import Document, parse_as_helm_does, read_text
from kube_rehearsal.inputs.objects import objects_in
from kube_rehearsal.inputs.rendering.chart_copy import copy_chart, read_chart_file
from kube_rehearsal.inputs.rendering.running import Workshop, workshop
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.kinds import KINDS
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing

# Without a cluster Helm knows groups but no kinds, and a chart that asks for one would drop its budget or
# fall back to an old API. Each row holds from that minor on.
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


def render_chart(
    chart: Entry, supplied: Supplied, version: Version | None, progress: Progress
) -> tuple[list[Document], list[str]]:
    """Single objects, and notes on how they were made."""
    name = read_chart_file(chart).value["name"]
    release = supplied.helm_release or re.sub(r"[^a-z0-9]+", "-", name.lower())[:53].strip("-")
    namespace = supplied.helm_namespace or "default"
    with workshop(supplied.allow_remote, progress) as shop:
        copy = shop.folder / "chart"
        copy_chart(chart, copy, shop)
        arguments = [
            "template",
            "--include-crds",
            f"--namespace={namespace}",
            *([f"--kube-version={version.any_patch()}.{version.patch or 0}"] if version else []),
            *(f"--api-versions={each}" for each in served_kinds(version)),
            *_values(supplied, shop),
            *("--", release, str(copy)),
        ]
        rendered = shop.run("helm", arguments, Source(str(chart)), shop.folder)
    objects = [item for document in _documents(rendered, chart) for item in objects_in(document)]
    kept = [each for each in objects if not _is_passing_hook(each)]
    if supplied.helm_namespace:
        _put_in_namespace(kept, namespace)
    values = [*map(str, supplied.helm_values), *(["--helm-set"] if supplied.helm_set else [])]
    notes = [
        f"The chart {chart} was rendered as the release {release} in the namespace {namespace}, "
        f"with {listing(['its default values', *values])}, and with no cluster to look anything up in.",
        *shop.notes,
    ]
    if hooks := [
        f"{each.value.get('kind')} {_field(each, 'metadata', 'name')}"
        for each in objects
        if _is_passing_hook(each)
    ]:
        notes.append(
            f"Hooks and tests that do not outlast the chart's installation were left out: {listing(hooks)}."
        )
    return kept, notes


def served_kinds(version: Version | None) -> Iterator[str]:
    yield from (f"{each.api_version}/{kind}" for kind, each in KINDS.items())
    for since, api_version, kinds in _FURTHER_KINDS:
        if version is None or version.minor >= since:
            yield from (f"{api_version}/{kind}" for kind in kinds.split())


def _values(supplied: Supplied, shop: Workshop) -> Iterator[str]:
    for number, path in enumerate(supplied.helm_values):
        text = read_text(path)
        for document in parse_as_helm_does(text, str(path)):
            if not isinstance(document.value, dict):
                raise document.error((), "a chart's values must be a mapping")
            shop.confidences.add(document.value)
        copy = shop.folder / f"values-{number + 1}.yaml"
        shop.write(copy, text.encode(), Source(str(path)))
        # Helm reads this flag as CSV.
        yield f'--values="{copy}"'
    for setting in supplied.helm_set:
        if "=" not in setting:
            raise InputError("--helm-set takes KEY=VALUE")
        value = setting.partition("=")[2]
        shop.confidences.add([value, *re.split(r"[,={}.]", value)])
        yield f"--set={setting}"


def _documents(rendered: str, chart: Entry) -> Iterator[Document]:
    before, *pieces = _TEMPLATE_START.split(rendered)
    yield from parse_as_helm_does(before, f"{chart} (rendered)")
    for template, text in zip(pieces[::2], pieces[1::2], strict=True):
        yield from (each for each in parse_as_helm_does(text, f"{chart}/{template} (rendered)") if each.value)


def _field(document: Document, *path: str) -> object:
    value = document.value
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _is_passing_hook(document: Document) -> bool:
    """Helm waits for a hook's Job or Pod to end. Other objects stay, if an installation makes them."""
    events = _field(document, "metadata", "annotations", "helm.sh/hook")
    if not isinstance(events, str):
        return False
    policy = _field(document, "metadata", "annotations", "helm.sh/hook-delete-policy")
    stays = re.search("install|upgrade", events) and "hook-succeeded" not in str(policy)
    return not stays or document.value.get("kind") in ("Job", "Pod")


def _put_in_namespace(objects: Sequence[Document], namespace: str) -> None:
    """Helm does this when it installs, not when it renders."""
    defined = {
        str(_field(each, "spec", "names", "kind"))
        for each in objects
        if _field(each, "spec", "scope") == "Cluster"
    }
    for each in objects:
        metadata = each.value.get("metadata")
        if isinstance(metadata, dict) and str(each.value.get("kind")) not in _WITHOUT_NAMESPACE | defined:
            metadata["namespace"] = metadata.get("namespace") or namespace
