"""Each `--var` and `--helm-set` by itself, and slightly different values to try in its place."""

import re
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kube_rehearsal.inputs.supplied import Supplied

# Helm splits at a comma, unless it is escaped or within the braces of a list.
# Where no key follows, Helm will refuse the rest, which may be part of a password and must not become a name.
_HELM_ASSIGNMENT = re.compile(r"(?:\\.|\{[^}]*\}|[^,]|,(?![^,=]*=))+", re.DOTALL)
_WORD = re.compile(r"[^\W_]+")
_OPPOSITES = {"true": "false", "false": "true", "null": "true"}
# A character is replaced within its class, so that a value still passes a chart's checks of its form.
_CLASSES = (string.digits, "abcdef", "ABCDEF", string.ascii_lowercase[6:], string.ascii_uppercase[6:])
_NEXT_CHARACTER = {each[at - 1]: each[at] for each in _CLASSES for at in range(len(each))}


@dataclass(frozen=True)
class SuppliedValue:
    name: str
    text: str = field(repr=False)
    is_for_helm: bool = False

    @property
    def is_switch(self) -> bool:
        return self.text in _OPPOSITES

    @property
    def environment_variable(self) -> str:
        """Where a saved feature or command looks for it, if it is not written out."""
        return "VALUE_OF_" + re.sub("[^A-Z0-9]", "_", self.name.upper())

    def variants(self) -> Iterator[tuple["SuppliedValue", set[str]]]:
        """One for each word of the value, with that word changed. Beside it, the old and the new word."""
        for found in _WORD.finditer(self.text):
            word = _changed(found[0])
            text = self.text[: found.start()] + word + self.text[found.end() :]
            yield replace(self, text=text), {found[0], word}

    def with_every_word_changed(self) -> "SuppliedValue":
        return replace(self, text=_WORD.sub(lambda found: _changed(found[0]), self.text))


@dataclass(frozen=True)
class Disclosure:
    """A value in neither set is withheld: the rehearsal needs it, but only its name may be written out."""

    public: frozenset[SuppliedValue] = frozenset()
    # The rehearsal is the same without these.
    unused: frozenset[SuppliedValue] = frozenset()
    # The ids of `--subnet-zone` that may not be written out, each with the environment variable to hold it.
    hidden_subnets: Mapping[str, str] = field(default_factory=dict, repr=False)

    def used(self, supplied: Supplied) -> list[SuppliedValue]:
        return [each for each in values_in(supplied) if each not in self.unused]

    def withheld(self, supplied: Supplied) -> list[SuppliedValue]:
        return [each for each in self.used(supplied) if each not in self.public]


def values_in(supplied: Supplied) -> list[SuppliedValue]:
    assignments = (each.partition("=") for one in supplied.helm_set for each in _HELM_ASSIGNMENT.findall(one))
    return [
        *(SuppliedValue(name, text) for name, text in supplied.variables.items()),
        *(SuppliedValue(name, text, is_for_helm=True) for name, _, text in assignments),
    ]


def with_values(supplied: Supplied, values: Sequence[SuppliedValue]) -> Supplied:
    """These take the place of all its variables and Helm values."""
    return replace(
        supplied,
        variables={each.name: each.text for each in values if not each.is_for_helm},
        helm_set=tuple(f"{each.name}={each.text}" for each in values if each.is_for_helm),
    )


def _changed(word: str) -> str:
    return _OPPOSITES.get(word) or word[:-1] + _NEXT_CHARACTER.get(word[-1], "x")
