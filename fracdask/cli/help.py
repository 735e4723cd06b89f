"""Help that shows the few options that most runs need first, and the others by subject."""

from collections.abc import Callable, Sequence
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
    "running": ("workers", "scheduler", "overwrite", "quiet", "as_json", "help"),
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
        listed = (subject for subject, names in _SUBJECTS.items() if option.name in names)
        return _HEADINGS.get(next(listed, getattr(option, "subject", "")), _OWN)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[Any]] = {name: [] for name in (_FIRST, _OWN, *_HEADINGS.values())}
        for option in self.get_params(ctx):
            if record := option.get_help_record(ctx):
                groups[self._heading(option)].append(record)
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records, col_max=26)


def grouped_command(name: str, *, first: Sequence[str] = ()) -> Callable[[Any], click.Command]:
    """Make a command whose help begins with its required options and those named ``first``."""
    return click.command(name, cls=_GroupedCommand, first=first)
