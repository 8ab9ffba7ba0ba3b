"""Gives a command the flags that `RunSpec` declares for it, and turns their values back into a spec."""

import logging
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature, signature
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, TypeVar

import typer

from kube_rehearsal.run.spec import OPTIONS, Option, RunSpec, options_of

_Command = TypeVar("_Command", bound=Callable[..., None])


def with_its_options(command: _Command) -> _Command:
    """Gives a command the options that `RunSpec` declares for a command of its name.

    Typer reads a command's signature, so the options take the place of the command's `**flags` in it.
    """
    own = [each for each in signature(command).parameters.values() if each.kind is not Parameter.VAR_KEYWORD]
    defaults = RunSpec.of(command.__name__)
    options = [_parameter(each, defaults) for each in options_of(command.__name__)]
    vars(command)["__signature__"] = Signature([*own, *options])
    return command


def flag(meaning: str, metavar: str | None, *names: str, choices: Sequence[str] = (), **more: Any) -> Any:
    """Builds a typer option whose help is `meaning`, followed by the `choices` if there are any.

    The shell completes the choices, but typer does not enforce them. The command refuses any other value
    itself, once it has cleared the old results.
    """
    if choices:
        meaning = f"{meaning} {', '.join(choices[:-1])} or {choices[-1]}."
        more["autocompletion"] = lambda: list(map(str, choices))
    return typer.Option(*names, metavar=metavar, help=meaning, **more)


def _parameter(option: Option, defaults: RunSpec) -> Parameter:
    """Builds the parameter from which typer makes this option's flag or argument.

    Its default is always None, so that the spec can tell which options were stated.
    """
    if option.flag.startswith("--"):
        default = getattr(defaults, option.name)
        shown = str(default) if default else False
        more = {"choices": option.choices, "show_default": shown, "rich_help_panel": option.heading}
        info = flag(option.help, option.metavar, option.flag, **more)  # type: ignore[arg-type]
    else:
        info = typer.Argument(metavar=option.metavar, help=option.help)
    value_type = option.value_type
    if option.container:
        value_type = GenericAlias(list, Path if value_type is Path and option.container is tuple else str)
    annotation = Annotated[value_type | None, info]  # type: ignore[valid-type]
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def spec_from_flags(command: str, flags: Mapping[str, Any]) -> RunSpec:
    typed = {name: each for name, each in flags.items() if each not in (None, []) and each is not False}
    spec = RunSpec.of(command, **{name: OPTIONS[name].from_flag(each) for name, each in typed.items()})
    if spec.verbose:
        _log_to_standard_error()
    return spec


def _log_to_standard_error() -> None:
    """Sends our debug log to standard error, for --verbose.

    Only our own loggers are turned on, since those of the HTTP libraries may show credentials.
    """
    handler, logger = logging.StreamHandler(), logging.getLogger("kube_rehearsal")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
