"""Decides which `--var` and `--helm-set` values may be shown in reports and saved commands.

A value's name says nothing of whether it is secret, so this goes by what the value does. The inputs are read
again with one word of the value changed at a time. The value may be shown if each of these changes gives
other node groups, or other objects to load. A change to a password gives neither: it ends up in a Secret, in
an environment variable or in a resource that makes no node, and a rehearsal loads none of those.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kube_rehearsal.inputs.prepare.custom_resources import with_operands
from kube_rehearsal.inputs.prepare.scrub import scrubbed
from kube_rehearsal.inputs.prepare.selection import to_load
from kube_rehearsal.inputs.reader import Rereader
from kube_rehearsal.inputs.values.sensitive import SensitiveMark, collecting_marks
from kube_rehearsal.inputs.values.supplied import Disclosure, Supplied, SuppliedValue, values_in, with_values
from kube_rehearsal.model.cluster import ClusterDefinition, KubeObject
from kube_rehearsal.model.errors import InputError, RehearsalError

# Each word costs one more reading of the inputs, so a longer value is withheld without trying.
_MAX_WORDS = 40
# This matches a word that may be a hash or random text, but not an amount such as 2048Mi.
_MAY_BE_A_HASH = re.compile(r"(?<![^\W_])(?!\d{1,5}(?:[kmKMGT]i?)?(?![^\W_]))[^\W_]{5,}")


def decide_disclosure(readings: Sequence[Sequence[Path]], supplied: Supplied) -> Disclosure:
    """Decide which of the supplied values may be shown in reports and saved commands.

    `readings` has each set of paths that is read with these values: the cluster's, and that of any new
    groups. If the inputs cannot be read, or only once as with a pipe, every value is withheld.
    """
    if not ((values := values_in(supplied)) or supplied.subnet_zones):
        return Disclosure()
    files = (*(path for each in readings for path in each), *supplied.variable_files, *supplied.helm_values)
    with suppress(RehearsalError, OSError):
        if not any(each.exists() and not (each.is_file() or each.is_dir()) for each in files):
            return _Comparison([Rereader(each, supplied) for each in readings], supplied, values).disclosure()
    return Disclosure(hidden_subnets=_variables_for(supplied.subnet_zones))


def _variables_for(subnets: Iterable[str]) -> dict[str, str]:
    """Name the environment variable that is written in place of each subnet's id."""
    return {each: f"VALUE_OF_SUBNET_{number}" for number, each in enumerate(subnets, 1)}


@dataclass(frozen=True)
class _ReadResult:
    """What reading the inputs with one set of values gave."""

    marks: set[SensitiveMark]
    # Whether reading ended in an input error. The fields below are then empty.
    is_refused: bool = False
    definitions: tuple[ClusterDefinition | None, ...] = ()
    # The objects of charts: as they are loaded, and as they were rendered.
    loaded: tuple[KubeObject, ...] = ()
    rendered: tuple[KubeObject, ...] = ()

    def shape(self, words: Collection[str]) -> object:
        """Return the node groups and the objects to load, in a form for comparing two readings.

        Words that look like hashes are masked, except those in `words`. A chart may put a hash of a password
        into a name or a label, which must not count as a change.
        """

        def masked(found: re.Match[str]) -> str:
            return found[0] if found[0] in words else "#"

        texts = (json.dumps(each, sort_keys=True, default=str) for each in self.loaded)
        return self.is_refused, self.definitions, sorted(_MAY_BE_A_HASH.sub(masked, each) for each in texts)

    def content(self) -> object:
        """Return the node groups and the rendered objects, in a form for comparing two readings.

        Of a Secret only the metadata counts. Unlike `shape`, this includes images and settings, which matter
        to the checks too.
        """
        objects = [each["metadata"] if each["kind"] == "Secret" else each for each in self.rendered]
        return self.is_refused, self.definitions, objects


class _Comparison:
    """Works out the `Disclosure` by reading the inputs with the real values and with changed ones."""

    def __init__(self, readers: Sequence[Rereader], supplied: Supplied, values: list[SuppliedValue]) -> None:
        self._readers, self._supplied, self._values = readers, supplied, values
        self._real = self._read(values)

    def disclosure(self) -> Disclosure:
        if self._real.is_refused:
            return Disclosure(hidden_subnets=_variables_for(self._supplied.subnet_zones))
        public, unused, remaining = set(), set(), self._values
        for value in dict.fromkeys(self._values):
            may_be_written, is_marked = self._try_variants(value)
            # Values that were found unused stay out, since of two values either may be needed without the
            # other.
            without = [each for each in remaining if each != value]
            if may_be_written:
                public.add(value)
            elif self._read(without).content() == self._real.content():
                unused.add(value)
                remaining = without
            elif value.is_switch and not is_marked:
                public.add(value)
        subnets = (each for each in self._supplied.subnet_zones if SensitiveMark(each) in self._real.marks)
        return Disclosure(frozenset(public), frozenset(unused), _variables_for(subnets))

    def _try_variants(self, value: SuppliedValue) -> tuple[bool, bool]:
        """Read the inputs again for each word of the value, with that word changed.

        Return whether the value may be shown, and whether Terraform marks it as sensitive.
        """
        markers = {each.marked_by for each in self._real.marks if each.marked_by}
        if value.name in markers:
            return False, True
        variants = list(value.variants())
        if len(variants) > _MAX_WORDS or (value.text and not variants):
            return False, False
        for variant, words in variants:
            reading = self._read([variant if each == value else each for each in self._values])
            # A new mark shows that the value flows into a module's sensitive variable, or into sensitive().
            if any(each.marked_by in markers for each in reading.marks - self._real.marks):
                return False, True
            if reading.is_refused and value.is_for_helm:
                # A chart may validate a password too, so a refusal proves nothing. Try without the value.
                reading = self._read([each for each in self._values if each != value])
                if reading.is_refused:
                    return False, False
            if reading.shape(words) == self._real.shape(words):
                return False, False
        return True, False

    def _read(self, values: Sequence[SuppliedValue]) -> _ReadResult:
        with collecting_marks() as marks:
            try:
                read = [each.read(with_values(self._supplied, values)) for each in self._readers]
                objects = [one for each in read for one in each.manifests if one.kind != "Node"]
                loaded = [scrubbed(each.body) for each in to_load(with_operands(objects))]
            except InputError:
                return _ReadResult(marks, is_refused=True)
        definitions = [one for each in read for one in (each.definition, each.planned)]
        return _ReadResult(
            marks,
            definitions=tuple(each and replace(each, source=None) for each in definitions),
            loaded=tuple(loaded),
            rendered=tuple(each.body for each in objects),
        )
