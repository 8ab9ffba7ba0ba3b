"""Values that the user gives beside the files, and those that are still lacking."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kube_rehearsal.model.errors import InputError, Source


@dataclass(frozen=True)
class Supplied:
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
    # --from, which charts may ask about.
    version: str | None = None
    # --terraform-cluster: the address or the name of one, where Terraform has several.
    terraform_cluster: str | None = None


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
        """The flag is as the user would type it, such as `--var REGION=VALUE`."""
        self._reasons.setdefault(flag, (reason, source))

    def refuse(self) -> None:
        lines = [
            f"  {flag}\n      {f'{source}: ' if source else ''}{reason}"
            for flag, (reason, source) in self._reasons.items()
        ]
        if lines:
            raise InputError("\n".join(["the input leaves values open; give them with:", *lines]))
