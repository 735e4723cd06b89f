"""Dated maps as series."""

from dataclasses import dataclass
from typing import Any

import xarray as xr

from fracdask.cube.images import as_image
from fracdask.cube.maps import ANSWER_DIMS
from fracdask.series.mapping import screened


@dataclass(frozen=True)
class Layers:
    """The answer of a map, or the bands of an image, as a normalised series."""

    series: xr.DataArray
    answer: str | None
    dim: str
    labels: list[Any]

    @classmethod
    def of(cls, data: Any) -> "Layers":
        """Take a map, its answer alone, or any other cube."""
        names = data.data_vars if isinstance(data, xr.Dataset) else [getattr(data, "name", None)]
        answer = next((name for name in ANSWER_DIMS if name in names), None)
        layer = data[answer] if answer and isinstance(data, xr.Dataset) else data
        series = screened(as_image(layer))
        series.attrs.setdefault("source", data.attrs.get("source", "The map"))
        dim = next((dim for dim in ("cover", "target") if dim in layer.coords), "band")
        labels = (series if dim == "band" else layer)[dim].values.ravel().tolist()
        return cls(series, answer, dim, labels)
