"""What the tags of a GeoTIFF that fracdask wrote say of its bands and its provenance."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fracdask.cube.provenance import Provenance
from fracdask.io.formats import format_of
from fracdask.io.gdal import inspected
from fracdask.io.imagery.cube_scenes import is_cube, lazy_cube
from fracdask.io.imagery.gdal_scenes import DATE_TAG
from fracdask.io.paths import PathLike, locate, rasters_in

PERCENT = "%"
LAYER_TAG, PART_TAG, FACTS_TAG = "fracdask_layer", "fracdask_part", "fracdask_facts"


class BandRole(NamedTuple):
    """What a band of a written map holds."""

    layer: str
    part: str  # its cover or target, or ""
    unit: str | None
    dtype: str  # the layer's own
    attrs: dict[str, Any]


def band_roles(source: PathLike | Sequence[PathLike]) -> list[BandRole]:
    """Say what each band of a date holds in a map that fracdask wrote, or in its tiles.

    Other files have no roles, nor have several that may each hold one cover.
    """
    first, *others = rasters_in(source)
    roles = _roles_in(locate(first))
    if others and (len(roles) == 1 or _roles_in(locate(others[-1])) != roles):
        return []
    return roles


def _roles_in(path: str) -> list[BandRole]:
    if format_of(path) != "geotiff":
        return []
    with inspected(path) as file:
        tags, units = [file.tags(index) for index in file.indexes], file.units
    if not all(LAYER_TAG in band and FACTS_TAG in band for band in tags):
        return []
    return [
        BandRole(band[LAYER_TAG], band.get(PART_TAG, ""), unit, **json.loads(band[FACTS_TAG]))
        for band, unit in zip(tags, units, strict=True)
        if band.get(DATE_TAG) == tags[0].get(DATE_TAG)
    ]


def file_provenance(source: PathLike | Sequence[PathLike]) -> Provenance | None:
    """Read the record that fracdask left in a raster file, or in the first of several."""
    path = locate(rasters_in(source)[0])
    if is_cube(path):
        return Provenance.find(lazy_cube(path))
    if format_of(path) != "geotiff":
        return None
    with inspected(path) as file:
        return Provenance.from_tags(file.tags(), path)


def with_file_provenance(data: Any, source: PathLike | Sequence[PathLike]) -> Any:
    """Give a map the record of the file that it was read from."""
    record = file_provenance(source)
    return data if record is None else replace(record, answer=None).attach(data)
