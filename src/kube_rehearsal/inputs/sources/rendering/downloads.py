"""Runs `helm pull` and `git fetch` for remote.py, which has checked the addresses and --allow-remote.

A failure raises an InputError whose cause holds no password.
"""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote

from kube_rehearsal.documents import limits
from kube_rehearsal.documents.document import read_bytes
from kube_rehearsal.inputs.sources.git import git_environment
from kube_rehearsal.inputs.sources.rendering.sandbox import SecretFilter, open_sandbox
from kube_rehearsal.inputs.sources.rendering.source_types import RenderSettings
from kube_rehearsal.model.errors import InputError, Source

# Docker too speaks plain HTTP to a registry on this machine.
_LOOPBACK_REGISTRY = re.compile(r"oci://(localhost|127\.\d+\.\d+\.\d+|\[::1\])(:\d+)?(/|$)")
_GIT_SETTINGS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "core.autocrlf=false", "gc.auto=0")
_GIT_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LFS_SKIP_SMUDGE": "1",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",
    "GIT_HTTP_LOW_SPEED_TIME": "60",
    "LC_ALL": "C",
}


def pull_chart(address: str, name: str, version: str, settings: RenderSettings, where: Source) -> bytes:
    with open_sandbox(settings) as sandbox:
        _add_passwords(sandbox.secrets, address)
        (folder := sandbox.folder / "pulled").mkdir()
        options = ["pull", f"--version={version}", f"--destination={folder}"]
        if not address.startswith("oci://"):
            sandbox.run("helm", [*options, f"--repo={address}", "--", name], where, folder)
        elif not _LOOPBACK_REGISTRY.match(address):
            sandbox.run("helm", [*options, "--", f"{address}/{name}"], where, folder)
        else:
            try:
                sandbox.run("helm", [*options, "--plain-http", "--", f"{address}/{name}"], where, folder)
            except InputError as error:
                # This is how a server that speaks TLS answers.
                if not re.search(r"400|malformed HTTP", error.cause):
                    raise
                sandbox.run("helm", [*options, "--", f"{address}/{name}"], where, folder)
        for archive in folder.iterdir():
            return read_bytes(archive)
    raise InputError("helm saved no chart")


def list_refs(address: str) -> dict[str, str]:
    """Return the commit of each branch and tag, by its full name."""
    with TemporaryDirectory(prefix="kube-rehearsal-") as folder:
        lines = _git(Path(folder), address, "ls-remote", "--", address).splitlines()
    # An annotated tag is listed again as NAME^{}, with its commit.
    return {ref.removesuffix("^{}"): commit for commit, _, ref in (each.partition("\t") for each in lines)}


def check_out(address: str, commit: str, target: Path) -> None:
    """Write a commit's files to `target`. Git's own folder stays elsewhere, since it records the address."""
    with TemporaryDirectory(prefix="kube-rehearsal-") as name:
        folder = Path(name)
        _git(folder, address, "init", "--quiet", "--template=")
        try:
            _git(folder, address, "fetch", "--quiet", "--no-tags", "--depth=1", "--", address, commit)
        except InputError as error:
            if re.search(r"timed out|did not finish", error.cause):
                raise
            # A short id cannot be asked for, and some servers give no single commit.
            everything = ("+refs/heads/*:refs/fetched/*", "+refs/tags/*:refs/tags/*")
            _git(folder, address, "fetch", "--quiet", "--", address, *everything)
        target.mkdir()
        _git(folder, address, f"--work-tree={target}", "read-tree", "--reset", "-u", f"{commit}^{{commit}}")
    # A submodule is left as an empty folder, which would pass for one that has no manifests.
    for holder, folders, files in list(os.walk(target)):
        if not (folders or files or holder == str(target)):
            Path(holder).rmdir()


def _git(folder: Path, address: str, *arguments: str) -> str:
    command = ["git", *(word for each in _GIT_SETTINGS for word in ("-c", each)), *arguments]
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=git_environment() | _GIT_VARIABLES,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            # Without a terminal, ssh cannot wait for a password.
            start_new_session=True,
        )
    except OSError as error:
        raise InputError(f"git cannot be run: {error.strerror}") from None
    with process:
        try:
            output, errors = process.communicate(timeout=limits.MAX_RENDER_SECONDS)
        except subprocess.TimeoutExpired:
            raise InputError(
                f"git did not finish within the limit of {limits.MAX_RENDER_SECONDS} s"
            ) from None
        finally:
            if process.poll() is None:
                with suppress(AttributeError, OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
    if process.returncode:
        _add_passwords(secrets := SecretFilter(), address)
        raise InputError(f"git failed: {secrets.summary(errors).removeprefix('fatal: ')}")
    return output


def _add_passwords(secrets: SecretFilter, address: str) -> None:
    """Have a password hidden even where a tool quotes only a piece of the address."""
    for login in re.findall(r"^https?://(.*)@", address):
        password = login.partition(":")[2] or login
        secrets.add([password, unquote(password), *re.split(r"[/?#@]", password)])
