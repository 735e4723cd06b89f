"""Deciding which chunks of an unfinished store a job may keep."""

import json
from collections.abc import Iterator

from fracdask.errors import notify
from fracdask.io.stores.layout import Layout
from fracdask.io.stores.places import DRAFT, Place
from fracdask.io.stores.record import OVERVIEW_GROUP, RECORD, RECORD_GROUP, ROOT, clear

LINEAGE = f"{RECORD_GROUP}/lineage.json"  # present only while the store is unfinished


def claim(place: Place, layout: Layout, name: str) -> dict[str, int]:
    """Make a place this job's, and list the objects of earlier attempts that hold for it."""
    found, lineage = place.sizes(), layout.lineage
    if place.get(RECORD) != layout.record.encode():
        earlier = json.loads(place.get(LINEAGE) or "{}")
        if earlier.get("recipe") == lineage.recipe:
            changed = lineage.pieces ^ set(map(tuple, earlier["pieces"]))
            stale = found.keys() & set(_resting_on(changed, layout))
            stale |= {key for key in found if key.startswith((OVERVIEW_GROUP, ROOT))}
            notify(
                f"Some scenes of the unfinished {name} have changed: mapping their chunks again."
            )
            place.delete(stale)
            found = {key: size for key, size in found.items() if key not in stale}
        else:
            if any("/c/" in key for key in found):
                notify(f"The unfinished {name} had another input, model or option: starting again.")
            clear(place)
            found = {}
        place.put(RECORD, layout.record.encode())
    place.delete(key for key in found if key.endswith(DRAFT))
    if lineage.pieces:
        content = {"recipe": lineage.recipe, "pieces": sorted(lineage.pieces)}
        place.put(LINEAGE, json.dumps(content).encode())
    return found


def _resting_on(pieces: frozenset, layout: Layout) -> Iterator[str]:
    """Name the chunks that any of the pieces touches."""
    places = {
        (row, column)
        for _, top, bottom, left, right in pieces
        for row in range(top, bottom + 1)
        for column in range(left, right + 1)
    }
    for array in map(layout.array, layout.layers):
        yield from (array.key(index) for index in array.indexes() if index[-2:] in places)
