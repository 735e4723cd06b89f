"""Help that shows the few options that most runs need first, and the others by subject."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

_FIRST, _OWN = "Most runs need only these", "Options of this command"
# In the order shown. A bundle of options gives its keyword as their subject.
_HEADINGS = {
    "searching": "Scenes from a catalogue",
    "reading": "Reading the imagery",
    "referencing": "Reading the reference",
    "columns": "Reading the table",
    "sampling": "Correcting by a sample",
    "smoothing_settings": "Smoothing",
    "segmenting": "Segmenting",
    "learning": "Learning and validating",
    "writing": "Outputs",
    "running": "Running",
}
_SUBJECTS = {
    "learning": ("learner", "folds", "k", "seed"),
    "writing": (
        *("interval", "no_interval", "applicability", "layers"),
        *("zones", "zone_field", "title"),
    ),
    "running": ("workers", "scheduler", "overwrite", "quiet", "as_json"),
}
# By the module that defines them.
_KINDS = {
    "jobs": "Whole jobs",
    "steps": "Single steps",
    "series_steps": "Single steps",
    "results": "Files and finished maps",
}


class Bundled(click.Option):
    """An option that knows its subject."""

    def __init__(self, *names: Any, subject: str, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.subject = subject


class _GroupedCommand(click.Command):
    def __init__(self, *given: Any, first: Sequence[str], **settings: Any) -> None:
        super().__init__(*given, **settings)
        self.first = first

    def _heading(self, option: click.Parameter) -> str:
        if option.required or option.name in ("output", *self.first):
            return _FIRST
        if "--help" in option.opts:
            return _HEADINGS["running"]
        listed = (subject for subject, names in _SUBJECTS.items() if option.name in names)
        return _HEADINGS.get(next(listed, getattr(option, "subject", "")), _OWN)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[Any]] = {name: [] for name in (_FIRST, _OWN, *_HEADINGS.values())}
        place = {name: position for position, name in enumerate(self.first, 1)}
        for option in sorted(self.get_params(ctx), key=lambda known: place.get(str(known.name), 0)):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                groups[self._heading(option)].append(record)
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records, col_max=26)


def grouped_command(name: str, *, first: Sequence[str] = ()) -> Callable[[Any], click.Command]:
    """Make a command whose help begins with its required options and those named ``first``."""
    return click.command(name, cls=_GroupedCommand, first=first)


def list_by_kind(commands: Mapping[str, click.Command], formatter: click.HelpFormatter) -> None:
    """List the whole jobs, then the single steps, and last the commands on finished results."""
    kinds: dict[str, list[tuple[str, str]]] = {kind: [] for kind in _KINDS.values()}
    for name, command in commands.items():
        module = command.callback.__module__.rpartition(".")[2]
        kinds[_KINDS[module]].append((name, command.get_short_help_str(limit=200)))
    for kind, rows in kinds.items():
        with formatter.section(kind):
            formatter.write_dl(rows)
