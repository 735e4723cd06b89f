"""The indices that go by name: spyndex's catalogue and the Tasseled Cap, in terms of colours."""

import functools
import re
from typing import NamedTuple

from fracdask.errors import unknown

_COLOURS = {
    "A": "coastal",
    "B": "blue",
    "G1": "green05",
    "G": "green",
    "Y": "yellow",
    "R": "red",
    "RE1": "rededge1",
    "RE2": "rededge2",
    "RE3": "rededge3",
    "N": "nir",
    "N2": "nir08",
    "WV": "nir09",
    "S1": "swir1",
    "S2": "swir2",
    "T": "thermal",
    "T1": "thermal",
    "T2": "thermal2",
}
# Crist (1985), for reflectance. One matrix serves all sensors, so that their series join.
_TASSELED_CAP = {
    "TCB": "0.2043*B + 0.4158*G + 0.5524*R + 0.5741*N + 0.3124*S1 + 0.2303*S2",
    "TCG": "-0.1603*B - 0.2819*G - 0.4934*R + 0.7940*N - 0.0002*S1 - 0.1446*S2",
    "TCW": "0.0315*B + 0.2021*G + 0.3102*R + 0.1594*N - 0.6806*S1 - 0.6109*S2",
}
# The catalogue leaves kernels open. This is the radial one, as wide as the mean of its two terms.
_KERNEL = r"\bk([NGRB])([NGRBL])\b", r"exp(-2 * ((\1 - \2) / (\1 + \2)) ** 2)"
_SOIL_ADJUSTED = re.compile("SAVI|SARVI|MNLI")  # whose L is 0.5; the catalogue has EVI's 1 for all
WAVELENGTH_OF = {f"lambda{symbol}": colour for symbol, colour in _COLOURS.items()}


class NamedIndex(NamedTuple):
    """A formula of colours, and its constants; one that has no usual value is None."""

    name: str
    formula: str
    constants: dict[str, float | None]


@functools.cache
def _formulas() -> dict[str, str]:
    import spyndex

    published = {name: entry.formula for name, entry in spyndex.indices.items()}
    return published | _TASSELED_CAP | {"NDRE": published["NDREI"]}


def named_index(name: str) -> NamedIndex:
    """Look an index up, in any letter case where that is not ambiguous."""
    import spyndex

    formulas = _formulas()
    spellings = (
        name,
        name.upper(),
        *(key for key in formulas if key.upper() == name.upper()),
    )
    if (found := next((known for known in spellings if known in formulas), None)) is None:
        raise unknown("index", name, formulas)
    formula = re.sub(*_KERNEL, formulas[found])
    formula = re.sub(r"\w+", lambda word: _COLOURS.get(word[0], word[0]), formula)
    used = [word for word in re.findall(r"\w+", formula) if word in spyndex.constants]
    constants = {word: spyndex.constants[word].default for word in used}
    if "L" in constants and _SOIL_ADJUSTED.search(found):
        constants["L"] = 0.5
    return NamedIndex(found, formula, constants)
