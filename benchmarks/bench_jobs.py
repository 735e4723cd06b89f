"""The other whole jobs under their defaults, against the first release, on two cores."""

import io
import json
import os
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Row, Run, Timing, faster, measure_python
from fracdask.workflows.growth import simulate_growth, write_growth
from fracdask.workflows.simulation import material_spectra, simulate_city, write_city
from fracdask.workflows.suburb import simulate_suburb

_ROOT = Path(__file__).parents[1]
_RELEASE, _COMMIT = "release 0.1.0", "bf503d5"
_COMMAND = """
import os, runpy, sys
sys.path.insert(0, sys.argv.pop(1))
os.chdir(sys.argv.pop(1))
runpy.run_module("fracdask", run_name="__main__")
"""
_JOBS = {
    "series": "modis --reference labels.csv --fraction impervious --time year",
    "objects": "image.tif --height height.tif --reference reference.gpkg --field cover",
    "classify": "image.tif --reference reference.tif",
    "unmix": "image.tif --library library.csv",
}
_CROPS = " ".join(f"{band}.tif" for band in ("ndvi", "evi", "red", "nir", "blue", "mir"))
_HYMAP = (
    "HighResolution_BerlinUrbanGradient.bsq "
    "--reference LandCov_BerlinUrbanGradient.shp --label Level_2_ID"
)
# What each job's real input is, its folder in FRACDASK_TEST_DATA, and its arguments.
_REAL = {
    "series": (
        "MODIS of Mato Grosso, 137 dates of 27 × 37 × 6",
        "modis-matogrosso",
        f"{_CROPS} --times timeline --start 09-01 "
        "--reference samples.csv --label label --time from,to",
    ),
    "objects": ("HyMap of Berlin, 660 × 494 × 4", "berlin-2017", _HYMAP),
    "classify": ("HyMap of Berlin, 660 × 494 × 4", "berlin-2017", _HYMAP),
    "unmix": (
        "EnMAP of Berlin, 80 × 60 × 177",
        "berlin-2017",
        "EnMAP_BerlinUrbanGradient.bsq --library ../speclib-berlin/library_berlin.sli "
        "--field level_1",
    ),
}
_TARGETS = {"series": 4, "objects": 2}


def _release() -> Path | None:
    """Export the release from git's history, once, so that its compiled kernels are kept."""
    if not (folder := _ROOT / "build" / _COMMIT).is_dir():
        try:
            archive = subprocess.check_output(["git", "archive", _COMMIT, "fracdask"], cwd=_ROOT)
        except (OSError, subprocess.CalledProcessError):
            return None
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return folder


def _write_inputs(job: str, folder: Path, small: bool) -> str:
    """Simulate a job's input, and give its size in words."""
    folder.mkdir()
    if job == "series":
        side, years, places = (20, 4, 60) if small else (320, 13, 1000)
        write_growth(simulate_growth(side, years), folder, places)
        return f"{23 * years} dates of {side}²"
    if job == "objects":
        side, bands = (100, 24) if small else (720, 114)
        simulate_suburb(side, bands).write(folder)
        return f"{side}² × {bands}"
    write_city(simulate_city(side := 100 if small else 500), folder)
    spectra, covers = material_spectra(wavelengths := np.arange(400, 2401, 10))
    library = pd.DataFrame(spectra, pd.Index(covers, name="cover"), wavelengths)
    library.to_csv(folder / "library.csv")
    return f"{side}² × 10"


def _measure(job: str, arguments: str, code: Path, inputs: Path, run: Run) -> Timing:
    """Time the command of the package in ``code``; the result is any validated error."""
    out = Path(tempfile.mkdtemp(dir=run.folder))
    options = (*arguments.split(), "--workers", 2, "--quiet", "-o", out)
    seconds, _ = measure_python("-c", _COMMAND, code, inputs, job, *options)
    if job == "unmix":
        return Timing([seconds])
    figures = json.loads((out / "accuracy.json").read_text())
    if "overall" in figures:
        return Timing([seconds], f"{1 - figures['overall']:.1%} wrong")
    return Timing([seconds], f"MAE {figures['metrics']['impervious']['mae']:.3f}")


def _warm_up(job: str, arguments: str, inputs: Path, run: Run) -> None:
    """Have both packages compile their kernels."""
    for code in filter(None, (_ROOT, _release())):
        _measure(job, arguments, code, inputs, run)


def _compare(job: str, name: str, arguments: str, inputs: Path, run: Run) -> Iterator[Row]:
    name, ours = f"`fracdask {job}`, {name}", _measure(job, arguments, _ROOT, inputs, run)
    if run.quick or (release := _release()) is None:
        yield Row(name, str(ours))
        return
    theirs = _measure(job, arguments, release, inputs, run)
    yield faster(name, ours, _RELEASE, theirs, _TARGETS.get(job))
    if ours.result:
        yield Row("its validated error", ours.result, _RELEASE, theirs.result)


def rows(run: Run) -> Iterator[Row]:
    """Time each command once on a simulated input, and once on a real one."""
    data = Path(os.environ.get("FRACDASK_TEST_DATA", ""))
    for job in ["unmix"] if run.quick else _JOBS:  # the others have tests of their own
        size = _write_inputs(job, folder := run.folder / job, run.quick)
        if not run.quick:
            _write_inputs(job, small := run.folder / f"small-{job}", small=True)
            _warm_up(job, _JOBS[job], small, run)
        yield from _compare(job, f"simulated, {size}", _JOBS[job], folder, run)
        name, place, arguments = _REAL[job]
        if not run.quick and (data / place).is_dir():
            _warm_up(job, arguments, data / place, run)
            yield from _compare(job, name, arguments, data / place, run)
