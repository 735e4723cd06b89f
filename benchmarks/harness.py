"""Timing contenders side by side, and the rows of the table."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Run:
    """What a benchmark is given: a scratch folder, and whether to use toy sizes."""

    folder: Path
    quick: bool
    clock: Callable[[], float] = time.perf_counter

    def size(self, full: int, quick: int) -> int:
        """Choose a size."""
        return quick if self.quick else full

    def time(self, function: Callable[[], Any], repeats: int = 3, work: float = 1) -> "Timing":
        """Time ``function`` after a call that warms it up; ``work`` is its share of the job."""
        result, seconds = function(), []
        for _ in range(1 if self.quick else repeats):
            start = self.clock()
            function()
            seconds.append((self.clock() - start) / work)
        return Timing(seconds, result)


@dataclass(frozen=True)
class Timing:
    """The seconds of each repeat, and the answer, for checking that contenders agree."""

    seconds: list[float]
    result: Any = None

    @property
    def median(self) -> float:
        """The typical time."""
        return statistics.median(self.seconds)

    def __str__(self) -> str:
        spread = (max(self.seconds) - min(self.seconds)) / 2 / self.median
        return f"{self.median:.3g} s" + f" ± {spread:.0%}" * (len(self.seconds) > 1)


@dataclass(frozen=True)
class Row:
    """One line of the table."""

    job: str
    ours: str
    against: str = ""
    theirs: str = ""
    result: str = ""
    target: str = ""


def faster(job: str, ours: Timing, peer: str, theirs: Timing, target: float | None = None) -> Row:
    """Report how many times faster than a peer fracdask is."""
    ratio = theirs.median / ours.median
    goal = "" if target is None else f"{target:g}×" + ", missed" * (ratio < target)
    return Row(job, str(ours), peer, str(theirs), f"{ratio:.3g}× faster", goal)


def overhead(job: str, ours: Timing, floor: str, theirs: Timing, target: float) -> Row:
    """Report fracdask's time as a multiple of a floor, such as only decoding the file."""
    ratio = ours.median / theirs.median
    goal = f"at most {target:g}×" + ", missed" * (ratio > target)
    return Row(job, str(ours), floor, str(theirs), f"{ratio:.2f}× the time", goal)


# A forked child starts with its parent's peak memory, so a small process stands between.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


class Usage(NamedTuple):
    """A process's seconds, and its peak memory in MiB."""

    wall: float
    cpu: float
    peak: float


def python_usage(*arguments: object) -> Usage:
    """Run Python with arguments in a new process."""
    command = [sys.executable, "-c", _MEASURE, *map(str, arguments)]
    wall, cpu, peak = map(float, subprocess.check_output(command).split())
    return Usage(wall, cpu, peak / (2**20 if sys.platform == "darwin" else 2**10))


def measure_python(*arguments: object) -> tuple[float, float]:
    """Give the wall seconds and the peak of `python_usage`."""
    used = python_usage(*arguments)
    return used.wall, used.peak
