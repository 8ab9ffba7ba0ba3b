"""Works out how Flux renders a HelmRelease."""

import hashlib
import json
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.archives import Entry, content
from kube_rehearsal.documents.document import Document, decode_text
from kube_rehearsal.documents.schema import Required, Shape, check_shape, text
from kube_rehearsal.inputs.gitops.deployers import Part, Plan, identity_of
from kube_rehearsal.inputs.gitops.flux_kustomizations import PATCHES, patches_of
from kube_rehearsal.inputs.gitops.flux_sources import (
    REFERENCE,
    FluxSources,
    key_of,
    may_exist,
)
from kube_rehearsal.inputs.gitops.known_objects import (
    Data,
    KnownObjects,
)
from kube_rehearsal.inputs.gitops.repositories import inside, split_chart_address
from kube_rehearsal.inputs.sources.rendering.charts import is_chart
from kube_rehearsal.inputs.sources.rendering.helm import file_in_chart
from kube_rehearsal.inputs.sources.rendering.remote import chart_at
from kube_rehearsal.inputs.sources.rendering.source_types import (
    HelmSource,
    NotRenderedError,
    RenderSettings,
    Values,
)
from kube_rehearsal.model.objects import dig

_LONGEST_RELEASE_NAME = 53
_STAND_IN = "not-supplied"

_CHART: Shape = {"chart": Required(text), "sourceRef": Required(REFERENCE), "valuesFiles": [text]}
_HELM_RELEASE: Shape = {
    "chart": {"spec": Required(_CHART)},
    "chartRef": REFERENCE,
    "releaseName": text,
    "targetNamespace": text,
    "values": {},
    "valuesFrom": [{"kind": Required(text), "name": Required(text), "valuesKey": text, "targetPath": text}],
    "postRenderers": [{"kustomize": {**PATCHES, "images": [{}]}}],
}


