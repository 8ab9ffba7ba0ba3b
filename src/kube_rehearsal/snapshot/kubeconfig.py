"""Finds a context in the kubeconfig, by kubectl's rules.

The Python client merges differently: there the last file's current-context wins, which is another cluster.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import Document, read_documents
from kube_rehearsal.documents.schema import MapOf, Required, Shape, boolean, check_shape, text
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.wording import listing

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_EXEC: dict[str, Shape] = {
    "apiVersion": Required(text),
    "command": Required(text),
    "args": [text],
    "env": [{"name": Required(text), "value": text}],
}
_SHAPES: dict[str, dict[str, Shape]] = {
    "context": {"cluster": Required(text), "user": text},
    "cluster": {
        "server": Required(text),
        "insecure-skip-tls-verify": boolean,
        "extensions": [{}],
        **dict.fromkeys(("certificate-authority", "proxy-url", "tls-server-name"), text),
    },
    "user": {
        "exec": _EXEC,
        "auth-provider": {"name": text, "config": MapOf(text)},
        "as-groups": [text],
        "as-user-extra": MapOf([text]),
        **dict.fromkeys(("client-certificate", "client-key", "tokenFile", "as", "as-uid"), text),
    },
}


@dataclass(frozen=True, repr=False)
class Context:
    """Its paths are absolute."""

    name: str
    cluster: dict[str, Any]
    user: dict[str, Any]
    # Of the user's entry, or of the context's if it has no user.
    source: Source


def kubeconfig_files(stated: Path | None) -> list[Path]:
    if stated:
        return [stated]
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    candidates = listed or [Path.home() / ".kube" / "config"]
    if present := [each for each in candidates if each.exists()]:
        return present
    raise InputError(f"there is no kubeconfig at {listing(map(str, candidates))}; name one with --kubeconfig")


def find_context(files: list[Path], name: str | None) -> Context:
    configs = [_checked(each) for file in files for each in read_documents(file)]
    where = Source(os.pathsep.join(map(str, files)))
    contexts = _entries(configs, "context")
    name = name or next(filter(None, (each.value.get("current-context") for each in configs)), None)
    if name not in contexts:
        problem = f'there is no context "{name}"' if name else "no context is current"
        known = f"choose {listing(sorted(contexts), most=20)}" if contexts else "it defines none to choose"
        raise InputError(f"{problem}; {known} with --context", where)
    context = _fields(contexts[name], "context")
    chosen: dict[str, Document] = {}
    for sort in filter(context.get, ("cluster", "user")):
        if not (entry := _entries(configs, sort).get(context[sort])):
            cause = f'the context "{name}" names the {sort} "{context[sort]}", which is not defined'
            raise InputError(cause, contexts[name].source())
        chosen[sort] = entry
    if "cluster" not in chosen:
        raise InputError(f'the context "{name}" names no cluster', contexts[name].source())
    user = _fields(chosen["user"], "user") if "user" in chosen else {}
    source = chosen.get("user", contexts[name]).source()
    return Context(name, _fields(chosen["cluster"], "cluster"), user, source)


def _checked(config: Document) -> Document:
    if not isinstance(config.value, dict) or config.value.get("kind", "Config") != "Config":
        raise InputError("this is not a kubeconfig", config.source())
    _drop_nulls(config.value)
    lists: dict[str, Shape] = {f"{sort}s": [{"name": Required(text)}] for sort in _SHAPES}
    check_shape(config, {**lists, "current-context": text})
    return config


def _drop_nulls(value: object) -> None:
    """kubectl writes `env: null` and `users: null`."""
    if isinstance(value, dict):
        for key in [key for key, item in value.items() if item is None]:
            del value[key]
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _drop_nulls(item)


def _entries(configs: list[Document], sort: str) -> dict[str, Document]:
    """The first file to define a name wins."""
    entries: dict[str, Document] = {}
    for config in configs:
        for index, entry in enumerate(config.value.get(f"{sort}s", ())):
            entries.setdefault(entry["name"], config.part(f"{sort}s", index))
    return entries


def _fields(entry: Document, sort: str) -> dict[str, Any]:
    entry.value.setdefault(sort, {})
    check_shape(entry, {sort: _SHAPES[sort]})
    folder = Path(entry.file).absolute().parent
    fields = {key: value for key, value in entry.value[sort].items() if value != ""}
    fields |= {key: str(folder / fields[key]) for key in _PATHS if key in fields}
    # A bare name is looked for on the PATH.
    if "exec" in fields and {"/", os.sep} & set(command := fields["exec"]["command"]):
        fields["exec"] = {**fields["exec"], "command": str(folder / command)}
    return fields
