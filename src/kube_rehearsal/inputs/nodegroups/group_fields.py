"""Reads and validates the fields that node groups have in every format: names, labels, taints and versions.

The readers build on the general field reader in documents/fields.py. So an optional field that is absent, or
a template's field that holds a placeholder, reads as None or as empty.
"""

import re
import shlex
from collections.abc import Iterable

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.fields import Field
from kube_rehearsal.documents.schema import Required, one_of, text, unfilled
from kube_rehearsal.inputs.prepare.validation import TAINT_EFFECTS
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.cluster import Taint
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers.settings import parse_setting

_LABEL_VALUE = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_LABEL_VALUE}"
LABEL_RULE = "use up to 63 letters, digits, dashes, dots and underscores, with a letter or digit at each end"
_TAINT_KEYS = ("key", "value", "effect")
# Clouds spell NoSchedule as NO_SCHEDULE or no-schedule, so effects are matched by their letters alone.
_EFFECT_BY_LETTERS = {each.lower(): each for each in TAINT_EFFECTS}


def api_group(document: Document) -> str:
    value = document.value
    return str(value.get("apiVersion", "")).rpartition("/")[0] if isinstance(value, dict) else ""


def read_version(field: Field) -> Version | None:
    if (stated := field.text()) is None:
        return None
    try:
        return Version.parse(stated)
    except InputError:
        raise field.error(f"must be a Kubernetes version such as 1.31, not {stated!r}") from None


def read_setting(field: Field, name: str) -> dict[str, Value]:
    """Parse the field as the upgrade setting `name`. Return {name: value}, or {} if the field is absent."""
    stated = field.text()
    return {name: parse_setting(name, stated, field.source)} if stated else {}


def subnet_zones(subnets: Iterable[Field], supplied: Supplied, owner: str) -> list[str]:
    """Return the zone that --subnet-zone gives for each subnet id.

    For an id that has none, the flag is asked for and the zone is "". `owner` names the group in that
    message.
    """
    zones = []
    for subnet in subnets:
        if (name := subnet.text()) and name not in supplied.subnet_zones:
            reason = f"the zones of {owner} follow from its subnets"
            subnet.ask_for(f"--subnet-zone {shlex.quote(name)}=ZONE", reason)
        zones.append(supplied.subnet_zones.get(subnet.raw_text(), ""))
    return zones


def is_label_value(value: str) -> bool:
    return re.fullmatch(_LABEL_VALUE, value, re.ASCII) is not None


def is_label_key(key: str) -> bool:
    return re.fullmatch(_LABEL_KEY, key, re.ASCII) is not None


def valid_label_value(field: Field, value: str) -> str:
    """Return the value if a label can have it. Otherwise raise an error that names the field."""
    if value and not is_label_value(value):
        raise field.error(unfilled(value) or f"cannot have the value {value!r}; {LABEL_RULE}")
    return value


def valid_label(field: Field, key: str, value: str) -> tuple[str, str]:
    if not is_label_key(key):
        raise field.error(unfilled(key) or f"cannot have the key {key!r}; {LABEL_RULE}")
    return key, valid_label_value(field, value)


def read_label_value(field: Field) -> str | None:
    """Read text that will become the value of a node label, such as a zone or a region."""
    value = field.text()
    return value and valid_label_value(field, value)


def read_name(field: Field) -> str:
    """Read a required name, which must be valid as a label value. It is "" while it has a placeholder."""
    if field.required().value == "":
        raise field.error("is empty")
    return read_label_value(field) or ""


def read_label(field: Field, key: str, value: str) -> dict[str, str]:
    """Validate a label that was taken from `field`, and return {key: value}, or {} for a placeholder."""
    return {} if field.ask_in(f"{key} {value}") else dict([valid_label(field, key, value)])


def read_label_mapping(field: Field) -> dict[str, str]:
    return {k: v for key, each in field.items() for k, v in read_label(each, key, each.raw_text()).items()}


def read_labels(field: Field) -> dict[str, str]:
    """Read labels from a mapping, or from text such as `a=b,c=d`."""
    if not isinstance(field.value, str):
        return read_label_mapping(field)
    return dict(valid_label(field, *each.partition("=")[::2]) for each in _comma_separated(field))


def split_taint(taint: str) -> tuple[str, str, str]:
    """Split key=value:Effect into its three parts, without validating them."""
    pair, _, effect = taint.rpartition(":")
    key, _, value = pair.partition("=")
    return key, value, effect


def valid_taint(field: Field, key: str, value: str, effect: str) -> Taint:
    if problem := one_of(*TAINT_EFFECTS)(effect):
        raise field.error(f"has an effect that {problem}")
    return Taint(*valid_label(field, key, value), effect)


def read_strict_taint(field: Field) -> Taint:
    """Read a taint from a mapping of key, value and effect.

    Unlike `read_taints`, it refuses other keys, and a cloud's spelling of an effect, such as NO_SCHEDULE.
    """
    field.refuse_unknown_keys(_TAINT_KEYS)
    stated = field.checked({"key": Required(text), "effect": Required(text)})
    if stated is None:
        raise field.error("is empty")
    return valid_taint(field, stated["key"], field["value"].text() or "", stated["effect"])


def read_taints(field: Field) -> list[Taint]:
    """Read taints from text such as `a=b:NoSchedule,c:NoExecute`, or from a list of such texts or mappings.

    An effect may be spelled as in a cloud's API. A taint that has a placeholder is left out.
    """
    if isinstance(field.value, str):
        return [_cloud_taint(field, *split_taint(each)) for each in _comma_separated(field)]
    return [taint for each in field.elements() for taint in _taints_of_element(each)]


def _taints_of_element(field: Field) -> list[Taint]:
    if isinstance(field.value, str):
        return read_taints(field)
    parts = [field[key] for key in _TAINT_KEYS]
    texts = [each.text() or "" for each in parts]
    return [] if any(each.has_placeholder for each in parts) else [_cloud_taint(field, *texts)]


def _cloud_taint(field: Field, key: str, value: str, effect: str) -> Taint:
    letters = effect.lower().replace("-", "").replace("_", "")
    return valid_taint(field, key, value, _EFFECT_BY_LETTERS.get(letters, effect))


def _comma_separated(field: Field) -> list[str]:
    return list(filter(None, map(str.strip, (field.text() or "").split(","))))
