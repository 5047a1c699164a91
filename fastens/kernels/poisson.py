"""Poisson counts, in constant time for any mean."""

import math

from numba import int64, uint64

from fastens._runtime import inlined, outlined
from fastens.kernels.random import mix

_REJECTION_FROM = 10.0  # the least mean for which Hörmann's constants hold
_SERIES_FROM = 1e6  # beyond, the terms of the log of a probability cancel too far


@inlined
def _open_uniform(key: int, index: int) -> float:
    return (int64(uint64(mix(key, index)) >> uint64(12)) + 0.5) * 2.0**-52


@outlined
def poisson(key: int, mean: float) -> float:
    """The count that `key` names. A caller's stream pays one word for it, however many tries it takes.

    Small means invert the distribution; others use Hörmann's transformed rejection, PTRS (1993).
    """
    if not mean >= _REJECTION_FROM:
        count, term, rest = 0.0, math.exp(-mean), _open_uniform(key, 0)
        while rest > term and term > 2.0**-60:
            rest -= term
            count += 1.0
            term *= mean / count
        return count
    b = 0.931 + 2.53 * math.sqrt(mean)
    a, fraction, tries = 0.02483 * b - 0.059, mean % 1.0, 0
    while mean < math.inf:
        u, v = _open_uniform(key, 2 * tries) - 0.5, _open_uniform(key, 2 * tries + 1)
        tries += 1
        edge = 0.5 - abs(u)
        # Counted from the mean's whole part, so that it stays exact where the count itself is rounded.
        offset = ((2.0 * a / edge + b) * u + fraction + 0.43) // 1.0
        count = (mean - fraction) + offset
        if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2.0):
            return count
        if count < 0.0:
            continue
        if mean < _SERIES_FROM:
            log_chance = count * math.log(mean) - mean - math.lgamma(count + 1.0)
        else:
            t = (offset - fraction) / mean
            deviance = mean * t * t * (0.5 - t / 6.0 + t * t / 12.0)
            log_chance = -deviance - 0.5 * math.log(2.0 * math.pi * (count + 1 / 6))
        if math.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)) <= log_chance:
            return count
    return mean
