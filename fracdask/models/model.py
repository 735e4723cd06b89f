"""A trained model: its predictor, and what it knows of its bands, its answer and its errors."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.provenance import Provenance, TrainingLocations
from fracdask.display import Displayed, Parts
from fracdask.engine.pixels import apply_to_complete
from fracdask.errors import InputError, require_choice
from fracdask.io.paths import PathLike
from fracdask.models import model_file
from fracdask.models.applicability import Domain, Space
from fracdask.models.decision_trees import Trees
from fracdask.models.fraction_intervals import FractionIntervals
from fracdask.models.intervals import Errors, Intervals
from fracdask.models.kernel_machines import KernelMachine, Neighbours, OneAgainstOne
from fracdask.models.least_squares import LeastSquares, RegressionSummary
from fracdask.models.library_ensemble import KeptLibrary, LibraryEnsemble, SoftLogarithm
from fracdask.models.output_layers import Applicability, IntervalLevel, Request, predict_layers
from fracdask.models.predictors import (
    Activation,
    Blend,
    Chain,
    Linear,
    Network,
    Predictor,
    Shares,
    Stack,
    Standardise,
    Take,
    Vote,
)
from fracdask.models.regions import ByRegion, PolygonRegions, RasterRegions, Regions
from fracdask.models.small_networks import SmallNetworks, Whitening
from fracdask.models.summary import ModelSummary
from fracdask.models.table_rows import (
    as_table_columns,
    index_of,
    pixels_of_table,
    require_surroundings,
)
from fracdask.options import checked


@dataclass(frozen=True, eq=False, repr=False)
class Model(Displayed):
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
    provenance : dict
        The versions, samples, seed and parameters that it was trained with.
    """

    learner: str
    answer: str
    names: list[str]
    bands: Bands
    predictor: Predictor
    magnitudes: np.ndarray | None = None
    regions: Regions | None = None
    importance: np.ndarray | None = None
    domain: Predictor | None = None
    intervals: Intervals | FractionIntervals | str = (
        "it is a bare estimator. Train it with fd.train"
    )
    locations: TrainingLocations | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    recipe: dict[str, Any] | None = None
    examples: np.ndarray | None = None  # (band, sample) features of some training samples

    def __repr__(self) -> str:
        return f"<Model {self.learner}: {len(self.bands)} bands to {self.answer} of {self.names}>"

    def _parts(self) -> Parts:
        return [self.summary()]

    @functools.cached_property
    def token(self) -> str:
        """A hash of all that decides the model's maps; saving and opening it keep the hash."""
        return model_file.fingerprint(dataclasses.replace(self, provenance={}), _PARTS)

    def __dask_tokenize__(self) -> str:
        return self.token

    @property
    def bare(self) -> bool:
        """Whether this is an estimator that was fitted elsewhere."""
        return self.magnitudes is None

    @property
    def on_mixtures(self) -> bool:
        """Whether it learned from synthetic mixtures of pure samples."""
        return bool(self.provenance.get("mixtures"))

    @property
    def training_record(self) -> Provenance:
        """What the model's maps must know of where it was trained."""
        withheld, objects = (self.provenance.get(key) for key in ("withheld", "objects"))
        colours = self.provenance.get("colours")
        return Provenance(self.locations, withheld, of_objects=bool(objects), colours=colours)

    @property
    def vote(self) -> Vote | None:
        """The vote that decides the labels, if one does."""
        by_region = self.predictor.find(ByRegion)
        return (by_region.members[0] if by_region else self.predictor).find(Vote)

    def agreement(self, scores: np.ndarray) -> np.ndarray | None:
        """Return a vote's agreement for (class, pixel) scores: 1 none, 2 partial, 3 complete."""
        return self.vote.agreement(scores) if self.vote else None

    def apply_to(self, samples: xr.Dataset) -> np.ndarray:
        """Return the (sample, name) values of complete samples; for labels, probabilities."""
        return self.predictor(pixels_of_table(samples, self.bands, self.regions)).T

    @checked
    def predict(
        self,
        table: pd.DataFrame | xr.Dataset | np.ndarray,
        *,
        interval: IntervalLevel = None,
        applicability: Applicability = False,
        layers: str | Sequence[str] = (),
    ) -> pd.DataFrame:
        """Predict for the rows of a table.

        Parameters
        ----------
        table : pandas.DataFrame, samples or array
            One column per band; other columns are ignored. A model by region needs samples with
            coordinates, or a column ``region``.
        interval, applicability, layers : optional
            As in `predict`. They add ``lower_<name>`` and ``upper_<name>``, and ``applicable``.

        Returns
        -------
        pandas.DataFrame
            One column per cover or target; for labels ``label``, ``probability_<class>`` and a
            vote's ``agreement``. A row that lacks a band is missing in all of them.
        """
        request = Request.of(self, interval, applicability, layers)
        require_surroundings(table, self.bands)
        outputs = tuple((layer.depth, float, np.nan) for layer in request.layers)
        pixels = pixels_of_table(table, self.bands, self.regions, self.magnitudes)
        results = zip(
            request.layers, apply_to_complete(pixels, predict_layers, request, outputs), strict=True
        )
        columns = {
            name: column for pair in results for name, column in as_table_columns(*pair).items()
        }
        segmentation = Provenance.of(table).segmentation  # which the ids in the index belong to
        record = dataclasses.replace(
            self.training_record,
            answer=self.answer,
            names=tuple(self.names),
            segmentation=segmentation,
        )
        return record.attach(pd.DataFrame(columns).set_axis(index_of(table)))

    def _least_squares(self, name: str | None) -> tuple[LeastSquares, int]:
        fit = next(self.predictor.walk())
        if not isinstance(fit, LeastSquares) or self.learner != "linear":
            raise InputError(
                "Only a regression by the learner 'linear', on all bands and one region, has this; "
                f"the model is '{self.learner}'."
            )
        require_choice("cover or target", name or self.names[0], self.names)
        return fit, self.names.index(name or self.names[0])

    def summary(self, name: str | None = None) -> RegressionSummary | ModelSummary:
        """Describe the model; the result prints as a table.

        Parameters
        ----------
        name : str, optional
            For the learner ``"linear"``, the cover or target; by default the first.

        Returns
        -------
        RegressionSummary or ModelSummary
            For ``"linear"``, coefficients with their tests, R², F, fitted values and residuals.
            For the others, how the model was trained and which bands it leans on.
        """
        regression = self.learner == "linear" and isinstance(
            next(self.predictor.walk()), LeastSquares
        )
        if name is None and not regression:
            return ModelSummary.of(self)
        fit, output = self._least_squares(name)
        return fit.summary(output, self.names[output], self.bands.names)

    def confidence_band(
        self, table: Any, name: str | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Return the confidence band of a ``"linear"`` model's mean response.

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
        if not 0 < level < 1:
            raise InputError(f"level lies between 0 and 1, such as 0.95, and is not {level}.")
        (fit, output), pixels = self._least_squares(name), pixels_of_table(table, self.bands)
        return pd.DataFrame(fit.confidence_band(pixels.T, output, level), index_of(table))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Save to an ``.npz`` file of plain arrays, which `open_model` reads.

        Parameters
        ----------
        path : path
            The file to write.
        overwrite : bool, default False
            Replace an existing file.
        """
        model_file.save(self, path, overwrite, _PARTS)


# All that a file may build: each tag with its class, and the file's name for each of its fields in
# order. Tags and names are the file format, and stay when a class or a field is renamed.
_PARTS: model_file.Tags = {
    "Model": (
        Model,
        "learner answer names bands predictor magnitudes regions importance domain intervals "
        "places provenance recipe examples",
    ),
    "Activation": (Activation, "name"),
    "Bands": (Bands, "names wavelength fwhm resolution"),
    "Blend": (Blend, "members weights names"),
    "ByRegion": (ByRegion, "members member_of"),
    "Chain": (Chain, "steps"),
    "Domain": (Domain, "space reference threshold"),
    "Errors": (Errors, "knots log_sizes slope scores"),
    "FractionIntervals": (FractionIntervals, "true predicted"),
    "Intervals": (Intervals, "errors fractions"),
    "KeptLibrary": (KeptLibrary, "spectra bands covers settings"),
    "KernelMachine": (KernelMachine, "centres weights intercept gamma degree coef0 precise"),
    "LeastSquares": (
        LeastSquares,
        "weights intercept centre inverse_scatter rank fitted residuals jackknife",
    ),
    "LibraryEnsemble": (
        LibraryEnsemble,
        "preparation regressors spectra membership lit blend library",
    ),
    "Linear": (Linear, "weights intercept"),
    "Neighbours": (Neighbours, "centres values count by_distance"),
    "Network": (Network, "steps"),
    "OneAgainstOne": (OneAgainstOne, "machine classes slope"),
    "PolygonRegions": (PolygonRegions, "names crs outlines"),
    "RasterRegions": (RasterRegions, "names crs shape transform starts numbers"),
    "Shares": (Shares, "sums_to_one present"),
    "SmallNetworks": (SmallNetworks, "whitening first second last outputs shares"),
    "SoftLogarithm": (SoftLogarithm, "knee"),
    "Space": (Space, "centre weights axes"),
    "Stack": (Stack, "members"),
    "Standardise": (Standardise, "centre spread"),
    "Take": (Take, "positions"),
    "TrainingPlaces": (
        TrainingLocations,
        "x y year crs reach answer names held_out fitted observed folds",
    ),
    "Trees": (Trees, "roots splits leaves outputs divisor"),
    "Vote": (Vote, "members reliability"),
    "Whitening": (Whitening, "knee centre gain axes"),
}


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
    with model_file.reading(path):
        model = model_file.load(path, _PARTS)
        if not isinstance(model, Model):
            raise ValueError("the file holds only a part of a model")
        no_pixels = np.empty((len(model.bands) + (model.regions is not None), 0), np.float32)
        if model.predictor(no_pixels).shape != (len(model.names), 0):
            raise ValueError("the predictor does not give the model's answer")
    return model
