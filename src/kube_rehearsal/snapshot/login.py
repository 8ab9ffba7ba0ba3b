"""The credentials of a context.

The Python client's own way with an exec plugin logs a failure and goes on as nobody, and hides the plugin's
prompts, so the plugin is run here.
"""

import base64
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kube_rehearsal.documents.document import read_text
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig
from kube_rehearsal.snapshot.kubeconfig import Context

_IMPERSONATED = {"as": "User", "as-uid": "Uid"}
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"
_TOLD_OF_CLUSTER = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
)


def credentials(context: Context) -> dict[str, Any]:
    """As a kubeconfig's user that needs no program and no renewal."""
    user = {key: value for key, value in context.user.items() if key not in ("exec", "auth-provider")}
    if provider := context.user.get("auth-provider"):
        if provider.get("name") != "oidc":
            cause = f"kubectl dropped the auth-provider {provider.get('name')} in 1.26; use an exec plugin"
            raise InputError(cause, context.source)
        # Renewing it would use up the refresh token, and the kubeconfig is never written.
        return {**user, "token": dig(provider, "config", "id-token", default="")}
    if "exec" in context.user and user.keys().isdisjoint(("token", "tokenFile")):
        return user | _from_plugin(context)
    return user


def impersonation(context: Context) -> list[tuple[str, str]]:
    user = context.user
    headers = [(f"Impersonate-{name}", user[key]) for key, name in _IMPERSONATED.items() if key in user]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return headers


def _from_plugin(context: Context) -> dict[str, str]:
    output = _run_plugin(context)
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


def _run_plugin(context: Context) -> bytes:
    plugin = context.user["exec"]
    # On Windows this also finds the .cmd file that starts gcloud or az.
    program = shutil.which(plugin["command"])
    if not program:
        raise _failure(context, f"was not found. {plugin.get('installHint', '')}".strip())
    interactive = plugin.get("interactiveMode") != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.get("interactiveMode") == "Always" and not interactive:
        raise _failure(context, "needs a terminal on standard input")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(context.cluster)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    stated = {each["name"]: each.get("value", "") for each in plugin.get("env", ())}
    try:
        ran = subprocess.run(
            [program, *plugin.get("args", ())],
            env={**os.environ, **stated, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        raise _failure(context, f"could not be run: {error}") from None
    if ran.returncode:
        raise _failure(context, f"failed with status {ran.returncode}; log in, and try again")
    return ran.stdout


def _cluster_info(cluster: dict[str, Any]) -> dict[str, Any]:
    info = {key: cluster[key] for key in _TOLD_OF_CLUSTER if key in cluster}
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
