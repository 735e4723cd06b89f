"""Running one benchmark module in a process of its own."""

import importlib
import multiprocessing
import os
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from benchmarks.harness import Row, Run

NAMES = sorted(p.stem.removeprefix("bench_") for p in Path(__file__).parent.glob("bench_*.py"))
_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "", "OPENBLAS_CORETYPE": "Haswell"}


def measure(name: str, quick: bool, cpu_time: bool = False) -> list[Row]:
    """Run a module here, on one thread."""
    import dask
    import pandas as pd
    import pyarrow
    from threadpoolctl import threadpool_limits

    import fracdask as fd

    module = importlib.import_module(f"benchmarks.bench_{name}")
    pyarrow.set_cpu_count(1)
    if "max_threads" in dir(pd.options.mode):  # from pandas 3.1, which reads CSV in threads
        pd.options.mode.max_threads = 1
    with (
        tempfile.TemporaryDirectory() as folder,
        threadpool_limits(1),
        dask.config.set(scheduler="synchronous", num_workers=1),
        warnings.catch_warnings(action="ignore", category=fd.Notice),
    ):
        clock = time.process_time if cpu_time else time.perf_counter
        return list(module.rows(Run(Path(folder), quick, clock)))


def measure_apart(name: str, quick: bool, cpu_time: bool, avx2: bool = False) -> list[Row]:
    """Run a module in a new process; with ``avx2``, numba and OpenBLAS use nothing wider."""
    # A pinned OpenBLAS would slow the peers that rest on it.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment |= {"OPENBLAS_NUM_THREADS": "1", **(_AVX2 if avx2 else {})}
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(measure, name, quick, cpu_time).result()
