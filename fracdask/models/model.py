"""A trained model: its predictor, and what it knows of its bands and its answer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands, match_bands
from fracdask.cube.mapper import apply_to_complete
from fracdask.errors import InputError, require_choice
from fracdask.io.raster import PathLike
from fracdask.kernels.simplex import project_to_simplex
from fracdask.models import files
from fracdask.models.least_squares import LeastSquares, RegressionSummary
from fracdask.models.predictors import Predictor


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `train` returns and `predict` maps.

    Attributes
    ----------
    learner : str
        The name of the learner.
    answer : {"fraction", "quantity", "label"}
        What it predicts.
    names : list of str
        The covers, targets or classes.
    bands : Bands
        The features that it needs.
    """

    learner: str
    answer: str
    names: list[str]
    bands: Bands
    predictor: Predictor
    magnitudes: np.ndarray | None = None
    sums_to_one: bool = False

    def __repr__(self) -> str:
        return f"<Model {self.learner}: {len(self.bands)} bands to {self.answer} of {self.names}>"

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Map complete (band, pixel) features, in the model's order, to (name, pixel) answers."""
        values = self.predictor(pixels)
        if self.answer == "fraction":
            values = np.ascontiguousarray(values, np.float64)
            if self.sums_to_one:
                project_to_simplex(values)
            else:
                np.clip(values, 0, 1, out=values)
        return values

    def _features(self, table: Any) -> np.ndarray:
        if isinstance(table, xr.Dataset):
            have, values = Bands.of(table), table["features"].transpose("sample", "band").values
        else:
            frame = pd.DataFrame(table).select_dtypes("number")
            have, values = Bands.named(frame.columns).recognised(), frame.to_numpy(np.float64)
        return values[:, match_bands(have, self.bands, "The table", "the model")]

    def predict(self, table: pd.DataFrame | xr.Dataset | np.ndarray) -> pd.DataFrame:
        """Predict for the rows of a table.

        Parameters
        ----------
        table : pandas.DataFrame, samples or array
            One column a band; other columns are ignored.

        Returns
        -------
        pandas.DataFrame
            One column a cover or target, NaN where a row lacks a band.
        """
        pixels = np.ascontiguousarray(self._features(table).T, np.float64)
        outputs = (((len(self.names),), np.float64, np.nan),)
        (values,) = apply_to_complete(pixels, lambda p, _: [self.apply(p)], None, outputs)
        index = table.index if isinstance(table, pd.DataFrame) else None
        return pd.DataFrame(values.T, index, self.names)

    def _least_squares(self, name: str | None) -> tuple[LeastSquares, int]:
        if not isinstance(self.predictor, LeastSquares):
            raise InputError(
                f"Only the learner 'linear' has this, and the model is '{self.learner}'."
            )
        require_choice("cover or target", name or self.names[0], self.names)
        return self.predictor, self.names.index(name or self.names[0])

    def summary(self, name: str | None = None) -> RegressionSummary:
        """Summarise the regression of a ``"linear"`` model.

        Parameters
        ----------
        name : str, optional
            The cover or target; by default the first.

        Returns
        -------
        RegressionSummary
            Coefficients with their tests, R², F, fitted values and residuals.
        """
        fit, output = self._least_squares(name)
        return fit.summary(output, self.names[output], self.bands.names)

    def confidence_band(
        self, table: Any, name: str | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Give the confidence band of a ``"linear"`` model's mean response.

        Parameters
        ----------
        table : pandas.DataFrame, samples or array
            Where to evaluate it.
        name : str, optional
            The cover or target; by default the first.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        pandas.DataFrame
            ``fit``, ``lower`` and ``upper`` for each row.
        """
        from scipy import stats

        (fit, output), features = self._least_squares(name), self._features(table)
        line = fit(features.T)[output]
        reach = stats.t.ppf((1 + level) / 2, fit.df) * fit.standard_error(features)[:, output]
        return pd.DataFrame({"fit": line, "lower": line - reach, "upper": line + reach})

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Save to an ``.npz`` file of plain arrays, which `open_model` reads.

        Parameters
        ----------
        path : path
            The file to write.
        overwrite : bool, default False
            Replace an existing file.
        """
        files.save(self, path, overwrite)


def open_model(path: PathLike) -> Model:
    """Open a saved model. No code in the file is ever run.

    Parameters
    ----------
    path : path
        A file from `Model.save`.

    Returns
    -------
    Model
    """
    with files.reading(path):
        model = files.load(path, [Model, Bands])
        model.predictor.check(len(model.bands))
    return model
