"""What a NodePool requires of its nodes' labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from kube_rehearsal.documents.schema import one_of
from kube_rehearsal.inputs.nodegroups.dumped_groups import ARCHITECTURE_LABEL, INSTANCE_TYPE_LABEL, OS_LABEL
from kube_rehearsal.inputs.nodegroups.template_fields import Field
from kube_rehearsal.model.objects import BETA_ZONE_LABEL, ZONE_LABEL
from kube_rehearsal.model.selectors import Rule, satisfies

# Karpenter reads each as the other.
_ALIASES = {
    BETA_ZONE_LABEL: ZONE_LABEL,
    "topology.ebs.csi.aws.com/zone": ZONE_LABEL,
    **{
        f"beta.{key.removeprefix('node.')}": key
        for key in (ARCHITECTURE_LABEL, OS_LABEL, INSTANCE_TYPE_LABEL)
    },
}
# From the bound to the nearest value that meets it.
_STEPS = {"Gt": 1, "Lt": -1}
_BOUNDS = (*_STEPS, "Gte", "Lte")
_OPERATORS = one_of("In", "NotIn", "Exists", "DoesNotExist", *_BOUNDS)
_ANY_VALUE = "any"


@dataclass(frozen=True)
class Requirements:
    rules: tuple[Rule, ...]

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(each["key"] for each in self.rules))

    def allow(self, labels: Mapping[str, str], keys: Iterable[str] | None = None) -> bool:
        """Judged on these keys, or on those that the labels have."""
        judged = set(labels if keys is None else keys)
        return all(satisfies(labels, each) for each in self.rules if each["key"] in judged)

    def among(self, key: str, values: Iterable[str]) -> list[str]:
        return [each for each in dict.fromkeys(values) if self.allow({key: each})]

    def listed(self, key: str) -> list[str]:
        """The values that are named, and that no other requirement rules out."""
        lists = (each["values"] for each in self.rules if each["key"] == key and each["operator"] == "In")
        return self.among(key, (value for values in lists for value in values))

    def examples(self, key: str) -> list[str]:
        """Values that a node may get. There are none for a label that it must not have."""
        bounds = (each for each in self.rules if each["key"] == key and each["operator"] in _STEPS)
        nearest = [str(int(each["values"][0]) + _STEPS[each["operator"]]) for each in bounds]
        return self.listed(key) or self.among(key, [*nearest, _ANY_VALUE])[:1]


def read_requirements(stated: Field, labels: Mapping[str, str]) -> Requirements:
    """A label of the template is a requirement too."""
    rules = [
        *filter(None, map(_rule, stated.items())),
        *({"key": key, "operator": "In", "values": [value]} for key, value in labels.items()),
    ]
    requirements = Requirements(
        tuple({**each, "key": _ALIASES.get(each["key"], each["key"])} for each in rules)
    )
    for rule in requirements.rules:
        if rule["operator"] == "In" and not requirements.listed(rule["key"]):
            raise stated.error(f"allow no value of {rule['key']}, so no node could be launched")
    return requirements


def _rule(item: Field) -> Rule | None:
    """None while a placeholder is open."""
    key, operator, values = item.key("key"), item.key("operator"), item.key("values")
    name, word = key.text() or "", operator.text() or ""
    texts = [each.label_value() or "" for each in values.items()]
    if any(each.is_open for each in (item, key, operator, values, *values.items())):
        return None
    key.label(name, "")
    if problem := _OPERATORS(word):
        raise operator.error(problem)
    if word not in _BOUNDS:
        return {"key": name, "operator": word, "values": texts}
    if len(texts) != 1 or (bound := values.items()[0].count(10**10 - 1)) is None:
        raise values.error(f"must be one whole number for {word}")
    bound += {"Gte": -1, "Lte": 1}.get(word, 0)
    return {"key": name, "operator": word[:2], "values": [str(bound)]}
