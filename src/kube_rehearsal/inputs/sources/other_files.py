"""Tells Kubernetes objects from what else a repository keeps in YAML and JSON.

That is Helm values, the settings of other tools, templates, patches and encrypted files. An object with a
typing error must still count as an object, so that it is refused and not passed over.
"""

import re
from collections.abc import Iterator
from typing import Any

from kube_rehearsal.documents.document import parse_documents
from kube_rehearsal.inputs.prepare.validation import is_validated_kind
from kube_rehearsal.inputs.sources.objects import holds_objects
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig

# These files look like objects, and no API server takes them.
_TOOL_VERSION = re.compile(
    r"builtin$|skaffold/|(?:(?:kind|kwok)\.x-k8s\.io|kind\.sigs\.k8s\.io|(?:\w+\.)?backstage\.io"
    r"|(?:cli|chainsaw)\.kyverno\.io|[\w.]+\.config\.k8s\.io|(?:kubeadm|audit)\.k8s\.io|test\.gatekeeper\.sh"
    r"|kuttl\.dev|(?:fn\.)?kpt\.dev|ctlptl\.dev|k3d\.io|k0sctl\.k0sproject\.io|score\.dev"
    r"|(?:deploy|run)\.(?:cloud\.google|googleapis)\.com)/"
)
_API_VERSION = re.compile(r"v1$|[a-z0-9.-]+/v\d")
# A `spec` with one of these runs pods, guards them or deploys them.
_VITAL_FIELDS = frozenset(
    ("template", "jobTemplate", "containers", "minAvailable", "maxUnavailable", "replicas", "instances")
) | {"chart", "chartRef", "source", "sources", "sourceRef", "generators"}
_CONTROLLERS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
_CONTROLLER_FIELDS = frozenset(
    (
        "replicas",
        "template",
        "strategy",
        "updateStrategy",
        "minReadySeconds",
        "revisionHistoryLimit",
        "paused",
    )
) | {"progressDeadlineSeconds", "serviceName", "volumeClaimTemplates", "podManagementPolicy"}

_VERSION_FIELD = re.compile(r"""(?i)\bapiVersion["']?\s*:\s*["']?([^\s"',]*)""")
_KIND_FIELD = re.compile(r"""(?i)\bkind["']?\s*:\s*["']?(\w+)""")
_BODY_FIELD = re.compile(r"""\b(metadata|spec)["']?\s*:""")
_OUR_FIELDS = re.compile(r'(?m)^nodeGroups:|"terraform_version"|\A\s*\{?\s*"?items"?:')
_ACTION = r"\$?\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}|%\{.*?\}|<%.*?%>"
_UNQUOTED_ACTION = re.compile(r"""[^#"']*(\{\{[- .$]|\{%[- ]|%\{[ ~])""")
# A line of nothing but actions, such as {{- if .Values.enabled }} or %{ endfor }.
_ACTION_LINE = re.compile(rf"(?m)^[ \t]*(?=(?:{_ACTION}))[^\n]*[}}>][ \t]*$")
_ENCRYPTED_FILE = re.compile(
    rb"\s*\$ANSIBLE_VAULT;|\0GITCRYPT|-----BEGIN (PGP MESSAGE|AGE ENCRYPTED)|age-encryption"
)
# This begins each value that SOPS has encrypted.
SOPS_PREFIX = "ENC[AES256_GCM,"


def is_for_another_tool(value: Any) -> bool:
    """Return whether a document says of itself that it is not meant for a cluster."""
    if not isinstance(value, dict):
        return False
    is_kubeconfig = value.get("kind") == "Config" and value.get("apiVersion") == "v1"
    is_local = dig(value, "metadata", "annotations", "config.kubernetes.io/local-config") == "true"
    return is_kubeconfig or is_local or bool(_TOOL_VERSION.match(str(value.get("apiVersion"))))


def is_meant_for_a_cluster(value: Any) -> bool:
    """Return whether a document that nobody named is an object or a list of them, even an invalid one."""
    if isinstance(value, list):
        return any(isinstance(each, dict) and is_meant_for_a_cluster(each) for each in value)
    if not holds_objects(value) or is_for_another_tool(value):
        return False
    kind, has_version = value.get("kind"), bool(_API_VERSION.match(str(value.get("apiVersion"))))
    if "items" in value:
        return True
    if is_validated_kind(kind) or kind == "List":
        # A chart's values may have `kind: Deployment`.
        return has_version or "spec" in value or bool(dig(value, "metadata", "name"))
    return has_version or _is_vital(value) or (bool(kind) and _has_name_and_spec(value))


