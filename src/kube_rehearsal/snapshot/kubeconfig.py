"""Finds a context in the user's kubeconfig by kubectl's rules, and gets its credentials.

The Kubernetes Python client is used for neither. When it merges several files, the last current-context wins
and not the first, which may be another cluster. It also hides a credential plugin's prompts, and carries on
anonymously if the plugin fails.
"""

import base64
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kube_rehearsal.documents.document import Document, read_documents, read_text
from kube_rehearsal.documents.schema import MapOf, Required, Shape, boolean, check_shape, text
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.wording import listing

_log = logging.getLogger(__name__)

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
_UNATTENDED_PLUGIN_SECONDS = 60
_IMPERSONATED = {"as": "User", "as-uid": "Uid"}
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"
# A credential plugin with provideClusterInfo gets these fields of the cluster.
_CLUSTER_INFO = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
)


@dataclass(frozen=True, repr=False)
class Context:
    """A context with the entries of its cluster and its user. The file paths in them are absolute."""

    name: str
    cluster: dict[str, Any]
    user: dict[str, Any]
    # The place of the user's entry, or of the context's own entry if it names no user.
    source: Source
    # The kubeconfig files in which it was found.
    files: tuple[Path, ...] = ()


def kubeconfig_files(stated: Path | None) -> list[Path]:
    """Return the stated file, else the existing files in $KUBECONFIG, else ~/.kube/config."""
    if stated:
        return [stated]
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    candidates = listed or [Path.home() / ".kube" / "config"]
    if present := [each for each in candidates if each.exists()]:
        return present
    raise InputError(f"there is no kubeconfig at {listing(map(str, candidates))}; name one with --kubeconfig")


def find_context(files: list[Path], name: str | None) -> Context:
    """Return the context `name`, or else the current context of the first file that sets one."""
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
    for section in filter(context.get, ("cluster", "user")):
        if not (entry := _entries(configs, section).get(context[section])):
            cause = f'the context "{name}" names the {section} "{context[section]}", which is not defined'
            raise InputError(cause, contexts[name].source())
        chosen[section] = entry
    if "cluster" not in chosen:
        raise InputError(f'the context "{name}" names no cluster', contexts[name].source())
    user = _fields(chosen["user"], "user") if "user" in chosen else {}
    source = chosen.get("user", contexts[name]).source()
    return Context(name, _fields(chosen["cluster"], "cluster"), user, source, tuple(files))


def read_again(context: Context) -> Context:
    """Return the context as its files have it now, since someone may have logged in again.

    It is returned unchanged if the files cannot be read, or if its name now stands for another server.
    """
    try:
        fresh = find_context(list(context.files), context.name)
    except InputError:
        return context
    return fresh if fresh.cluster["server"] == context.cluster["server"] else context


def _checked(config: Document) -> Document:
    if not isinstance(config.value, dict) or config.value.get("kind", "Config") != "Config":
        raise InputError("this is not a kubeconfig", config.source())
    _drop_nulls(config.value)
    lists: dict[str, Shape] = {f"{section}s": [{"name": Required(text)}] for section in _SHAPES}
    check_shape(config, {**lists, "current-context": text})
    return config


def _drop_nulls(value: object) -> None:
    """Remove null fields at any depth, since kubectl writes `env: null` and `users: null`."""
    if isinstance(value, dict):
        for key in [key for key, item in value.items() if item is None]:
            del value[key]
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _drop_nulls(item)


def _entries(configs: list[Document], section: str) -> dict[str, Document]:
    """Return the contexts, clusters or users of all files by name. The first file to define a name wins."""
    entries: dict[str, Document] = {}
    for config in configs:
        for index, entry in enumerate(config.value.get(f"{section}s", ())):
            entries.setdefault(entry["name"], config.part(f"{section}s", index))
    return entries


def _fields(entry: Document, section: str) -> dict[str, Any]:
    """Return an entry's non-empty fields, with its paths resolved against the kubeconfig's folder."""
    entry.value.setdefault(section, {})
    check_shape(entry, {section: _SHAPES[section]})
    folder = Path(entry.file).absolute().parent
    fields = {key: value for key, value in entry.value[section].items() if value != ""}
    fields |= {key: str(folder / fields[key]) for key in _PATHS if key in fields}
    # A command without a slash is left alone, to be looked up on PATH.
    if "exec" in fields and {"/", os.sep} & set(command := fields["exec"]["command"]):
        fields["exec"] = {**fields["exec"], "command": str(folder / command)}
    return fields


