"""The commands and their arguments. Each imports its work only when it runs, so that --help is quick."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_OUT = Path("reports/out")
_Paths = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="PATH...",
        help="Dumps, manifests, charts, kustomizations, Terraform or eksctl. - is standard input.",
    ),
]
_Current = Annotated[
    str | None, typer.Option("--from", metavar="VERSION", help="The current version, if the input lacks it.")
]
_Timing = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=SECONDS", help="Set a modelled duration, such as pod-start=20."),
]
_ENGINE, _RESULTS = "Where the cluster runs: embedded or kind.", "Where results and reports go."
_Engine = Annotated[str, typer.Option(metavar="NAME", help=_ENGINE)]
_Out = Annotated[Path, typer.Option(metavar="DIR", help=_RESULTS)]
_Keep = Annotated[bool, typer.Option("--keep", help="Leave the cluster up, and print its kubeconfig.")]
_Programs = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Take etcd and the Kubernetes programs from this folder.")
]
_Context = Annotated[
    str | None, typer.Option(metavar="NAME", help="The kubeconfig's context whose cluster is read.")
]
_Kubeconfig = Annotated[
    Path | None, typer.Option(metavar="FILE", help="In place of $KUBECONFIG or ~/.kube/config.")
]


def _input_option(flag: str, metavar: str | None, meaning: str) -> Any:
    return typer.Option(
        flag, metavar=metavar, help=meaning, rich_help_panel="Values that the files leave open"
    )


def _decision_option(flag: str, metavar: str | None, meaning: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=meaning, rich_help_panel="From verdict to decision")


_Many = list[str] | None
_Var = Annotated[
    _Many, _input_option("--var", "NAME=VALUE", "For Terraform, and for ${NAME} in node templates.")
]
_VarFile = Annotated[list[Path] | None, _input_option("--var-file", "FILE", "A .tfvars file.")]
_MachineType = Annotated[
    _Many, _input_option("--machine-type", "NAME=SIZE", "A flavor's size, as m1.big=cpu=4,memory=8Gi.")
]
_SubnetZone = Annotated[_Many, _input_option("--subnet-zone", "SUBNET=ZONE", "The zone of a subnet.")]
_TerraformCluster = Annotated[
    str | None, _input_option("--terraform-cluster", "NAME", "Which of several clusters to read.")
]
_HelmValues = Annotated[list[Path] | None, _input_option("--helm-values", "FILE", "As helm's --values.")]
_HelmSet = Annotated[_Many, _input_option("--helm-set", "KEY=VALUE", "As helm's --set.")]
_HelmRelease = Annotated[str | None, _input_option("--helm-release", "NAME", "The release's name.")]
_HelmNamespace = Annotated[str | None, _input_option("--helm-namespace", "NAME", "The release's namespace.")]
_None = Annotated[_Many, _input_option("--none", "KIND,...", "Kinds that the cluster has no object of.")]
_AllowRemote = Annotated[
    bool, _input_option("--allow-remote", None, "Fetch remote bases and chart dependencies.")
]


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"kube-rehearsal {version('kube-rehearsal')}")
        raise typer.Exit


@app.callback()
def rehearse(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Rehearse a Kubernetes upgrade on a throw-away cluster.

    Exit status: 0 safe or passed, 1 findings or a failed scenario, 2 bad input, 3 could not be judged.
    """


@app.command()
def upgrade(
    command: typer.Context,
    paths: _Paths = None,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION", help="The version to upgrade to, or next. A Terraform plan has its own."
        ),
    ] = None,
    current: _Current = None,
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="kubectl, eks, gke, aks, karpenter, capi or talos.")
    ] = None,
    strategy: Annotated[
        str | None, typer.Option(metavar="NAME", help="in-place, surge or blue-green.")
    ] = None,
    new_groups: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Node groups, in any form that PATH takes.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUP,...", help="Rehearse only these node groups, or control-plane."),
    ] = None,
    order: Annotated[
        list[str] | None, typer.Option(metavar="GROUP,...", help="The node groups to begin with.")
    ] = None,
    setting: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="[GROUP.]NAME=VALUE", help="Set a provider's number, such as max-surge=33%."
        ),
    ] = None,
    at_minimum: Annotated[
        bool, typer.Option("--at-minimum", help="Scale autoscaled workloads to their minimum first.")
    ] = False,
    fix: Annotated[
        bool, _decision_option("--fix", None, "Try fixes on a copy, and write those that pass.")
    ] = False,
    orders: Annotated[
        int | None, _decision_option("--orders", "N", "Try N orders and timings, unlucky ones first.")
    ] = None,
    seed: Annotated[
        int | None, _decision_option("--seed", "N", "Replay this order, or begin --orders with it.")
    ] = None,
    compare: Annotated[
        bool, _decision_option("--compare", None, "Rehearse each strategy, side by side.")
    ] = False,
    baseline: Annotated[
        Path | None,
        _decision_option("--baseline", "FILE", "Fail only on findings that this result.json lacks."),
    ] = None,
    strict: Annotated[bool, _decision_option("--strict", None, "Fail on warnings too.")] = False,
    config: Annotated[
        Path | None, _decision_option("--config", "FILE", "In place of ./rehearsal.toml.")
    ] = None,
    no_config: Annotated[bool, _decision_option("--no-config", None, "Ignore ./rehearsal.toml.")] = False,
    timing: _Timing = None,
    context: _Context = None,
    kubeconfig: _Kubeconfig = None,
    engine: Annotated[str | None, typer.Option(metavar="NAME", help=_ENGINE, show_default="embedded")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help=_RESULTS, show_default=str(_OUT))] = None,
    keep: _Keep = False,
    programs: _Programs = None,
    var: _Var = None,
    var_file: _VarFile = None,
    machine_type: _MachineType = None,
    subnet_zone: _SubnetZone = None,
    terraform_cluster: _TerraformCluster = None,
    helm_values: _HelmValues = None,
    helm_set: _HelmSet = None,
    helm_release: _HelmRelease = None,
    helm_namespace: _HelmNamespace = None,
    none: _None = None,
    allow_remote: _AllowRemote = False,
) -> None:
    """Rehearse the upgrade of the cluster in your files."""
    from kube_rehearsal.cli.upgrade import upgrade_by

    raise typer.Exit(upgrade_by(command.params))


