"""Columns to a matrix of features: which to use, missing values, one-hot coding and scale."""

import re
import unicodedata

import numpy as np

from fastens.data._cells import DATE
from fastens.data._table import Table, listing

Columns = dict[str, np.ndarray]
MISSING_CHOICES = ("error", "drop", "mean")
MAX_CATEGORIES = 100
_MAX_ONE_HOT_CELLS = 2**28
_ID_NAME = re.compile(r"(?i:(.*[\W_])?id|index|uuid)|.*[a-z](Id|ID)")


def is_missing(values: np.ndarray) -> np.ndarray:
    return values == "" if values.dtype == object else np.isnan(values)


def _why_not_feature(table: Table, name: str, values: np.ndarray, named: bool) -> str | None:
    present = values[~is_missing(values)]
    if name in table.categorical or (table.is_array and values.dtype != object):
        return None
    if not len(present):
        return "empty"
    if values.dtype == object:
        distinct = set(present)
        if 2 * sum(bool(DATE.fullmatch(cell)) for cell in distinct) > len(distinct):
            return "dates"
        many = len(distinct) > min(MAX_CATEGORIES, max(0.9 * len(values), 2))
        return f"{len(distinct):,} different texts" if many else None
    if named or not np.array_equal(present, np.round(present.astype(float))):
        return None
    counts_rows = len(values) >= 20 and np.array_equal(values, float(values[0]) + np.arange(len(values)))
    return "an id" if _ID_NAME.fullmatch(name) or (counts_rows and len(table.names) > 1) else None


def choose(table: Table, names: list[str], named: list[str]) -> Columns:
    """The columns among `names` that can be features. One that the user `named` is never left out."""
    columns = {}
    for name in names:
        values = table.column(name)
        reason = _why_not_feature(table, name, values, name in named)
        if reason is None:
            columns[name] = values
        elif name in named:
            raise ValueError(f"column {name!r} ({reason}) is no feature; pass --categorical to use it anyway")
        else:
            table.notes.append(f"left out {name!r} ({reason})")
    return columns


def _refuse_near_duplicates(table: Table, name: str, values: np.ndarray) -> None:
    seen: dict[str, str] = {}
    for cell in dict.fromkeys(values):
        key = unicodedata.normalize("NFKC", cell).casefold().rstrip(".")
        # Short codes often differ by case alone: a and A, Aa and AA.
        if len(key) > 2 and seen.setdefault(key, cell) != cell:
            raise ValueError(
                f"{table.where(np.argmax(values == cell), name)}: {cell!r} is nearly {seen[key]!r}; "
                "spell them alike, or pass --categorical with this column to keep them apart"
            )


def complete(table: Table, features: Columns, outcomes: Columns, missing: str) -> None:
    """Check the values, and deal with missing ones in place. Outcomes are never filled."""
    if missing not in MISSING_CHOICES:
        raise ValueError(f"--missing must be one of {listing(MISSING_CHOICES)}, not {missing!r}")
    keep = np.ones(len(table.lines), dtype=bool)
    for name, values in (outcomes | features).items():
        gaps, text = is_missing(values), values.dtype == object
        if text and name not in table.categorical:
            _refuse_near_duplicates(table, name, values)
        if not text and np.isinf(values).any():
            raise ValueError(
                f"{table.where(np.isinf(values).argmax(), name)}: the number is infinite or too large; "
                "fix it, or pass it to --missing-values"
            )
        if not gaps.any():
            continue
        count = f"{gaps.sum():,} missing in {name!r}"
        if missing == "drop":
            keep &= ~gaps
        elif name in features and text:
            table.notes.append(f"{count} kept as a category")
        elif name in features and missing == "mean" and not gaps.all():
            features[name] = np.where(gaps, np.sum(values[~gaps] / (~gaps).sum(), dtype=float), values)
            table.notes.append(f"{count} filled with the mean")
        else:
            other = ", or --missing mean to fill them" if name in features else ""
            other = ", or --categorical with this column if a mark such as NA is a label" if text else other
            raise ValueError(
                f"{table.where(gaps.argmax(), name)}: the value is missing ({gaps.sum():,} in this column); "
                f"pass --missing drop to leave such rows out{other}"
            )
    if not keep.any():
        raise ValueError("every row has a missing value; leave out the emptiest columns with --drop")
    if not keep.all():
        table.notes.append(f"dropped {(~keep).sum():,} of {len(keep):,} rows for missing values")
        table.lines = table.lines[keep]
        for columns in (features, outcomes):
            columns.update({name: values[keep] for name, values in columns.items()})


def encode(table: Table, columns: Columns, raw: bool) -> tuple[np.ndarray, list[str], np.ndarray]:
    """The float64 matrix, its columns' names, and which of them are one-hot."""
    rows = len(table.lines)
    constant = [] if raw else [name for name, values in columns.items() if (values == values[0]).all()]
    blocks, names, coded = [np.empty((0, rows))], [], []
    one_hot: list[bool] = []
    for name, values in columns.items():
        if name in constant:
            continue
        if values.dtype == object:
            levels, codes = np.unique(values, return_inverse=True)
            if rows * (sum(one_hot) + len(levels)) > _MAX_ONE_HOT_CELLS:
                raise ValueError(
                    f"column {name!r} has {len(levels):,} categories, too many for {rows:,} rows; "
                    "leave it out with --drop"
                )
            blocks.append(np.arange(len(levels))[:, None] == codes)
            names += [f"{name}={level or '?'}" for level in levels]
            coded.append(name)
        else:
            blocks.append(values[None])
            names.append(name)
        one_hot += [values.dtype == object] * len(blocks[-1])
    if constant:
        table.notes.append(f"left out {listing(constant)} (constant)")
    if coded:
        table.notes.append(f"one-hot {listing(coded, 5)}")
    return np.concatenate(blocks, dtype=float).T.copy(), names, np.array(one_hot, dtype=bool)


def standardise(matrix: np.ndarray) -> np.ndarray:
    # A power of two rescales exactly, and keeps the squares from overflowing.
    matrix = np.ldexp(matrix, -np.frexp(np.abs(matrix).max(axis=0))[1])
    matrix -= matrix.mean(axis=0)
    spread = matrix.std(axis=0)
    return matrix / np.where(spread > 0, spread, 1)
