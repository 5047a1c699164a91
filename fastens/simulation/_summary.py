"""Means with standard errors, and plain-text tables of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastens._runtime import Array


def standard_error(samples: Array) -> Any:
    """Of the mean along the first axis; NaN for a single sample."""
    if len(samples) < 2:
        return np.full(samples.shape[1:], math.nan)
    return samples.std(axis=0, ddof=1) / math.sqrt(len(samples))


def format_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Aligned columns, named by the keys of the first row."""
    columns = []
    for name, first in rows[0].items():
        cells = [str(name), *(_cell(row[name]) for row in rows)]
        justify = str.ljust if isinstance(first, str) else str.rjust
        columns.append([justify(cell, max(map(len, cells))) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return "-" if math.isnan(value) else f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


class Summary(dict[str, Any]):
    """A dict of figures, or a dict of such dicts, that prints as a table."""

    def __repr__(self) -> str:
        nested = self and all(isinstance(value, dict) for value in self.values())
        return format_table(list(self.values()) if nested else [self])
