"""The commands and their arguments. Each imports its work only when it runs, so that --help is quick."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_OUT = Path("reports/out")
_Engine = Annotated[str, typer.Option(metavar="NAME", help="Where the cluster runs: embedded.")]
_Out = Annotated[Path, typer.Option(metavar="DIR", help="Where results and reports go.")]
_Keep = Annotated[bool, typer.Option("--keep", help="Leave the cluster up, and print its kubeconfig.")]
_Programs = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Take etcd and the Kubernetes programs from this folder.")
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
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Dumps, manifests, a cluster definition.")
    ],
    to: Annotated[str, typer.Option(metavar="VERSION", help="The version to upgrade to.")],
    current: Annotated[
        str | None,
        typer.Option("--from", metavar="VERSION", help="The current version, if the input lacks it."),
    ] = None,
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose rules to drain by: kubectl.")
    ] = None,
    strategy: Annotated[
        str | None, typer.Option(metavar="NAME", help="in-place, surge or blue-green.")
    ] = None,
    new_groups: Annotated[
        Path | None, typer.Option(metavar="PATH", help="An eksctl ClusterConfig or a cluster definition.")
    ] = None,
    timing: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SECONDS", help="Set a modelled duration, such as pod-start=20."),
    ] = None,
    engine: _Engine = "embedded",
    out: _Out = _OUT,
    keep: _Keep = False,
    programs: _Programs = None,
) -> None:
    """Rehearse the upgrade of the cluster in your files."""
    from kube_rehearsal.cli.outputs import Outputs
    from kube_rehearsal.cli.saved_feature import Request
    from kube_rehearsal.cli.upgrade import parse_timings, rehearse_upgrade

    outputs = Outputs(out)
    request = Request(tuple(paths), to, current, provider, strategy, new_groups, parse_timings(timing or []))
    raise typer.Exit(rehearse_upgrade(request, outputs, engine=engine, keep=keep, programs=programs))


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
