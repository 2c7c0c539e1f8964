"""The commands, as the argument parser knows them."""

import functools
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer

from tracediff.cli.exits import BAD_INPUT, INTERRUPTED, Finished, guarded
from tracediff.cli.output import emit
from tracediff.loading.ahead import Ahead
from tracediff.version import __version__

# Each is a module here with a function `command`, or with a dict `commands` of subcommands.
# A command returns its exit code, or None for 0.
COMMANDS = (
    *("snapshot", "show", "compare", "check", "run", "bisect", "baseline", "noise", "history", "summary"),
    *("fusion", "simulation", "bounds", "validate"),
)
_SETTINGS: dict[str, Any] = {"add_completion": False, "rich_markup_mode": None, "no_args_is_help": True}


def _register(app: typer.Typer, name: str, command: Callable[..., int | None]) -> None:
    @functools.wraps(command)
    def finish(**arguments: Any) -> NoReturn:
        raise Finished(guarded(lambda: command(**arguments)))

    app.command(name)(finish)


def _print_version(asked: bool) -> None:
    if asked:
        emit(f"tracediff {__version__}\n")
        raise Finished(0)


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Snapshot GPU and NPU profiler traces, explain what changed, and fail CI on a real regression."""


def application(commands: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        **_SETTINGS, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_root)
    for name in commands:
        module = import_module(f"tracediff.cli.{name}")
        if hasattr(module, "command"):
            _register(app, name, module.command)
            continue
        group = typer.Typer(**_SETTINGS, help=module.__doc__)
        for subcommand, function in module.commands.items():
            _register(group, subcommand, function)
        app.add_typer(group, name=name)
    return app


def dispatch(arguments: list[str], ahead: Ahead) -> int:
    # Only the command that is asked for is imported.
    asked = [name for name in COMMANDS if name in arguments[:1]]
    try:
        command = typer.main.get_command(application(asked or COMMANDS))
        command.main(arguments, prog_name="tracediff", obj=ahead)
    except Finished as finished:
        return finished.code
    except SystemExit as stop:
        return int(stop.code or 0) if stop.code in (0, INTERRUPTED) else BAD_INPUT
    return 0
