"""Images that may exist only in the old nodes' caches. No registry is asked, and no image is named."""

import re
from collections.abc import Iterator

from kube_rehearsal.advice.facts import Facts
from kube_rehearsal.advice.templates import images, index_of, mappings, workload_key
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.outcomes import Remark, remark

_WITHDRAWN = re.compile(r"((index\.|registry-1\.)?docker\.io/)?bitnami/[^/]+")
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull")


def cached_images(facts: Facts) -> Iterator[Remark]:
    if not (facts.fresh or facts.moved):
        return
    failing = _failing_to_pull(facts)
    for template in facts.disturbed:
        reasons = ["One of its pods fails to pull an image already"] * (template.workload in failing)
        for container, repository, tag in images(template):
            if container.get("imagePullPolicy") == "Never":
                reasons.append(f"Container {container.get('name')} has imagePullPolicy: Never")
            elif _WITHDRAWN.fullmatch(repository) and tag not in ("", "latest"):
                reasons.append(
                    f"Container {container.get('name')} pins a tag of a public catalogue that withdrew its "
                    "versioned tags in 2025"
                )
        if reasons:
            told = f"{reasons[0]}, so it may start only on nodes that have the image. Try it on a new node."
            yield remark("cached-image", told, template.workload)
    yield "Pulling images: one that is gone from its registry runs only while an old node has it cached."


def _failing_to_pull(facts: Facts) -> set[str]:
    index = index_of(facts.originals)
    return {
        workload_key(pod, index)
        for pod in facts.originals
        for key in ("initContainerStatuses", "containerStatuses")
        for status in mappings(dig(pod, "status", key))
        if dig(status, "state", "waiting", "reason") in _PULL_FAILURES
    }
