"""Plots on matplotlib. Each takes ``ax=`` and returns axes, and none reads a large raster whole."""

from fracdask.view.accuracy_plots import (
    error_matrix,
    folds,
    importance,
    observed_predicted,
    regression,
    roc,
)
from fracdask.view.map_plots import (
    agreement,
    applicability,
    classes,
    composite,
    fractions,
    fractions_rgb,
    interval,
    layer,
)
from fracdask.view.object_plots import experiments, scales, segments
from fracdask.view.series_plots import area_by_year, breaks, pixel_series, thresholds, yearly_maps
from fracdask.view.spectra_plots import spectra

__all__ = [
    "agreement",
    "applicability",
    "area_by_year",
    "breaks",
    "classes",
    "composite",
    "error_matrix",
    "experiments",
    "folds",
    "fractions",
    "fractions_rgb",
    "importance",
    "interval",
    "layer",
    "observed_predicted",
    "pixel_series",
    "regression",
    "roc",
    "scales",
    "segments",
    "spectra",
    "thresholds",
    "yearly_maps",
]
