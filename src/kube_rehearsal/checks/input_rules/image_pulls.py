"""Images that may exist only in the old nodes' caches. No registry is asked, and no image is named."""

import re
from collections.abc import Iterator

from kube_rehearsal.checks.input_rules.facts import Facts
from kube_rehearsal.checks.input_rules.templates import images, index_of, mappings, workload_key
from kube_rehearsal.model.events import NodeChanged
from kube_rehearsal.model.objects import dig, name_of
from kube_rehearsal.model.outcomes import Remark, remark

_WITHDRAWN = re.compile(r"((index\.|registry-1\.)?docker\.io/)?bitnami/[^/]+")
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull")


def cached_images(facts: Facts) -> Iterator[Remark]:
    if not (facts.fresh or facts.moved):
        return
    failing = _failing_to_pull(facts)
    # A provider may also recreate a machine under its old name.
    gone = {each.node for each in facts.events if isinstance(each, NodeChanged) and each.gone}
    has_new_machines = bool(set(map(name_of, facts.after)) - (set(map(name_of, facts.before)) - gone))
    for template in facts.disturbed:
        never = [
            each.get("name") for each, _, _ in images(template) if each.get("imagePullPolicy") == "Never"
        ]
        withdrawn = [
            container.get("name")
            for container, repository, tag in images(template)
            if _WITHDRAWN.fullmatch(repository) and tag not in ("", "latest")
        ]
        if has_new_machines and (never or template.workload in failing):
            why = (
                f"Container {never[0]} has imagePullPolicy: Never"
                if never
                else "One of its pods fails to pull an image already"
            )
            yield remark(
                "image-on-node",
                f"{why}, so it starts on a new node only if that has the image.",
                template.workload,
                'If the new nodes have it, accept this in rehearsal.toml, with question = "image-on-node".',
            )
        elif withdrawn:
            yield remark(
                "cached-image",
                f"Container {withdrawn[0]} pins a tag of a public catalogue that withdrew its versioned tags "
                "in 2025, so it may start only on nodes that have the image. Try it on a new node.",
                template.workload,
            )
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
