"""Holds the values that the user gives beside the files, such as `--var` and `--helm-set`.

`Supplied` has them all, and `MissingValues` collects those that the files need and did not get. `Disclosure`
says which values may be written into reports and saved commands; inputs/disclosure.py works that out.

`rehearse --help` imports this module, so it must import nothing that is slow to load.
"""

import re
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kube_rehearsal.model.errors import InputError, Source

# Helm splits --set at each comma, unless it is escaped or within the braces of a list. This pattern also
# keeps a comma that no key follows, since the rest may be part of a password and must not be shown as a name.
_HELM_ASSIGNMENT = re.compile(r"(?:\\.|\{[^}]*\}|[^,]|,(?![^,=]*=))+", re.DOTALL)
_WORD = re.compile(r"[^\W_]+")
_OPPOSITES = {"true": "false", "false": "true", "null": "true"}
# A character is replaced by one of the same class, so that the value still passes a chart's validation.
_CLASSES = (string.digits, "abcdef", "ABCDEF", string.ascii_lowercase[6:], string.ascii_uppercase[6:])
_NEXT_CHARACTER = {each[at - 1]: each[at] for each in _CLASSES for at in range(len(each))}


@dataclass(frozen=True)
class Supplied:
    """The values from the command line or rehearsal.toml that reading the files may need."""

    # --var NAME=VALUE: for Terraform, and for ${NAME} in a template of node groups.
    # Like helm_set, it may hold secrets, which a traceback must not show.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    # --var-file: Terraform's .tfvars and .tfvars.json.
    variable_files: tuple[Path, ...] = ()
    # --machine-type NAME=cpu=4,memory=16Gi: the text after the name.
    machine_types: Mapping[str, str] = field(default_factory=dict)
    # --subnet-zone SUBNET=ZONE, or for Terraform GROUP=ZONE,ZONE
    subnet_zones: Mapping[str, str] = field(default_factory=dict)
    # --helm-values, --helm-set, --helm-release and --helm-namespace
    helm_values: tuple[Path, ...] = ()
    helm_set: tuple[str, ...] = field(default=(), repr=False)
    helm_release: str | None = None
    helm_namespace: str | None = None
    # --none: kinds that were not collected, and of which the cluster has none.
    absent_kinds: tuple[str, ...] = ()
    # --allow-remote
    allow_remote: bool = False
    # --from: the cluster's version, which a chart's templates may depend on.
    version: str | None = None
    # --terraform-cluster: the address or the name of the cluster to read, if Terraform defines several.
    terraform_cluster: str | None = None
    # --environment: which of a repository's clusters or environments to read.
    environments: tuple[str, ...] = ()
    # --exclude: the paths and globs that are not read.
    excluded: tuple[Path, ...] = ()
    # --source ADDRESS=FOLDER: the folder that stands in for a chart's or a git repository's address.
    local_sources: Mapping[str, Path] = field(default_factory=dict)


class MissingValues:
    """Collects what cannot be known from the files, so that one error asks for all of it."""

    def __init__(self) -> None:
        self._reasons: dict[str, tuple[str, Source | None]] = {}

    def __bool__(self) -> bool:
        return bool(self._reasons)

    @property
    def flags(self) -> list[str]:
        return list(self._reasons)

    def add(self, flag: str, reason: str, source: Source | None) -> None:
        """Ask for a value. `flag` is what the user would type, such as `--var REGION=VALUE`."""
        self._reasons.setdefault(flag, (reason, source))

    def refuse(self) -> None:
        """Raise one error that lists all missing values, if there are any."""
        lines = [
            f"  {flag}\n      {f'{source}: ' if source else ''}{reason}"
            for flag, (reason, source) in self._reasons.items()
        ]
        if lines:
            raise InputError("\n".join(["the input leaves values open; give them with:", *lines]))


@dataclass(frozen=True)
class SuppliedValue:
    """One `--var`, or one assignment of a `--helm-set`."""

    name: str
    text: str = field(repr=False)
    is_for_helm: bool = False

    @property
    def is_switch(self) -> bool:
        return self.text in _OPPOSITES

    @property
    def environment_variable(self) -> str:
        """The environment variable that a saved feature or command reads in place of a withheld value.

        For db.password it is VALUE_OF_DB_PASSWORD.
        """
        return "VALUE_OF_" + re.sub("[^A-Z0-9]", "_", self.name.upper())

    def variants(self) -> Iterator[tuple["SuppliedValue", set[str]]]:
        """Yield a copy of the value for each of its words, with that word changed, and the old and new word.

        "eu-1" gives "ev-1" with {"eu", "ev"}, and then "eu-2" with {"1", "2"}.
        """
        for found in _WORD.finditer(self.text):
            word = _changed(found[0])
            text = self.text[: found.start()] + word + self.text[found.end() :]
            yield replace(self, text=text), {found[0], word}

    def with_every_word_changed(self) -> "SuppliedValue":
        return replace(self, text=_WORD.sub(lambda found: _changed(found[0]), self.text))


@dataclass(frozen=True)
class Disclosure:
    """Says which supplied values may be shown in reports and saved commands.

    A value that is neither public nor unused is withheld: the rehearsal needs it, but only its name is shown.
    """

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
    """Return a copy of `supplied` in which these values replace every `--var` and `--helm-set`."""
    return replace(
        supplied,
        variables={each.name: each.text for each in values if not each.is_for_helm},
        helm_set=tuple(f"{each.name}={each.text}" for each in values if each.is_for_helm),
    )


def _changed(word: str) -> str:
    return _OPPOSITES.get(word) or word[:-1] + _NEXT_CHARACTER.get(word[-1], "x")
