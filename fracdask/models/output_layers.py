"""The layers that a model's map can have. A new one is an `OutputLayer`, and a line here."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from fracdask.cube.legend import Legend
from fracdask.cube.maps import ANSWER_DIMS, APPLICABLE, fraction_layer
from fracdask.engine.pixels import Layer
from fracdask.errors import InputError, notify, require_choice
from fracdask.models.applicability import Domain
from fracdask.models.fraction_intervals import FractionIntervals
from fracdask.models.intervals import Intervals
from fracdask.models.library_ensemble import LibraryEnsemble
from fracdask.models.predictors import AGREEMENT
from fracdask.options import listed
from fracdask.registries import Registry

if TYPE_CHECKING:
    from fracdask.models.model import Model

# "auto" gives the layer where the model can.
IntervalLevel = float | Literal["auto"] | None
Applicability = bool | Literal["auto"]

_USUAL_LEVEL = 0.9


OUTPUT_LAYERS: Registry[OutputLayer] = Registry(
    "layer",
    {
        "answer": "fracdask.models.output_layers:_ANSWER",
        "probability": "fracdask.models.output_layers:_PROBABILITY",
        "agreement": "fracdask.models.output_layers:_AGREEMENT",
        "interval": "fracdask.models.output_layers:_INTERVAL",
        "applicable": "fracdask.models.output_layers:_APPLICABLE",
        "spread": "fracdask.models.output_layers:_SPREAD",
    },
)


@dataclass(frozen=True)
class OutputLayer:
    """One or more variables that are computed from a model's values.

    Attributes
    ----------
    describe : callable
        ``describe(request)`` returns their `Layer` objects, or raises `InputError` if the model
        cannot give them.
    compute : callable
        ``compute(prediction)`` returns an array for each: (pixel,) or (name, pixel).
    by_default : callable
        ``by_default(model)`` tells whether its maps have them unasked.
    """

    describe: Callable[[Request], list[Layer]]
    compute: Callable[[Prediction], list[np.ndarray]]
    by_default: Callable[[Model], bool] = lambda model: False


@dataclass(frozen=True, eq=False)
class Request:
    """A model, the level of its intervals if any, and where the output layers to compute are."""

    model: Model
    interval: float | None
    paths: list[str]

    @classmethod
    def of(
        cls,
        model: Model,
        interval: IntervalLevel,
        applicability: Applicability,
        layers: str | Sequence[str],
    ) -> Request:
        """Apply the options of `predict`."""
        level = _usual_level(model) if interval == "auto" else interval
        if applicability == "auto":
            applicability = model.domain is not None
        asked = {"interval": level is not None, "applicable": applicability}
        for name in listed(layers):
            require_choice("layer", name, OUTPUT_LAYERS)
            asked[name] = True
        names = (
            n for n in OUTPUT_LAYERS if asked.get(n) or OUTPUT_LAYERS.load(n).by_default(model)
        )
        return cls(model, level, [OUTPUT_LAYERS[name] for name in names])

    @property
    def outputs(self) -> list[OutputLayer]:
        """The output layers, which each worker imports for itself."""
        return [pkgutil.resolve_name(path) for path in self.paths]

    @functools.cached_property
    def layers(self) -> list[Layer]:
        """The variables of the result."""
        return [layer for output in self.outputs for layer in output.describe(self)]


@dataclass(frozen=True, eq=False)
class Prediction:
    """Some complete (band, pixel) features, and the (name, pixel) values of a model for them."""

    request: Request
    pixels: np.ndarray
    values: np.ndarray
    spread: np.ndarray | None = None

    @functools.cached_property
    def dissimilarity(self) -> np.ndarray:
        """Each pixel's distance from the training samples; up to 1 is applicable."""
        assert self.request.model.domain is not None
        return self.request.model.domain(self.pixels)[0]


def predict_layers(pixels: np.ndarray, request: Request) -> list[np.ndarray]:
    """Compute the layers of a request for complete (band, pixel) features."""
    if isinstance(predictor := request.model.predictor, LibraryEnsemble):
        prediction = Prediction(request, pixels, *predictor.with_spread(pixels))
    else:
        prediction = Prediction(request, pixels, predictor(pixels))
    return [array for output in request.outputs for array in output.compute(prediction)]


