"""The list of commands. Each imports its work only when it runs, so that --help is quick."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from kube_rehearsal.cli import flags, kind_commands, rehearsal_commands

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"kube-rehearsal {version('kube-rehearsal')}")
        raise typer.Exit


@app.callback()
def rehearse(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Rehearse a Kubernetes upgrade on a throw-away cluster.

    Exit status: 0 safe or passed, 1 findings or a failed scenario, 2 bad input, 3 could not be judged.
    """


@app.command()
@flags.takes_a_cluster
def init(
    command: typer.Context,
    to: flags.To = None,
    ci: Annotated[
        str | None,
        flags.one_of(
            ("github", "gitlab", "none"), "Where it runs nightly:", show_default="what the folder uses"
        ),
    ] = None,
    **_cluster: Any,
) -> None:
    """Write a suite and a nightly workflow into this folder. Overwrites nothing."""
    from kube_rehearsal.cli.init import init_by

    init_by(command.params)


app.command()(rehearsal_commands.upgrade)
app.command()(rehearsal_commands.failure)
app.command()(rehearsal_commands.run)


@app.command()
def snapshot(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where the snapshot goes.")
    ] = None,
    context: flags.Context = None,
    kubeconfig: flags.Kubeconfig = None,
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
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The --out of an upgrade or a failure.")],
) -> None:
    """Make every report again from a run's saved history. Needs no cluster."""
    from kube_rehearsal.cli.report import report_again

    report_again(folder)


@app.command()
def merge(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR", help="Folders that hold shards, at any depth.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the whole goes.", show_default="the shards' --out"),
    ] = None,
) -> None:
    """Join the results of --shard into one verdict and one report. A missing shard makes it unknown."""
    from kube_rehearsal.cli.merge import merge_shards

    raise typer.Exit(merge_shards(folders, out))


@app.command()
def steps() -> None:
    """List the built-in steps, with examples."""
    from kube_rehearsal.cli.steps import list_steps

    list_steps()


app.command()(kind_commands.doctor)
app.command()(kind_commands.clean)
app.add_typer(kind_commands.image, name="image")
