"""Small inputs, and ways to watch what is computed."""

import contextlib
import json
import shutil
import subprocess

import dask
import pytest
import rasterio
import xarray as xr
from affine import Affine
from click.testing import CliRunner

from fracdask.cli.main import main
from fracdask.cube.crs import as_crs
from fracdask.cube.grid import Grid

UTM = "EPSG:32633"


def transform(pixel=10, left=400_000, top=5_800_000):
    return Affine(pixel, 0, left, 0, -pixel, top)


def write_raster(path, values, pixel=10, *, names=None, **profile):
    """Write (y, x) or (band, y, x) values; `profile` overrides a GeoTIFF in UTM."""
    values = values.reshape(-1, *values.shape[-2:])
    profile = {"driver": "GTiff", "crs": UTM, "transform": transform(pixel), **profile}
    count, height, width = values.shape
    with rasterio.open(
        path, "w", count=count, height=height, width=width, dtype=values.dtype, **profile
    ) as file:
        file.write(values)
        if names:
            file.descriptions = names
    return path


def cube(values, pixel=10, *, names=None, crs=UTM, **corner):
    """Label (y, x) or (band, y, x) values as another library would."""
    coords = Grid(values.shape[-2:], transform(pixel, **corner), as_crs(crs)).coords()
    if names:
        coords["band"] = names
    return xr.DataArray(values, coords, ("band", "y", "x")[-values.ndim :])


@contextlib.contextmanager
def at_most_computes(allowed):
    """Fail if dask computes more than `allowed` times."""
    calls = []

    def scheduler(graph, keys, **options):
        calls.append(keys)
        assert len(calls) <= allowed, "computed too early"
        return dask.get(graph, keys)

    with dask.config.set(scheduler=scheduler):
        yield


def gdalinfo(path):
    """Describe a raster as the system's own GDAL sees it, which must not complain."""
    if shutil.which("gdalinfo") is None:
        pytest.skip("gdalinfo is not installed")
    done = subprocess.run(["gdalinfo", "-json", "-checksum", path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def assert_opens_in_a_gis(path):
    """Check a job's GeoTIFF with the system's GDAL, and return its bands' names."""
    facts = gdalinfo(path)
    assert facts["metadata"]["IMAGE_STRUCTURE"]["LAYOUT"] == "COG" and facts["coordinateSystem"]
    assert all(band["overviews"] and "noDataValue" in band for band in facts["bands"])
    for holder in (facts, *facts["bands"]):
        assert all(len(tag) < 5000 for tag in holder["metadata"].get("", {}).values())
    return [band["description"] for band in facts["bands"]]


def run(*arguments):
    """Run the command line in this process."""
    return CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)