def looks_like_objects(text: str) -> bool:
    """Return whether text that cannot be parsed was meant as objects, a snapshot or node groups."""
    versions, kinds = _VERSION_FIELD.findall(text), _KIND_FIELD.findall(text)
    if versions and _TOOL_VERSION.match(versions[0]) and not re.search(r"(?m)^---", text):
        return False
    return (
        any(_API_VERSION.match(each) and not _TOOL_VERSION.match(each) for each in versions)
        or not {"ClusterDefinition", "RehearsalSnapshot"}.isdisjoint(kinds)
        or (any(map(is_validated_kind, kinds)) and bool(_BODY_FIELD.search(text)))
        or bool(_OUR_FIELDS.search(text))
    )


def is_template(text: str, failing_line: int, *, is_for_terraform: bool) -> bool:
    """Return whether text that cannot be parsed fails only by the actions of Go, Jinja or Terraform.

    A manifest may have {{ in a quoted string or in a script, and a typing error elsewhere.
    """
    if _UNQUOTED_ACTION.match(text.split("\n")[failing_line - 1]):
        return True
    # Elsewhere ${NAME} is a placeholder in a real manifest, which envsubst or Flux fills in.
    actions = re.sub(r"\$\{(?!\{)", "%{", text) if is_for_terraform else text
    without_lines = _ACTION_LINE.sub("", actions)
    filled = re.sub(_ACTION, "x", without_lines)
    # The branches of a condition may each set the same key.
    has_branches = without_lines != actions and not _parses(text, last_key_wins=True)
    return filled != text and _parses(filled, last_key_wins=has_branches)


def is_patch(value: Any, name: str) -> bool:
    """Return whether a document is a strategic merge patch, which states only a part of an object."""
    if not isinstance(value, dict) or not value.keys() <= {
        "apiVersion",
        "kind",
        "metadata",
        "spec",
        "$patch",
    }:
        return False
    if "$patch" in value:
        return True
    spec, kind = value.get("spec", {}), value.get("kind")
    if not isinstance(spec, dict) or "selector" in spec or dig(value, "metadata", "spec"):
        return False
    is_called_patch = "patch" in "/".join(name.lower().split("/")[-2:])
    if kind in _CONTROLLERS:
        # A misspelt field or a lost selector leaves traces that a patch does not have.
        is_whole = dig(spec, "template", "metadata", "labels") and dig(spec, "template", "spec", "containers")
        is_misindented = dig(spec, "template", "selector") or dig(spec, "strategy", "selector")
        is_partial = bool(spec) and spec.keys() <= _CONTROLLER_FIELDS and not (is_whole or is_misindented)
        return is_partial or (is_called_patch and spec.keys() <= _CONTROLLER_FIELDS)
    if kind == "PodDisruptionBudget":
        return is_called_patch and spec.keys() <= {"minAvailable", "maxUnavailable"}
    return is_called_patch and kind in ("Service", "HorizontalPodAutoscaler") and "scaleTargetRef" not in spec


def is_encrypted_file(data: bytes) -> bool:
    return bool(_ENCRYPTED_FILE.match(data)) or (SOPS_PREFIX.encode() in data and b"sops" in data)


def has_encrypted_identity(value: Any) -> bool:
    """Return whether SOPS has encrypted what kind of object a document is, or its name."""
    fields = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"))
    return any(str(dig(value, *path)).startswith(SOPS_PREFIX) for path in fields)


def is_encrypted_workload(value: Any) -> bool:
    """Return whether SOPS has encrypted a workload or a budget. It leaves the keys readable.

    Encrypted values of environment variables do not count, and nor do those of a custom resource.
    """
    if not isinstance(value, dict) or "sops" not in value or "apiVersion" not in value:
        return False
    if isinstance(value.get("items"), list):
        return any(_encrypted_values(value["items"]))
    if has_encrypted_identity(value):
        return _is_vital(value)
    return is_validated_kind(value.get("kind")) and _is_vital(value) and any(_encrypted_values(value["spec"]))


def _encrypted_values(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value.startswith(SOPS_PREFIX):
        yield value
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in ("value", "data", "stringData"):
                yield from _encrypted_values(each)


def _is_vital(value: dict[str, Any]) -> bool:
    spec = value.get("spec")
    return isinstance(spec, dict) and not _VITAL_FIELDS.isdisjoint(spec)


def _has_name_and_spec(value: dict[str, Any]) -> bool:
    return "spec" in value and "apiVersion" not in value and bool(dig(value, "metadata", "name"))


def _parses(text: str, *, last_key_wins: bool) -> bool:
    try:
        parse_documents(text, "", last_key_wins=last_key_wins)
    except InputError:
        return False
    return True
