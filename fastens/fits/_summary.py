"""What least squares needs to know of some rows, with no prior mixed in."""

import math
from typing import Any, ClassVar

import numpy as np

from fastens._runtime import Array, State, inlined, outlined, require
from fastens.kernels import simd
from fastens.kernels.forms import put_column
from fastens.kernels.products import add_four, clear, combine, dot, load_four, rescale, rescale_rows, store_four
from fastens.kernels.simd import padded

_BLOCK = 16
_UNDERFLOW = 1e-290


class Means(State):
    """The weighted means of rows and their targets, by Welford's recursion."""

    saved: ClassVar = {"weight": ("weight",), "row": ("mean_row", "dim"), "target": ("mean_target",)}

    dim: int
    weight: float
    row: Array
    target: float

    def __init__(self, dim: int, weight: float = 0.0) -> None:
        super().__init__(dim=dim, weight=weight, target=0.0, row=np.zeros(padded(dim)))

    def check(self) -> None:
        require(self.weight >= 0, "a weight")

    @inlined
    def add(self, x: Array, constant: float, target: float, weight: float, out: Array) -> tuple[float, float]:
        """Take the row (x, constant), or remove it if its weight is negative, and write x less the mean to `out`.

        Returns the target less its mean, and the weight with which both are then a row of the centred regression.
        """
        combine(out, -constant, self.row, x)
        excess, total = target - constant * self.target, self.weight + weight * constant * constant
        if not total > 0.0:
            return excess, abs(weight)
        share = weight * constant / total  # forgetting can leave a total whose reciprocal overflows
        combine(self.row, share, out, self.row)
        self.target += share * excess
        weight, self.weight = abs(weight) * (self.weight / total), total
        return excess, weight


class RowSummary(State):
    """The rows' `means` and, if it `keeps_root`, the triangular root of the centred rows with its targets.

    Rows wait in `block`, a column each, and are reflected into the root together. Read the root after `flush`.
    """

    saved: ClassVar = {
        "means": ("",),
        "root": ("root", "size", "size"),
        "targets": ("root_targets", "size"),
        "unexplained": ("unexplained",),
        "block": ("waiting_rows", "size", None),
        "block_targets": ("waiting_targets",),
        "filled": ("waiting_count",),
    }

    size: int  # d, or 0 with no root
    means: Means
    root: Array
    targets: Array
    unexplained: float  # the sum of squares that no θ explains
    block: Array
    block_targets: Array
    filled: int
    work: Array

    def __init__(self, dim: int, *, keeps_root: bool) -> None:
        size, vector = dim * keeps_root, np.zeros(padded(dim))
        super().__init__(
            **{"size": size, "filled": 0, "unexplained": 0.0},
            means=Means(dim),
            work=vector,
            block_targets=np.zeros(_BLOCK * keeps_root),
            block=np.zeros((padded(size), _BLOCK)),
            targets=vector[: padded(size)],
            root=np.zeros((size, vector.size)),
        )

    def check(self) -> None:
        require((self.filled >= 0) & (self.filled < _BLOCK), "the count of waiting rows")

    def centred_rows(self) -> Array:
        """Rows (x, target) whose Gram matrix is that of the centred rows, but for `unexplained`."""
        rows = np.vstack([self.root[:, : self.size], self.block[: self.size].T])
        return np.column_stack([rows, np.r_[self.targets[: self.size], self.block_targets]])

    @inlined
    def add(self, x: Array, constant: float, target: float, weight: float) -> None:
        excess, weight = self.means.add(x, constant, target, weight, self.work)
        if self.size:
            factor = math.sqrt(weight)
            rescale(self.work, factor, self.work)
            put_column(self.block, self.filled, self.work)
            self.block_targets[self.filled] = factor * excess
            self.filled += 1
            if self.filled == _BLOCK:
                self.flush()

    @outlined
    def flush(self) -> None:
        """Householder's reflections, one for each column."""
        block, targets, zero = self.block, self.block_targets, simd.splat(0.0, _BLOCK)
        for k in range(self.size if self.filled else 0):
            reflector, squares = simd.load(zero, block, (k, 0)), dot(block[k], block[k])
            simd.store(block, (k, 0), zero)
            if squares > _UNDERFLOW:
                old = simd.item(self.root, (k, k))
                pivot = -math.copysign(math.sqrt(old * old + squares), old)
                head = old - pivot
                share, self.root[k, k] = 1.0 / (pivot * head), 0.0  # so that columns up to k stay 0
                for j in range((k + 1) & -4, self.size, 4):
                    self._reflect_four(k, j, reflector, head, share)
                self.root[k, k], part = pivot, simd.load(zero, targets, 0)
                factor = share * (head * self.targets[k] + simd.total(simd.multiply(reflector, part)))
                self.targets[k] += factor * head
                simd.store(targets, 0, simd.multiply_add(factor, reflector, part))
        self.unexplained += dot(targets, targets)
        clear(targets)
        self.filled = 0

    @inlined
    def _reflect_four(self, k: int, j: int, reflector: Any, head: float, share: float) -> None:
        """Four columns from j on, by the reflection of column k."""
        block, row = self.block, simd.load(simd.splat(0.0, 4), self.root, (k, j))
        a, b, c, d = load_four(block, j, 0, reflector)
        a, b = simd.multiply(a, reflector), simd.multiply(b, reflector)
        products = simd.totals(a, b, simd.multiply(c, reflector), simd.multiply(d, reflector))
        factors = simd.multiply(share, simd.multiply_add(head, row, products))
        simd.store(self.root, (k, j), simd.multiply_add(head, factors, row))
        lanes = simd.lane(factors, 0), simd.lane(factors, 1), simd.lane(factors, 2), simd.lane(factors, 3)
        store_four(block, j, 0, add_four(load_four(block, j, 0, reflector), lanes, reflector))

    @outlined
    def discount(self, factor: float) -> None:
        root = math.sqrt(factor)
        self.means.weight *= factor
        self.unexplained *= factor
        rescale_rows(self.root, root)
        rescale_rows(self.block, root)
        rescale(self.targets, root, self.targets)
        rescale(self.block_targets, root, self.block_targets)

    @outlined
    def squared_error(self, theta: Array, intercept: float) -> float:
        """Of a fit to the rows, but for `unexplained`."""
        means = self.means
        total = means.weight * (dot(means.row, theta) + intercept - means.target) ** 2
        for k in range(self.size):
            total += (dot(self.root[k], theta) - self.targets[k]) ** 2
        return total
