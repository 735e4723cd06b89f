"""Colours for classes, the same in files and in plots."""

import colorsys
import re
from collections.abc import Sequence

# Paul Tol's muted scheme, then Okabe and Ito's: both stay distinct with colour blindness.
_SAFE = (
    *("#cc6677", "#332288", "#ddcc77", "#117733", "#88ccee", "#882255", "#44aa99", "#999933"),
    *("#aa4499", "#e69f00", "#0072b2", "#d55e00", "#777777"),
)
_EXPECTED = {
    "water|river|lake": "#88ccee",
    "tree|forest|wood": "#117733",
    "veg|grass|lawn|pasture": "#a9d66e",
    "soil|bare|barren|sand": "#8c6d31",
    "imperv|roof|built|build|urban|developed|village": "#cc6677",
    "road|pave": "#777777",
    "not applicable|none$": "#d55e00",
    "partial$": "#f0c674",
    "applicable|complete$": "#9ecae1",
}


def class_colours(names: Sequence[str]) -> dict[str, str]:
    """Give each class a distinct hex colour; water is blue and trees green."""
    colours: dict[str, str] = {}
    for name in names:
        fitting = (
            c
            for words, c in _EXPECTED.items()
            if re.search(rf"\b({words})", name.lower().replace("_", " "))
        )
        if colour := next((c for c in fitting if c not in colours.values()), None):
            colours[name] = colour
    spare = [colour for colour in _SAFE if colour not in colours.values()]
    for i, name in enumerate(name for name in names if name not in colours):
        rgb = colorsys.hls_to_rgb(i * 0.618 % 1, 0.35 + 0.15 * (i % 3), 0.6)
        colours[name] = spare[i] if i < len(spare) else "#" + bytes(int(255 * v) for v in rgb).hex()
    return {name: colours[name] for name in names}
