"""The ``fracdask`` command: gathers its subcommands, and reports errors and notices."""

import atexit
import gc
import importlib
import sys
import warnings
from typing import Any

import click

import fracdask
from fracdask.cli.commands import jobs, results, series_steps, steps
from fracdask.cli.help import list_by_kind
from fracdask.errors import InputError, Notice, unknown


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in self.commands:
            raise _BadInput(str(unknown("command", cmd_name, self.list_commands(ctx))))
        return self.commands[cmd_name]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        list_by_kind(self.commands, formatter)

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings(action="default", category=Notice):
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except InputError as error:
                raise _BadInput(str(error)) from None


def _all_commands() -> list[click.Command]:
    modules = (jobs, steps, series_steps, results)
    defined = (value for module in modules for value in vars(module).values())
    return [value for value in defined if isinstance(value, click.Command)]


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    click.echo(f"{'Note' if issubclass(category, Notice) else 'Warning'}: {message}", err=True)


@click.group(
    cls=_Commands,
    commands=_all_commands(),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(fracdask.__version__, prog_name="fracdask")
def main() -> None:
    """Land-cover fractions for every pixel, and how far to trust them.

    Start with 'fracdask demo'.
    """


def run() -> None:
    """Run the command as a program of its own."""
    # Much of a small job would go into collecting garbage while importing and while exiting.
    if sys.argv[1:] and {"-h", "--help", "--version"}.isdisjoint(sys.argv):
        gc.disable()
        importlib.import_module("fracdask.cube.images")
        gc.freeze()
        gc.enable()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    main(prog_name="fracdask")
