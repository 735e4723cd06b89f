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
        return
    areas = outcome.areas.to_string(index=False, float_format="{:.3f}".format)
    caveat = f"\n{outcome.caveat}" if outcome.caveat else ""
    click.echo(
        f"{outcome.accuracy}{caveat}\n\nAreas\n{areas}\n\nSee {outcome.folder / 'report.html'}"
    )
