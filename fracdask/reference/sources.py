"""Telling what kind of reference a source holds, and opening it as that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.crs import CrsLike, Raster, as_crs, crs_coordinate, crs_of
from fracdask.cube.dates import When
from fracdask.cube.grid import Grid, source_of, with_crs, with_yx
from fracdask.cube.legend import Classes, legend_of
from fracdask.cube.maps import ANSWER_DIMS, answer_in, answer_of, as_map, make_map
from fracdask.cube.provenance import Provenance
from fracdask.engine.compute import compute
from fracdask.engine.pixels import Layer
from fracdask.errors import InputError, OptionError, listing, require_choice
from fracdask.io import gdal
from fracdask.io.formats import TABLE_FORMATS, format_of
from fracdask.io.geotiff import band_roles, file_provenance
from fracdask.io.imagery.cube_scenes import is_cube, lazy_cube
from fracdask.io.imagery.gdal_scenes import dated_bands
from fracdask.io.imagery.open_image import open_image
from fracdask.io.legends import find_legend
from fracdask.io.open_classes import open_classes
from fracdask.io.open_fractions import (
    as_fraction_map,
    open_answers,
    open_fractions,
    with_file_layers,
    without_codes,
)
from fracdask.io.paths import PathLike, locate, rasters_in, shown
from fracdask.io.tables.open_samples import Columns
from fracdask.io.tables.table_reader import column_key, read_table
from fracdask.io.vectors import VectorSource, has_geometry, is_raster, open_vectors
from fracdask.options import listed
from fracdask.reference.columns import COVER, covers_of
from fracdask.reference.cover_groups import Groups, new_names
from fracdask.reference.geometries import POINTS, dimensions

Source: TypeAlias = "Raster | pd.DataFrame | VectorSource"
Reference: TypeAlias = "Source | Sequence[Source] | Mapping[str, Source | Sequence[Source]]"
UNLABELLED = ("unlabelled", "unlabeled")
_MOST_UNNAMED_CODES = 50  # more of them, all within 0–100, are more likely percent
_OF_ROWS = {"field", "label", "fraction", "quantity", "classes", "crs", "group"}
# The options that apply to each kind of source, beside those that apply to all.
_APPLICABLE = {
    "a class map": {"classes", "nodata", "crs", "background", "min_coverage"},
    "a map": {"fraction", "quantity", "nodata", "crs", "min_coverage"},
    "samples": {"group", "crs"},
    "a table": _OF_ROWS | {"x", "y"},
    "points": _OF_ROWS,
    "polygons or lines": _OF_ROWS | {"background", "width", "precedence", "min_coverage"},
}
_FOR_ALL = {"answer", "merge", "time", "within", "n", "seed"}


@dataclass(frozen=True)
class ReferenceOptions:
    """How to read reference; `reference_samples` describes each option."""

    answer: str | None = None
    field: Columns = None
    label: str | None = None
    fraction: Columns = None
    quantity: Columns = None
    classes: Classes = None
    merge: Groups | None = None
    nodata: float | Sequence[float] | None = None
    crs: CrsLike = None
    x: str | None = None
    y: str | None = None
    time: When | Sequence[When] | None = None
    group: str | None = None
    background: str | None = None
    within: VectorSource | None = None
    width: float | str | None = None
    precedence: Sequence[str] | None = None
    min_coverage: float = 1.0
    n: int = 100_000
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("answer", self.answer, ("fraction", "label", None))
        if not isinstance(self.n, Real) or not 1 <= self.n < np.inf or self.n % 1:
            raise InputError(f"n is the most samples to keep, a whole number from 1, not {self.n}.")
        if not isinstance(self.seed, int | np.integer) or self.seed < 0:
            raise InputError(f"seed is a whole number from 0, not {self.seed}.")
        if not 0 <= self.min_coverage <= 1:
            raise InputError(f"min_coverage is a share from 0 to 1, not {self.min_coverage}.")
        new_names(self.merge or {})
        object.__setattr__(self, "n", int(self.n))

    @property
    def background_cover(self) -> str | None:
        """The cover of the ground that the reference leaves open, if it has one."""
        return None if self.background in (None, *UNLABELLED) else str(self.background).strip()

    @property
    def class_column(self) -> str | None:
        """The column that was named for the covers of polygons."""
        return next(iter(listed(self.label or self.field)), None)

    def covers_of(self, frame: pd.DataFrame) -> np.ndarray:
        """Name each feature's cover, None where it has none."""
        return covers_of(frame, self.class_column, self.classes, self.background_cover is not None)

    def only(self, *names: str) -> dict[str, Any]:
        """Return some of the options as keywords."""
        return {name: getattr(self, name) for name in names}

    def require_applicable(self, sources: Sequence[Any]) -> None:
        """Refuse an option that was given and applies to none of some opened sources."""
        kinds = dict.fromkeys(map(kind_of, sources))
        applicable = _FOR_ALL.union(*(_APPLICABLE[kind] for kind in kinds))
        given = {name for name, value in vars(self).items() if value is not None}
        if self.min_coverage == 1:
            given.remove("min_coverage")
        if self.background_cover is None:
            given.discard("background")
        for name in sorted(given - applicable):
            raise OptionError(
                f"{name}= does not apply to the reference, which is {' and '.join(kinds)}. "
                f"Its options are {listing(sorted(applicable - _FOR_ALL), 20)}."
            )


