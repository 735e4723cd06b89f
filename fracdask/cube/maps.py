"""Maps: datasets on a grid that hold one answer and the layers that qualify it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from fracdask.cube.grid import Grid, source_of
from fracdask.errors import InputError

ANSWER_DIMS = {"fraction": "cover", "quantity": "target", "label": None}
TRAINING_PLACES = "training_places"  # the attribute by which a map knows where it was trained


@dataclass(frozen=True)
class Layer:
    """One variable of a map: (y, x), or (``dim``, y, x) with ``labels`` along ``dim``.

    Integer layers need their no-data code as ``_FillValue`` in ``attrs``.
    """

    name: str
    dim: str | None = None
    labels: Sequence[Any] = ()
    dtype: Any = np.float32
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def depth(self) -> tuple[int, ...]:
        """The shape ahead of (y, x)."""
        return (len(self.labels),) if self.dim else ()

    @property
    def fill(self) -> Any:
        """The value of a pixel with no data."""
        return self.attrs.get("_FillValue", np.nan)


COVERAGE = Layer("coverage", attrs={"long_name": "labelled share of the cell", "units": "1"})


def fraction_layer(covers: Sequence[str], **attrs: Any) -> Layer:
    """Describe the ``fraction`` answer."""
    attrs = {"long_name": "cover fraction", "units": "1", **attrs}
    return Layer("fraction", "cover", [str(cover) for cover in covers], attrs=attrs)


def make_map(
    grid: Grid, layers: Sequence[Layer], arrays: Sequence[Any], times: Any = None, **attrs: Any
) -> xr.Dataset:
    """Label arrays as a map. With ``times``, each array has time first."""
    coords: dict[str, Any] = dict(grid.coords())
    if times is not None:
        coords["time"] = times
    variables = {}
    for layer, array in zip(layers, arrays, strict=True):
        dims = ["time"] * (times is not None) + [layer.dim] * bool(layer.dim) + ["y", "x"]
        variables[layer.name] = (dims, array, {**layer.attrs, "grid_mapping": "spatial_ref"})
        if layer.dim:
            coords[layer.dim] = list(layer.labels)
    return xr.Dataset(variables, coords, attrs)


def answer_of(data: xr.Dataset) -> str:
    """Tell which answer a map or samples hold: "fraction", "quantity" or "label"."""
    if not isinstance(data, xr.Dataset):
        raise InputError(f"Expected a map or samples (a Dataset), not {type(data).__name__}.")
    for answer in ANSWER_DIMS:
        if answer in data.data_vars:
            return answer
    raise InputError(
        f"{source_of(data, 'The dataset')} has no variable named fraction, quantity or label."
    )
