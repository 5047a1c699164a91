"""The extension interface of version 1.0, as an `Exploration`."""

from typing import Any, ClassVar

from fastens._runtime import Array, State, borrow, inlined, shared
from fastens.fits import Fit, Observation
from fastens.kernels.products import clear
from fastens.policies._exploration import Exploration


class Model(State):
    """An `Exploration` whose hooks take no fit but find it in `self.ridge`, and which sees rows without rewards.

    A policy returns one from `build_model(ridge)`.

    Examples
    --------
    >>> from fastens.extend import Model, Policy
    >>> class Exploiting(Policy):
    ...     def build_model(self, ridge):
    ...         return Model(ridge)
    """

    ridge: Fit

    def __init__(self, ridge: Fit, **fields: Any) -> None:
        super().__init__(ridge=shared(ridge), **fields)

    @inlined
    def start(self, stream: Array) -> None:
        """Draw whatever is random before the first round."""

    @inlined
    def deviate(self, stream: Array, out: Array) -> None:
        """Write one draw of (θ − θ̂) / scale to `out`."""
        clear(out)

    @inlined
    def absorb(self, x: Array, is_prior: bool) -> None:
        """Follow the ridge, which has just taken the row x; with forgetting, some rows restore the prior."""

    @inlined
    def discount(self, factor: float) -> None:
        """Follow the ridge, whose V has just been multiplied by `factor`."""


class ModelExploration(Exploration):
    saved: ClassVar = {"model": ()}

    model: Model

    @inlined
    def _model(self, fit: Fit) -> Model:
        """States are copied, so the model is pointed at its fit before each use."""
        borrow(self.model, "ridge", fit)
        return self.model

    @inlined
    def start(self, fit: Fit, stream: Array) -> None:
        self._model(fit).start(stream)

    @inlined
    def deviate(self, fit: Fit, stream: Array, out: Array) -> None:
        self._model(fit).deviate(stream, out)

    @inlined
    def observe(self, fit: Fit, seen: Observation, stream: Array) -> None:
        steps = fit.steps
        fit.steps -= not seen.is_prior  # `absorb` comes before its row is counted
        self._model(fit).absorb(seen.row, seen.is_prior == 1)
        fit.steps = steps

    @inlined
    def discount(self, fit: Fit, factor: float) -> None:
        self._model(fit).discount(factor)
