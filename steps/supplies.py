"""Defines the steps that give values which a cluster's files leave open, and the one that applies Terraform.

plugin/step_texts.py matches some of these phrases, to hide values that may be secret.
"""

import os
from collections.abc import Callable
from pathlib import Path

from kube_rehearsal import InputError, Rehearsal

from .phrases import NAMES, QUOTED, phrase

_Supply = Callable[..., None]


def _pair(verb: str) -> str:
    """Return a pattern for two quoted strings with `verb` between them. The second may be empty."""
    return rf"(?P<names>{QUOTED} {verb} (?:{QUOTED}|\"\"))"


def _entry(names: list[str]) -> dict[str, str]:
    return {names[0]: names[1] if names[1:] else ""}


def _from_the_environment(source: str, what: str) -> str:
    if source not in os.environ:
        raise InputError(f"{what} is needed; set the environment variable {source} to its value")
    return os.environ[source]


@phrase("Given", rf"the variable {_pair('is')}", 'the variable "green_subnet" is "1"')
def variable(supply: _Supply, names: list[str]) -> None:
    """Does what `--var` does. All steps that supply a value go before the one that names the cluster."""
    supply(variables=_entry(names))


@phrase(
    "Given",
    rf"the (?P<what>variable|Helm value) {_pair('comes from the environment variable')}",
    'the variable "db_password" comes from the environment variable "VALUE_OF_DB_PASSWORD"',
    'the Helm value "db.password" comes from the environment variable "VALUE_OF_DB_PASSWORD"',
)
def value_from_the_environment(supply: _Supply, what: str, names: list[str]) -> None:
    """Does what `--var` or `--helm-set` does, for a value that may be secret. A saved feature has this step
    in place of such a value.
    """
    [(name, source)] = _entry(names).items()
    value = _from_the_environment(source, f'the {what} "{name}"')
    if what == "variable":
        supply(variables={name: value})
    else:
        supply(helm_set=(f"{name}={value}",))


@phrase("Given", rf"the variables in {NAMES}", 'the variables in "prod.tfvars"')
def variable_files(supply: _Supply, find_input: Callable[..., Path], names: list[str]) -> None:
    """Reads variables from files, as `--var-file` does."""
    supply(variable_files=tuple(map(find_input, names)))


@phrase("Given", rf"the machine type {_pair('has')}", 'the machine type "m1.big" has "cpu=4,memory=8Gi"')
def machine_type(supply: _Supply, names: list[str]) -> None:
    """States the resources of a machine type, as `--machine-type` does."""
    supply(machine_types=_entry(names))


@phrase("Given", rf"the subnet {_pair('is in')}", 'the subnet "subnet-0a1" is in "us-west-2a"')
def subnet(supply: _Supply, names: list[str]) -> None:
    """States the zone of a subnet, as `--subnet-zone` does."""
    supply(subnet_zones=_entry(names))


@phrase(
    "Given",
    rf"the subnet in the environment variable {_pair('is in')}",
    'the subnet in the environment variable "VALUE_OF_SUBNET_1" is in "us-west-2a"',
)
def subnet_from_the_environment(supply: _Supply, names: list[str]) -> None:
    """Does what `--subnet-zone` does, for a subnet id that Terraform marks as sensitive."""
    [(source, zone)] = _entry(names).items()
    supply(subnet_zones={_from_the_environment(source, f"the id of the subnet in {zone}"): zone})


@phrase("Given", rf"the Terraform cluster is (?P<names>{QUOTED})", 'the Terraform cluster is "module.eks"')
def terraform_cluster(supply: _Supply, names: list[str]) -> None:
    """Picks one of the clusters in the Terraform, as `--terraform-cluster` does."""
    supply(terraform_cluster=names[0])


@phrase("Given", rf"the environment is {NAMES}", 'the environment is "production"')
def environments(supply: _Supply, names: list[str]) -> None:
    """Picks one of a repository's clusters or environments, as `--environment` does."""
    supply(environments=tuple(names))


@phrase("Given", rf"the path (?P<names>{QUOTED}) is excluded", 'the path "../policies/**/tests" is excluded')
def excluded(supply: _Supply, find_input: Callable[..., Path], names: list[str]) -> None:
    """Leaves out a path or a glob, as `--exclude` does. It is relative to the feature file."""
    supply(excluded=(find_input(names[0]),))


@phrase(
    "Given",
    rf"the source (?P<names>{QUOTED} is in {QUOTED})",
    'the source "https://charts.example.com" is in "../vendor/charts"',
)
def local_source(supply: _Supply, find_input: Callable[..., Path], names: list[str]) -> None:
    """Takes the charts or the git repository of an address from a folder, as `--source` does."""
    supply(local_sources={names[0]: find_input(names[1])})


@phrase("Given", rf"the Helm values in {NAMES}", 'the Helm values in "prod.yaml"')
def helm_values(supply: _Supply, find_input: Callable[..., Path], names: list[str]) -> None:
    """Reads Helm values from files, as `--helm-values` does."""
    supply(helm_values=tuple(map(find_input, names)))


@phrase(
    "Given",
    rf"the Helm (?P<what>value|release is|namespace is) (?P<names>{QUOTED})",
    'the Helm value "replicas=3"',
    'the Helm release is "shop"',
    'the Helm namespace is "shop"',
)
def helm_option(supply: _Supply, what: str, names: list[str]) -> None:
    """Does what `--helm-set`, `--helm-release` or `--helm-namespace` does."""
    if what == "value":
        supply(helm_set=tuple(names))
    else:
        supply(**{f"helm_{what.split()[0]}": names[0]})


@phrase("Given", "remote bases and charts may be fetched")
def allow_remote(supply: _Supply) -> None:
    """Lets rendering download what it refers to, as `--allow-remote` does."""
    supply(allow_remote=True)


@phrase("Given", rf"the cluster has no {NAMES}", 'the cluster has no "StatefulSet" and "LimitRange"')
def has_none(supply: _Supply, names: list[str]) -> None:
    """States that the cluster has no object of those kinds, as `--none` does."""
    supply(absent_kinds=tuple(names))


@phrase(
    "Given",
    rf"the value of (?P<names>{QUOTED}) was left out, as it may be secret",
    'the value of "db.password" was left out, as it may be secret',
)
def left_out(supply: _Supply, names: list[str]) -> None:
    """The first release saved this step in place of a secret value. It is an error until you replace it."""
    # It takes `supply`, so that it is left out with the other such steps where no file is read.
    raise InputError(
        f'give "{names[0]}" in a file of variables or Helm values, or drop this step if it has no bearing'
    )


@phrase(
    "When",
    rf"the Terraform is applied(?: with {NAMES})?",
    "the Terraform is applied",
    'the Terraform is applied with "kubernetes_version=1.34" and "green_enabled=true"',
)
def terraform_is_applied(rehearsal: Rehearsal, names: list[str]) -> None:
    """Carries out the plan among the cluster's files, or else what these variables change in its source."""
    if not all("=" in each for each in names):
        raise InputError('each variable is given as "NAME=VALUE"')
    rehearsal.apply({name: value for name, _, value in (each.partition("=") for each in names)})
