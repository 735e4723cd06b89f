"""From fractions to labels."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from fracdask.cube.fractions import REST, largest_cover
from fracdask.cube.images import as_image
from fracdask.cube.legend import Legend
from fracdask.cube.maps import answer_of, as_map, with_answer_dimension, with_segments_of
from fracdask.cube.provenance import Provenance
from fracdask.engine.pixels import map_pixels
from fracdask.errors import InputError, require_choice
from fracdask.options import checked


class _Rule(NamedTuple):
    """The ``covers`` that compete; with a threshold, the last name is the rest."""

    covers: slice
    threshold: float | None
    names: list[str]

    @classmethod
    def among(cls, covers: list[str], threshold: float | None, cover: str | None) -> Self:
        if cover is not None:
            require_choice("cover", cover, covers)
        names = covers if cover is None else [cover]
        first = covers.index(names[0])
        positions = slice(first, first + len(names))
        if threshold is None and len(names) > 1:
            return cls(positions, None, names)
        threshold = 0.5 if threshold is None else threshold
        if isinstance(threshold, str) or not 0 < threshold <= 1:
            raise InputError(
                f"threshold is a fraction above 0 and up to 1, such as 0.5, not {threshold!r}."
            )
        return cls(positions, float(threshold), [*names, "mixed" if REST in names else REST])

    def decide(self, fractions: np.ndarray) -> np.ndarray:
        return largest_cover(fractions[self.covers], self.threshold)


@checked
def harden(
    data: xr.Dataset | xr.DataArray, threshold: float | None = None, *, cover: str | None = None
) -> xr.Dataset:
    """Turn the fractions of samples or of a map into labels; a map stays lazy.

    Parameters
    ----------
    data : xarray.Dataset
        Samples or a map with a ``fraction``.
    threshold : float, optional
        The least share that earns a label; the rest is ``"other"``. Without one, the largest
        cover wins, and the first of them in a tie.
    cover : str, optional
        Label only this cover, against ``"other"``. A single cover's threshold is 0.5 by default.

    Returns
    -------
    xarray.Dataset
        The same samples or pixels with a ``label``. No data stays no data.
    """
    if not (of_samples := "sample" in getattr(data, "dims", ())):
        data = as_map(data, "fraction")
    elif isinstance(data, xr.DataArray):
        data = data.to_dataset(name="fraction")
    if (answer := answer_of(data)) != "fraction":
        raise InputError(f"Only fractions can be hardened, and this holds a {answer}.")
    fraction = with_answer_dimension(data, "fraction")["fraction"]
    rule = _Rule.among([str(name) for name in fraction["cover"].values], threshold, cover)
    if of_samples:
        values = fraction.transpose("cover", "sample").values
        labels = np.array(rule.names, object)[rule.decide(values)]
        known = np.isfinite(values).all(axis=0)
        labels[~known] = None
        rest = data.drop_vars(["fraction", "cover", "lower", "upper"], errors="ignore")
        return rest.assign(label=("sample", labels.astype(str) if known.all() else labels))
    layers = [Legend.for_classes(rule.names).layer()]
    result = map_pixels(as_image(fraction), _harden, rule, layers, partial=True, strided=True)
    # With the threshold, `assess` hardens reference by the same rule.
    record = replace(Provenance.of(data), constraint="full", threshold=rule.threshold)
    return record.attach(with_segments_of(data, result))


def _harden(fractions: np.ndarray, rule: _Rule) -> list[np.ndarray]:
    legend = Legend.for_classes(rule.names)
    codes = np.array(list(legend.names), legend.layer().dtype).take(rule.decide(fractions))
    codes[~np.isfinite(fractions).all(axis=0)] = legend.nodata[0]
    return [codes]
