"""A year of scenes without fracdask: odc-stac, NumPy's vectorised sort and scikit-learn.

    python archive_script.py ITEMS STORE FOREST [LABELS]

With labels it stores the percentiles, trains the forest and pickles it; without, it loads it.
Each band is read in its own type, and reduced at its own resolution.
"""

import pickle
import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import odc.stac
import pandas as pd
import pystac
import xarray as xr

BANDS = ("blue", "green", "red", "rededge1", "rededge2", "rededge3", "nir", "nir08")
BANDS += ("swir16", "swir22")
FINE = ("blue", "green", "red", "nir")
SHARES = np.array([[0.1], [0.5], [0.9]])
SLAB = 16_384  # pixels, whose dates stay in the cache


def sorted_percentiles(values: np.ndarray) -> np.ndarray:
    """Reduce float32 (date, pixel) with gaps to (share, pixel)."""
    result = np.empty((len(SHARES), values.shape[1]), np.float32)
    for start in range(0, values.shape[1], SLAB):
        slab = values[:, start : start + SLAB]
        rows = slab.T.copy()
        rows.sort()
        ranks = SHARES * (len(slab) - 1 - np.isnan(slab).sum(axis=0, dtype=np.int16)).clip(0)
        below, firsts = ranks.astype(np.intp), len(slab) * np.arange(len(rows))
        low, high = rows.take(firsts + below), rows.take(firsts + below + (ranks > below))
        result[:, start : start + SLAB] = low + (ranks - below) * (high - low)
    return result


def _summarise(numbers: np.ndarray, clear: np.ndarray) -> np.ndarray:
    is_fine, rows = numbers.shape != clear.shape, SLAB // numbers.shape[2] // 2 * 2
    parts = []
    for top in range(0, numbers.shape[1], rows):
        slab = numbers[:, top : top + rows]
        seen = clear[:, top // 2 : (top + rows) // 2] if is_fine else clear[:, top : top + rows]
        seen = seen.repeat(2, 2).repeat(2, 1) if is_fine else seen
        values = np.where(seen & (slab > 0), slab, np.float32(np.nan))
        parts.append(sorted_percentiles(values.reshape(len(slab), -1)))
    result = np.hstack(parts).reshape(-1, *numbers.shape[1:]) * 1e-4 - 0.1
    return result if is_fine else result.repeat(2, 2).repeat(2, 1)


def _predict(block: np.ndarray, forest: object) -> np.ndarray:
    table = block.reshape(len(block), -1).T
    complete = ~np.isnan(table).any(axis=1)
    fractions = np.full((forest.n_outputs_, len(table)), np.nan, np.float32)
    fractions[:, complete] = forest.predict(table[complete]).T
    return fractions.reshape(-1, *block.shape[1:])


def main(items_file: str, store: str, forest_file: str, labels_file: str = "") -> None:
    """Map the scenes."""
    dask.config.set(num_workers=2)
    odc.stac.configure_rio(cloud_defaults=True)
    items = pystac.ItemCollection.from_file(items_file)
    fine, coarse = (
        odc.stac.load(items, names, resolution=metres, chunks={"time": -1, "y": side, "x": side})
        for names, metres, side in (
            (FINE, 10, 1024),
            ([*(name for name in BANDS if name not in FINE), "scl"], 20, 512),
        )
    )
    is_clear = np.isin(np.arange(256), (2, 4, 5, 6, 7))
    clear, spatial = (
        coarse["scl"].data.map_blocks(is_clear.take, dtype=bool),
        fine["red"].chunks[1:],
    )
    bands = ((fine if name in FINE else coarse)[name].data for name in BANDS)
    layout = {"chunks": ((3,), *spatial), "meta": np.empty((0, 0, 0), np.float32)}
    features = da.concatenate([da.map_blocks(_summarise, b, clear, **layout) for b in bands])
    if labels_file:
        from sklearn.ensemble import RandomForestRegressor

        features.to_zarr(f"{store}.features")
        features, labels = da.from_zarr(f"{store}.features"), pd.read_csv(labels_file)
        columns, rows = ~fine.odc.transform * (labels.pop("x").values, labels.pop("y").values)
        table = features.vindex[:, rows.astype(int), columns.astype(int)].compute()
        complete = ~np.isnan(table).any(axis=1)
        forest = RandomForestRegressor(100, min_samples_leaf=5, max_features=1 / 3, random_state=0)
        forest.set_params(n_jobs=2).fit(table[complete], labels.values[complete])
        Path(forest_file).write_bytes(pickle.dumps(forest.set_params(n_jobs=1)))
    forest = pickle.loads(Path(forest_file).read_bytes())
    layout["chunks"] = ((forest.n_outputs_,), *spatial)
    shared = dask.delayed(forest, name="forest")
    fractions = da.map_blocks(_predict, features.rechunk({0: -1}), shared, **layout)
    coords = {name: fine[name] for name in ("y", "x", "spatial_ref")}
    mapped = xr.Dataset({"fraction": (("cover", "y", "x"), fractions)}, coords)
    mapped.to_zarr(store, consolidated=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
