"""Reads the objects with which a cluster upgrades its own nodes: MachineConfigPools and upgrade Plans.

A MachineConfigPool is OpenShift's, and a Plan is for the system-upgrade-controller of RKE2 and k3s. Each
gives settings to the node groups that it covers. The files of those providers name the sources.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.fields import Field
from kube_rehearsal.documents.places import Place
from kube_rehearsal.inputs.nodegroups.group_fields import read_setting
from kube_rehearsal.inputs.prepare.validation import LABEL_SELECTOR
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.drain_rules import PodDrainRule, PodTreatment, UpgradeJob
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import annotations_of, api_group, labels_of, name_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.selectors import selects
from kube_rehearsal.model.settings import NONE, ONE, Amount, Value
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import CONTROL_PLANE

_MACHINE_CONFIG = "machineconfiguration.openshift.io"
# Plans with other images do other work, such as patching the operating system.
_UPGRADES_KUBERNETES = re.compile(r"(k3s|rke2)-upgrade\b")


@dataclass
class StatedByObjects:
    settings: dict[str, dict[str, Value]] = field(default_factory=dict)
    drain_rules: list[PodDrainRule] = field(default_factory=list)
    jobs: dict[str, tuple[UpgradeJob, ...]] = field(default_factory=dict)
    notes: list[Remark] = field(default_factory=list)


@dataclass(frozen=True)
class _Plan:
    job: UpgradeJob
    concurrency: int
    settings: Mapping[str, Value]
    pod_selector: KubeObject | None


def read_upgrade_objects(
    manifests: Sequence[Manifest], groups: Mapping[str, Sequence[KubeObject]]
) -> StatedByObjects:
    """Return what the objects say about each node group. `groups` has the dumped nodes of each."""
    found, plans = StatedByObjects(), {group: list[_Plan]() for group in groups}
    for each in manifests:
        kind, name = (api_group(each.body), each.kind), name_of(each.body)
        if kind not in ((_MACHINE_CONFIG, "MachineConfigPool"), ("upgrade.cattle.io", "Plan")):
            continue
        spec = Field.of(Document(each.body, "", lambda _path: Place(1)))["spec"]
        try:
            if each.kind == "Plan":
                for group, plan in _plan_for_groups(name, spec, groups):
                    plans[group].append(plan)
            elif (group := CONTROL_PLANE if name == "master" else name) in groups:
                found.settings[group] = _pool_settings(spec)
        except InputError as error:
            raise InputError(f"{each.kind} {name}: {error.cause}", each.source) from None
    for group, nodes in groups.items():
        if plans[group]:
            _add_plans(found, group, plans[group])
        if annotations_of(nodes[0]).get(f"{_MACHINE_CONFIG}/controlPlaneTopology") == "SingleReplica":
            # Single-node OpenShift reboots without a drain.
            found.settings.setdefault(group, {})["drain"] = False
    return found


def _pool_settings(spec: Field) -> dict[str, Value]:
    settings = read_setting(spec["maxUnavailable"], "max-unavailable")
    # OpenShift takes 0 for 1.
    if settings.get("max-unavailable") in (NONE, Amount(0, percent=True)):
        settings["max-unavailable"] = ONE
    return {**settings, "paused": spec["paused"].is_true()}


def _plan_for_groups(
    name: str, spec: Field, groups: Mapping[str, Sequence[KubeObject]]
) -> Iterator[tuple[str, _Plan]]:
    if not _UPGRADES_KUBERNETES.search(spec.at("upgrade.image").raw_text()):
        return
    drain, deadline = spec["drain"], spec["jobActiveDeadlineSecs"].count()
    settings: dict[str, Value] = {
        "cordon": spec["cordon"].is_true(),
        "drain": bool(drain),
        "evict-bare-pods": drain["force"].is_true(),
        "force": drain["disableEviction"].is_true(),
        **({} if deadline is None else {"drain-timeout": float(deadline or math.inf)}),
    }
    selector, grace = spec["nodeSelector"].checked(LABEL_SELECTOR), drain["gracePeriod"]
    job = UpgradeJob(
        name,
        selector,
        [
            {key: each[key].raw_text() for key in ("key", "operator", "value", "effect")}
            for each in spec["tolerations"].elements()
        ],
        ignores_daemon_sets=drain["ignoreDaemonSets"].value is not False,
        deletes_empty_dirs=False not in (drain["deleteEmptydirData"].value, drain["deleteLocalData"].value),
        # With a negative one, each pod has its own.
        grace_period=None if grace.raw_text().startswith("-") else grace.count(),
    )
    plan = _Plan(
        job, spec["concurrency"].count(10**5) or 0, settings, drain["podSelector"].checked(LABEL_SELECTOR)
    )
    for group, nodes in groups.items():
        if any(selects(selector, labels_of(node)) for node in nodes):
            yield group, plan


def _add_plans(found: StatedByObjects, group: str, plans: Sequence[_Plan]) -> None:
    """Give the group the settings of its Plans. Several run side by side, so their concurrencies add up."""
    plan = max(plans, key=lambda each: (each.settings["drain"], each.settings["cordon"]))
    concurrency = sum(each.concurrency for each in plans)
    found.settings[group] = {
        **plan.settings,
        "max-unavailable": Amount(concurrency or 1),
        "paused": not concurrency,
    }
    found.jobs[group] = tuple(each.job for each in plans)
    if plan.pod_selector:
        origin, groups = f"the Plan {plan.job.plan}", frozenset([group])
        found.drain_rules += [
            PodDrainRule(origin, PodTreatment.DRAIN, groups, [(plan.pod_selector, {})]),
            PodDrainRule(origin, PodTreatment.SKIP, groups),
        ]
    if any(each.settings != plan.settings for each in plans):
        found.notes.append(
            f"The Plans {listing(each.job.plan for each in plans)} treat the nodes of {group} differently, "
            f"and all of them were upgraded as {plan.job.plan} says."
        )
