"""More features for an ensemble that has learnt, as if they had been 0 all along. It works on the arrays of a file."""

from typing import Any

import numpy as np

from fastens._runtime import Array
from fastens.policies._base import BasePolicy
from fastens.storage import saved_arrays

_VECTORS = (
    *("theta", "rotated_theta", "refit_theta", "baseline_theta", "baseline_rotated", "pivots", "deferred_rows"),
    *("prior_shares", "prior_roots", "mean_row", "root_targets", "rows", "sums", "row", "direction", "latest_row"),
    *("column_lows", "column_highs", "offered_variances", "refit_ranges"),
)
# The axes of a saved array that run over the features, by the last part of its name.
_FEATURE_AXES = dict.fromkeys(_VECTORS, (-1,)) | {
    "inverse_or_factor": (-2, -1),
    "root": (-2, -1),
    "waiting_rows": (-2,),
}


def carry_over(old: BasePolicy, new: BasePolicy, places: Array) -> None:
    """Put what `old` has learnt at these `places` of a fresh policy of the same options, and no less wide.

    The fit and the members stay as they are, and the other features have those of `new`, which are its prior's.
    """
    with old._lock, new._lock:
        source, target, prefix = old._started().copy(), new._started(), "arms." * bool(old._arm_labels())
        if source.refitter.has_history():  # a wider one holds fewer rows
            source.refitter.history.kept = target.refitter.history.kept
            source.refitter.fold(source.posteriors(0).fit)
        source.settle()
        for arm in range(source.count()):
            if source.posteriors(arm).fit.is_factored():
                target.posteriors(arm).factor()
        blank = dict(saved_arrays(target))
        if source.steps:
            blank["column_lows"][:] = blank["column_highs"][:] = 0.0
        arrays = {name: _spread(name, values, places, blank, new.dim) for name, values in saved_arrays(source)}
        arrays[prefix + "trace"] += blank[prefix + "trace"] * (1 - old.dim / new.dim)
        arrays[prefix + "widest"][...] = np.maximum(arrays[prefix + "widest"], blank[prefix + "widest"])
        arrays["earliest_refit"][...] = 0  # the automatic prior takes a new feature's unit from its first row
        if (np.diff(places) < 0).any() and arrays["is_factored"]:  # only a lone fit with a given prior is reordered
            root: Any = np.linalg.qr(np.sqrt(arrays["pivots"])[:, None] * arrays["inverse_or_factor"], mode="r")
            arrays["inverse_or_factor"], arrays["pivots"] = root / root.diagonal()[:, None], root.diagonal() ** 2
            arrays["rotated_theta"] = arrays["inverse_or_factor"] @ arrays["theta"]
        new._restore(arrays, is_upgraded=False)


def _spread(name: str, values: Array, places: Array, blank: dict[str, Array], dim: int) -> Array:
    """The array at the new width. `blank` lacks those that start with no rows."""
    axes = [axis % values.ndim for axis in _FEATURE_AXES.get(name.rpartition(".")[2], ())]
    if not axes:
        return values.copy()
    wide = blank[name].copy() if name in blank else np.zeros((*values.shape[:-1], dim))
    wide[np.ix_(*(places if axis in axes else np.arange(length) for axis, length in enumerate(values.shape)))] = values
    return wide
