import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from fracdask.kernels.simd.arithmetic import log
from fracdask.kernels.simd.lanes import WIDTH, load, store

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")

KERNELS = """
from fracdask.kernels.jit import kernel

@kernel
def half(x): return x / 2

@kernel
def quarter(x): return half(half(x))
"""


def test_workers_that_share_a_disk_compile_each_kernel_once(tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    def prepare():
        __import__("shared_kernels")

    def work():
        kernels = sys.modules["shared_kernels"]
        answer = kernels.quarter(10.0)
        return answer, len(kernels.quarter.stats.cache_misses), len(kernels.half.stats.cache_misses)

    (tmp_path / "shared_kernels.py").write_text(KERNELS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        client.run(prepare)
        assert sorted(client.run(work).values()) == [(2.5, 0, 0), (2.5, 1, 1)]


def test_a_kernel_that_fails_to_compile_holds_nobody_up(tmp_path, monkeypatch):
    from filelock import FileLock

    (tmp_path / "failing_kernels.py").write_text(KERNELS)
    monkeypatch.syspath_prepend(tmp_path)
    half = __import__("failing_kernels").half
    with pytest.raises(numba.TypingError):
        half(None)
    FileLock(Path(half.stats.cache_path, "failing_kernels.half.lock"), timeout=0).acquire()
    assert half(3.0) == 1.5


def test_the_logarithm_is_numpys():
    @numba.njit
    def logarithms(values):
        for row in range(values.size // WIDTH):
            store(values, row, log(load(values, row)))

    values = np.r_[np.geomspace(1e-37, 1e38, 4000), np.linspace(0.5, 2, 4000)].astype("f4")
    expected = np.log(values.astype(float))
    logarithms(values)
    np.testing.assert_allclose(values, expected, rtol=3e-7, atol=1e-9)
