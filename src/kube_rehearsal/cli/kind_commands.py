"""The arguments of the commands that look after the kind engine."""

from pathlib import Path
from typing import Annotated

import typer


def doctor() -> None:
    """Check that the kind engine can run here, and say what to do if not. Changes nothing."""
    from kube_rehearsal.cli.doctor import examine

    raise typer.Exit(examine())


def clean(
    images: Annotated[bool, typer.Option("--images", help="Remove our images too.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be removed.")] = False,
) -> None:
    """Remove the kind engine's kept and leftover clusters. Running rehearsals stay."""
    from kube_rehearsal.cli.clean import clean_up

    raise typer.Exit(clean_up(images=images, dry_run=dry_run))


image = typer.Typer(no_args_is_help=True, help="Images for the kind engine.")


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
