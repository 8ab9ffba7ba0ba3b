"""The flags that several commands share."""

from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.providers import PROVIDERS

_Command = TypeVar("_Command", bound=Callable[..., None])
Many = list[str] | None


def one_of(names: Iterable[str], meaning: str = "", **more: Any) -> Any:
    """The shell completes the names. The command refuses any other, once it has cleared the old results."""
    *most, last = choices = [str(each) for each in names]
    told = f"{meaning} {', '.join(most)} or {last}.".lstrip()
    return typer.Option(metavar="NAME", help=told, autocompletion=lambda: choices, **more)


OUT = Path("reports/out")
_ENGINES, _ENGINE, _RESULTS = ("embedded", "kind"), "Where the cluster runs:", "Where results and reports go."
Engine = Annotated[str, one_of(_ENGINES, _ENGINE)]
Out = Annotated[Path, typer.Option(metavar="DIR", help=_RESULTS)]
# For a command that leaves the default to rehearsal.toml.
EngineIfStated = Annotated[str | None, one_of(_ENGINES, _ENGINE, show_default="embedded")]
OutIfStated = Annotated[Path | None, typer.Option(metavar="DIR", help=_RESULTS, show_default=str(OUT))]
ProviderName = Annotated[str | None, one_of(PROVIDERS)]
StrategyName = Annotated[str | None, one_of(Strategy)]
To = Annotated[
    str | None,
    typer.Option(metavar="VERSION", help="The version to upgrade to, or next. A Terraform plan has its own."),
]
Timing = Annotated[
    Many, typer.Option(metavar="NAME=SECONDS", help="Set a modelled duration, such as pod-start=20.")
]
Keep = Annotated[bool, typer.Option("--keep", help="Leave the cluster up, and print its kubeconfig.")]
Programs = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Take etcd and the Kubernetes programs from this folder.")
]
MANY_AT_ONCE = "Many at once"
Workers = Annotated[
    Many,
    typer.Option(
        metavar="N",
        help="Rehearse side by side: a number, auto, or 2*ssh=HOST.",
        rich_help_panel=MANY_AT_ONCE,
    ),
]
Shard = Annotated[
    str | None,
    typer.Option(
        metavar="I/N", help="Do one CI job's share, for `rehearse merge`.", rich_help_panel=MANY_AT_ONCE
    ),
]
Context = Annotated[
    str | None, typer.Option(metavar="NAME", help="The kubeconfig's context whose cluster is read.")
]
Kubeconfig = Annotated[
    Path | None, typer.Option(metavar="FILE", help="In place of $KUBECONFIG or ~/.kube/config.")
]


def _open(flag: str, metavar: str | None, meaning: str) -> Any:
    return typer.Option(
        flag, metavar=metavar, help=meaning, rich_help_panel="Values that the files leave open"
    )


def _cluster(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH",
            help="Dumps, manifests, charts, kustomizations, Terraform or eksctl. - is standard input.",
        ),
    ] = None,
    current: Annotated[
        str | None,
        typer.Option("--from", metavar="VERSION", help="The current version, if the input lacks it."),
    ] = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    var: Annotated[
        Many, _open("--var", "NAME=VALUE", "For Terraform, and for ${NAME} in node templates.")
    ] = None,
    var_file: Annotated[list[Path] | None, _open("--var-file", "FILE", "A .tfvars file.")] = None,
    machine_type: Annotated[
        Many, _open("--machine-type", "NAME=SIZE", "A flavor's size, as m1.big=cpu=4,memory=8Gi.")
    ] = None,
    subnet_zone: Annotated[Many, _open("--subnet-zone", "SUBNET=ZONE", "The zone of a subnet.")] = None,
    terraform_cluster: Annotated[
        str | None, _open("--terraform-cluster", "NAME", "Which of several clusters to read.")
    ] = None,
    helm_values: Annotated[list[Path] | None, _open("--helm-values", "FILE", "As helm's --values.")] = None,
    helm_set: Annotated[Many, _open("--helm-set", "KEY=VALUE", "As helm's --set.")] = None,
    helm_release: Annotated[str | None, _open("--helm-release", "NAME", "The release's name.")] = None,
    helm_namespace: Annotated[
        str | None, _open("--helm-namespace", "NAME", "The release's namespace.")
    ] = None,
    none: Annotated[Many, _open("--none", "KIND,...", "Kinds that the cluster has no object of.")] = None,
    allow_remote: Annotated[
        bool, _open("--allow-remote", None, "Fetch remote bases and chart dependencies.")
    ] = False,
) -> None:
    """Only its signature is used. cli/supplies.py reads the values."""


def takes_a_cluster(command: _Command) -> _Command:
    """Typer has no groups of flags. It reads a signature, so these take the place of the command's `**`."""
    own = [each for each in signature(command).parameters.values() if each.kind is not Parameter.VAR_KEYWORD]
    vars(command)["__signature__"] = Signature([*own, *signature(_cluster).parameters.values()])
    return command
