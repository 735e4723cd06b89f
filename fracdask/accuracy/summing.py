"""Adding up a map's pixels on the ground, chunk by chunk."""

from typing import Any

import dask
import numpy as np
import pandas as pd

from fracdask.accuracy.maps import Answer
from fracdask.accuracy.zones import Zones, pieces
from fracdask.cube.chunks import Window, windows
from fracdask.cube.execution import merged, serial_blas
from fracdask.cube.ground import PixelAreas
from fracdask.errors import InputError, listing, notify


def mapped_areas(answer: Answer, zones: Zones | None) -> pd.DataFrame:
    """Tabulate the map as it is, by the positions of ``time`` and ``zone``, and ``cover``."""
    data, count = answer.data.rechunk({0: -1}), len(answer.names)
    laid = zones.lay(answer.grid, data.chunks[2:]) if zones else None
    shape = (len(data), len(zones.names) if zones else 1, 2 * count + 2)
    blocks = data.to_delayed()[0, 0]
    areas = dask.delayed(PixelAreas.of(answer.grid), traverse=False)
    tasks = []
    for index, window in windows(data.chunks):
        here = laid(index, window) if laid else None
        if laid is None or here is not None:
            tasks.append(dask.delayed(_sum)(blocks[index], here, areas, window, count))
    sums = np.zeros(shape)
    for zone, own in (merged(tasks, _add, "Summing areas") if tasks else {}).items():
        sums[:, zone] = own
    if zones:
        _require_overlap(on_map := sums[0, :, -2:].sum(axis=1), zones, answer)
        sums[..., -1] += zones.beyond(answer.grid, on_map)
    if (sums[..., :count].max(axis=-1) > 1.001 * sums[..., -2]).any() or (sums < 0).any():
        raise answer.no_shares()
    keys = [range(shape[0]), range(shape[1]), answer.names]
    columns = {
        "km2": sums[..., :count].ravel(),
        "mapped_km2": sums[..., -2].repeat(count),
        "missing_km2": sums[..., -1].repeat(count),
        "common_km2": sums[..., count:-2].ravel(),
    }
    return pd.DataFrame(columns, pd.MultiIndex.from_product(keys, names=["time", "zone", "cover"]))


def _require_overlap(km2: np.ndarray, zones: Zones, answer: Answer) -> None:
    if not km2.any():
        raise InputError(f"No zone lies on {answer.source}. Check the CRS of each.")
    if outside := [name for name, own in zip(zones.names, km2, strict=True) if not own]:
        notify(f"These zones lie outside the map: {listing(outside)}.")


def _sum(
    block: np.ndarray, laid: Any, areas: PixelAreas, window: Window, count: int
) -> dict[int, np.ndarray]:
    """Give each zone's km² by time: of each cover, of each on common pixels, mapped and missing."""
    with serial_blas():
        km2 = areas.within(window)
    labels = block.dtype.kind == "u"
    valid = block[:, 0] < count if labels else np.isfinite(block).all(axis=1)
    always, sums = np.logical_and.reduce(valid), {}
    for zone, part, shares in pieces(laid, window):
        ground, rows = km2[part] if shares is None else km2[part] * shares, []
        for step, seen in zip(block[..., *part], valid[:, *part], strict=True):
            covers = common = _cover_sums(step, ground, seen, count)
            if not np.array_equal(seen, always[part]):
                common = _cover_sums(step, ground, always[part], count)
            rows.append([*covers, *common, ground.sum(where=seen), ground.sum(where=~seen)])
        sums[zone] = np.array(rows)
    return sums


def _cover_sums(step: np.ndarray, km2: np.ndarray, valid: np.ndarray, count: int) -> np.ndarray:
    whole = valid.all()
    if step.dtype.kind == "u":
        return np.bincount(step.ravel(), (km2 if whole else km2 * valid).ravel(), count)[:count]
    return np.einsum("cyx,yx->c", step if whole else np.where(valid, step, 0), km2)


def _add(parts: Any) -> dict[int, np.ndarray]:
    total: dict[int, np.ndarray] = {}
    for part in parts:
        for zone, own in part.items():
            total[zone] = total.get(zone, 0) + own
    return total