class FluxHelmReleases:
    def __init__(self, objects: KnownObjects, sources: FluxSources, settings: RenderSettings) -> None:
        self._objects, self._sources, self._settings = objects, sources, settings

    def plan(self, document: Document, plan: Plan) -> None:
        check_shape(document, {"spec": Required(_HELM_RELEASE)})
        spec = document.value["spec"]
        values, parameters, is_complete = self._values_from(document, plan)
        if spec.get("values"):
            values.append(Values(json.dumps(spec["values"]), holder=document, path=("spec", "values")))
        chart, checkout, defaults = self._chart(document, plan)
        if not is_complete:
            # The missing values could change anything, so a rehearsal without them could raise false alarms.
            return
        source = HelmSource(
            chart,
            _release_name(document.value),
            spec.get("targetNamespace") or identity_of(document.value)[2],
            (*defaults, *values),
            tuple(parameters),
            post_renderers=tuple(patches_of(it.get("kustomize", {})) for it in spec.get("postRenderers", ())),
            has_defaults=not defaults,
        )
        plan.parts.append(Part(source, checkout))

    def _values_from(
        self, document: Document, plan: Plan
    ) -> tuple[list[Values], list[tuple[str, str]], bool]:
        """Return the values and the parameters of `valuesFrom`, and whether every set of values is known."""
        values, parameters, is_complete = [], [], True
        own = self._objects.unknown_variables.setdefault(identity_of(document.value), set())
        for reference in document.value["spec"].get("valuesFrom", ()):
            key, target = reference.get("valuesKey", "values.yaml"), reference.get("targetPath")
            data = self._objects.data(key_of(reference, document))
            if data is None and reference.get("optional") is True:
                plan.problems.append(may_exist(reference))
                continue
            data = data or Data(None)
            if data.values is not None and key not in data.values and reference.get("optional") is True:
                continue
            stated = (data.values or {}).get(key)
            if stated is None:
                plan.problems.append(_unreadable(reference, data, key))
                is_complete &= bool(target)
                plan.stand_ins.add(stated := _STAND_IN)
            elif reference["kind"] == "Secret":
                self._objects.secrets.add(stated)
            if data.holder:
                own |= self._objects.unknown_variables.get(identity_of(data.holder.value), set())
            if target in document.value["spec"].get("values", ()):
                # Flux merges `values` last. Only a path below the top survives that.
                continue
            if target:
                is_quoted = len(stated) > 1 and stated[0] == stated[-1] and stated[0] in "'\""
                flag = (
                    "--set-literal" if reference.get("literal") else "--set-string" if is_quoted else "--set"
                )
                parameters.append((flag, f"{target}={stated[1:-1] if flag == '--set-string' else stated}"))
            else:
                is_plain = data.holder and dig(data.holder.value, "stringData", key) is not None
                field = "stringData" if is_plain else "data"
                values.append(Values(stated, holder=data.holder, path=(field, key)))
        return values, parameters, is_complete

    def _chart(self, document: Document, plan: Plan) -> tuple[Entry, Path | None, list[Values]]:
        """Return a release's chart, its git checkout if it has one, and values in place of its defaults."""
        spec, holder = document.value["spec"], document
        if reference := spec.get("chartRef"):
            holder = self._sources.get(reference, document)
            if reference["kind"] == "OCIRepository":
                return self._chart_in_registry(holder), None, []
            if reference["kind"] != "HelmChart":
                raise NotRenderedError(f"its chart is in the {reference['kind']} {reference['name']}")
            check_shape(holder, {"spec": Required(_CHART)})
        elif "chart" not in spec:
            raise document.error(("spec", "chart"), "is missing")
        stated = holder.part("spec") if reference else holder.part("spec", "chart", "spec")
        name, origin, where = stated.value["chart"], stated.value["sourceRef"], stated.source()
        files = [*filter(None, [stated.value.get("valuesFile")]), *stated.value.get("valuesFiles", ())]
        checkout = None
        if origin["kind"] == "HelmRepository":
            address = str(dig(self._sources.get(origin, holder).value, "spec", "url", default=""))
            version = stated.spelling(("version",)) or str(stated.value.get("version", "*"))
            chart = chart_at(address, name, "" if version == "*" else version, self._settings, where)
            found = [file_in_chart(chart, each) for each in files]
        else:
            checkout, chart, _ = self._sources.folder(holder, origin, name, plan)
            found = [inside(checkout, each, where, exists=False) for each in files]
        if not is_chart(chart):
            raise NotRenderedError(f"its chart {name} has no Chart.yaml")
        if not stated.value.get("ignoreMissingValuesFiles") and not all(each.is_file() for each in found):
            raise NotRenderedError("one of its valuesFiles does not exist")
        defaults = [
            Values(
                decode_text(content(each), str(each)), each if checkout and isinstance(each, Path) else None
            )
            for each in found
            if each.is_file()
        ]
        return chart, checkout, defaults

    def _chart_in_registry(self, repository: Document) -> Entry:
        address, name = split_chart_address(dig(repository.value, "spec", "url", default=""))
        reference = dig(repository.value, "spec", "ref")
        version = dig(reference, "semver") or dig(reference, "tag")
        if not version and dig(reference, "digest"):
            raise NotRenderedError("its chart is pinned by a digest alone", answer="State its tag too.")
        version = "" if version in (None, "*", "latest") else str(version)
        return chart_at(address, name, version, self._settings, repository.source())


def _unreadable(reference: Any, data: Data, key: str) -> NotRenderedError:
    name = f"the {reference['kind']} {reference['name']}"
    if data.values is None:
        cause = f"it takes values from {name}, whose content is not in the input"
    else:
        cause = f"it takes values from {name}, " + (
            "which is encrypted" if key in data.values else f"which has no {key}"
        )
    return NotRenderedError(
        cause, answer=f"Add a readable copy of {name} to the paths, in which passwords may be made up."
    )


def _release_name(release: Any) -> str:
    spec, name = release["spec"], release["metadata"]["name"]
    name = spec.get("releaseName") or "-".join(filter(None, (spec.get("targetNamespace"), name)))
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    return name if len(name) <= _LONGEST_RELEASE_NAME else f"{name[:40]}-{digest[:12]}"
