"""Matching the names of the reference's covers and classes with the map's."""

from typing import Any

import numpy as np
import pandas as pd

from fracdask.accuracy.maps import Answer
from fracdask.errors import InputError, listing, notify

REST = "other"  # the class of whatever the others are not


def map_spelling(names: Any, answer: Answer) -> list[str]:
    """Spell the reference's names as the map does.

    One quantity is the map's one, by any name. A map's class "other" is every class that it does
    not name, and beside one class, the reference's "other" is the second of a map of two.
    """
    if answer.kind == "quantity" and len(names) == len(answer.names) == 1:
        return answer.names
    folded = {name.casefold(): name for name in answer.names}
    names = [n if n in answer.names else folded.get(n.casefold(), n) for n in map(str, names)]
    unmatched = [name for name in answer.names if name not in names]
    if answer.kind != "label" or len(unmatched) == len(answer.names):
        return names
    if REST in answer.names:
        return [name if name in answer.names else REST for name in names]
    if len(names) == len(answer.names) == 2:
        return [unmatched[0] if name == REST else name for name in names]
    return names


def no_shared_name(names: Any, answer: Answer, source: str) -> InputError:
    """Say that the reference and the map have no cover or class in common."""
    return InputError(
        f"{source} has {listing(names)}, and {answer.source} has {listing(answer.names)}: "
        "no name is in both. Give the reference the map's names, with classes= (--classes)."
    )


def in_the_maps_names(true: pd.DataFrame, answer: Answer, source: str) -> pd.DataFrame:
    """Give the reference the map's spelling and order; classes that only it has come last."""
    names = pd.Index(map_spelling(true.columns, answer))
    if merged := [own for own in true.columns[names == REST] if own.casefold() != REST]:
        notify(f"{source}: {listing(merged)} count as the map's '{REST}'.")
    true = true.set_axis(names, axis=1) if names.is_unique else true.T.groupby(names).sum().T
    strangers = [name for name in true.columns if name not in answer.names]
    if len(strangers) == true.shape[1]:
        raise no_shared_name(strangers, answer, source)
    if answer.kind == "label":
        if strangers == [REST] and true.shape[1] == 2:
            raise InputError(
                f"{source} tells only {true.columns.drop(REST)[0]} from the rest, and "
                f"{answer.source} has {listing(answer.names)}. Call the map's other classes "
                f"'{REST}' when opening it (classes=, --map-classes), or use fd.harden(cover=)."
            )
        if strangers:
            notify(f"The map never shows {listing(strangers)}; those samples count as errors.")
        return true.reindex(columns=[*answer.names, *strangers], fill_value=0.0)
    # Where the shared covers fill every pixel, the map's other covers are known to be absent.
    full = answer.kind == "fraction" and not strangers and true.sum(axis=1).min() > 0.975
    if not full and (unscored := [name for name in answer.names if name not in true]):
        others = f", only {listing(strangers)}" if strangers else ""
        notify(f"{source} has no {listing(unscored)}{others}; the map is not checked for that.")
    elif strangers and len(answer.names) > 1:
        notify(f"{source} also has {listing(strangers)}, which the map does not show.")
    return true.reindex(columns=answer.names, fill_value=0.0 if full else np.nan)
