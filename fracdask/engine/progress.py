"""Progress with rate and time left: a bar in a terminal or a notebook, lines in a log."""

import sys
import warnings
from typing import Any

import dask

_LOG_SECONDS = 10
_LINE = (
    "{desc}: {percentage:.0f}% {n_fmt}/{total_fmt}, {rate_noinv_fmt}, {elapsed} gone, "
    "{remaining} left"
)


class _Lines:
    """Turns each redrawing of a bar into a line of its own."""

    _last = ""

    def write(self, text: str) -> None:
        if (line := text.replace("\x1b[A", "").strip()) and line != self._last:
            print(line, file=sys.stderr, flush=True)
            self._last = line

    def flush(self) -> None:
        pass


def _has_audience() -> bool:
    return "ipykernel" in sys.modules or sys.stderr.isatty()


def shows_progress() -> bool:
    """Follow the dask setting ``fracdask.progress``; by default, show it where someone watches."""
    return bool(dask.config.get("fracdask.progress", _has_audience()))


def progress_bar(label: str, total: int, unit: str, done: int = 0, *, log_all: bool = False) -> Any:
    """Make a tqdm bar on standard error, which stays silent for work that ends quickly.

    With ``log_all``, a log gets the first and the last line even then.
    """
    with warnings.catch_warnings(action="ignore"):  # without ipywidgets, a text bar serves
        from tqdm.auto import tqdm

    style: dict[str, Any] = {"delay": 0.5, "leave": False, "dynamic_ncols": True}
    if not _has_audience():
        delay = 0 if log_all else _LOG_SECONDS
        style = {"file": _Lines(), "bar_format": _LINE, "mininterval": _LOG_SECONDS, "delay": delay}
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        miniters=1,
        smoothing=0.05,
        disable=not shows_progress(),
        **style,
    )
