"""The other whole jobs under their defaults, against the first release, on two cores."""

import io
import json
import subprocess
import tarfile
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


def _write_inputs(job: str, folder: Path, small: bool) -> None:
    folder.mkdir()
    if job == "series":
        side, years, places = (20, 4, 60) if small else (320, 13, 1000)
        write_growth(simulate_growth(side, years), folder, places)
    elif job == "objects":
        simulate_suburb(*((100, 24) if small else (720, 114))).write(folder)
    else:
        write_city(simulate_city(100 if small else 500), folder)
        spectra, covers = material_spectra(wavelengths := np.arange(400, 2401, 10))
        library = pd.DataFrame(spectra, pd.Index(covers, name="cover"), wavelengths)
        library.to_csv(folder / "library.csv")


def _measure(job: str, code: Path, folder: Path) -> tuple[Timing, float | None]:
    """Time the command of the package in ``code``, and give its validated error, if it has one."""
    out = folder / f"by-{code.name}"
    options = (*_JOBS[job].split(), "--workers", 2, "--quiet", "-o", out)
    seconds, _ = measure_python("-c", _COMMAND, code, folder, job, *options)
    if job == "unmix":
        return Timing([seconds]), None
    figures = json.loads((out / "accuracy.json").read_text())
    error = figures["metrics"]["impervious"]["mae"] if job == "series" else 1 - figures["overall"]
    return Timing([seconds]), error


def rows(run: Run) -> Iterator[Row]:
    """Time each command once, after a small run that compiles its kernels."""
    release = None if run.quick else _release()
    for job in ["unmix"] if run.quick else _JOBS:  # the others have tests of their own
        _write_inputs(job, folder := run.folder / job, run.quick)
        if not run.quick:
            _write_inputs(job, small := run.folder / f"small-{job}", small=True)
            for code in filter(None, (_ROOT, release)):
                _measure(job, code, small)
        name, (ours, error) = f"`fracdask {job}`", _measure(job, _ROOT, folder)
        if release is None:
            yield Row(name, str(ours))
            continue
        theirs, their_error = _measure(job, release, folder)
        yield faster(name, ours, _RELEASE, theirs, _TARGETS.get(job))
        if error is not None:
            yield Row("its validated error", f"{error:.2%}", _RELEASE, f"{their_error:.2%}")
