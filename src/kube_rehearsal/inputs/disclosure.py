"""Decides which `--var` and `--helm-set` values may be written out.

A value's name says nothing of whether it is secret, so this goes by what the value does. The inputs are read
again with one word of the value changed at a time. The value shaped the rehearsal if each of these changes
gives other node groups, or other objects to load. A password does not: it ends up in a Secret, in an
environment variable or in a resource that makes no node, and a rehearsal loads none of those.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kube_rehearsal.inputs.operands import with_operands
from kube_rehearsal.inputs.reader import Rereader
from kube_rehearsal.inputs.scrub import scrubbed
from kube_rehearsal.inputs.selection import to_load
from kube_rehearsal.inputs.sensitive import Mark, collecting_marks
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.inputs.value_variants import Disclosure, SuppliedValue, values_in, with_values
from kube_rehearsal.model.cluster import ClusterDefinition, KubeObject
from kube_rehearsal.model.errors import InputError, RehearsalError

# Each word costs one reading. A longer value is not written out.
_MOST_WORDS = 40
# What may be a hash or a random text. An amount such as 2048Mi is neither.
_MAY_BE_A_HASH = re.compile(r"(?<![^\W_])(?!\d{1,5}(?:[kmKMGT]i?)?(?![^\W_]))[^\W_]{5,}")


def decide_disclosure(readings: Sequence[Sequence[Path]], supplied: Supplied) -> Disclosure:
    """`readings` are the sets of paths that are read with these values: the cluster's, and any new groups'.

    Inputs that cannot be read, or not twice, leave every value withheld.
    """
    if not ((values := values_in(supplied)) or supplied.subnet_zones):
        return Disclosure()
    files = (*(path for each in readings for path in each), *supplied.variable_files, *supplied.helm_values)
    with suppress(RehearsalError, OSError):
        if not any(each.exists() and not (each.is_file() or each.is_dir()) for each in files):
            return _Trials([Rereader(each, supplied) for each in readings], supplied, values).decided()
    return Disclosure(hidden_subnets=_with_variables(supplied.subnet_zones))


def _with_variables(subnets: Iterable[str]) -> dict[str, str]:
    return {each: f"VALUE_OF_SUBNET_{number}" for number, each in enumerate(subnets, 1)}


@dataclass(frozen=True)
class _Reading:
    marks: set[Mark]
    # The rest is empty if the values were refused.
    is_refused: bool = False
    definitions: tuple[ClusterDefinition | None, ...] = ()
    # The objects of charts: as they are loaded, and as they were rendered.
    loaded: tuple[KubeObject, ...] = ()
    rendered: tuple[KubeObject, ...] = ()

    def shape(self, words: Collection[str]) -> object:
        """A chart may put a hash of a password into a name or a label, which must not count as a change."""

        def masked(found: re.Match[str]) -> str:
            return found[0] if found[0] in words else "#"

        texts = (json.dumps(each, sort_keys=True, default=str) for each in self.loaded)
        return self.is_refused, self.definitions, sorted(_MAY_BE_A_HASH.sub(masked, each) for each in texts)

    def content(self) -> object:
        """More than the shape, since images and settings bear on the checks."""
        objects = [each["metadata"] if each["kind"] == "Secret" else each for each in self.rendered]
        return self.is_refused, self.definitions, objects


class _Trials:
    def __init__(self, readers: Sequence[Rereader], supplied: Supplied, values: list[SuppliedValue]) -> None:
        self._readers, self._supplied, self._values = readers, supplied, values
        self._real = self._read(values)

    def decided(self) -> Disclosure:
        if self._real.is_refused:
            return Disclosure(hidden_subnets=_with_variables(self._supplied.subnet_zones))
        public, unused, remaining = set(), set(), self._values
        for value in dict.fromkeys(self._values):
            may_be_written, is_marked = self._try_variants(value)
            # Those found unused stay out, as two values may each be needless only beside the other.
            without = [each for each in remaining if each != value]
            if may_be_written:
                public.add(value)
            elif self._read(without).content() == self._real.content():
                unused.add(value)
                remaining = without
            elif value.is_switch and not is_marked:
                public.add(value)
        subnets = (each for each in self._supplied.subnet_zones if Mark(each) in self._real.marks)
        return Disclosure(frozenset(public), frozenset(unused), _with_variables(subnets))

    def _try_variants(self, value: SuppliedValue) -> tuple[bool, bool]:
        """Whether it shaped the rehearsal without being marked sensitive, and whether it is marked."""
        markers = {each.marked_by for each in self._real.marks if each.marked_by}
        if value.name in markers:
            return False, True
        variants = list(value.variants())
        if len(variants) > _MOST_WORDS or (value.text and not variants):
            return False, False
        for variant, words in variants:
            reading = self._read([variant if each == value else each for each in self._values])
            # It flows into a module's sensitive variable, or into sensitive().
            if any(each.marked_by in markers for each in reading.marks - self._real.marks):
                return False, True
            if reading.is_refused and value.is_for_helm:
                # A chart may check a password too, so only what it renders without the value tells.
                reading = self._read([each for each in self._values if each != value])
                if reading.is_refused:
                    return False, False
            if reading.shape(words) == self._real.shape(words):
                return False, False
        return True, False

    def _read(self, values: Sequence[SuppliedValue]) -> _Reading:
        with collecting_marks() as marks:
            try:
                read = [each.read(with_values(self._supplied, values)) for each in self._readers]
                objects = [one for each in read for one in each.manifests if one.kind != "Node"]
                loaded = [scrubbed(each.body) for each in to_load(with_operands(objects))]
            except InputError:
                return _Reading(marks, is_refused=True)
        definitions = [one for each in read for one in (each.definition, each.planned)]
        return _Reading(
            marks,
            definitions=tuple(each and replace(each, source=None) for each in definitions),
            loaded=tuple(loaded),
            rendered=tuple(each.body for each in objects),
        )
