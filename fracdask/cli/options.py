"""Options that several commands share. They carry the names of the functions' keywords."""

import functools
from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]


class Listed(click.ParamType):
    """Values separated by commas."""

    def __init__(self, item: type = str) -> None:
        self.item, self.name = item, "a,b,..."

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return [self.item(part.strip()) for part in value.split(",") if part.strip()]
        except ValueError:
            self.fail(f"'{value}' is not a list of numbers separated by commas.", param, ctx)


class Classes(click.ParamType):
    """A legend, as in ``1=roof,2=tree``."""

    name = "1=roof,2=tree"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        legend: dict[int, str] = {}
        for entry in filter(str.strip, value.split(",")):
            code, _, name = (part.strip() for part in entry.partition("="))
            if not name or not code.removeprefix("-").isdecimal():
                self.fail(f"'{entry}' is not CODE=NAME, as in 1=roof,2=tree.", param, ctx)
            if legend.setdefault(int(code), name) != name:
                self.fail(f"the code {code} has two names.", param, ctx)
        return legend


def bundled(keyword: str, **options: dict[str, Any]) -> Callable[[Command], Command]:
    """Add options, and pass those that were given to the command as one dict, ``keyword``."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**given: Any) -> Any:
            values = {name: given.pop(name) for name in options}
            return command(**given, **{keyword: {k: v for k, v in values.items() if v is not None}})

        for name, settings in reversed(options.items()):
            wrapper = click.option(f"--{name.replace('_', '-')}", **settings)(wrapper)
        return wrapper

    return decorate


def output_option(help: str) -> Callable[[Command], Command]:
    """Add the required ``-o``."""
    return click.option("-o", "--output", required=True, metavar="PATH", help=help)


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="Seeds all that is random."
)
