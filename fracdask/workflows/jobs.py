"""What the jobs that fill a folder share: replacing an earlier run, and saving their figures."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from fracdask.accuracy.zones import as_zones
from fracdask.cube.grid import Grid, source_of
from fracdask.errors import InputError, listing, notify
from fracdask.io.images import open_image
from fracdask.io.outputs import staged_outputs
from fracdask.io.raster import PathLike
from fracdask.io.store import open_store
from fracdask.io.writing import write

_FIGURES = "accuracy.json"


@dataclass(frozen=True)
class Job:
    """A kind of job, named as its command is, and all that this run of it leaves."""

    name: str
    outputs: Sequence[str]

    @contextlib.contextmanager
    def staged(self, folder: PathLike, overwrite: bool) -> Iterator[Path]:
        """Yield a scratch folder for the outputs, which replace all of an earlier run's."""
        with staged_outputs(folder, self.outputs, overwrite, self._outdated) as out:
            yield out

    def save_figures(self, out: Path, figures: Mapping[str, Any]) -> None:
        """Write ``accuracy.json``, with the names of the outputs that it speaks of."""
        content = {**figures, "job": self.name, "outputs": sorted(self.outputs)}
        (out / _FIGURES).write_text(json.dumps(content, indent=2))

    def _outdated(self, folder: Path) -> list[str]:
        """Name what an earlier run of this job left and this one does not make."""
        try:
            earlier = json.loads((folder / _FIGURES).read_bytes())
            job, listed = earlier["job"], set(earlier["outputs"]) - set(self.outputs)
        except (OSError, ValueError, KeyError, TypeError):
            return []
        names = sorted(path.name for path in folder.iterdir() if path.name in listed)
        if job == self.name:
            return names
        if names:  # they may be this job's input
            notify(
                f"{listing(names)} in {folder} came from 'fracdask {job}' and will stay, but the "
                "new model, figures and report do not speak of them."
            )
        return []


def opened(source: Any, reading: Mapping[str, Any] | None = None) -> Any:
    """Open a job's imagery unless it is open."""
    if not isinstance(source, xr.DataArray | xr.Dataset):
        source = open_image(source, **(reading or {}))
    elif reading:
        raise InputError("reading= is for files. Pass those options to fd.open_image instead.")
    return source


def require_measurable(image: Any, zones: Any, zone_field: str | None) -> None:
    """Refuse now what `area` would refuse only after the mapping."""
    if Grid.of(image).crs is None:
        raise InputError(f"{source_of(image)} has no CRS. Give it one with crs= (--crs).")
    if zones is not None:
        as_zones(zones, zone_field)


def stored(result: Any, path: Path, **writing: Any) -> Any:
    """Write a lazy result and open it again, so that later steps do not recompute it."""
    write(result, path, **writing)
    return open_store(path)


def records(table: pd.DataFrame | None) -> list[dict[str, Any]]:
    """Turn a table into plain data."""
    if table is None:
        return []
    return json.loads(table.to_json(orient="records", date_format="iso", double_precision=15))
