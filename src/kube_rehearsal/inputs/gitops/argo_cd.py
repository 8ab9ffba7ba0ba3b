"""Works out how Argo CD renders an Application."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.archives import Entry, content
from kube_rehearsal.documents.document import Document, decode_text, parse_as_helm_does, read_text
from kube_rehearsal.documents.schema import MapOf, Required, Shape, check_shape, drop_nulls, text
from kube_rehearsal.inputs.gitops.deployers import Part, Plan
from kube_rehearsal.inputs.gitops.directories import directory_files
from kube_rehearsal.inputs.gitops.repositories import Reference, Repositories, inside, split_chart_address
from kube_rehearsal.inputs.sources.other_files import SOPS_PREFIX
from kube_rehearsal.inputs.sources.rendering.charts import is_chart
from kube_rehearsal.inputs.sources.rendering.helm import file_in_chart, is_temporary_hook, put_in_namespace
from kube_rehearsal.inputs.sources.rendering.kustomization import existing, kustomization_in
from kube_rehearsal.inputs.sources.rendering.remote import chart_at, shown_address
from kube_rehearsal.inputs.sources.rendering.source_types import (
    DirectorySource,
    HelmSource,
    KustomizeSource,
    NotRenderedError,
    RenderSettings,
    Values,
)
from kube_rehearsal.model.objects import deep_merge, dig

_SOURCE: Shape = {
    "repoURL": Required(text),
    **dict.fromkeys(("path", "chart", "ref"), text),
    "directory": {"include": text, "exclude": text},
    "helm": {
        **dict.fromkeys(("releaseName", "namespace", "values"), text),
        **dict.fromkeys(("valueFiles", "apiVersions"), (text,)),
        "valuesObject": {},
        "parameters": [{"name": Required(text)}],
        "fileParameters": [{"name": Required(text), "path": Required(text)}],
    },
    "kustomize": {
        **dict.fromkeys(("namePrefix", "nameSuffix", "namespace"), text),
        **dict.fromkeys(("images", "components"), (text,)),
        **dict.fromkeys(("commonLabels", "commonAnnotations"), MapOf(text)),
        "replicas": [{"name": Required(text)}],
        "patches": [{}],
    },
}
_APPLICATION: Shape = {"source": _SOURCE, "sources": [_SOURCE], "destination": Required({"namespace": text})}
_VARIABLE = re.compile(r"\$\$|\$\{(\w+)\}|\$(\w+)")
_IMAGE = re.compile(r"(?:(?P<name>[^=]+)=)?(?P<newName>.+?)(?::(?P<newTag>[^:/@]+))?(?:@(?P<digest>.+))?")
_OWN_RENDERING = "Add what `argocd app manifests` prints for it to the paths."


class ArgoCD:
    def __init__(
        self, repositories: Repositories, settings: RenderSettings, is_left_out: Callable[[Path], bool]
    ) -> None:
        self._repositories, self._settings, self._is_left_out = repositories, settings, is_left_out

    def plan_application(self, document: Document, plan: Plan) -> None:
        """Plan each source of an Application. If one of them cannot be rendered, none is."""
        check_shape(document, {"spec": Required(_APPLICATION)})
        namespace = document.value["spec"]["destination"].get("namespace")
        for source in _sources(document):
            # A source with neither only lends its files to the others.
            if source.value.get("path") or source.value.get("chart") or "ref" not in source.value:
                part = self._part(document, source, plan)
                plan.parts.append(replace(part, finish=partial(_as_applied, namespace=namespace)))

    def _part(self, application: Document, source: Document, plan: Plan) -> Part:
        stated, where = source.value, source.source(("path",))
        address = stated["repoURL"]
        plugin = NotRenderedError("a plugin of Argo CD renders it", answer=_OWN_RENDERING)
        if stated.get("chart") or address.startswith("oci://"):
            if "plugin" in stated:
                raise plugin
            address, name = (
                (address, stated["chart"]) if stated.get("chart") else split_chart_address(address)
            )
            # Argo CD writes a registry's address without a scheme.
            address = address if "://" in address else f"oci://{address}"
            version = "" if (version := _revision(source)) in ("*", "HEAD") else version
            chart = chart_at(address, name, version, self._settings, source.source())
            return Part(self._release(application, source, chart, None, plan), None)
        checkout = self._checkout(source, stated.get("path", "."), plan)
        folder = inside(checkout, stated.get("path", "."), where)
        plan.folders.add(folder)
        if "plugin" in stated:
            raise plugin
        if not folder.is_dir():
            raise NotRenderedError(f"its path {stated['path']} is not a folder")
        source = _with_overrides(source, folder, application.value["metadata"]["name"])
        options = source.value.get("directory", {})
        is_directory = any(options.get(each) for each in ("recurse", "include", "exclude"))
        # In a folder that is both, Argo CD takes the kustomization unless the source has settings for Helm.
        is_kustomization = not source.value.get("helm") and kustomization_in(folder)
        if not is_directory and not is_kustomization and is_chart(folder):
            return Part(self._release(application, source, folder, checkout, plan), checkout)
        if not is_directory and kustomization_in(folder):
            edits = _kustomize_edits(source.value.get("kustomize", {}), folder)
            return Part(KustomizeSource(folder, edits, repository=checkout), checkout)
        files = directory_files(folder, options, self._is_left_out, plan)
        return Part(DirectorySource(folder, files), checkout)

    def _checkout(self, source: Document, path: str, plan: Plan) -> Path:
        reference = Reference(source.value["repoURL"], _revision(source), [path], source.source(("path",)))
        checkout, doubt = self._repositories.checkout(reference)
        plan.problems += filter(None, [doubt])
        return checkout

    def _release(
        self, application: Document, source: Document, chart: Entry, checkout: Path | None, plan: Plan
    ) -> HelmSource:
        helm, expand = source.value.get("helm", {}), partial(_expanded, application, source)

        def file_at(path: str) -> tuple[Entry, bool]:
            """Find a file of the chart or of a repository, and tell whether it is the user's own."""
            if "://" in path:
                cause = f"it takes values from {shown_address(path)}, which only Argo CD can read"
                raise NotRenderedError(cause, answer=_OWN_RENDERING)
            name, _, rest = path.partition("/")
            for lender in _sources(application):
                if name == f"${lender.value.get('ref')}":
                    return inside(
                        self._checkout(lender, expand(rest), plan), expand(rest), where, exists=False
                    ), True
            if checkout and isinstance(chart, Path):
                return inside(checkout, expand(path), where, exists=False, below=chart), True
            return file_in_chart(chart, expand(path)), False

        where, values = source.source(("helm",)), []
        for path in helm.get("valueFiles", ()):
            file, is_own = file_at(path)
            if "*" in path:
                raise NotRenderedError(f"its values file {path} is a glob", answer=_OWN_RENDERING)
            if file.is_file():
                own = file if is_own and isinstance(file, Path) else None
                values.append(Values(decode_text(content(file), str(file)), own))
            elif not helm.get("ignoreMissingValueFiles"):
                raise NotRenderedError(f"its values file {path} does not exist", answer="Correct the path.")
        if encrypted := next((each for each in values if SOPS_PREFIX in each.text), None):
            raise NotRenderedError(f"its values in {encrypted.name} are encrypted", answer=_OWN_RENDERING)
        path_to_helm = (*_path_of(source, application), "helm")
        if helm.get("valuesObject"):
            values.append(
                Values(json.dumps(helm["valuesObject"]), None, application, (*path_to_helm, "valuesObject"))
            )
        elif helm.get("values"):
            values.append(Values(helm["values"], None, application, (*path_to_helm, "values")))
        parameters = [
            (
                "--set-string" if each.get("forceString") else "--set",
                f"{each['name']}={_escaped(expand(_text(each.get('value', ''))))}",
            )
            for each in helm.get("parameters", ())
        ]
        for each in helm.get("fileParameters", ()):
            file = file_at(each["path"])[0]
            parameters.append(("--set-literal", f"{each['name']}={decode_text(content(file), str(file))}"))
        return HelmSource(
            chart,
            helm.get("releaseName") or application.value["metadata"]["name"],
            helm.get("namespace") or application.value["spec"]["destination"].get("namespace"),
            tuple(values),
            tuple(parameters),
            tuple(helm.get("apiVersions", ())),
            include_crds=not helm.get("skipCrds"),
            checks_values=not helm.get("skipSchemaValidation"),
        )


