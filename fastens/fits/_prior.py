"""What a fit believes before any data: a mean, and a precision Λ."""

import math
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import Array, State, check, compiled, inlined, require, shared
from fastens.kernels.products import clear, combine, dot
from fastens.kernels.simd import padded

Regularization = float | ArrayLike | Literal["auto"]
DEFAULT_REGULARIZATION = 0.2
LEAST_REGULARIZATION = 1e-50


def checked_regularization(value: Any, dim: int) -> float | Array | str:
    if isinstance(value, str):
        return check.choice(value, "regularization, if not numbers,", ("auto",))
    if isinstance(value, float) or np.ndim(value) == 0:
        return check.number(value[()] if isinstance(value, np.ndarray) else value, "regularization", low=1e-50)
    array = check.floats(value, "regularization", (dim,), (dim, dim)).copy()
    diagonal = array if array.ndim == 1 else array.diagonal()
    if diagonal.min() < LEAST_REGULARIZATION:
        raise ValueError(f"regularization must be at least 1e-50 on its diagonal, but has {diagonal.min():g}")
    if array.ndim == 1:
        return array
    if (abs(array - array.T) > 1e-6 * np.outer(np.sqrt(diagonal), np.sqrt(diagonal))).any():
        raise ValueError("regularization must be a symmetric matrix")
    array = (array + array.T) / 2
    try:
        np.linalg.cholesky(array)
    except np.linalg.LinAlgError:
        raise ValueError("regularization must be a positive definite matrix") from None
    return array


class Prior(State):
    """Λ = regularization · LᵀL, so the prior is d rows of data: those of √regularization · L, with their means.

    Forgetting wears them down, and each step restores some in turn. `shares` says how much of each V holds.
    """

    saved: ClassVar = {"regularization": (), "shares": ("dim",)}

    dim: int
    regularization: float  # the largest eigenvalue of Λ
    diagonal: Array  # of L
    rows: Array  # of L, or none if it is diagonal
    mean: Array
    shares: Array
    restored: int  # rows in each step

    def __init__(self, dim: int, regularization: float | Array, mean: Array | None, forgetting: float) -> None:
        size, precision = padded(dim), np.asarray(regularization)
        diagonal, centre, shares = np.zeros((3, size))
        rows, shares[:dim], centre[:dim] = (
            np.zeros((dim * (precision.ndim == 2), size)),
            1.0,
            0.0 if mean is None else mean,
        )
        largest = float(np.linalg.eigvalsh(precision)[-1] if len(rows) else precision.max())
        if len(rows):
            rows[:, :dim] = np.linalg.cholesky(precision).T / math.sqrt(largest)
        diagonal[:dim] = rows.diagonal() if len(rows) else np.sqrt(precision / largest)
        # A row waits at most one half-life for its turn.
        period = max(1, min(dim, int(math.log(0.5) / math.log(forgetting)))) if forgetting < 1 else 0
        numbers = {"dim": dim, "regularization": largest, "restored": -(-dim // period) if period else 0}
        super().__init__(**numbers, rows=shared(rows), diagonal=diagonal, mean=centre, shares=shares)

    def check(self) -> None:
        require(self.regularization > 0, "regularization")
        require(self.shares >= 0, "the prior's shares")

    def factors(self) -> tuple[Array, Array, Array]:
        """The U and D of Λ = UᵀDU, and Λ⁻¹."""
        diagonal = self.diagonal[: self.dim]
        pivots = self.regularization * diagonal**2
        if len(self.rows) == 0:
            return np.eye(self.dim), pivots, np.diag(1 / pivots)
        unit = self.rows[:, : self.dim] / diagonal[:, None]
        root = np.linalg.inv(unit) / np.sqrt(pivots)
        inverse = root @ root.T
        return unit, pivots, (inverse + inverse.T) / 2

    def held_rows(self) -> Array:
        """The rows as V holds them now."""
        root = self.rows[:, : self.dim] if len(self.rows) else np.diag(self.diagonal[: self.dim])
        return np.sqrt(self.regularization * self.shares[: self.dim, None]) * root

    @inlined
    def add_row(self, number: int, factor: float, out: Array) -> None:
        """out += factor · a row of L."""
        if len(self.rows):
            combine(out, factor, self.rows[number], out)
        else:
            out[number] += factor * self.diagonal[number]

    @compiled
    def write_row(self, number: int, share: float, out: Array) -> float:
        """This share of a row. Returns its reward."""
        clear(out)
        self.add_row(number, math.sqrt(share * self.regularization), out)
        return dot(out, self.mean)

    @compiled
    def colour(self, white: Array) -> None:
        """Multiply by Lᵀ, in place."""
        for number in range(self.dim - 1, -1, -1):
            factor, white[number] = white[number], 0.0
            self.add_row(number, factor, white)
