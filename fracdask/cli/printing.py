"""Printing results, for people or as JSON."""

import json
from typing import Any

import click


def echo_json(value: Any) -> None:
    """Print plain data as JSON."""
    click.echo(json.dumps(value, indent=2, default=str))


def echo_outcome(outcome: Any, as_json: bool) -> None:
    """Print a job's figures, and where its files are."""
    if as_json:
        echo_json({**outcome.to_dict(), "folder": outcome.folder})
    else:
        click.echo(outcome)