def _sources(application: Document) -> list[Document]:
    spec = application.value["spec"]
    if spec.get("sources"):
        return [application.part("spec", "sources", index) for index in range(len(spec["sources"]))]
    if "source" not in spec:
        raise NotRenderedError("it has neither `source` nor `sources`", answer=_OWN_RENDERING)
    return [application.part("spec", "source")]


def _path_of(source: Document, application: Document) -> tuple[str | int, ...]:
    several = application.value["spec"].get("sources") or ()
    same = (
        index
        for index, each in enumerate(several)
        if all(each.get(it) == source.value.get(it) for it in ("repoURL", "path", "chart"))
    )
    exact = (index for index, each in enumerate(several) if each is source.value)
    return ("spec", "sources", next(exact, next(same, 0))) if several else ("spec", "source")


def _revision(source: Document) -> str:
    return source.spelling(("targetRevision",)) or str(source.value.get("targetRevision", ""))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _escaped(value: str) -> str:
    """Escape the commas of a parameter for Helm, unless it is a list in braces."""
    return value if value.startswith("{") and value.endswith("}") else re.sub(r"(?<!\\),", r"\\,", value)


def _expanded(application: Document, source: Document, stated: str) -> str:
    """Fill in Argo CD's build environment, such as $ARGOCD_APP_NAME. Any other variable is empty."""
    spec = application.value["spec"]
    known = {
        "NAME": application.value["metadata"]["name"],
        "NAMESPACE": spec["destination"].get("namespace", ""),
        "PROJECT_NAME": spec.get("project", ""),
        "SOURCE_REPO_URL": source.value["repoURL"],
        "SOURCE_PATH": source.value.get("path", ""),
        "SOURCE_TARGET_REVISION": _revision(source),
        # The commit is not known before the merge, and no upgrade depends on it.
        **dict.fromkeys(("REVISION", "REVISION_SHORT", "REVISION_SHORT_8"), "abcdef0"),
    }
    variables = {f"ARGOCD_APP_{name}": str(value) for name, value in known.items()}
    return _VARIABLE.sub(lambda it: "$" if it[0] == "$$" else variables.get(it[1] or it[2], ""), stated)


