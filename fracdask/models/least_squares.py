"""Ordinary least squares, with the inference that goes with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from fracdask.display import Displayed, Parts
from fracdask.errors import InputError
from fracdask.models.predictors import Linear, Predictor
from fracdask.models.training_set import TrainingSet
from fracdask.scoring.clusters import clusters_of
from fracdask.scoring.metrics import ratio

_MOST_CLUSTERS = 100  # more are merged, which costs the jackknife next to no precision
_FEWEST_TO_TEST = 30
_DOUBT = 0.05


@dataclass(frozen=True, eq=False)
class LeastSquares(Linear):
    """A least-squares fit that keeps what its summary and confidence band need.

    Where the textbook's standard errors do not hold, ``jackknife`` has the (cluster, output,
    1 + band) shifts of the value at the centre and of the weights, without each cluster in turn.
    """

    centre: np.ndarray
    inverse_scatter: np.ndarray
    rank: int
    fitted: np.ndarray
    residuals: np.ndarray
    jackknife: np.ndarray | None = None

    @classmethod
    def fit(cls, features: np.ndarray, targets: np.ndarray) -> LeastSquares:
        """Fit (sample, band) to (sample, output); collinear bands share their weight."""
        features, targets = features.astype(np.float64), targets.astype(np.float64)
        centre, spread = features.mean(axis=0), features.std(axis=0)
        spread[np.ptp(features, axis=0) == 0] = np.inf
        left, singular, right = np.linalg.svd((features - centre) / spread, full_matrices=False)
        rank = int(np.sum(singular > 1e-7 * singular[0]))  # features hold float32's precision
        if len(features) <= rank + 1:
            raise InputError(
                f"Too few samples: least squares on {features.shape[1]} bands needs at least "
                f"{features.shape[1] + 2}, and there are {len(features)}. Add reference, choose "
                "fewer bands, or use another learner."
            )
        root = right[:rank].T / singular[:rank] / spread[:, None]
        weights = (root @ (left[:, :rank].T @ (targets - targets.mean(axis=0)))).T
        intercept = targets.mean(axis=0) - weights @ centre
        fitted = features @ weights.T + intercept
        return cls(weights, intercept, centre, root @ root.T, rank, fitted, targets - fitted)

    def allowing_for(self, features: np.ndarray, cluster: np.ndarray) -> LeastSquares:
        """Add a jackknife if the residuals are alike within clusters, or unequal in size."""
        cluster = cluster % _MOST_CLUSTERS
        count = cluster.max() + 1
        if count < 2 or len(features) < _FEWEST_TO_TEST or not self.residuals.any():
            return self
        # In these axes the features have no covariance, and a sum of squares of one.
        variances, axes = np.linalg.eigh(self.inverse_scatter)
        root = axes[:, -self.rank :] * np.sqrt(variances[-self.rank :].clip(0))
        root = block_diag(len(features) ** -0.5, root)
        design = np.column_stack([np.ones(len(features)), features - self.centre]) @ root
        if not self._is_doubtful(design, cluster):
            return self
        shifts = []
        for members in (cluster == number for number in range(count)):
            others = np.eye(self.rank + 1) - design[members].T @ design[members]
            pull = design[members].T @ self.residuals[members]
            shifts.append((root @ np.linalg.pinv(others, 1e-9, hermitian=True) @ pull).T)
        return replace(self, jackknife=np.array(shifts))

    def _is_doubtful(self, design: np.ndarray, cluster: np.ndarray) -> bool:
        """Test the residuals against their clusters, and their squares against the features."""
        members = np.eye(cluster.max() + 1)[cluster]
        leverage = (design**2).sum(axis=1)
        tests = [_p_of_regression(members, self.residuals, self.rank)]
        for fitted, residuals in zip(self.fitted.T, self.residuals.T, strict=True):
            terms = np.column_stack([design[:, 0], leverage, fitted, fitted**2])
            tests.append(_p_of_regression(terms, residuals[:, None] ** 2))
        p = np.concatenate(tests)
        return bool((p < 2 * _DOUBT / p.size).any())

    @property
    def df(self) -> int:
        """The residual degrees of freedom."""
        return len(self.fitted) - self.rank - 1

    @property
    def sigma(self) -> np.ndarray:
        """The residual standard error of each output."""
        return np.sqrt((self.residuals**2).sum(axis=0) / self.df)

    def test_df(self, terms: np.ndarray, output: int) -> np.ndarray:
        """Return the degrees of freedom of each (estimate, 1 + band) sum of the coefficients.

        A jackknife has the fewer, the more its variance rests on a few clusters (Satterthwaite).
        """
        if self.jackknife is None:
            return np.full(len(terms), self.df)
        squares = (terms @ self.jackknife[:, output].T) ** 2
        freedom = ratio(2 * squares.mean(axis=1) ** 2 * len(self.jackknife), squares.var(axis=1))
        return np.fmin(freedom, len(self.jackknife) - 1)

    def covariance(self, output: int) -> np.ndarray:
        """Return that of one output's value at the centre and its weights."""
        if self.jackknife is None:
            return self.sigma[output] ** 2 * block_diag(1 / len(self.fitted), self.inverse_scatter)
        shifts = self.jackknife[:, output]
        return shifts.T @ shifts * (1 - 1 / len(shifts))

    def standard_error(self, terms: np.ndarray, output: int) -> np.ndarray:
        """Return the standard error of each (estimate, 1 + band) sum of the coefficients."""
        return np.sqrt((terms @ self.covariance(output) * terms).sum(axis=1))

    def confidence_band(
        self, features: np.ndarray, output: int, level: float
    ) -> dict[str, np.ndarray]:
        """Return one output's ``fit``, ``lower`` and ``upper`` at (sample, band) features."""
        from scipy.special import stdtrit

        line = self(features.T)[output]
        terms = np.column_stack([np.ones(len(features)), features - self.centre])
        quantile = stdtrit(self.test_df(terms, output), (1 + level) / 2)
        margin = quantile * self.standard_error(terms, output)
        return {"fit": line, "lower": line - margin, "upper": line + margin}

    def _whole_test(self, output: int) -> tuple[float, int]:
        """Return the F statistic of all weights together, and its second degrees of freedom."""
        if self.jackknife is None:
            explained = self.fitted[:, output].var() * len(self.fitted)
            return explained / self.rank / self.sigma[output] ** 2, self.df
        if (freedom := len(self.jackknife) - self.rank) < 1:
            return np.nan, 0
        spread = np.sqrt(np.diag(self.inverse_scatter)) + 1e-300
        weights = self.weights[output] / spread
        covariance = self.covariance(output)[1:, 1:] / spread / spread[:, None]
        wald = weights @ np.linalg.pinv(covariance, 1e-13, hermitian=True) @ weights
        return wald * freedom / (self.rank * (len(self.jackknife) - 1)), freedom  # Hotelling's T²

    def summary(self, output: int, name: str, bands: Sequence[str]) -> RegressionSummary:
        """Summarise the regression of one output."""
        from scipy import stats

        sigma, residuals = self.sigma[output], self.residuals[:, output]
        estimate = np.r_[self.intercept[output], self.weights[output]]
        terms = np.eye(len(estimate))
        terms[0, 1:] = -self.centre
        error = self.standard_error(terms, output)
        explained = self.fitted[:, output].var() * len(residuals)
        with np.errstate(divide="ignore", invalid="ignore"):
            t, (f, freedom) = estimate / error, self._whole_test(output)
            r2 = explained / (explained + residuals @ residuals)
        p = 2 * stats.t.sf(np.abs(t), self.test_df(terms, output))
        coefficients = pd.DataFrame(
            {"estimate": estimate, "std_error": error, "t": t, "p": p}, ["intercept", *bands]
        )
        adjusted = 1 - (1 - r2) * (len(residuals) - 1) / self.df
        return RegressionSummary(
            name,
            coefficients,
            self.fitted[:, output],
            residuals,
            sigma,
            self.df,
            r2,
            adjusted,
            f,
            self.rank,
            stats.f.sf(f, self.rank, freedom),
            0 if self.jackknife is None else len(self.jackknife),
        )


