"""Finds the Flux variable, or the element of an ApplicationSet's generator, that a field comes from."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import Document, read_documents
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.fixes.changes import Edit, EditType, Ref, ref_of
from kube_rehearsal.fixes.diff.file_changes import WHOLE_FILE, value_at
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig

_FLUX_VARIABLE = re.compile(r"\$\{(\w+)(:?[-=][^}]*)?\}")
_PARAMETER = r"""["']?\{\{-?\s*\.?([\w.]+)[^}]*\}\}"""


def flux_variable(unsubstituted: Any, edit: Edit) -> str | None:
    """Return the name of the variable that is all of the edited field, before Flux substitutes it."""
    found = _FLUX_VARIABLE.fullmatch(str(value_at(unsubstituted, edit.path)))
    return found[1] if found and _sets_a_scalar(edit) else None


def setting_of_variable(kustomization: Document, name: str, value: Any, known: dict[Ref, Document]) -> Edit:
    """Return the edit that gives a variable this value: in the ConfigMap that defines it, or else inline."""
    own, post_build = ref_of(kustomization.value), dig(kustomization.value, "spec", "postBuild")
    if dig(post_build, "substitute", name) is None:
        for reference in reversed(dig(post_build, "substituteFrom", default=[])):
            ref = Ref("", reference["kind"], own.namespace, reference["name"])
            if ref.kind == "ConfigMap" and ref in known and dig(known[ref].value, "data", name) is not None:
                return Edit(ref, ("data", name), str(value))
    return Edit(own, ("spec", "postBuild", "substitute", name), str(value))


def parameter_of(application_set: Any, edit: Edit) -> str | None:
    """Return the generator's parameter that the template has in the edited field of an Application."""
    holder = dig(application_set, "spec", "template")
    for step in edit.path:
        # Values that are kept as text are no YAML until the parameters are filled in.
        if isinstance(holder, str):
            found = re.search(rf"\b{re.escape(str(edit.path[-1]))}:\s*{_PARAMETER}", holder)
            break
        holder = value_at(holder, (step,))
    else:
        found = re.fullmatch(_PARAMETER, str(holder))
    return found[1] if found and _sets_a_scalar(edit) else None


def settings_of_parameter(
    application_set: Document, application: Any, name: str, edit: Edit, root: Path
) -> list[tuple[Path | None, Edit]]:
    """Return edits that may give one Application's parameter its new value, the likeliest first.

    Each is to an element in the ApplicationSet, or comes with the file that a git generator reads.
    """
    old, text = str(value_at(application, edit.path)), json.dumps(application)
    ranked = []
    for file, path, element in _elements(
        dig(application_set.value, "spec", "generators"), ("spec", "generators"), root
    ):
        keys = (name,) if dig(element, name) is not None else tuple(name.split("."))
        if str(stated := value_at(element, keys)) == old:
            words = [*_texts(element), *(file.relative_to(root).with_suffix("").parts if file else ())]
            target = WHOLE_FILE if file else ref_of(application_set.value)
            is_number = isinstance(stated, int) and str(edit.value).isdecimal()
            value = int(edit.value) if is_number else str(edit.value)
            score = (
                sum(each in text for each in words),
                sum(each in ref_of(application).name for each in words),
            )
            ranked.append((score, file, replace(edit, target=target, path=(*path, *keys), value=value)))
    return [(file, each) for _, file, each in sorted(ranked, key=lambda each: each[0], reverse=True)]


def _elements(value: Any, path: FieldPath, root: Path) -> Iterator[tuple[Path | None, FieldPath, Any]]:
    if path[-2:-1] == ("elements",):
        yield None, path, value
    elif path[-3:-1] == ("git", "files"):
        with suppress(ValueError, NotImplementedError):
            for file in sorted(root.glob(str(dig(value, "path")))):
                with suppress(InputError):
                    yield from ((file, (), each.value) for each in read_documents(file)[-1:])
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _elements(each, (*path, key), root)


def _texts(value: Any) -> Sequence[str]:
    return (
        [text for each in value.values() for text in _texts(each)]
        if isinstance(value, dict)
        else [str(value)]
    )


def _sets_a_scalar(edit: Edit) -> bool:
    return edit.how is EditType.SET and isinstance(edit.value, str | int)
