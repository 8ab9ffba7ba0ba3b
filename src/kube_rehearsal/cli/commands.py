"""The commands of `rehearse`, and their arguments. Each imports its work when it runs, so --help is quick."""

from importlib import import_module
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from kube_rehearsal.cli.flags import flag, spec_from_flags, with_its_options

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
@with_its_options
def init(
    ci: Annotated[
        str | None,
        flag(
            "Where it runs nightly:",
            "NAME",
            choices=("github", "gitlab", "none"),
            show_default="what the folder uses",
        ),
    ] = None,
    **flags: Any,
) -> None:
    """Write a suite and a nightly workflow into this folder. Overwrites nothing."""
    from kube_rehearsal.cli.init import initialise

    initialise(spec_from_flags("init", flags), ci)


@app.command()
@with_its_options
def upgrade(**flags: Any) -> None:
    """Rehearse the upgrade of the cluster in your files."""
    from kube_rehearsal.cli.results import rehearse_by_flags

    raise typer.Exit(rehearse_by_flags("upgrade", flags))


@app.command()
@with_its_options
def failure(**flags: Any) -> None:
    """Rehearse losing nodes, zones or hosts for good. Those that are named go together."""
    from kube_rehearsal.cli.results import rehearse_by_flags

    raise typer.Exit(rehearse_by_flags("failure", flags))


@app.command()
@with_its_options
def watch(
    print_role: Annotated[
        bool, typer.Option("--print-role", help="Only print the read-only role that a watch needs.")
    ] = False,
    **flags: Any,
) -> None:
    """Follow a real upgrade, say what holds it, and compare it with its rehearsal. Only reads."""
    if print_role:
        from kube_rehearsal.watch.feed.objects import role_text

        typer.echo(role_text(), nl=False)
        return
    from kube_rehearsal.cli.watch import watch_by_flags

    raise typer.Exit(watch_by_flags(flags))


@app.command()
@with_its_options
def run(**flags: Any) -> None:
    """Run Gherkin features."""
    from kube_rehearsal.cli.run import run_features

    raise typer.Exit(run_features(spec_from_flags("run", flags)))


@app.command()
def snapshot(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where the snapshot goes.")
    ] = None,
    context: Annotated[str | None, flag("The kubeconfig context whose cluster is read.", "NAME")] = None,
    kubeconfig: Annotated[
        Path | None, flag("Use this in place of $KUBECONFIG or ~/.kube/config.", "FILE")
    ] = None,
    print_role: Annotated[
        bool, typer.Option("--print-role", help="Only print the read-only role that a snapshot needs.")
    ] = False,
    with_helm: Annotated[
        bool, typer.Option("--with-helm", help="Also print a role for Helm's releases. It reads all Secrets.")
    ] = False,
    with_names: Annotated[
        bool,
        typer.Option(
            "--with-names",
            help="Also print roles for the names of ConfigMaps and Secrets. They can read the values too.",
        ),
    ] = False,
    without_helm: Annotated[
        bool,
        typer.Option("--without-helm", help="Leave out Helm's releases, so that no Secret is read whole."),
    ] = False,
) -> None:
    """Save what a rehearsal needs of a live cluster. Only reads, and saves no secret."""
    if print_role and not (output or without_helm):
        from kube_rehearsal.snapshot.resources import role_text

        typer.echo(role_text(with_helm=with_helm, with_names=with_names), nl=False)
    elif output and not (print_role or with_helm or with_names):
        from kube_rehearsal.run.snapshots import take_snapshot

        take_snapshot(output, typer.echo, context=context, kubeconfig=kubeconfig, with_helm=not without_helm)
    else:
        raise typer.BadParameter(
            "give either -o FILE, which takes --without-helm, or --print-role, which takes --with-helm and "
            "--with-names"
        )


@app.command()
def report(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The --out of an upgrade, a failure, a watch or a run.")
    ],
    verbose: Annotated[bool, flag("Print every finding, warning and assumption.", None, "--verbose")] = False,
) -> None:
    """Make every report again from a run's saved history. Needs no cluster."""
    from kube_rehearsal.cli.results import report_again

    report_again(folder, verbose=verbose)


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
    from kube_rehearsal.cli.results import merge_shards

    raise typer.Exit(merge_shards(folders, out))


@app.command()
def steps() -> None:
    """List the built-in steps, with examples."""
    from kube_rehearsal.report.text.console import plain_console

    console, phrases = plain_console(), import_module("kube_rehearsal.steps").PHRASES
    for meaning, examples in groupby(phrases, key=lambda phrase: phrase.meaning):
        for phrase in examples:
            console.print(f"{phrase.keyword} {phrase.example}", style="bold", soft_wrap=True)
        console.print(f"    {meaning}\n", soft_wrap=True)


@app.command()
def doctor(
    tries: Annotated[
        bool, flag("Also start and upgrade the smallest cluster, which takes minutes.", None, "--try")
    ] = False,
    current: Annotated[str | None, flag("The version that --try starts on.", "VERSION", "--from")] = None,
    target: Annotated[str | None, flag("The version that --try upgrades to.", "VERSION", "--to")] = None,
) -> None:
    """Check that the kind engine can run here, and say what to do if not."""
    from kube_rehearsal.cli.doctor import examine

    raise typer.Exit(examine(tries, current, target))


@app.command()
def clean(
    images: Annotated[bool, typer.Option("--images", help="Remove our images too.")] = False,
    sources: Annotated[
        bool, typer.Option("--sources", help="Remove the cached charts and git repositories instead.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be removed.")] = False,
) -> None:
    """Remove the kind engine's kept and leftover clusters. Running rehearsals stay."""
    from kube_rehearsal.cli.clean import clean_up, remove_sources

    if sources:
        status = remove_sources(dry_run=dry_run)
        if not images:
            raise typer.Exit(status)
    raise typer.Exit(clean_up(images=images, dry_run=dry_run))


image = typer.Typer(no_args_is_help=True, help="Images for the kind engine.")
app.add_typer(image, name="image")


@image.command()
def build(
    versions: Annotated[
        list[str], typer.Argument(metavar="VERSION", help="Kubernetes versions, as 1.31 or 1.31.4.")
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
