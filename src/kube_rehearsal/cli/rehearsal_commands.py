"""The arguments of the commands that rehearse."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kube_rehearsal.cli import flags


def _decision_option(flag: str, metavar: str | None, meaning: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=meaning, rich_help_panel="From verdict to decision")


_Config = Annotated[Path | None, _decision_option("--config", "FILE", "In place of ./rehearsal.toml.")]
_NoConfig = Annotated[bool, _decision_option("--no-config", None, "Ignore ./rehearsal.toml.")]


@flags.takes_a_cluster
def upgrade(
    command: typer.Context,
    to: flags.To = None,
    provider: flags.ProviderName = None,
    strategy: flags.StrategyName = None,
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
        int | None,
        _decision_option(
            "--orders", "N", "Rehearse exactly N node orders, unlucky ones first. Default: up to 4."
        ),
    ] = None,
    seed: Annotated[
        int | None, _decision_option("--seed", "N", "Replay this one order, or begin --orders with it.")
    ] = None,
    compare: Annotated[
        bool, _decision_option("--compare", None, "Rehearse each strategy, side by side.")
    ] = False,
    baseline: Annotated[
        Path | None,
        _decision_option("--baseline", "FILE", "Fail only on findings that this result.json lacks."),
    ] = None,
    strict: Annotated[bool, _decision_option("--strict", None, "Fail on warnings too.")] = False,
    config: _Config = None,
    no_config: _NoConfig = False,
    workers: flags.Workers = None,
    shard: flags.Shard = None,
    cluster: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="Only these of the fleet.", rich_help_panel=flags.MANY_AT_ONCE),
    ] = None,
    timing: flags.Timing = None,
    engine: flags.EngineIfStated = None,
    out: flags.OutIfStated = None,
    keep: flags.Keep = False,
    programs: flags.Programs = None,
    **_cluster: Any,
) -> None:
    """Rehearse the upgrade of the cluster in your files."""
    from kube_rehearsal.cli.upgrade import upgrade_by

    raise typer.Exit(upgrade_by(command.params))


@flags.takes_a_cluster
def failure(
    command: typer.Context,
    node: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Lose this node.")] = None,
    zone: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Lose this zone.")] = None,
    host: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Lose this host.")] = None,
    each_node: Annotated[bool, typer.Option("--each-node", help="Lose each node in turn.")] = False,
    each_zone: Annotated[bool, typer.Option("--each-zone", help="Lose each zone in turn.")] = False,
    each_host: Annotated[bool, typer.Option("--each-host", help="Lose each host in turn.")] = False,
    delete_nodes: Annotated[
        bool, typer.Option("--delete-nodes", help="Delete a lost machine's Node, as a cloud does.")
    ] = False,
    config: _Config = None,
    no_config: _NoConfig = False,
    timing: flags.Timing = None,
    engine: flags.Engine = "embedded",
    out: flags.Out = flags.OUT,
    keep: flags.Keep = False,
    programs: flags.Programs = None,
    **_cluster: Any,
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


def run(
    command: typer.Context,
    features: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FEATURE",
            help="Files, folders or built-in features' names. Default: features/, else the built-in ones.",
        ),
    ] = None,
    scenario: Annotated[
        str, typer.Option(metavar="TEXT", help="Run only scenarios with this in their name.")
    ] = "",
    workers: flags.Workers = None,
    shard: flags.Shard = None,
    engine: flags.Engine = "embedded",
    out: flags.Out = flags.OUT,
    keep: flags.Keep = False,
    programs: flags.Programs = None,
) -> None:
    """Run Gherkin features."""
    from kube_rehearsal.cli.run import run_features

    raise typer.Exit(run_features(command.params))
