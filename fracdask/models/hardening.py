"""From fractions to labels."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from fracdask.cube.images import as_image
from fracdask.cube.legend import Legend
from fracdask.cube.mapper import map_pixels
from fracdask.cube.maps import TRAINING_PLACES, answer_of
from fracdask.errors import InputError, require_choice


class _Rule(NamedTuple):
    """The ``covers`` that compete, by position; with a threshold, the last name is the rest."""

    covers: list[int]
    threshold: float | None
    names: list[str]

    def decide(self, fractions: np.ndarray) -> np.ndarray:
        """Give the position in ``names`` of each column of (cover, pixel)."""
        shares = fractions[self.covers].astype(np.float32, copy=False)
        winner = shares.argmax(axis=0)
        if self.threshold is None:
            return winner
        return np.where(shares.max(axis=0) >= np.float32(self.threshold), winner, len(shares))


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
    if isinstance(data, xr.DataArray):
        data = (data if "cover" in data.dims else _lone(data)).to_dataset(name="fraction")
    if (answer := answer_of(data)) != "fraction":
        raise InputError(f"Only fractions can be hardened, and this holds a {answer}.")
    fraction = data["fraction"] if "cover" in data.dims else _lone(data["fraction"])
    rule = _rule([str(name) for name in fraction["cover"].values], threshold, cover)
    if "sample" in data.dims:
        values = fraction.transpose("cover", "sample").values
        labels = np.array(rule.names, object)[rule.decide(values)]
        known = np.isfinite(values).all(axis=0)
        labels = labels.astype(str) if known.all() else np.where(known, labels, None)  # type: ignore[call-overload]
        rest = data.drop_vars(["fraction", "cover", "lower", "upper"], errors="ignore")
        return rest.assign(label=("sample", labels))
    result = map_pixels(as_image(fraction), _harden, rule, [Legend.for_classes(rule.names).layer()])
    result["label"].attrs.update({k: v for k, v in fraction.attrs.items() if k == TRAINING_PLACES})
    if rule.threshold is not None:  # so that `assess` hardens reference by the same rule
        result["label"].attrs["threshold"] = float(rule.threshold)
    if "segment" in data.data_vars:  # by which `assess` finds the objects that were trained on
        result["segment"] = data["segment"].variable
    return result


def _lone(layer: xr.DataArray) -> xr.DataArray:
    return layer.expand_dims(
        "cover" if "cover" in layer.coords else {"cover": [layer.name or "cover"]}
    )


def _rule(covers: list[str], threshold: float | None, cover: str | None) -> _Rule:
    if cover is not None:
        require_choice("cover", cover, covers)
    names = covers if cover is None else [cover]
    if threshold is None and len(names) == 1:
        threshold = 0.5
    if threshold is not None and (isinstance(threshold, str) or not 0 < threshold <= 1):
        raise InputError(
            f"threshold is a fraction above 0 and up to 1, such as 0.5, not {threshold!r}."
        )
    rest = "mixed" if "other" in names else "other"
    positions = [covers.index(name) for name in names]
    return _Rule(positions, threshold, names if threshold is None else [*names, rest])


def _harden(fractions: np.ndarray, rule: _Rule) -> list[np.ndarray]:
    return [np.array(list(Legend.for_classes(rule.names).names))[rule.decide(fractions)]]