def kind_of(source: Raster | pd.DataFrame) -> str:
    """Name the kind of an opened source."""
    if isinstance(source, Raster):
        if "sample" in source.dims:
            return "samples"
        return "a class map" if "label" in source else "a map"
    if not has_geometry(source):
        return "a table"
    return "points" if dimensions(source) == {POINTS} else "polygons or lines"


def open_sources(reference: Reference, options: ReferenceOptions) -> list[Any]:
    """Open each source as a normalised map, samples, vectors or a table."""
    return [_open_source(cover, source, options) for cover, source in named_sources(reference)]


def _open_source(cover: str | None, source: Any, options: ReferenceOptions) -> Any:
    fraction, quantity = listed(cover or options.fraction), listed(options.quantity)
    reading = options.only("classes", "nodata")
    if isinstance(source, str | Path):
        source = _open_file(source, fraction, quantity, options)
        if isinstance(source, Raster) and "sample" not in source.dims:
            return as_map(source)
    elif isinstance(source, Raster) and "sample" not in source.dims:
        converted = bool(fraction or quantity) and answer_in(source) in (None, "label")
        source = with_crs(with_yx(source), options.crs)
        if fraction or quantity:
            source = with_answer(source, fraction, quantity, options)
        source = source.assign_attrs(source=source_of(source, "The reference"))
        normal = as_map(source, **reading, ambiguous_zero=True)
        return normal if converted else _screened(normal, options)
    if isinstance(source, Raster):
        if options.crs is not None and crs_of(source) is None:
            source = source.assign_coords(spatial_ref=crs_coordinate(as_crs(options.crs)))
        return source
    if type(source) is not pd.DataFrame:
        source = open_vectors(source, crs=options.crs)
    return source if cover is None else source.assign(**{COVER: cover})


def _screened(map: xr.Dataset, options: ReferenceOptions) -> xr.Dataset:
    """Apply ``nodata`` and a ``min_coverage`` under 1 to a map of fractions or quantities."""
    if (answer := answer_of(map)) == "label":
        return map
    layer = map[answer].variable
    if options.nodata is not None:
        layer = layer.where(~map[answer].isin(listed(options.nodata)).variable)
    if 0 < options.min_coverage < 1 and "coverage" in map:
        layer = layer.where(map["coverage"].variable >= options.min_coverage)
    return map.assign({answer: layer})


def open_map(path: PathLike, classes: Classes = None, nodata: float | None = None) -> xr.Dataset:
    """Open a store, or a raster of fractions or classes, keeping its partly labelled pixels."""
    if not is_raster(path):
        raise InputError(f"{path} is no map. Give a store, or a raster of fractions or classes.")
    return _open_source(
        None, path, ReferenceOptions(classes=classes, nodata=nodata, min_coverage=0)
    )


