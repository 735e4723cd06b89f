"""The rows of samples or a table, as the pixels that a model takes."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands, match_bands
from fracdask.cube.maps import ANSWER_DIMS
from fracdask.cube.scale import scale_mismatch
from fracdask.engine.pixels import Layer
from fracdask.errors import InputError, listing
from fracdask.feature_steps.neighbourhoods import context_bands
from fracdask.models.regions import Regions

_TELLING_ROWS = 10  # fewer may be unusual values rather than another scale


def pixels_of_table(
    table: Any, bands: Bands, regions: Regions | None = None, magnitudes: np.ndarray | None = None
) -> np.ndarray:
    """Return (band, row) values in the order of ``bands``, and with regions their numbers last."""
    if isinstance(table, xr.Dataset):
        if "features" not in table:
            raise InputError(
                "The samples have no features. Take them from an image with fd.sample."
            )
        have, values = Bands.of(table), table["features"].transpose("band", "sample").values
    else:
        table = pd.DataFrame(table)
        numbers = table.select_dtypes(["number", "bool"])
        have = Bands.named(numbers.columns).recognised()
        values = numbers.to_numpy(np.float64, na_value=np.nan).T
    if have.names != bands.names or not np.array_equal(have.wavelength, bands.wavelength, True):
        values = values[match_bands(have, bands, "The table", "the model")]
    telling = values.shape[1] >= _TELLING_ROWS
    if telling and magnitudes is not None and (factor := scale_mismatch(values, magnitudes)):
        raise InputError(
            "The table and the model's training data are on different scales. "
            f"Multiply the table's bands by {factor:g}."
        )
    if regions is not None:
        values = np.vstack([values, _region_numbers(table, regions)])
    return np.ascontiguousarray(values, np.result_type(values, np.float32))


def require_surroundings(table: Any, bands: Bands) -> None:
    """Refuse a table of plain bands for a model that also learned from neighbourhood features."""
    context = [bands.names[band] for band in context_bands(bands.names)]
    named = (
        table.get("band", ()) if isinstance(table, xr.Dataset) else getattr(table, "columns", None)
    )
    if context and named is not None and set(context).isdisjoint(np.asarray(named)):
        raise InputError(
            f"The model also needs each pixel's surroundings ({listing(context)}). Sample "
            "from fd.features(image, neighbourhood=...), or make the model with neighbourhood=None "
            "(--neighbourhood none)."
        )


def _region_numbers(table: xr.Dataset | pd.DataFrame, regions: Regions) -> np.ndarray:
    if isinstance(table, xr.Dataset):
        return regions.of_samples(table)
    if "region" not in table:
        raise InputError("The model is by region, so the table needs a column 'region' of names.")
    numbers = pd.Index(regions.names).get_indexer(pd.Index(table["region"].astype(str)))
    return np.where(numbers < 0, np.nan, numbers)


def index_of(table: Any) -> pd.Index:
    """Return a table's own index, or for the samples of objects their segments."""
    if not isinstance(table, xr.Dataset):
        return pd.DataFrame(table).index
    if "segment" in table.coords:
        return pd.Index(table["segment"].values, name="segment")
    return pd.RangeIndex(table.sizes["sample"])


def as_table_columns(layer: Layer, values: np.ndarray) -> dict[str, Any]:
    """Name and type the columns of one layer of predictions, in which NaN is missing."""
    if layer.dim:
        prefix = "" if layer.name in ANSWER_DIMS else f"{layer.name}_"
        return {prefix + name: row for name, row in zip(layer.labels, values, strict=True)}
    if layer.name == "applicable":
        return {layer.name: pd.array(values, "boolean")}
    if "flag_values" in layer.attrs:
        positions = pd.Index(layer.attrs["flag_values"]).get_indexer(pd.Index(values))
        return {layer.name: pd.Categorical.from_codes(positions, layer.attrs["class_names"])}
    return {layer.name: values}
