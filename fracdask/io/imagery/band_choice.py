"""The bands of some scenes that an image keeps, and what the user says of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fracdask.cube.bands import Bands, match_bands, to_nanometres
from fracdask.cube.grid import Grid
from fracdask.cube.sensors import sensor_named_in
from fracdask.errors import InputError, listing, notify
from fracdask.io.imagery.scenes import Scene
from fracdask.io.paths import name_of

MOST_BANDS = 10_000


@dataclass(frozen=True)
class BandChoice:
    """The bands at ``positions`` of the ``model`` scene; ``usual`` if the user chose none."""

    model: Scene
    positions: list[int]
    bands: Bands
    usual: bool
    renamed: bool

    @classmethod
    def among(
        cls,
        scenes: Sequence[Scene],
        source: str,
        wanted: Any,
        names: Any,
        wavelengths: Any,
        resolution: Any,
    ) -> BandChoice:
        """Apply `open_image`'s options, which may describe all bands or those that are kept."""
        model = max(scenes, key=lambda scene: len(scene.bands))
        sensor = sensor_named_in(name_of(model.source))
        bands, usual = model.bands, model.usual or range(len(model.bands))
        wanted = None if wanted is None else np.atleast_1d(np.array(wanted, object)).tolist()
        kept = len(usual if wanted is None else wanted)
        if not 0 < kept <= MOST_BANDS:
            raise InputError(
                f"{source} would have {kept:,} bands, and an image has 1 to {MOST_BANDS:,}. Choose "
                "some with bands= (--bands), or if they are dates, give times= (--times)."
            )
        if resolution is not None and np.size(resolution) == 1:
            resolution = np.repeat(resolution, kept)
        given = {"names": names, "wavelengths": wavelengths, "resolution": resolution}
        options = {key: np.atleast_1d(value) for key, value in given.items() if value is not None}
        for key, values in options.items():
            if len(values) not in (kept, len(bands)):
                raise InputError(f"{source} has {kept} bands, but {key} has {len(values)}.")
        early = {key: values for key, values in options.items() if len(values) != kept}
        if wanted and len(bands) == kept and set(map(str, wanted)) == set(options.get("names", ())):
            early = options
        bands = _with_facts(bands, sensor, **early)
        positions = list(usual) if wanted is None else bands.select(wanted, source)
        late = {key: values for key, values in options.items() if key not in early}
        bands = _with_facts(bands.take(positions), sensor, **late)
        if len(set(bands.names)) < len(bands):
            raise InputError(f"{source} would have a band twice: {listing(bands.names)}.")
        for what in model.left_out if wanted is None else ():
            notify(f"{source}: left out {what}.")
        return cls(model, positions, bands, wanted is None, names is not None)

    def described(self, grid: Grid) -> Bands:
        """Return the bands' facts. An unknown native resolution is that of the band's file."""
        parts = self.model.take(self.positions).parts
        sizes = [(part.grid if part.grid.crs else grid).resolution for part in parts]
        return self.bands.on_pixels_of(np.repeat(sizes, [len(part.indexes) for part in parts]))

    def applied_to(self, scene: Scene) -> Scene:
        """Select the same bands in any of the scenes, whatever their order in it."""
        have, need = scene.bands, self.model.bands
        sensors = [sensor_named_in(name_of(each.source)) for each in (scene, self.model)]
        if sensors[0] != sensors[1]:
            have, need = have.recognised(sensors[0]), need.recognised(sensors[1])
        alike = len(have) == len(need)
        if alike and (
            have.anonymous
            or need.anonymous
            or (have.names == need.names and np.array_equal(have.wavelength, need.wavelength, True))
        ):
            return scene.take(self.positions)
        try:
            if not (have.anonymous or need.anonymous):
                return scene.take(match_bands(have, need.take(self.positions), "", ""))
        except InputError:
            if alike and self.renamed:
                return scene.take(self.positions)
        raise InputError(
            f"{scene.source} comes with the bands {listing(have.names, 6)} and {self.model.source} "
            f"with {listing(need.names, 6)}, so they are not tiles or dates of one image. Add any "
            "missing files, say with names= (--names) that the bands are the same, or open each "
            "by itself and join them with fd.stack."
        )


def _with_facts(
    bands: Bands,
    sensor: str | None,
    names: Any = None,
    wavelengths: Any = None,
    resolution: Any = None,
) -> Bands:
    if names is not None:
        bands = bands.renamed(names)
    if wavelengths is not None:
        bands = replace(bands, wavelength=to_nanometres(wavelengths))
    bands = bands.recognised(sensor)
    return bands if resolution is None else replace(bands, resolution=resolution.astype(np.float64))