def _p_of_regression(terms: np.ndarray, values: np.ndarray, spent: int = 0) -> np.ndarray:
    """Test whether (sample, term), which span a constant, explain each (sample, output) value."""
    from scipy.special import fdtrc

    solution, _, rank, _ = np.linalg.lstsq(terms, values)
    left = ((values - terms @ solution) ** 2).sum(axis=0)
    explained, freedom = values.var(axis=0) * len(values) - left, len(values) - rank - spent
    return fdtrc(rank - 1, freedom, ratio(explained * freedom, left * (rank - 1)))


def with_true_errors(predictor: Predictor, task: TrainingSet) -> Predictor:
    """Let the tests of a least-squares fit of all samples allow for how those lie."""
    fit = next(predictor.walk())
    if not isinstance(fit, LeastSquares) or fit.fitted.shape != task.targets.shape:
        return predictor
    return predictor.replacing(fit, fit.allowing_for(task.features, clusters_of(task.samples)))


@dataclass(frozen=True, repr=False, eq=False)
class RegressionSummary(Displayed):
    """The least-squares regression of one cover or target. It prints as a table.

    Attributes
    ----------
    coefficients : pandas.DataFrame
        ``estimate``, ``std_error``, ``t`` and ``p``; the first row is ``intercept``.
    fitted, residuals : numpy.ndarray
        For each training sample.
    sigma, df : float, int
        The residual standard error and its degrees of freedom.
    r2, adjusted_r2 : float
        The share of variance explained.
    f, f_df, f_p : float, int, float
        The F statistic of the whole model, its first degrees of freedom and its p-value.
    clusters : int
        The number of groups of samples in the jackknife that gave the standard errors; 0 if
        they are the textbook's.
    """

    name: str
    coefficients: pd.DataFrame
    fitted: np.ndarray
    residuals: np.ndarray
    sigma: float
    df: int
    r2: float
    adjusted_r2: float
    f: float
    f_df: int
    f_p: float
    clusters: int

    def _parts(self) -> Parts:
        quartiles = np.quantile(self.residuals, [0, 0.25, 0.5, 0.75, 1])
        spread = pd.DataFrame([quartiles], [""], ["min", "q1", "median", "q3", "max"])
        digits = {"estimate": "{:.8g}", "std_error": "{:.3f}", "t": "{:.3f}", "p": "{:.3g}"}
        if self.coefficients["std_error"].min() < 0.1:
            digits["std_error"] = "{:.4g}"
        table = pd.DataFrame({k: self.coefficients[k].map(v.format) for k, v in digits.items()})
        freedom = max(self.clusters - self.f_df, 0) if self.clusters else self.df
        return [
            f"Least squares for {self.name}, {self.residuals.size} samples",
            *("Residuals:", spread, "Coefficients:", table),
            f"Residual standard error: {self.sigma:.4g} on {self.df} degrees of freedom",
            f"R-squared: {self.r2:.4f}, adjusted: {self.adjusted_r2:.4f}",
            f"F statistic: {self.f:.4g} on {self.f_df} and {freedom} degrees of freedom, "
            f"p = {self.f_p:.4g}",
            f"The residuals are clustered or unequal, so the tests rest on a jackknife of "
            f"{self.clusters} groups of samples."
            if self.clusters
            else None,
        ]
