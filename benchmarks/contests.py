"""A step of fracdask beside a peer or a floor, as a row of the table."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from benchmarks.harness import Row, Run


class Contest(NamedTuple):
    """Two ways to one answer. Without a ``tolerance``, their answers differ by design."""

    data: xr.DataArray | str  # the raster, or the size of the input in words
    ours: Callable[[], Any]
    against: str
    theirs: Callable[[], Any]
    tolerance: float | None = 1e-5
    share: float = 1  # of the pixels, for a peer that is slow
    answers: Callable[[Any, Any], Any] = lambda *results: results  # what is compared


class Steps(dict[str, Callable[..., Contest]]):
    """What makes each job's contest from some inputs."""

    def enter(self, job: str) -> Callable[[Callable[..., Contest]], None]:
        """Enter a contest under the name of its job."""
        return lambda contest: self.update({job: contest})


def size_of(raster: xr.DataArray) -> str:
    """Give the size of a square raster in words."""
    *depth, _, side = raster.shape
    return " × ".join([f"{side:,}²", *(str(count) for count in depth if count > 1)])


def row(run: Run, job: str, contest: Contest, repeats: int = 3) -> Row:
    """Time both sides of a contest, and check that they agree."""
    ours, theirs = run.time(contest.ours, repeats), run.time(contest.theirs, repeats, contest.share)
    if contest.tolerance is not None:
        answers = contest.answers(ours.result, theirs.result)
        np.testing.assert_allclose(*answers, atol=contest.tolerance, err_msg=job)
    size = contest.data if isinstance(contest.data, str) else size_of(contest.data)
    ratio = f"{ours.median / theirs.median:.2f}× the time"
    against = contest.against + " †" * (contest.tolerance is None)
    return Row(f"{job}, {size}", str(ours), against, str(theirs), ratio)
