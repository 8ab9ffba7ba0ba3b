"""Takes out of a pod's spec whatever could hold a secret."""

import re

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig
from kube_rehearsal.snapshot.excerpts import excerpt, scalars
from kube_rehearsal.snapshot.metadata import redacted_metadata

NOWHERE = "redacted.invalid"
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_SLEEP = re.compile(r"\bsleep\s+\d+(?:\.\d+)?m?")
# The cluster autoscaler's MIN:MAX:NAME. GCE's names are URLs.
_GROUP_SIZES = re.compile(r"""--nodes[= ]["']?(\d{1,6}:\d{1,6}:(?:[a-z]+://)?[\w./-]+)""")


def redact_pod_spec(spec: KubeObject) -> None:
    drop(spec, "dnsConfig", "ephemeralContainers", "hostAliases")
    containers = [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]
    for container in containers:
        _redact_container(container)
    for holder in (spec, *containers):
        drop(dig(holder, "securityContext", "windowsOptions", default={}), "gmsaCredentialSpec")
    for volume in spec.get("volumes") or ():
        redact_source(volume)
        if claim := dig(volume, "ephemeral", "volumeClaimTemplate"):
            claim["metadata"] = redacted_metadata(claim)


def redact_source(volume: KubeObject) -> None:
    """Of a pod's volume or a PersistentVolume's spec."""
    drop(volume.get("csi") or {}, "volumeAttributes")
    drop(volume.get("flexVolume") or {}, "options")
    if "gitRepo" in volume:
        volume["gitRepo"]["repository"] = NOWHERE
    if str(dig(volume, "azureDisk", "diskURI")).startswith("https://"):
        volume["azureDisk"]["diskURI"] = f"https://{NOWHERE}/disk.vhd"
    for source in dig(volume, "projected", "sources", default=[]):
        drop(source.get("podCertificate") or {}, "userAnnotations")


def drop(mapping: KubeObject, *keys: str) -> None:
    for key in keys:
        mapping.pop(key, None)


def _redact_container(container: KubeObject) -> None:
    sizes = _GROUP_SIZES.findall(" ".join((*container.get("command", ()), *container.get("args", ()))))
    drop(container, "command", "args", "env", "envFrom", "workingDir")
    if sizes:
        container["args"] = [f"--nodes={each}" for each in sizes]
    hooks = (dig(container, "lifecycle", name) for name in ("postStart", "preStop"))
    for handler in filter(None, (*hooks, *map(container.get, _PROBES))):
        for call in handler.keys() & {"httpGet", "tcpSocket", "grpc"}:
            handler[call] = excerpt(handler[call], scalars("port scheme"))
        if "exec" in handler:
            sleeps = _SLEEP.findall(" ".join(dig(handler, "exec", "command", default=[])))
            handler["exec"] = {"command": ["sh", "-c", "; ".join(sleeps)] if sleeps else ["true"]}
