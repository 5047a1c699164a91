"""A regressor for scikit-learn."""

import math
from typing import Any, Self

import numpy as np

from fastens._runtime import Array, check, require_extra
from fastens.policies import EnsembleSampling, fit_of

require_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data  # noqa: E402

__all__ = ["EnsembleRegressor"]

_CONSTANT = 1e8  # times √λ: the intercept's column is so large that the ridge leaves it alone


class EnsembleRegressor(RegressorMixin, BaseEstimator):
    """Online ridge regression with an ensemble of perturbed fits, each a draw from N(θ̂, noise² V⁻¹).

    `noise` is the sd of the targets' noise, estimated if None. Fitting sets `coef_`, `intercept_` and `noise_`.
    """

    def __init__(
        self,
        *,
        ensemble_size: int = 64,
        regularization: float = 1.0,
        forgetting: float = 1.0,
        noise: float | None = None,
        fit_intercept: bool = True,
        random_state: Any = None,
    ) -> None:
        self.ensemble_size = ensemble_size
        self.regularization = regularization
        self.forgetting = forgetting
        self.noise = noise
        self.fit_intercept = fit_intercept
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_policy")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Start again from these rows."""
        before = dict(vars(self))
        try:
            return self._learn(X, y, sample_weight, fresh=True)
        except BaseException:
            self.__dict__ = before  # validation has already noted the new columns
            raise

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The fit is the same however they are split into calls."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        return self._learn(X, y, sample_weight, fresh=False)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The expected target and, with `return_std`, its posterior sd, which leaves out the noise of a new target."""
        rows = self._new_rows(X)
        mean = self._policy.predict(rows)
        return (mean, self.noise_ * self._policy.width(rows)) if return_std else mean

    def sample(self, X: Any, *, size: int | None = None) -> Array:
        """The predictions of one random member for all rows, or a (size, n) array from `size` draws."""
        rows = self._new_rows(X)
        theta = self._policy.theta
        return (theta + self.noise_ * (self._policy.sample(size) - theta)) @ rows.T

    def _learn(self, X: Any, y: Any, weight: Any, *, fresh: bool) -> Self:
        X, y = validate_data(self, X, y, reset=fresh, accept_sparse="csr", y_numeric=True)
        noise = None if self.noise is None else check.number(self.noise, "noise")
        if fresh:
            if weight is not None and not check.numeric(weight, "sample_weight").any():
                raise ValueError("sample_weight must not be zero in every row")
            self._policy = EnsembleSampling(
                X.shape[1] + 1,
                ensemble_size=self.ensemble_size,
                perturbation="gaussian",
                regularization=self.regularization,
                forgetting=self.forgetting,
                scale=1.0,
                solver="cholesky",
                seed=check_random_state(self.random_state).randint(2**31 - 1, size=4),
            )
            self._constant = check.flag(self.fit_intercept, "fit_intercept") * _CONSTANT * self.regularization**0.5
        self._policy.update(self._with_constant(X), y, weight=weight)
        theta, tally = self._policy.theta, fit_of(self._policy).tally
        self.intercept_, self.coef_ = float(theta[0] * self._constant), theta[1:]
        freedom = tally.mass - (self._constant > 0)
        self.noise_ = noise if noise is not None else math.sqrt(tally.squares / freedom) if freedom > 0 else 1.0
        return self

    def _new_rows(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._with_constant(validate_data(self, X, reset=False, accept_sparse="csr"))

    def _with_constant(self, X: Any) -> Array:
        return np.column_stack([np.full(X.shape[0], self._constant), check.floats(X, "X", (None, None))])
