"""Learning a `Coding` from a table's columns."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from fastens._runtime import Array
from fastens.features._coding import Coding, code_columns
from fastens.features._columns import Column
from fastens.features._kernel import KernelFeatures
from fastens.features._scaling import centre_and_scale, standardise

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
    features = code_columns(coding, values, count)[0]
    if scaling != "raw":
        # A context's one-hot columns stay 0 or 1: standardised, a rare category would become an outlier.
        scaled = [scaling == "actions" or c.categories is None for c in columns for _ in c.feature_names]
        centres, scales = np.zeros(features.shape[1]), np.ones(features.shape[1])
        for j in np.flatnonzero(scaled):
            centres[j], scales[j] = centre_and_scale(features[:, j].copy())
        standardise(features, centres, scales)
        norms = np.sqrt(np.einsum("ij,ij->i", features, features))
        divisor = float(np.median(norms) if scaling == "contexts" else norms.max() * _MARGIN) or 1.0
        features /= divisor
        coding = dataclasses.replace(coding, _scaling=(centres, scales, divisor))
    if kernel_size is not None:
        kernel = KernelFeatures(features, size=kernel_size, seed=0)  # a file always gives the same features
        coding, features = dataclasses.replace(coding, _kernel=kernel), kernel(features)
    return coding, features
