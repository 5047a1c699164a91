"""Centres and scales that neither overflow nor lose a large offset's last digits."""

import sys

import numpy as np

from fastens._runtime import Array

LEAST_SCALE = sys.float_info.min


def centre_and_scale(values: Array) -> tuple[float, float]:
    """The mean and standard deviation of a column. A constant one has the scale 1."""
    low, high = float(values.min()), float(values.max())
    if low == high:
        return low, 1.0
    # A power of two rescales exactly, and keeps the squares from overflowing.
    exponent = np.frexp(max(-low, high))[1]
    scaled = np.ldexp(values.astype(np.float64, copy=False), -exponent)
    scaled -= (centre := scaled.mean())
    return float(np.ldexp(centre, exponent)), max(float(np.ldexp(scaled.std(), exponent)), LEAST_SCALE)


def standardise(rows: Array, centres: Array, scales: Array) -> None:
    """(rows − centres) / scales, in place. Halving first keeps the difference finite."""
    with np.errstate(over="ignore"):
        rows *= 0.5
        rows -= 0.5 * centres
        rows /= 0.5 * scales