def _with_overrides(source: Document, folder: Path, name: str) -> Document:
    """Merge in the files in which Argo CD and its image updater keep overrides of a source's parameters."""
    for file in filter(
        Path.is_file, (folder / ".argocd-source.yaml", folder / f".argocd-source-{name}.yaml")
    ):
        for each in parse_as_helm_does(read_text(file), str(file)):
            source = Document(
                json.loads(json.dumps(deep_merge(source.value, each.value))), each.file, each.locate
            )
            drop_nulls(source)
            check_shape(source, _SOURCE)
    return source


def _kustomize_edits(options: Any, folder: Path) -> dict[str, Any]:
    """Return the fields that Argo CD sets with `kustomize edit` before it builds."""
    same = ("namePrefix", "nameSuffix", "namespace", "commonAnnotations", "patches", "components")
    edits = {name: options.get(name) for name in same}
    if options.get("ignoreMissingComponents"):
        edits["components"] = [each for each in options.get("components", ()) if existing(folder, each)]
    edits["images"] = list(_images(options.get("images", ())))
    edits["replicas"] = [
        {"name": each["name"], "count": int(count) if str(count := each.get("count")).isdecimal() else count}
        for each in options.get("replicas", ())
    ]
    if labels := options.get("commonLabels"):
        edits["labels"] = [
            {
                "pairs": labels,
                "includeSelectors": not options.get("labelWithoutSelector"),
                "includeTemplates": bool(options.get("labelIncludeTemplates")),
            }
        ]
    return {name: each for name, each in edits.items() if each}


def _images(stated: Sequence[str]) -> Iterator[dict[str, str]]:
    for found in filter(None, map(_IMAGE.fullmatch, stated)):
        yield {"name": found["newName"], **{key: each for key, each in found.groupdict().items() if each}}


def _as_applied(documents: Sequence[Document], namespace: str | None) -> list[Document]:
    """Drop the hooks that do not outlast a sync, and put the rest into the destination's namespace."""

    def is_gone(document: Document) -> bool:
        annotations = dig(document.value, "metadata", "annotations")
        hook = str(dig(annotations, "argocd.argoproj.io/hook", default=""))
        if not hook:
            return is_temporary_hook(document)
        is_deleted = "HookSucceeded" in str(dig(annotations, "argocd.argoproj.io/hook-delete-policy"))
        return is_deleted or document.value.get("kind") in ("Job", "Pod") or not re.search(r"Sync\b", hook)

    kept = [each for each in documents if not is_gone(each)]
    if namespace:
        put_in_namespace(kept, namespace)
    return kept
