"""Recognises the objects of Argo CD and Flux that deploy others, and says how one is rendered."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import Document, parse_as_helm_does, read_text
from kube_rehearsal.inputs.sources.rendering.source_types import RenderSource
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import CONTROLLERS, PDB, api_group, dig
from kube_rehearsal.operators import CUSTOM_RESOURCES

APPLICATION, APPLICATION_SET = "Application", "ApplicationSet"
HELM_RELEASE, KUSTOMIZATION = "HelmRelease", "Kustomization"
_GROUPS = {
    APPLICATION: "argoproj.io",
    APPLICATION_SET: "argoproj.io",
    HELM_RELEASE: "helm.toolkit.fluxcd.io",
    KUSTOMIZATION: "kustomize.toolkit.fluxcd.io",
}
_API_VERSION = re.compile(
    r"""apiVersion["']?\s*:\s*["']?(argoproj\.io|(helm|kustomize)\.toolkit\.fluxcd\.io)/"""
)
_KIND = re.compile(rf"""kind["']?\s*:\s*["']?({"|".join(_GROUPS)})\b""")
_RUNS_PODS = {"Pod", "CronJob", PDB, "HorizontalPodAutoscaler", *CONTROLLERS}
_KIND_AT_TOP = re.compile(r"""^(?:kind|\{? {0,4}"kind") *: *["']?(\w+)""", re.MULTILINE)

# This is Argo CD's name for the cluster that it runs in.
IN_CLUSTER = "in-cluster"
# An object's API group, kind, namespace and name.
Identity = tuple[str, str, str, str]


@dataclass(frozen=True)
class Part:
    """One source of a deployer. An Application may have several."""

    source: RenderSource
    # The checkout that its files must stay within. A packaged chart has none.
    checkout: Path | None
    # This does to the rendered objects what the tool does before it applies them.
    finish: Callable[[Sequence[Document]], Sequence[Document]] = lambda documents: documents


@dataclass
class Plan:
    """Says how to render a deployer, and what is lacking for that."""

    parts: list[Part] = field(default_factory=list)
    # The folders of its sources in git, also of those that cannot be rendered.
    folders: set[Path] = field(default_factory=set)
    problems: list[InputError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The texts that stand in for values which are not known.
    stand_ins: set[str] = field(default_factory=set)


def deployer_kind(value: Any) -> str | None:
    """Return the object's kind if it is a deployer."""
    kind, version = dig(value, "kind"), dig(value, "apiVersion")
    is_named = isinstance(dig(value, "metadata", "name"), str)
    is_known = isinstance(kind, str) and isinstance(version, str) and _GROUPS.get(kind) == api_group(value)
    return str(kind) if is_known and is_named else None


def holds_a_deployer(file: Path) -> bool:
    """Tell cheaply whether a file or a template may hold a deployer."""
    with suppress(InputError):
        if file.suffix in (".yaml", ".yml", ".json", ".tpl") and file.is_file():
            return bool(_API_VERSION.search(text := read_text(file)) and _KIND.search(text))
    return False


def bears_on_pods(value: Any) -> bool:
    """Tell whether an object is a workload, a budget, or a custom resource that stands for either."""
    group, kind, _, _ = identity_of(value)
    resource = CUSTOM_RESOURCES.get((group, kind))
    return kind in _RUNS_PODS or bool(resource and not resource.release)


def may_run_pods(file: Path) -> bool:
    """Tell by its text whether a file, which need not be valid YAML, has a workload, budget or release."""
    with suppress(InputError):
        return not {*_RUNS_PODS, "NodePool", HELM_RELEASE}.isdisjoint(_KIND_AT_TOP.findall(read_text(file)))
    return False


def deployers_in(file: Path) -> list[str]:
    """Return the titles of the deployers in a file, as far as it can be parsed."""
    with suppress(InputError):
        documents = parse_as_helm_does(read_text(file), str(file)) if holds_a_deployer(file) else []
        return [title_of(each.value) for each in documents if deployer_kind(each.value)]
    return []


def identity_of(value: Any) -> Identity:
    group = str(dig(value, "apiVersion")).rpartition("/")[0]
    name = dig(value, "metadata", "name") or f"{dig(value, 'metadata', 'generateName')}{id(value)}"
    return group, str(dig(value, "kind")), str(dig(value, "metadata", "namespace") or "default"), str(name)


def title_of(value: Any) -> str:
    return f"{value['kind']} {value['metadata']['name']}"


def destination_of(value: Any) -> str | None:
    """Return the name or the server of the cluster that a deployer deploys to, unless that is its own."""
    if deployer_kind(value) == APPLICATION:
        stated = dig(value, "spec", "destination", "name") or dig(value, "spec", "destination", "server")
        is_own = stated in (None, IN_CLUSTER) or re.match(r"https://kubernetes\.default\b", str(stated))
        return None if is_own else re.sub(r"^\w+://([^/]*@)?", "", str(stated)).rstrip("/")
    references = (dig(value, "spec", "kubeConfig", each, "name") for each in ("secretRef", "configMapRef"))
    return next((str(each) for each in references if each), None)
