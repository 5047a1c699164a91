"""NumPy and Parquet files to named columns."""

import io
from typing import Any

import numpy as np

from fastens._runtime import require_extra

Columns = list[tuple[str, np.ndarray]]


def _columns(name: str, array: np.ndarray) -> Columns:
    if array.dtype.names and array.ndim == 1:
        return [column for field in array.dtype.names for column in _columns(field, array[field])]
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufUSM":
        raise ValueError(
            f"{name or 'the array'} has shape {array.shape} and type {array.dtype}, "
            "but a table has 1 or 2 dimensions, and real numbers or text"
        )
    if array.size == 0:
        raise ValueError("there are no rows of data")
    if array.dtype.kind in "USM":
        array = array.astype(str).astype(object)
    if array.ndim == 1:
        return [(name or "0", array)]
    return [(f"{name}_{j}" if name else str(j), column) for j, column in enumerate(array.T)]


def numpy_columns(data: bytes, choice: str | None) -> Columns:
    """One array, or the arrays of an archive side by side if at most one of them is a matrix."""
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # a damaged file raises whatever its zip or header parser does
        raise ValueError(f"cannot read it as .npy or .npz (pickles are never loaded): {error}") from None
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise ValueError("this zip archive is not an .npz file; unpack it, or save a spreadsheet as CSV")
    if choice in arrays or (choice is None and len(arrays) == 1):
        return _columns("", arrays[choice or next(iter(arrays))])
    lengths = {array.shape[:1] for array in arrays.values()}
    if choice is not None or len(lengths) > 1 or sum(array.ndim > 1 for array in arrays.values()) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"it holds the arrays {shapes}; choose one with --array")
    return [column for name, array in arrays.items() for column in _columns(name, array)]


def parquet_columns(data: bytes) -> Columns:
    require_extra("pandas", "data")
    arrow, parquet = require_extra("pyarrow", "data"), require_extra("pyarrow.parquet", "data")
    try:
        frame = parquet.ParquetFile(arrow.BufferReader(data)).read().to_pandas()
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    except Exception as error:  # as above: Arrow, Thrift and JSON errors
        raise ValueError(f"cannot read it as Parquet: {error}") from None
    return [column for name, series in frame.items() for column in _series_columns(str(name), series)]


def _series_columns(name: str, series: Any) -> Columns:
    if series.dtype.kind in "biuf":
        return [(name, series.to_numpy(float, na_value=np.nan) if series.hasnans else series.to_numpy())]
    if isinstance(next(iter(series.dropna()), None), np.ndarray):  # embeddings
        if series.hasnans or series.map(len).nunique() > 1:
            raise ValueError(f"column {name!r} holds lists of different lengths")
        return _columns(name, np.array([cell.tolist() for cell in series]))
    return [(name, np.where(series.isna(), "", series.astype(str).to_numpy(object)))]
