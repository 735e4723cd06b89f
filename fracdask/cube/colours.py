"""The colour of each cover in some data, which every plot and file of those data uses."""

import colorsys
import itertools
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import xarray as xr

from fracdask.cube.legend import Legend
from fracdask.cube.provenance import Provenance

# The first words that a name has decide, so the more particular come first.
_EXPECTED = {
    "not applicable|none$": "#d55e00",
    "partial$": "#f0c674",
    "applicable|complete$": "#9ecae1",
    "npv|non ?photosynth|dry |litter|senesc": "#c9a66b",
    "non ?(tree|forest|veg|water|urban|imperv|built)|not |other$|rest$|background": "#d9d9d9",
    "wetland|marsh|swamp|bog$|mangrove|flooded": "#44aa99",
    "water|river|lake|sea$|ocean": "#88ccee",
    "snow|ice$|glacier": "#dcebf7",
    "conifer|needle|evergreen": "#0b4d2c",
    "tree|forest|wood|canopy|deciduous|broad ?lea": "#117733",
    "shrub|bush|scrub|heath": "#999933",
    "crop|agricultur|arable|cultivated|farm": "#e8c547",
    "veg|grass|lawn|pasture|meadow|herb|gv$": "#a9d66e",
    "sand|beach|dune": "#ddcc77",
    "soil|bare|barren|dirt|substrate": "#8c6d31",
    "rock|gravel": "#a89f91",
    "road|pave|street|asphalt|concrete": "#777777",
    "roof|building": "#b5424f",
    "imperv|sealed|built|urban|developed|village|settlement": "#cc6677",
    "shade|shadow": "#333333",
}
# For other names. Most are Paul Tol's, or Okabe and Ito's, which suit colour blindness.
_SPARE = (
    *("#332288", "#e69f00", "#aa4499", "#0072b2", "#882255", "#ee8866", "#009e73", "#bbaaee"),
    *("#663300", "#ffaabb", "#225555", "#bbcc33", "#6677cc"),
)
_SHADES = (0.0, 0.2, -0.13, 0.34, 0.1, -0.22)  # steps of lightness, for covers of one kind


def own_colours(*sources: object) -> dict[str, str] | None:
    """Collect the colours that covers have from a legend, be it of the data or of their origin."""
    colours: dict[str, str] = {}
    for data in sources:
        layer: Any = data.get("label") if isinstance(data, xr.Dataset) else data
        if isinstance(layer, xr.DataArray) and (legend := Legend.of(layer)):
            colours = legend.cover_colours | colours
        colours = (Provenance.of(data).colours or {}) | colours
    return colours or None


def colours_of(data: object, names: Sequence[str]) -> dict[str, str]:
    """Give each of some covers of a map, samples or a table its hex colour."""
    return class_colours(names, own_colours(data))


def class_colours(names: Sequence[str], own: Mapping[str, str] | None = None) -> dict[str, str]:
    """Give each class a hex colour: its ``own``, or else a distinct one that suits its name.

    Water is blue and trees are green. The order of the names does not matter, and the other names
    matter only where two want one colour.
    """
    colours = {name: own[name] for name in names if own and name in own}
    taken = set(colours.values())
    for name in sorted(set(names) - set(colours), key=lambda name: (len(name), name)):
        colours[name] = next(colour for colour in _wishes(name) if colour not in taken)
        taken.add(colours[name])
    return {name: colours[name] for name in names}


def _wishes(name: str) -> Iterator[str]:
    """Yield the colours that a class could have, the most fitting first."""
    plain = re.sub(r"[\s_-]+", " ", name.casefold())
    if usual := next((c for key, c in _EXPECTED.items() if re.search(rf"\b({key})", plain)), None):
        hue, light, saturation = colorsys.rgb_to_hls(*(v / 255 for v in bytes.fromhex(usual[1:])))
        for shade in (light + step for step in _SHADES):
            if 0.1 < shade < 0.95:
                yield _hex(hue, shade, saturation)
    numbered = re.search(r"\d{1,9}$", plain)
    start = int(numbered[0]) - 1 if numbered else zlib.crc32(plain.encode())
    yield from (_SPARE[(start + step) % len(_SPARE)] for step in range(len(_SPARE)))
    for step in itertools.count(start):
        yield _hex(step * 0.618034 % 1, 0.3 + 0.4 * (step * 0.414214 % 1), 0.6)


def _hex(hue: float, light: float, saturation: float) -> str:
    rgb = colorsys.hls_to_rgb(hue, light, saturation)
    return "#" + bytes(round(255 * value) for value in rgb).hex()
