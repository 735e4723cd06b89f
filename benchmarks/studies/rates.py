"""How often each stated interval holds and each test fires: the tables of docs/rates.md.

python -m benchmarks.studies.rates DATA [STUDY ...]
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter
from scipy.special import stdtrit

import fracdask as fd
from fracdask.cube.grid import Grid
from fracdask.models.least_squares import LeastSquares
from fracdask.scoring.clusters import error_intervals

Row = tuple[str, str, str, str]  # the statement, its nominal and measured rate, and width or power
DRAWS = 200


def _persistent(random: np.random.Generator, rho: float, shape: tuple[int, int]) -> np.ndarray:
    noise = random.normal(size=shape)
    noise[0] /= (1 - rho**2) ** 0.5
    return lfilter([(1 - rho**2) ** 0.5], [1, -rho], noise, axis=0)


def _lines(values: np.ndarray, times: object, method: str = "least_squares") -> xr.Dataset:
    series = xr.DataArray(values.astype(np.float32), {"time": times}, ("time", "place"))
    return fd.trend(series, method).compute()


def _holds(table: pd.DataFrame, truth: object) -> pd.Series:
    return (table["lower"] <= truth) & (truth <= table["upper"])


def trends(_: Path) -> Iterator[Row]:
    """Test 10,000 series of noise, and the same with a rise of four standard deviations."""
    random = np.random.default_rng(0)
    for method in ("least_squares", "theil_sen"):
        for years, rho in ((12, 0), (12, 0.6), (25, 0), (25, 0.6)):
            noise, times = _persistent(random, rho, (years, 10_000)), np.arange(2001, 2001 + years)
            false, found = (
                (_lines(noise + np.linspace(0, rise, years)[:, None], times, method)["p"] < 0.05)
                for rise in (0, 4)
            )
            name = f"`{method}`, {years} years, correlation {rho}"
            yield name, "5%", f"{false.mean():.1%}", f"power {found.mean():.0%}"
    times = pd.date_range("2001", periods=12 * 23, freq="16D")
    span = np.linspace(0, 1, len(times))[:, None]
    values = 7 * np.sin(2 * np.pi * 12.05 * span) + _persistent(random, 0.6, (len(times), 10_000))
    values[random.random(values.shape) < 0.3] = np.nan
    false, found = (_lines(values + rise * span, times)["p"] < 0.05 for rise in (0, 4))
    name = "12 years of 23 dates, a season, 30% gaps"
    yield name, "5%", f"{false.mean():.1%}", f"power {found.mean():.0%}"
    values = _persistent(random, 0.6, (20, 10_000))
    values[:, :2000] += np.linspace(0, 6, 20)[:, None]
    marked = _lines(values, np.arange(2001, 2021))["significant"].values == 1
    name = "False share of `significant`: 20 years at 0.6, a fifth rise by six"
    yield (
        name,
        "5%",
        f"{marked[2000:].sum() / marked.sum():.1%}",
        f"power {marked[:2000].mean():.0%}",
    )


def breaks(_: Path) -> Iterator[Row]:
    """Test 10,000 series of noise, and the same with a step of four standard deviations."""
    random = np.random.default_rng(0)
    yearly = [(years, rho, None) for years, rho in ((6, 0), (6, 0.6), (12, 0.6), (25, 0.6))]
    dense = [(3, 0.6, 0), (3, 0.9, 0), (6, 0.6, 0), (6, 0.9, 0), (12, 0, 0.05)]
    for years, rho, clouded in yearly + dense:
        times = pd.date_range(
            "2001", f"{2000 + years}-12-31", freq="YS" if clouded is None else "16D"
        )
        values, name = _persistent(random, rho, (len(times), 10_000)), f"{years} years"
        if clouded is not None:
            values += 7 * np.sin(2 * np.pi * times.day_of_year.values / 365)[:, None]
            values -= 15 * (random.random(values.shape) < clouded)
            values[random.random(values.shape) < 0.3] = np.nan
            name += " of 23 dates"
        name += f", {clouded:.0%} unmasked cloud" if clouded else f", correlation {rho}"
        after = np.arange(len(times)) >= len(times) // 2
        series = xr.DataArray(values.astype(np.float32), {"time": times}, ("time", "place"))
        false, found = (fd.breaks(series + size * after[:, None]).compute() for size in (0, 4))
        dated = abs(found["date"] - times[after][0].to_datetime64()) <= np.timedelta64(48, "D")
        power = f"power {found['significant'].mean():.0%}, {dated.mean():.0%} dated"
        yield name, "5%", f"{false['significant'].mean():.1%}", power


def errors(_: Path) -> Iterator[Row]:
    """Score groups of 20 pixels that share 80% of their error variance, 2,000 times."""
    random = np.random.default_rng(0)
    for count in (10, 30):
        group = np.arange(count).repeat(20)
        one, other = (
            random.normal(0, 0.8**0.5, (count, 2000))[group]
            + random.normal(0, 0.2**0.5, (group.size, 2000))
            for _ in range(2)
        )
        limits = error_intervals(one, group, None)
        for name, true in {"mae": (2 / np.pi) ** 0.5, "rmse": 1, "bias": 0}.items():
            lower, upper = limits[f"{name}_lower"], limits[f"{name}_upper"]
            held, width = np.mean((lower <= true) & (true <= upper)), np.mean(upper - lower)
            yield f"`{name}`, {count} groups", "95%", f"{held:.1%}", f"{width:.2f} RMSE wide"
        truth = np.ones(group.size, bool)
        false, found = (
            np.mean(
                [
                    fd.mcnemar(a < 0.75, b < limit, truth, groups=group).p < 0.05
                    for a, b in zip(one.T, other.T, strict=True)
                ]
            )
            for limit in (0.75, 1.65)
        )
        yield (
            f"`mcnemar`, {count} groups",
            "5%",
            f"{false:.1%}",
            f"power {found:.0%} for 77% against 95%",
        )


def classes(_: Path) -> Iterator[Row]:
    """Draw 1,000 stratified samples of a map whose errors are known, and as many of a blind one."""
    random, names = np.random.default_rng(0), ["loss", "gain", "forest", "other"]
    sizes, drawn = np.array([0.02, 0.015, 0.32, 0.645]), [75, 75, 165, 325]
    olofsson = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
    maps = {"Olofsson's map": olofsson, "a map that is 99% right": 1 + 296 * np.eye(4)}
    for name, counts in maps.items():
        rates = counts / counts.sum(axis=1, keepdims=True)
        right = sizes * np.diag(rates)
        true = {
            "users": right / sizes,
            "producers": right / (sizes @ rates),
            "overall": right.sum(),
        }
        matrices = (fd.ErrorMatrix(random.multinomial(drawn, rates), names) for _ in range(1000))
        tables = [matrix.areas(dict(zip(names, sizes, strict=True))) for matrix in matrices]
        for kind, value in true.items():
            found, margin = (np.array([t[c] for t in tables]) for c in (kind, f"{kind}_margin"))
            held = (np.abs(found - value) <= margin).mean(axis=0)
            rate = f"{held.mean():.0%}, least {held.min():.0%}"
            yield f"`{kind}`, {name}", "95%", rate, f"± {margin.mean():.3f}"
    shares = np.array([0.5, 0.3, 0.2])

    def fires(kappa: float) -> float:
        cells = kappa * np.diag(shares) + (1 - kappa) * np.outer(shares, shares)
        samples = random.multinomial(100, cells.ravel(), 1000).reshape(-1, 3, 3)
        return np.mean([abs(fd.ErrorMatrix(one, names[:3]).kappa_z) > 1.96 for one in samples])

    false, found = fires(0), fires(0.2)
    yield "`kappa_z`, 100 independent samples", "5%", f"{false:.1%}", f"power {found:.0%} for 0.2"
    group = np.arange(20).repeat(20)

    def fires_in_groups(kappa: float) -> float:
        cells = kappa * np.diag(shares) + (1 - kappa) * np.outer(shares, shares)
        # Four fifths of a group's pixels share its cell of the matrix.
        drawn = random.choice(9, (2, 1000, group.size), p=cells.ravel())
        drawn = np.where(random.random(drawn[0].shape) < 0.8, drawn[0][:, group], drawn[1])
        matrices = (fd.ErrorMatrix.from_labels(*np.divmod(one, 3), groups=group) for one in drawn)
        return np.mean([abs(matrix.kappa_z) > 1.96 for matrix in matrices])

    false, found = fires_in_groups(0), fires_in_groups(0.4)
    yield "`kappa_z`, 20 groups of 20", "5%", f"{false:.1%}", f"power {found:.0%} for 0.4"


def real_ground(data: Path) -> Iterator[tuple[str, xr.DataArray, xr.Dataset]]:
    """Yield images with the true fractions of all their pixels, or of all that were surveyed."""
    image = fd.open_image(data / "chesapeake/tile_landsat_x4.tif")
    names = ["water", "tree", "low vegetation", "barren", "impervious", "impervious"]
    classes = fd.open_classes(data / "chesapeake/tile_lc.tif", classes=dict(enumerate(names, 1)))
    yield "Chesapeake", image, fd.aggregate(classes, like=image)
    image = fd.open_image(data / "slovenia-s2/s2_l1c_2015-07-11.tif")
    parcels = fd.open_vectors(data / "slovenia-s2/LULC.gpkg").dropna(subset="LULC_NAME")
    yield "Slovenia", image, fd.aggregate(parcels, like=image, field="LULC_NAME")
    image = fd.open_image(data / "bc-lidar-cover/Landsat_BAP_2008.tif")
    lidar = fd.open_fractions(data / "bc-lidar-cover/ALS_metrics_cov_mean.tif", names=["canopy"])
    yield "British Columbia", image, fd.aggregate(lidar, like=image)


def _surveyed(data: Path) -> Iterator[tuple[str, xr.DataArray, xr.Dataset]]:
    for name, image, truth in real_ground(data):
        known = truth["fraction"].notnull().all("cover") & image.notnull().all("band")
        yield name, image.where(known).compute(), truth[["fraction"]].where(known).compute()


def _labelled(points: pd.DataFrame, truth: xr.Dataset) -> pd.DataFrame:
    where = points[["x", "y"]].to_xarray()
    if "time" in points:
        where["time"] = ("index", pd.to_datetime(points["time"]))
    values = truth["fraction"].sel(where.data_vars, method="nearest").transpose("index", "cover")
    return points.assign(**dict(zip(truth["cover"].values, values.values.T, strict=True)))


def _evenly(truth: xr.Dataset) -> xr.Dataset:
    """Make a map of one stratum, from which a draw is a simple random sample."""
    return 0 * truth.isel(cover=[0])


def areas(data: Path) -> Iterator[Row]:
    """Correct a ridge map of real ground by 300 further points, or by its own training."""
    for name, image, truth in _surveyed(data):
        covers, true = truth["cover"].values.tolist(), fd.area(truth)
        ground = true["mapped_km2"][0]
        mapped = fd.predict(image, fd.train(fd.sample(image, truth, n=100), "ridge")).compute()
        labels, classes = fd.harden(mapped).compute(), fd.area(fd.harden(truth))
        tables: dict[str, list[pd.DataFrame]] = {
            "fractions": [],
            "one sample trains and corrects": [],
            "labels": [],
        }
        for seed in range(DRAWS):
            points = _labelled(fd.draw(mapped, 300, seed=seed), truth)
            tables["fractions"].append(
                fd.area(mapped, samples=points, fraction=covers).assign(true=true["km2"])
            )
            if len(covers) > 1:
                table = fd.area(
                    labels, samples=points.assign(kind=points[covers].idxmax(axis=1)), label="kind"
                )
                tables["labels"].append(table.assign(true=classes["km2"]))
            points = _labelled(fd.draw(_evenly(truth), 300, seed=seed), truth)
            samples = fd.sample(image, points, fraction=covers)
            own = fd.predict(image, fd.train(samples, "ridge")).compute()
            table = fd.area(own, samples=samples)
            tables["one sample trains and corrects"].append(table.assign(true=true["km2"]))
        for kind, parts in tables.items():
            if parts:
                table = pd.concat(parts)
                held = _holds(table, table["true"]).groupby(table["cover"]).mean()
                width = (table["upper"] - table["lower"]).mean() / ground
                rate = f"{held.mean():.0%}" + (f", least {held.min():.0%}" if len(held) > 1 else "")
                yield f"{name}, {kind}", "95%", rate, f"{width:.1%} of the ground"


def regression(data: Path) -> Iterator[Row]:
    """Fit the commonest cover to three bands in 500 draws, against the fit of all the ground."""
    random = np.random.default_rng(0)
    for name, image, truth in _surveyed(data):
        ground = fd.sample(image.isel(band=[2, 3, 4]), truth)
        features, shares = ground["features"].values, ground["fraction"].values
        target = shares[:, [shares.mean(axis=0).argmax()]]
        whole, size = LeastSquares.fit(features, target), 5 * Grid.of(image).resolution
        patch = pd.factorize(ground["x"].values // size + 1j * (ground["y"].values // size))[0]
        members, places = pd.Series(patch).groupby(patch).indices, features[:: len(features) // 50]
        for kind in ("300 pixels", "30 patches"):
            held, widths = [], []
            for _ in range(500):
                rows, cluster = random.integers(len(patch), size=300), np.arange(300)
                if kind == "30 patches":
                    drawn = [members[number] for number in random.integers(len(members), size=30)]
                    rows, cluster = np.concatenate(drawn), np.arange(30).repeat([*map(len, drawn)])
                fit = LeastSquares.fit(features[rows], target[rows])
                fit = fit.allowing_for(features[rows], cluster)
                band = pd.DataFrame(fit.confidence_band(places, 0, 0.95))
                errors = fit.standard_error(weights := np.eye(4)[1:], 0)
                t = np.abs(fit.weights[0] - whole.weights[0]) / errors
                false = np.mean(t > stdtrit(fit.test_df(weights, 0), 0.975))
                held.append([false, _holds(band, whole(places.T)[0]).mean()])
                widths.append(
                    [
                        errors.mean() / np.abs(whole.weights).mean(),
                        np.mean(band["upper"] - band["lower"]),
                    ]
                )
            (false, holds), (error, width) = np.mean(held, axis=0), np.mean(widths, axis=0)
            yield f"{name}, {kind}: `p`", "5%", f"{false:.1%}", f"error {error:.0%} of a weight"
            yield f"{name}, {kind}: `confidence_band`", "95%", f"{holds:.0%}", f"{width:.2f} wide"


def pixels(data: Path) -> Iterator[Row]:
    """Train ridge on 1,000 random pixels of real ground, and check the intervals of all others."""
    for name, image, truth in _surveyed(data):
        samples = fd.sample(image, truth, n=1000)
        mapped = fd.predict(image, fd.train(samples, "ridge"), interval=0.9).compute()
        grid, true = Grid.of(image), truth["fraction"].values.copy()
        columns, rows = ~grid.transform * (samples["x"].values, samples["y"].values)
        true[:, rows.astype(int), columns.astype(int)] = np.nan
        lower, upper = mapped["lower"].values, mapped["upper"].values
        held = (lower - 1e-6 <= true) & (true <= upper + 1e-6)
        for kind, where in {"all values": np.isfinite(true), "where present": true >= 0.05}.items():
            yield (
                f"{name}, {kind}",
                "90%",
                f"{held[where].mean():.0%}",
                f"{(upper - lower)[where].mean():.2f} wide",
            )


def change(_: Path) -> Iterator[Row]:
    """Measure the growth of the simulated city, of 80 × 80 pixels and 13 years."""
    city = fd.simulate_growth(side=80)
    yearly, truth = fd.by_year(fd.smooth(city.series)).compute(), city.truth.compute()
    true = fd.area(truth)["km2"].to_numpy()
    net, rate = true[-1] - true[0], np.polyfit(np.arange(13), true, 1)[0]
    stable = np.abs(truth["fraction"][-1] - truth["fraction"][0]).values <= 0.01
    gained = (truth["fraction"][-1] - truth["fraction"][0]).values >= 0.3
    reading = {"fraction": "impervious", "time": "time"}
    lines, calibrated, nets, marks, corrected = [], [], [], [], []
    for seed in range(DRAWS // 2):
        places = fd.draw(0 * truth, 400, change=(2001, 2013), seed=seed)
        rows = _labelled(places, truth).drop(columns=["stratum", "weight"])
        mapped = fd.predict(yearly, fd.train(fd.sample(yearly, rows, **reading), "ridge")).compute()
        lines.append(fd.trend(fd.area(mapped)))
        calibrated.append(fd.area_change(mapped))
        marked = fd.change(mapped)["significant"].values == 1
        marks.append((marked[stable].mean(), marked[gained].mean()))
        points = _labelled(fd.draw(mapped, 300, change=(2001, 2013), seed=1000 + seed), truth)
        nets.append(fd.area_change(mapped, samples=points, **reading))
        table = fd.area(
            mapped,
            samples=city.labels(seed=seed),
            design="random",
            fraction="impervious",
            time="year",
            x="x",
            y="y",
            crs=Grid.of(truth).crs,
        )
        corrected.append(fd.trend(table))
    results = {
        "Trend, `calibrated` by 400 places": (lines, "slope", rate),
        "Trend, `corrected` by 1,000 places": (corrected, "slope", rate),
        "Net change, `calibrated` by 400 places": (calibrated, "net_km2", net),
        "Net change, `corrected` by 300 places in strata of change": (nets, "net_km2", net),
    }
    for name, (parts, column, value) in results.items():
        table = pd.concat(parts).dropna(subset="lower")
        name += f", given in {len(table)} of {len(parts)} draws"
        margin = (table["upper"] - table["lower"]).mean() / 2 / value
        yield (
            name,
            "95%",
            f"{_holds(table, value).mean():.0%}",
            f"{table[column].mean() / value:.2f} ± {margin:.2f} of the truth",
        )
    false, found = np.mean(marks, axis=0)
    yield (
        "`significant` change of a pixel",
        "5%",
        f"{false:.1%}",
        f"power {found:.0%} for gains of 0.3",
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", fd.Notice)
    known = trends, breaks, errors, classes, areas, change, pixels, regression
    studies = {study.__name__: study for study in known}
    for chosen in sys.argv[2:] or studies:
        print(
            f"\n{chosen}\n\n| statement | nominal | measured | width or power |\n|---|---|---|---|"
        )
        for row in studies[chosen](Path(sys.argv[1])):
            print("|", " | ".join(row), "|", flush=True)
