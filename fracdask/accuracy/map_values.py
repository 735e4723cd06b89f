"""A map's answer as one lazy array, whatever the answer and wherever the map was made."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.class_maps import class_positions
from fracdask.cube.crs import Raster
from fracdask.cube.fractions import normalized
from fracdask.cube.grid import Grid, source_of
from fracdask.cube.images import make_image
from fracdask.cube.legend import legend_of
from fracdask.cube.maps import ANSWER_DIMS, answer_of, as_map
from fracdask.cube.provenance import Provenance, TrainingLocations
from fracdask.errors import InputError, notify
from fracdask.io.paths import PathLike
from fracdask.io.stores.store_reader import is_store, open_store
from fracdask.models.model import Model, open_model
from fracdask.reference.cover_groups import Groups, merged
from fracdask.reference.sources import open_map


@dataclass(frozen=True, eq=False)
class MapValues:
    """The answer of a map.

    Attributes
    ----------
    map : xarray.Dataset
        The whole map.
    kind : {"fraction", "quantity", "label"}
        Which answer it holds.
    names : list of str
        Its covers, targets or classes.
    data : dask.array.Array
        (time, name, y, x) values with NaN for no data; an undated map has one step. Labels are
        (time, 1, y, x) positions in ``names``, with ``len(names)`` for no data.
    """

    map: xr.Dataset
    kind: str
    names: list[str]
    data: da.Array
    grid: Grid
    source: str
    record: Provenance | None

    @classmethod
    def of(
        cls,
        map: Raster | PathLike,
        model: Model | PathLike | None = None,
        merge: Groups | None = None,
    ) -> MapValues:
        """Take a map, its answer alone, a class map, or the path of one.

        A ``model`` supplies the training locations of a map that lacks them, and ``merge`` groups
        its covers.
        """
        given = open_map(map) if isinstance(map, str | os.PathLike) else map
        normal, record = as_map(given), _with_locations(given, model)
        if merge:
            (normal,) = merged([normal if record is None else record.attach(normal)], merge)
            record = Provenance.find(normal)
        layer, dim = normal[kind := answer_of(normal)], ANSWER_DIMS[kind]
        if dim is None:
            names, data = legend_of(layer).covers, class_positions(layer)[..., None, :, :]
        else:
            names, data = [str(name) for name in layer[dim].values], layer.data.rechunk({-3: -1})
        data = data if "time" in layer.dims else data[None]
        return cls(normal, kind, names, data, Grid.of(normal), source_of(normal), record)

    @property
    def provenance(self) -> Provenance:
        """The map's record, which is empty where it has none."""
        return self.record or Provenance()

    @property
    def raw(self) -> bool:
        """Whether the fractions are a solution of `unmix` that need not be shares."""
        return self.provenance.constraint != "full"

    @property
    def threshold(self) -> float | None:
        """The share that a cover needed when `harden` made these labels; the last is the rest."""
        return self.provenance.threshold if self.kind == "label" else None

    def training(self) -> TrainingLocations | None:
        """Return where the map was trained; refuse a map whose locations were withheld."""
        if self.record is None:
            notify(
                f"{self.source} has no record of where it was trained, so all reference counts. "
                "If it is a fracdask model's map, pass that model with model= (--model)."
            )
        elif self.record.withheld:
            raise InputError(
                f"{self.source} lacks the locations that it was trained at, and scoring them would "
                "flatter it. Exports withhold them. Pass its store (fd.open_store in Python), "
                "or its model with model= (--model); or export with training_locations=True."
            )
        return self.provenance.training

    @property
    def times(self) -> xr.Variable | None:
        """The map's dates, if it has a time dimension."""
        return self.map["time"].variable if "time" in self.map[answer_of(self.map)].dims else None

    def normalized(self) -> MapValues:
        """Make shares of raw fractions."""
        if self.kind != "fraction":
            return self
        data = self.data.map_blocks(normalized, 1, dtype=self.data.dtype)
        return replace(
            self, data=data, record=self.record and replace(self.record, constraint="full")
        )

    @property
    def floats(self) -> da.Array:
        """The values as float32, with NaN for no data also among labels."""
        if self.kind != "label":
            return self.data.astype(np.float32)
        return self.data.map_blocks(_with_gaps, len(self.names), meta=np.empty((0,) * 4, "f4"))

    def as_image(self) -> xr.DataArray:
        """Dress the values as an image, so that they can be sampled like one."""
        data, names = self.floats, ["label"] if self.kind == "label" else self.names
        data = data[0] if self.times is None else data
        image = make_image(data, self.grid, Bands.named(names), self.times, source=self.source)
        if self.times is None and "time" in self.map.coords:
            return image.assign_coords(time=self.map["time"].variable)
        return image

    def no_shares(self) -> InputError:
        """Say that the fractions are far outside 0–1."""
        return InputError(
            f"{self.source} holds fractions outside 0–1. If they are percent or have a code for "
            "no data, open the file with fd.open_fractions."
        )

    def require_area(self) -> None:
        """Refuse a map whose values are not shares of known ground."""
        if self.kind == "quantity":
            raise InputError(f"{self.source} holds a quantity; areas are of fractions or labels.")
        if self.grid.crs is None or self.grid.crs.ellipsoid is None:
            raise InputError(f"{self.source} has no CRS, so its area is unknown. Assign one.")
        if self.raw:
            raise InputError(
                f"{self.source} holds raw unmixing weights, not shares. Pass normalize=True "
                "(--normalize) to area or unmix."
            )


def _with_gaps(positions: np.ndarray, count: int) -> np.ndarray:
    values = positions.astype(np.float32)
    values[positions >= count] = np.nan
    return values


def _with_locations(map: Raster, model: Model | PathLike | None) -> Provenance | None:
    """Read a map's record, with its training locations from its model or its store if need be."""
    record, source = Provenance.find(map), getattr(map, "encoding", {}).get("source")
    if model is not None:
        known = (model if isinstance(model, Model) else open_model(model)).training_record
        if record and record.training_id not in (None, known.training_id):
            raise InputError(f"{source_of(map, 'The map')} is not this model's map. Pass its own.")
        of_objects = known.of_objects or bool(record and record.of_objects)
        training: Any = {"training": known.training, "training_id": known.training_id}
        return replace(record or known, **training, of_objects=of_objects)
    if record and record.withheld and source and is_store(source):  # as xarray.open_zarr leaves it
        stored = Provenance.of(open_store(source))
        if stored.training_id == record.training_id:
            return replace(record, training=stored.training)
    return record
