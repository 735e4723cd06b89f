"""The table of results, and its place in the manual or beside the benchmarks."""

import dataclasses
import os
import platform
import re
from importlib import metadata
from pathlib import Path

from benchmarks.harness import Row

PAGES = (Path(__file__).parents[1] / "docs" / "speed.md", Path(__file__).with_name("README.md"))
_HEADINGS = ("job", "fracdask", "against", "its time", "result", "target")
_PACKAGES = (
    "numba numpy scipy dask xarray zarr rasterio scikit-learn scikit-learn-intelex onnxruntime "
    "tl2cgen lightgbm spams-bin mesma exactextract whittaker-eilers scikit-image"
)


def markdown(rows: list[Row], narrow: list[Row] | None = None) -> str:
    """Lay rows out, leaving out empty columns. ``narrow`` are the same rows with AVX2 only."""
    headings = _HEADINGS if any(row.against for row in rows) else ("job", "time", *_HEADINGS[2:])
    columns = list(zip(headings, *map(dataclasses.astuple, rows), strict=True))
    if narrow:
        results = {(row.job, row.against): row.result for row in narrow}
        by_job = {row.job: row.result for row in reversed(narrow)}  # if another peer was fastest
        found = (results.get((row.job, row.against), by_job.get(row.job, "")) for row in rows)
        columns.append(("AVX2 only", *found))
    head, *body = zip(*(column for column in columns if any(column[1:])), strict=True)
    return "\n".join(f"| {' | '.join(line)} |" for line in (head, ["---"] * len(head), *body))


def machine() -> str:
    """Describe the hardware."""
    facts = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    model = re.search(r"model name\s*: (.*)", facts)
    vectors = " with AVX-512" if "avx512f" in facts else " with AVX2" if "avx2" in facts else ""
    processor = model[1] if model else platform.processor()
    return f"Measured on {os.cpu_count()} cores of {processor}{vectors}."


def versions() -> str:
    """Name the versions of Python and of the packages that matter."""
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    named = (f"{name} {installed[name]}" for name in _PACKAGES.split() if name in installed)
    python = f"Python {platform.python_version()}"
    return f"The latest run used {platform.system()}, {python}, {', '.join(named)}."


def publish(name: str, text: str) -> None:
    """Replace what stands between ``<!-- name -->`` and ``<!-- end -->`` on a page."""
    for page in PAGES:
        before, mark, rest = page.read_text("utf-8").partition(f"<!-- {name} -->")
        if mark:
            after = rest[rest.index("<!-- end -->") :]
            page.write_text(f"{before}{mark}\n\n{text}\n\n{after}", "utf-8")
            return
    raise LookupError(f"No page has a place marked <!-- {name} -->")
