"""Reads the options of the cluster autoscaler and of Karpenter from their Deployments."""

import re
from collections.abc import Iterable

from kube_rehearsal.inputs.prepare.images import shown_settings
from kube_rehearsal.model.cluster import KarpenterOptions, KubeObject, Manifest
from kube_rehearsal.model.objects import dig, name_of, repository_and_tag
from kube_rehearsal.providers import PROVIDERS

# Karpenter has refused pods with resource claims since 1.7. Before that, it took no notice of the claims.
_BEFORE_DRA = re.compile(r"v?(0\.\d+|1\.[0-6])\.")


def number_in_flag(flag: re.Pattern[str], deployments: Iterable[KubeObject], default: int) -> int:
    """Return the value that the Deployments' command lines last give to a flag."""
    commands = (
        " ".join((*container.get("command", ()), *container.get("args", ())))
        for each in deployments
        for container in dig(each, "spec", "template", "spec", "containers", default=())
    )
    stated = flag.findall(" ".join(commands))
    return int(stated[-1]) if stated else default


def karpenter_options(manifests: Iterable[Manifest]) -> KarpenterOptions:
    """Return the options of Karpenter's Deployment, or the defaults if the input has none."""
    endings = tuple(each.autoscaler for each in PROVIDERS.values() if each.autoscaler)
    for each in manifests:
        if each.kind == "Deployment" and name_of(each.body).endswith(endings):
            pod = dig(each.body, "spec", "template", default={})
            settings, containers = shown_settings(pod), dig(pod, "spec", "containers", default=())
            tags = (repository_and_tag(str(it.get("image")))[1] for it in containers[:1])
            return KarpenterOptions(
                refuses_claims="heeds-claims" not in settings and not any(map(_BEFORE_DRA.match, tags)),
                enforces_min_values="relaxes-min-values" not in settings,
            )
    return KarpenterOptions()
