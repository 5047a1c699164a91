"""What a policy may ask of a fit. A new kind of fit is one subclass of `Fit`, in a file of its own."""

from typing import Any

import numpy as np

from fastens._runtime import Array, State, inlined, shared
from fastens.fits._links import mean_and_slope
from fastens.kernels.simd import padded


class Observation(State):
    """A row that a fit has just learnt from, as the hook `observe` gets it.

    Attributes
    ----------
    x, reward, weight
        As given to `update`.
    residual
        The reward less what the fit expected.
    row
        V has gained row rowᵀ. It is x, less the mean row if there is an intercept, times the root of its weight.
    is_prior
        Whether this is no data, but a part of the prior that forgetting has worn away.
    index
        The index of the action, in a simulation on a finite set; otherwise −1.

    Examples
    --------
    >>> from fastens.extend import Exploration, compiled
    >>> class Counting(Exploration):
    ...     @compiled
    ...     def observe(self, fit, seen, stream):
    ...         if seen.index >= 0:
    ...             self.plays[seen.index] += 1
    """

    x: Array
    row: Array
    reward: float
    weight: float
    residual: float
    is_prior: int
    index: int
    _target: float  # what θ̂ is fitted to in `row`
    _constant: float  # the same for a reward of 1
    _ratio: float  # of `row` to the one before, if it repeats that; otherwise 0
    _scratch: Array

    def __init__(self, dim: int) -> None:
        numbers = dict.fromkeys(("reward", "weight", "residual", "_target", "_constant", "_ratio"), 0.0)
        nothing = shared(np.zeros(0))
        super().__init__(x=nothing, row=nothing, is_prior=0, index=-1, **numbers, _scratch=np.zeros(padded(dim)))


class Fit(State):
    """A Gaussian belief about θ, with the mean θ̂ and a covariance proportional to V⁻¹.

    A row x is in the fit's own format, and dense vectors are padded with zeros to a multiple of four.
    """

    dim: int
    steps: int  # the rows learnt
    link: int

    def update(self, seen: Observation) -> None:
        """Learn from the row that `seen` describes."""
        raise NotImplementedError

    def score(self, x: Any) -> float:
        """The expected reward, before the link."""
        raise NotImplementedError

    def variance(self, x: Any) -> float:
        """Of the score, in units of the noise's."""
        raise NotImplementedError

    def solve(self, vector: Array, out: Array) -> None:
        """out = V⁻¹ vector, where `out` is another array."""
        raise NotImplementedError

    def draw(self, stream: Array, out: Array) -> None:
        """One draw from N(0, V⁻¹)."""
        raise NotImplementedError

    def discount(self, factor: float) -> None:
        """Multiply the weight of all that has been learnt by `factor`."""
        raise NotImplementedError

    def noise_variance(self) -> float:
        """Of a reward of weight 1 about its mean; 0 while nothing is known of it."""
        raise NotImplementedError

    @inlined
    def mean(self, x: Any) -> float:
        """The expected reward."""
        return mean_and_slope(self.link, self.score(x))[0]
