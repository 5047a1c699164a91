"""Frames of any library: pandas, Polars, PyArrow and the others that narwhals knows."""

from typing import Any

import numpy as np

Names = tuple[str, ...] | None
_PLAIN = frozenset({np.ndarray, list, tuple, dict, float, int})


def as_frame(values: Any) -> Any:
    """`values` as a narwhals DataFrame, or None if it is no frame. Only a frame imports narwhals."""
    if not hasattr(type(values), "columns") and not hasattr(values, "__narwhals_dataframe__"):
        return None
    import narwhals

    frame = narwhals.from_native(values, eager_only=True, pass_through=True)
    if isinstance(frame, narwhals.DataFrame):
        return frame
    is_record_batch = hasattr(values, "column_names") and hasattr(values, "__arrow_c_stream__")
    return narwhals.from_arrow(values, backend="pyarrow") if is_record_batch else None


def column_labels(values: Any) -> tuple[Any, ...] | None:
    """The labels, of any type, of a frame's columns or a pandas Series' entries; None for anything else."""
    if hasattr(type(values), "iloc"):  # unlike narwhals, pandas allows repeated labels
        return tuple(values.columns if values.ndim == 2 else values.index)
    frame = as_frame(values)
    return None if frame is None else tuple(frame.columns)


def column_names(values: Any) -> Names:
    """`column_labels`, if they are all text."""
    if type(values) in _PLAIN:
        return None
    names = column_labels(values)
    return names if names and all(isinstance(name, str) for name in names) else None


def align(values: Any, name: str, expected: Names) -> tuple[Any, Names]:
    """Put named columns in the `expected` order. Also returns the order to expect from now on."""
    names = column_names(values)
    if names is None or expected is None or names == expected:
        return values, expected or names
    if sorted(names) != sorted(expected) or len(set(names)) < len(names):
        raise ValueError(f"{name} has the columns {list(names)}, but {list(expected)} are expected")
    if hasattr(type(values), "iloc"):
        return values[list(expected)], expected
    return as_frame(values)[:, list(expected)].to_native(), expected


def frame_numbers(values: Any, name: str) -> Any:
    """A frame as something that `numpy.asarray` reads rightly; anything else as it is."""
    if type(values) in _PLAIN or hasattr(type(values), "iloc") or (frame := as_frame(values)) is None:
        return values
    import narwhals

    for column, dtype in frame.schema.items():
        if not (dtype.is_numeric() or dtype == narwhals.Boolean):  # Polars would turn a date into a number
            raise TypeError(f"{name} must hold real numbers only, but its column {column!r} holds {dtype}")
    return frame.to_numpy()
