"""Gram matrices in twice the precision of float64, which is what it takes to square an ill-conditioned factor.

An extended number is a pair (high, low) whose sum is its value. An array holds the pair along its last axis.
"""

import math

from fastens._runtime import Array, compiled, inlined

Pair = tuple[float, float]
_SPLITTER = 2.0**27 + 1.0
_RESOLUTION = 1e-14  # of the prior: a fit holds its data no more finely


@inlined
def _halves(a: float) -> Pair:
    spread = _SPLITTER * a
    high = spread - (spread - a)
    return high, a - high


@inlined
def _times(a: Pair, b: Pair) -> Pair:
    """Dekker's product, which needs no fused multiply-add."""
    product, (a_high, a_low), (b_high, b_low) = a[0] * b[0], _halves(a[0]), _halves(b[0])
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return product, error + (a[0] * b[1] + a[1] * b[0])


@inlined
def _plus(a: Pair, b: Pair) -> Pair:
    total = a[0] + b[0]
    share = total - a[0]
    error = ((a[0] - (total - share)) + (b[0] - share)) + (a[1] + b[1])
    high = total + error
    return high, error - (high - total)


@inlined
def _at(gram: Array, i: int, j: int) -> Pair:
    return gram[i, j, 0], gram[i, j, 1]


@inlined
def _add_at(gram: Array, i: int, j: int, value: Pair) -> None:
    gram[i, j, 0], gram[i, j, 1] = gram[j, i, 0], gram[j, i, 1] = _plus(_at(gram, i, j), value)


@compiled
def add_rows(gram: Array, rows: Array, sign: float) -> None:
    """gram += sign · rowsᵀ rows."""
    for row in range(len(rows)):
        for i in range(len(gram)):
            for j in range(i, len(gram) if rows[row, i] != 0.0 else 0):
                _add_at(gram, i, j, _times((sign * rows[row, i], 0.0), (rows[row, j], 0.0)))


@compiled
def add_grams(grams: Array, factors: Array, others: Array) -> None:
    """grams[k] += factors[k] · others[k]."""
    for k in range(len(grams)):
        for i in range(grams.shape[1]):
            for j in range(i + 1):
                _add_at(grams[k], i, j, _times((factors[k], 0.0), _at(others[k], i, j)))


@compiled
def extract_rows(gram: Array, dim: int, prior: float, order: Array, rows: Array, pivots: Array) -> None:
    """Fill the zeros of `rows` so that rowsᵀ rows is `gram`, which it uses up; `order` starts as 0, 1, ….

    It is Cholesky's method with the largest of the first `dim` columns taken first. Where rounding has left a pivot
    too small or negative, the row is made from a larger one, and `pivots` keeps what was found.
    """
    size = len(gram)
    for step in range(size):
        for other in range(step + 1, dim):
            if gram[order[other], order[other], 0] > gram[order[step], order[step], 0]:
                order[step], order[other] = order[other], order[step]
        k = order[step]
        pivot, least = _at(gram, k, k), _RESOLUTION * prior if step < dim else 0.0
        pivots[k] = pivot[0]
        for other in range(step + 1, dim):
            least = max(least, 0.5 * abs(gram[k, order[other], 0]))
        if pivot[0] <= least:
            if step >= dim:
                continue
            pivot = max(least, -pivot[0]), 0.0
        rows[step, k] = root = math.sqrt(pivot[0])
        for place in range(step + 1, size):
            i = order[place]
            rows[step, i], ratio = gram[k, i, 0] / root, -gram[k, i, 0] / pivot[0]
            multiplier = ratio, -_plus(_at(gram, k, i), _times((ratio, 0.0), pivot))[0] / pivot[0]
            for later in range(place, size if ratio != 0.0 else 0):
                _add_at(gram, i, order[later], _times(multiplier, _at(gram, k, order[later])))