def credentials(context: Context, unattended_until: threading.Event | None = None) -> dict[str, Any]:
    """Return the context's user entry, with an exec plugin or OIDC provider replaced by its credentials.

    With `unattended_until`, a plugin gets no terminal, and is ended if that event is set before it answers.
    """
    user = {key: value for key, value in context.user.items() if key not in ("exec", "auth-provider")}
    if provider := context.user.get("auth-provider"):
        if provider.get("name") != "oidc":
            cause = f"kubectl dropped the auth-provider {provider.get('name')} in 1.26; use an exec plugin"
            raise InputError(cause, context.source)
        # The token is not renewed. That would use up the refresh token, and we never write the kubeconfig.
        return {**user, "token": dig(provider, "config", "id-token", default="")}
    if "exec" in context.user and user.keys().isdisjoint(("token", "tokenFile")):
        return user | _from_plugin(context, unattended_until)
    return user


def impersonation(context: Context) -> list[tuple[str, str]]:
    """Return the Impersonate-* headers for the user's `as`, `as-uid`, `as-groups` and `as-user-extra`."""
    user = context.user
    headers = [(f"Impersonate-{name}", user[key]) for key, name in _IMPERSONATED.items() if key in user]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return headers


def _from_plugin(context: Context, unattended_until: threading.Event | None) -> dict[str, str]:
    output = _run_plugin(context, unattended_until)
    try:
        status = json.loads(output)["status"]
        found = {"token": status["token"].strip()} if status.get("token") else {}
        if status.get("clientCertificateData"):
            found["client-certificate-data"] = _encoded(status["clientCertificateData"])
            found["client-key-data"] = _encoded(status["clientKeyData"])
    except (ValueError, LookupError, TypeError, AttributeError):
        found = {}
    if not found:
        raise _failure(context, "printed no ExecCredential with a token or a certificate")
    return found


def _run_plugin(context: Context, unattended_until: threading.Event | None) -> bytes:
    """Run the exec credential plugin, and return its standard output."""
    plugin = context.user["exec"]
    # On Windows this also finds the .cmd file that starts gcloud or az.
    binary = shutil.which(plugin["command"])
    if not binary:
        raise _failure(context, f"was not found. {plugin.get('installHint', '')}".strip())
    _log.info("Running the credential plugin %s", binary)
    has_terminal = unattended_until is None and sys.stdin is not None and sys.stdin.isatty()
    interactive = has_terminal and plugin.get("interactiveMode") != "Never"
    if plugin.get("interactiveMode") == "Always" and not interactive:
        raise _failure(context, "needs a terminal on standard input")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(context.cluster)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    stated = {each["name"]: each.get("value", "") for each in plugin.get("env", ())}
    command = [binary, *plugin.get("args", ())]
    env = {**os.environ, **stated, "KUBERNETES_EXEC_INFO": json.dumps(request)}
    try:
        if unattended_until is None:
            # Its prompts go to the terminal.
            stdin = None if interactive else subprocess.DEVNULL
            ran = subprocess.run(command, env=env, stdin=stdin, stdout=subprocess.PIPE)
        else:
            ran = _run_unattended(command, env, unattended_until)
    except subprocess.TimeoutExpired:
        raise _failure(context, "gave no answer, and may be waiting for someone to log in") from None
    except (OSError, ValueError) as error:
        raise _failure(context, f"could not be run: {error}") from None
    if ran.returncode:
        advice = "log in again in another terminal" if unattended_until else "log in, and try again"
        raise _failure(context, f"failed with status {ran.returncode}; {advice}")
    return ran.stdout


def _run_unattended(
    command: list[str], env: dict[str, str], until: threading.Event
) -> subprocess.CompletedProcess[bytes]:
    deadline, nothing = time.monotonic() + _UNATTENDED_PLUGIN_SECONDS, subprocess.DEVNULL
    # In a session of its own it cannot open /dev/tty either.
    with subprocess.Popen(
        command, env=env, stdin=nothing, stdout=subprocess.PIPE, stderr=nothing, start_new_session=True
    ) as plugin:
        while not until.is_set() and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                output, _ = plugin.communicate(timeout=0.05)
                return subprocess.CompletedProcess(command, plugin.returncode, output)
        if sys.platform == "win32":
            plugin.kill()
        else:
            os.killpg(plugin.pid, signal.SIGKILL)
    raise subprocess.TimeoutExpired(command, _UNATTENDED_PLUGIN_SECONDS)


def _cluster_info(cluster: dict[str, Any]) -> dict[str, Any]:
    info = {key: cluster[key] for key in _CLUSTER_INFO if key in cluster}
    if "certificate-authority" in cluster:
        authority = read_text(Path(cluster["certificate-authority"]))
        info.setdefault("certificate-authority-data", _encoded(authority))
    for each in cluster.get("extensions", ()):
        if each.get("name") == _EXEC_EXTENSION:
            info["config"] = each.get("extension")
    return info


def _encoded(pem: str) -> str:
    return base64.b64encode(pem.encode()).decode()


def _failure(context: Context, problem: str) -> InputError:
    return InputError(f"the credential plugin {context.user['exec']['command']} {problem}", context.source)
