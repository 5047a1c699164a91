"""Learning a `Coding` from a table's columns."""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from fastens._runtime import Array
from fastens.features._coding import Coding, code_columns
from fastens.features._columns import Column
from fastens.features._kernel import KernelFeatures
from fastens.features._scaling import centre_and_scale

_MARGIN = 1 + 1e-14  # keeps rounding from putting the longest row just outside the unit ball


def learn_coding(
    columns: Sequence[Column],
    values: Mapping[str, Array],
    count: int,
    *,
    scaling: Literal["raw", "actions", "contexts"],
    missing_values: frozenset[str],
    kernel_size: int | None,
) -> tuple[Coding, Array]:
    """The coding of `count` rows, and their features.

    Actions are standardised and scaled into the unit ball. Contexts feed per-arm models, which have no intercept:
    their numbers are standardised, a constant is added, and the rows get a median norm of 1.
    """
    coding = Coding(tuple(columns), missing_values, scaling == "contexts")
    if scaling != "raw":
        moments = [pair for column in columns for pair in _moments(column, values[column.name], scaling == "actions")]
        centres, scales = np.array([*moments, *[(0.0, 1.0)] * (scaling == "contexts")]).T.copy()
        coding = dataclasses.replace(coding, _scaling=(centres, scales, 1.0))
    features = code_columns(coding, values, count)[0]
    if scaling != "raw":
        norms = np.sqrt(np.einsum("ij,ij->i", features, features))
        divisor = float(np.median(norms) if scaling == "contexts" else norms.max() * _MARGIN) or 1.0
        features /= divisor
        coding = dataclasses.replace(coding, _scaling=(centres, scales, divisor))
    if kernel_size is not None:
        kernel = KernelFeatures(features, size=kernel_size, seed=0)  # a file always gives the same features
        coding, features = dataclasses.replace(coding, _kernel=kernel), kernel(features)
    return coding, features


def _moments(column: Column, values: Array, scale_categories: bool) -> list[tuple[float, float]]:
    if column.categories is None:
        return [centre_and_scale(values)]
    if not scale_categories:  # standardised, a rare category would become an outlier
        return [(0.0, 1.0)] * len(column.categories)
    counts = Counter(values.tolist())
    shares = [counts[category] / len(values) for category in column.categories]
    return [(share, math.sqrt(share * (1 - share))) for share in shares]