def _open_file(
    path: PathLike, fraction: list[str], quantity: list[str], options: ReferenceOptions
) -> Any:
    """Open a file; ``fraction`` or ``quantity`` says that a raster is no class map."""
    classes, nodata, crs = options.classes, options.nodata, options.crs
    if format_of(path) in TABLE_FORMATS:
        table = read_table(path)
        table.attrs["source"] = shown(str(path))
        return table
    if not is_raster(path):
        return open_vectors(path, crs=crs)
    if is_cube(str(path)):
        stored = lazy_cube(str(path), crs)
        if isinstance(stored, xr.DataArray):
            stored = stored.to_dataset(name=stored.name or "image", promote_attrs=True)
        stored = stored.assign_attrs(source=shown(str(path)))
        if "fraction" in stored or "quantity" in stored:
            stored = with_answer(stored, fraction, quantity, ReferenceOptions())
            return stored if "sample" in stored.dims else _screened(as_map(stored), options)
        if "label" in stored and "sample" in stored.dims:
            return stored
        if "label" in stored:
            return as_map(stored, classes=classes, nodata=nodata, ambiguous_zero=True)
    record = file_provenance(path) or Provenance()
    if record.constraint != "full":
        return with_answer(open_fractions(path, crs=crs), fraction, quantity, options)
    written = record.answer
    if classes is None and not quantity and any(r.layer == "fraction" for r in band_roles(path)):
        result = open_fractions(path, crs=crs, **options.only("nodata", "min_coverage"))
        return with_answer(result, fraction, quantity, options)
    may_be_numbers = classes is None and written != "label"
    if fraction or quantity or (may_be_numbers and (written or _holds_fractions(path))):
        image = open_answers(path, crs=crs)
        if written == "quantity" and not fraction:
            quantity = quantity or image["band"].values.tolist()
        result = with_answer(image, fraction, quantity, options)
        return with_file_layers(result, path, crs=crs)
    class_map = open_classes(path, classes=classes, nodata=nodata, crs=crs)
    legend = legend_of(class_map)
    unnamed = [code for code, name in legend.names.items() if name == str(code) and code <= 100]
    if classes is None and len(unnamed) > max(_MOST_UNNAMED_CODES, len(legend.names) - 4):
        raise InputError(
            f"{path} has no legend and {len(unnamed)} values within 0–100, so it may be percent "
            "cover or class codes. Name its cover with fraction= (--fraction NAME), or its codes "
            "with classes= (--classes)."
        )
    return class_map


def with_answer(
    data: Raster, fraction: Sequence[str], quantity: Sequence[str], options: ReferenceOptions
) -> xr.Dataset:
    """Take a map, or the bands of any other raster, as fractions or else as quantities.

    Names that are the raster's own choose among its layers. Other names are given to all of them.
    """
    answer, names = ("quantity", quantity) if quantity else ("fraction", fraction)
    dim, source = ANSWER_DIMS[answer], source_of(data, "The reference")
    if isinstance(data, xr.DataArray) and dim in data.dims:
        data = data.to_dataset(name=answer, promote_attrs=True)
    if isinstance(data, xr.Dataset) and (not names or dim in data.dims):
        result = data
    elif quantity:
        image = without_codes(data, options.nodata)
        layer = Layer("quantity", "target", image["band"].values.tolist())
        times = image["time"].variable if "time" in image.dims else None
        result = make_map(Grid.of(image), [layer], [image.data], times, source=source)
    else:
        image = without_codes(data, options.nodata)
        result = as_fraction_map(image, min_coverage=options.min_coverage)
    if not names:
        return result
    position_of = {column_key(name): i for i, name in enumerate(result[dim].values)}
    positions = [position_of.get(column_key(name)) for name in names]
    if None not in positions:
        result = result.isel({dim: positions})
    elif len(names) != result.sizes[dim]:
        raise InputError(
            f"{source} holds {listing(result[dim].values)}, and {answer}= (--{answer}) names "
            f"{listing(names)}. Choose among its own names, or give a new one to each."
        )
    return result.assign_coords({dim: list(names)})


def _holds_fractions(source: PathLike) -> bool:
    """Tell fractions from codes: several bands, a scale, or values between 0 and 1."""
    if is_cube(str(source)):
        return False
    with gdal.inspected(locate(rasters_in(source)[0])) as dataset:
        if dated_bands(dataset) and find_legend(dataset).names:
            return False
        if sum(kind.name != "alpha" for kind in dataset.colorinterp) > 1 or dataset.scales[0] != 1:
            return True
        if np.dtype(dataset.dtypes[0]).kind != "f" or find_legend(dataset).names:
            return False
    values = open_image(source).data
    between, above = compute(((values > 0) & (values < 1)).any(), (values > 1.02).any())
    return bool(between and not above)


def named_sources(reference: Reference) -> list[tuple[str | None, Any]]:
    """List (cover, source) for one or several sources, a mapping, or texts like ``roof=a.gpkg``."""
    if isinstance(reference, Mapping) and not hasattr(reference, "data_vars"):
        return [(str(cover), one) for cover, many in reference.items() for one in listed(many)]
    pairs: list[tuple[str | None, Any]] = []
    for source in listed(reference):
        cover, equals, path = source.partition("=") if isinstance(source, str) else ("", "", "")
        is_named = equals and "/" not in cover and not Path(source).exists()
        pairs.append((cover.strip(), path) if is_named else (None, source))
    if not pairs:
        raise InputError("No reference was given. Name a class map, vectors or a table.")
    return pairs
