"""Blanks out what kubectl and Helm print around their documents, as `2>&1` or `--dry-run` saves it.

Each message becomes an empty line, so that line numbers stay right. An error is never read past, since the
objects that the command failed to list are missing.
"""

import re

from kube_rehearsal.model.errors import InputError, Source

# The patterns begin with a line break and not with ^, which is many times faster on a large dump.
_MESSAGE = re.compile(
    r'\n(?:(?:Warning|WARNING): |[IWE]\d{4} \d\d:\d\d:\d\d\.\d+ |Defaulted container "|No resources found'
    r"|Flag --\S+ has been deprecated|Cluster info dumped to |Pulled: |Digest: sha256:|\w+\.go:\d+: "
    r'|level=(?:DEBUG|INFO|WARN) msg=|Release "[^"\n]+" (?:has been upgraded|does not exist)).*'
)
_FAILED_REQUEST = re.compile(
    r"\n(?:Error from server(?: \((\w+)\))?|Unable to connect to the server|The connection to the server "
    r"|error: (?:You must be logged in|the server )|F\d{4} \d\d:\d\d:\d\d\.\d+ )"
)
# Other tools' YAML may have a key of this name, so it counts only beside Kubernetes objects.
_ERROR = re.compile(r"\n[Ee]rror: \S")
_OBJECT = re.compile(r'\n(?:apiVersion:|kind:|\{\s*"(?:apiVersion|kind)")')

_HELM_RELEASE = re.compile(r"\n(?:NAME: .*\nLAST DEPLOYED: |(?:HOOKS|MANIFEST|NOTES): *\n|STATUS: [a-z-]+\n)")
_HELM_HEADING = re.compile(
    r"\n(?:NAME|LAST DEPLOYED|NAMESPACE|STATUS|REVISION|CHART|VERSION|APP_VERSION|DESCRIPTION|APPLY_METHOD"
    r"|TEST SUITE|Last Started|Last Completed|Phase|HOOKS|MANIFEST):.*"
)
_HELM_VALUES = re.compile(r"\n(?:USER-SUPPLIED|COMPUTED) VALUES:\n.*?(?=\n(?:HOOKS|MANIFEST):)", re.DOTALL)
# A chart's notes are free text, which ends only where another release or another document begins.
_HELM_NOTES = re.compile(
    r"\nNOTES:.*?(?=\nNAME: [^\n]*\nLAST DEPLOYED: |\n--- *\n(?:#[^\n]*\n|\n)*(?:apiVersion|kind):|\Z)",
    re.DOTALL,
)


def without_tool_messages(text: str, file: str) -> str:
    text = f"\n{text}"
    _refuse_errors(text, file)
    if _HELM_RELEASE.search(text):
        for notes in _HELM_NOTES.finditer(text):
            if found := _OBJECT.search(text, notes.start(), notes.end()):
                cause = "this object is among Helm's NOTES; remove the notes, or put a line of --- above it"
                raise InputError(cause, _source(found, file))
        for pattern in (_HELM_VALUES, _HELM_NOTES, _HELM_HEADING):
            text = pattern.sub(_line_breaks, text)
    return _MESSAGE.sub("\n", text)[1:]


def _refuse_errors(text: str, file: str) -> None:
    # The line is not quoted, since it may hold a user's name or an address.
    if found := _FAILED_REQUEST.search(text):
        reason = f" ({found[1]})" if found[1] else ""
        cause = f"this line is an error from kubectl{reason}, so the dump is incomplete; take it again"
        raise InputError(cause, _source(found, file))
    if (found := _ERROR.search(text)) and _OBJECT.search(text):
        cause = "this line is an error from kubectl or Helm, so objects may be missing; save its output again"
        raise InputError(cause, _source(found, file))


def _line_breaks(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")


def _source(found: re.Match[str], file: str) -> Source:
    return Source(file, found.string.count("\n", 0, found.start() + 1))
