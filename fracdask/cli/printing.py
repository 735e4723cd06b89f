"""Printing results, for people or as JSON."""

import json
from typing import Any

import click


def echo_json(value: Any) -> None:
    """Print plain data as JSON."""
    click.echo(json.dumps(value, indent=2, default=str))


def echo_outcome(outcome: Any, as_json: bool) -> None:
    """Print a job's accuracy and areas, and where its files are."""
    if as_json:
        areas = json.loads(outcome.areas.to_json(orient="records", date_format="iso"))
        facts = {"folder": outcome.folder, "caveat": outcome.caveat or None}
        echo_json({**outcome.accuracy.to_dict(), "areas": areas, **facts})
    else:
        click.echo(outcome)
