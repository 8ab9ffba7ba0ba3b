"""A NodePool with its node class, v1 or v1beta1."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kube_rehearsal.inputs.nodegroups.blueprint import GroupBlueprint
from kube_rehearsal.inputs.nodegroups.dumped_groups import OS_LABEL
from kube_rehearsal.inputs.nodegroups.karpenter.requirements import Requirements, read_requirements
from kube_rehearsal.inputs.nodegroups.template_fields import Field
from kube_rehearsal.model.annotations import DO_NOT_DISRUPT
from kube_rehearsal.model.cluster import custom_image
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.settings import NONE, Amount, Value
from kube_rehearsal.providers import karpenter
from kube_rehearsal.providers.karpenter import POOL_LABEL

# NodeClass is that of EKS Auto Mode.
CLOUDS = {"EC2NodeClass": "aws", "NodeClass": "aws", "AKSNodeClass": "azure"}
_ALL = Amount(100, percent=True)


@dataclass(frozen=True)
class Pool:
    body: Field
    # Absent if the input does not have it.
    node_class: Field
    requirements: Requirements
    # All that does not depend on the machine, the zones or the number of nodes.
    base: GroupBlueprint
    limits: Mapping[str, float]

    @property
    def name(self) -> str:
        return self.base.name

    @property
    def is_static(self) -> bool:
        return bool(self.body.at("spec.replicas"))

    def settings(self, size: int, most: int | None, notes: list[Remark]) -> dict[str, Value]:
        grace = self.body.at("spec.template.spec.terminationGracePeriod")
        return {
            **self.base.settings,
            **self._budget(size, notes),
            **grace.setting("termination-grace-period"),
            **({"autoscaler": False} if self.is_static else {}),
            **({} if most is None else {"max-size": min(most, 10**5)}),
        }

    def _budget(self, size: int, notes: list[Remark]) -> dict[str, Value]:
        """The strictest of those that always hold for drift."""
        if self.body.at("spec.template.metadata.annotations").key(DO_NOT_DISRUPT).is_true():
            return {"max-unavailable": NONE}
        if not (budgets := self.body.at("spec.disruption.budgets")):
            return {}
        amounts: list[Amount] = []
        for budget in budgets.items():
            if budget.key("reasons") and "Drifted" not in budget.key("reasons").texts():
                continue
            if budget.key("schedule"):
                notes.append(
                    f"NodePool {self.name} has a disruption budget on a schedule. The upgrade was rehearsed "
                    "outside its hours."
                )
                continue
            stated = (budget.key("nodes") or budget.standing_for("10%")).setting("max-unavailable")
            amounts += (each for each in stated.values() if isinstance(each, Amount))
        return {"max-unavailable": min(amounts, key=lambda each: each.of(max(size, 1)), default=_ALL)}


def read_pool(body: Field, node_classes: Sequence[Field]) -> Pool | None:
    """None while its name is open."""
    name, spec = body.at("metadata.name"), body.at("spec.template.spec")
    if not (text := name.label_value()):
        if name.is_open:
            return None
        raise name.error("is missing")
    reference = spec.key("nodeClassRef")
    node_class = _node_class(reference, node_classes)
    labels = body.at("spec.template.metadata.labels").labels()
    requirements = read_requirements(spec.key("requirements"), labels)
    of_class = node_class.key("spec")
    images = (
        of_class.key("amiFamily"),
        *(each.key("alias") for each in of_class.key("amiSelectorTerms").items()),
    )
    base = GroupBlueprint(
        text,
        0,
        (),
        (),
        body.source,
        cloud=_cloud(node_class or reference, requirements),
        labels={**labels, POOL_LABEL: text},
        # Not startupTaints, which are gone once a node is in use.
        taints=tuple(spec.key("taints").taints()),
        settings={"provider": karpenter.PROVIDER.name},
        windows=requirements.listed(OS_LABEL) == ["windows"]
        or any(each.spelled().lower().startswith("windows") for each in images),
        os=_image(of_class),
        disk_gib=_disk_gib(of_class),
        max_pods=(spec.at("kubelet.maxPods") or of_class.at("kubelet.maxPods", "maxPods")).count(9999),
    )
    limits = {key: each.amount() for key, each in body.at("spec.limits").entries()}
    return Pool(body, node_class, requirements, base, {k: v for k, v in limits.items() if v is not None})


def _node_class(reference: Field, node_classes: Sequence[Field]) -> Field:
    kind, name = reference.key("kind").spelled(), reference.key("name").spelled()
    for each in node_classes:
        if each.at("metadata.name").spelled() == name and kind in ("", each.key("kind").spelled()):
            return each
    return reference.standing_for(None)


def _image(spec: Field) -> str | None:
    """Terms without an alias select the user's own images, and the family only says how they are started."""
    family, terms = spec.key("amiFamily").spelled() or None, spec.key("amiSelectorTerms").items()
    aliases = (each.key("alias").spelled().partition("@")[0] for each in terms)
    return next(filter(None, aliases), None) or (custom_image(family) if terms else family)


def _cloud(node_class: Field, requirements: Requirements) -> str | None:
    if kind := node_class.key("kind").spelled():
        return CLOUDS.get(kind)
    # v1beta1 needs no kind in the reference.
    domains = {key.partition("/")[0] for key in requirements.keys}
    return "azure" if "karpenter.azure.com" in domains else "aws" if "karpenter.k8s.aws" in domains else None


def _disk_gib(spec: Field) -> int | None:
    """Pods' data is on the volume marked as root, else on the largest, as with Bottlerocket's two."""
    volumes = spec.key("blockDeviceMappings").items()
    marked = [each for each in volumes if each.key("rootVolume").is_true()]
    fields = [*(each.at("ebs.volumeSize") for each in marked or volumes), spec.at("ephemeralStorage.size")]
    return int(max(each.amount() or 0 for each in fields) / 2**30) or spec.key("osDiskSizeGB").count()
