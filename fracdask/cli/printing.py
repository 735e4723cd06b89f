"""Printing results, for people or as JSON."""

import json
from typing import Any

import click

import fracdask as fd


def echo_json(value: Any) -> None:
    """Print plain data as JSON."""
    click.echo(json.dumps(value, indent=2, default=str))


def echo_outcome(outcome: Any, as_json: bool) -> None:
    """Print a job's figures, and where its files are."""
    if as_json:
        echo_json(outcome.to_dict())
    else:
        click.echo(outcome)


def echo_accuracy(result: Any, by: dict[str, Any], as_json: bool) -> None:
    """Print an `Accuracy` or a `Comparison`, and its breakdown if one is asked for."""
    from fracdask.display import records
    from fracdask.view.findings import Findings
    from fracdask.view.tables import comparison_table, scores

    table = result.by(**by) if by else None
    if as_json:
        breakdown = {} if table is None else {"by": records(table.reset_index())}
        echo_json(result.to_dict() | breakdown)
        return
    if isinstance(result, fd.Comparison):
        first = next(iter(result.results.values()))
        pairs = result.pairs.set_index(["first", "second"])
        parts: list[object] = [
            comparison_table(result, f"{first.title}."),
            scores(pairs, first, "Each pair."),
        ]
    else:
        first, parts = result, [Findings(accuracy=result)]
    parts += [] if table is None else [scores(table, first, f"By {table.index.names[-2]}.")]
    click.echo("\n\n".join(map(str, parts)))