def _describe_answer(request: Request) -> list[Layer]:
    answer, names = request.model.answer, request.model.names
    if answer == "label":
        return [Legend.for_classes(names).layer()]
    return [fraction_layer(names) if answer == "fraction" else Layer("quantity", "target", names)]


def _answer(prediction: Prediction) -> list[np.ndarray]:
    model = prediction.request.model
    if model.answer != "label":
        return [prediction.values]
    codes = np.array(list(Legend.for_classes(model.names).names))
    return [codes[prediction.values.argmax(axis=0)]]


def _has_probability(model: Model) -> bool:
    return model.answer == "label" and not model.bare


def _describe_probability(request: Request) -> list[Layer]:
    if not _has_probability(request.model):
        raise InputError("Only a classifier from fd.train gives a probability.")
    return [Layer("probability", "cover", request.model.names)]


def _describe_agreement(request: Request) -> list[Layer]:
    if request.model.vote is None:
        raise InputError("Only a vote gives an agreement. Train with the learner 'vote'.")
    return [AGREEMENT.layer("agreement")]


def _calibration(model: Model, level: float | None) -> Intervals | FractionIntervals:
    """Return the model's intervals, if they can vouch for a level."""
    if isinstance(model.intervals, str):
        raise InputError(f"This model gives no intervals: {model.intervals}.")
    model.intervals.require_level(level)
    return model.intervals


def _usual_level(model: Model) -> float | None:
    if model.answer == "label":  # it has probabilities instead
        return None
    try:
        _calibration(model, _USUAL_LEVEL)
    except InputError as reason:
        notify(f"Left out the intervals. {reason}")
        return None
    return _USUAL_LEVEL


def _describe_interval(request: Request) -> list[Layer]:
    model, level = request.model, request.interval
    intervals = _calibration(model, level)
    if isinstance(intervals, FractionIntervals) and level is not None:
        for cover, held in intervals.unseen(level).items():
            notify(
                f"The model misses some {model.names[cover]} altogether. Where there is any, only "
                f"{held:.0%} of its intervals hold the true share."
            )
    dim, attrs = ANSWER_DIMS[model.answer], {"level": level}
    return [Layer(name, dim, model.names, attrs=attrs) for name in ("lower", "upper")]


def _interval(prediction: Prediction) -> list[np.ndarray]:
    intervals, level = prediction.request.model.intervals, prediction.request.interval
    assert not isinstance(intervals, str)
    assert level is not None
    if isinstance(intervals, FractionIntervals):
        return intervals.around(level, prediction.values)
    return intervals.around(level, prediction.values, prediction.dissimilarity)


def _describe_applicable(request: Request) -> list[Layer]:
    if request.model.domain is None:
        raise InputError(
            "This model gives no applicability: it is a bare estimator. Train it with fd.train."
        )
    return [APPLICABLE.layer("applicable")]


def _applicable(prediction: Prediction) -> list[np.ndarray]:
    if isinstance(domain := prediction.request.model.domain, Domain):
        return [domain.contains(prediction.pixels)]
    return [prediction.dissimilarity <= 1]


def _has_spread(model: Model) -> bool:
    return isinstance(model.predictor, LibraryEnsemble)


def _describe_spread(request: Request) -> list[Layer]:
    if not _has_spread(request.model):
        raise InputError("Only a model of a library gives a spread. Ask for interval= instead.")
    attrs = {"long_name": "standard deviation among the ensemble's members", "units": "1"}
    return [Layer("spread", "cover", request.model.names, attrs=attrs)]


_SPREAD = OutputLayer(_describe_spread, lambda p: [np.asarray(p.spread)], _has_spread)
_ANSWER = OutputLayer(_describe_answer, _answer, lambda model: True)
_PROBABILITY = OutputLayer(_describe_probability, lambda p: [p.values], _has_probability)
_AGREEMENT = OutputLayer(
    _describe_agreement,
    lambda p: [np.asarray(p.request.model.agreement(p.values))],
    lambda model: model.vote is not None,
)
_INTERVAL = OutputLayer(_describe_interval, _interval)
_APPLICABLE = OutputLayer(_describe_applicable, _applicable)