@app.command()
def failure(
    command: typer.Context,
    paths: _Paths = None,
    node: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Lose this node.")] = None,
    zone: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Lose this zone.")] = None,
    host: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Lose this host.")] = None,
    each_node: Annotated[bool, typer.Option("--each-node", help="Lose each node in turn.")] = False,
    each_zone: Annotated[bool, typer.Option("--each-zone", help="Lose each zone in turn.")] = False,
    each_host: Annotated[bool, typer.Option("--each-host", help="Lose each host in turn.")] = False,
    delete_nodes: Annotated[
        bool, typer.Option("--delete-nodes", help="Delete a lost machine's Node, as a cloud does.")
    ] = False,
    current: _Current = None,
    timing: _Timing = None,
    context: _Context = None,
    kubeconfig: _Kubeconfig = None,
    engine: _Engine = "embedded",
    out: _Out = _OUT,
    keep: _Keep = False,
    programs: _Programs = None,
    var: _Var = None,
    var_file: _VarFile = None,
    machine_type: _MachineType = None,
    subnet_zone: _SubnetZone = None,
    terraform_cluster: _TerraformCluster = None,
    helm_values: _HelmValues = None,
    helm_set: _HelmSet = None,
    helm_release: _HelmRelease = None,
    helm_namespace: _HelmNamespace = None,
    none: _None = None,
    allow_remote: _AllowRemote = False,
) -> None:
    """Rehearse losing nodes, zones or hosts for good. Those that are named go together."""
    from kube_rehearsal.cli.failure import LossRequest, rehearse_failure

    named = (("node", node), ("zone", zone), ("host", host))
    swept = (("node", each_node), ("zone", each_zone), ("host", each_host))
    request = LossRequest(
        tuple(dict.fromkeys((sort, name) for sort, names in named for name in names or ())),
        tuple(sort for sort, asked in swept if asked),
        delete_nodes,
    )
    raise typer.Exit(rehearse_failure(request, command.params))


@app.command()
def snapshot(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where the snapshot goes.")
    ] = None,
    context: _Context = None,
    kubeconfig: _Kubeconfig = None,
    print_role: Annotated[
        bool, typer.Option("--print-role", help="Only print the read-only role that a snapshot needs.")
    ] = False,
    with_helm: Annotated[
        bool, typer.Option("--with-helm", help="Also print a role for Helm's releases. It reads all Secrets.")
    ] = False,
) -> None:
    """Save what a rehearsal needs of a live cluster. Only reads, and saves no secret."""
    if print_role and not output:
        from kube_rehearsal.snapshot.role import role_text

        typer.echo(role_text(with_helm=with_helm), nl=False)
    elif output and not (print_role or with_helm):
        from kube_rehearsal.runs.snapshots import take_snapshot

        take_snapshot(output, typer.echo, context=context, kubeconfig=kubeconfig)
    else:
        raise typer.BadParameter("give either -o FILE, or --print-role with or without --with-helm")


@app.command()
def run(
    features: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FEATURE]...",
            help="Files, folders or built-in features' names. Default: features/, else the built-in ones.",
        ),
    ] = None,
    scenario: Annotated[
        str, typer.Option(metavar="TEXT", help="Run only scenarios with this in their name.")
    ] = "",
    engine: _Engine = "embedded",
    out: _Out = _OUT,
    keep: _Keep = False,
    programs: _Programs = None,
) -> None:
    """Run Gherkin features."""
    from kube_rehearsal.cli.run import run_features

    raise typer.Exit(
        run_features(features or [], scenario, engine=engine, out=out, keep=keep, programs=programs)
    )


@app.command()
def steps() -> None:
    """List the built-in steps, with examples."""
    from kube_rehearsal.cli.steps import list_steps

    list_steps()


@app.command()
def doctor() -> None:
    """Check that the kind engine can run here, and say what to do if not. Changes nothing."""
    from kube_rehearsal.cli.doctor import examine

    raise typer.Exit(examine())


@app.command()
def clean(
    images: Annotated[bool, typer.Option("--images", help="Remove our images too.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be removed.")] = False,
) -> None:
    """Remove the kind engine's kept and leftover clusters. Running rehearsals stay."""
    from kube_rehearsal.cli.clean import clean_up

    raise typer.Exit(clean_up(images=images, dry_run=dry_run))


image = typer.Typer(no_args_is_help=True, help="Images for the kind engine.")
app.add_typer(image, name="image")


@image.command()
def build(
    versions: Annotated[
        list[str], typer.Argument(metavar="VERSION...", help="Kubernetes versions, as 1.31 or 1.31.4.")
    ],
    save: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Also write an archive for `docker load` on an air-gapped machine."
        ),
    ] = None,
    fetch_only: Annotated[
        bool, typer.Option("--fetch-only", help="Only fill the cache. This needs no Docker.")
    ] = False,
) -> None:
    """Make a node image, and all else that a rehearsal runs, with no registry."""
    from kube_rehearsal.cli.image import build_for

    build_for(versions, save=save, fetch_only=fetch_only)
