"""Formats that store types: NumPy, Parquet, Feather, JSON Lines and Excel."""

import csv
import io
import re
import warnings
from typing import IO, Any, NamedTuple

import numpy as np

from fastens._runtime import Array, require_extra, require_memory
from fastens.data.wording import reading_as
from fastens.features import listing


class Field(NamedTuple):
    name: str
    cells: Array  # numbers, or text as objects
    stored_as_text: bool = False  # so that 007 stays 007


def _fields(name: str, array: Array) -> list[Field]:
    if array.dtype.names and array.ndim == 1:
        return [field for part in array.dtype.names for field in _fields(part, array[part])]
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
        return [Field(name or "0", array, array.dtype == object)]
    # A matrix of text has lost its columns' types.
    return [Field(f"{name}_{j}" if name else str(j), column) for j, column in enumerate(array.T)]


def numpy_fields(file: IO[bytes], choice: str | None) -> list[Field]:
    """One array, or the arrays of an archive side by side if at most one of them is a matrix."""
    with reading_as(".npy or .npz (pickles are never loaded)"):
        loaded = np.load(file, allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else {k: a.view() for k, a in loaded.items()}
    if choice in arrays or (choice is None and len(arrays) == 1):
        return _fields("", arrays[choice or next(iter(arrays))])
    lengths = {array.shape[:1] for array in arrays.values()}
    if choice is not None or len(lengths) > 1 or sum(array.ndim > 1 for array in arrays.values()) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"it holds the arrays {shapes}; choose one with --array")
    return [field for name, array in arrays.items() for field in _fields(name, array)]


def arrow_fields(content: bytes, kind: str) -> list[Field]:
    require_extra("pandas", "data")
    buffer = require_extra("pyarrow", "data").py_buffer(content)
    with reading_as(kind):
        if kind == "JSON Lines":
            table = require_extra("pyarrow.json", "data").read_json(io.BytesIO(content)).flatten()
        else:
            dataset = require_extra("pyarrow.dataset", "data")
            file = (dataset.ParquetFileFormat() if kind == "Parquet" else dataset.IpcFileFormat()).make_fragment(buffer)
            require_memory(16 * file.count_rows() * len(file.physical_schema), "the table")
            table = file.to_table(use_threads=False)
        frame = table.to_pandas()
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    return [field for name, series in frame.items() for field in _series_fields(str(name), series)]


def _series_fields(name: str, series: Any) -> list[Field]:
    if series.dtype.kind in "biuf":
        return [Field(name, series.to_numpy(float, na_value=np.nan) if series.hasnans else series.to_numpy())]
    first = next(iter(series.dropna()[:1].tolist()), None)
    if isinstance(first, np.ndarray):  # embeddings
        if series.hasnans or series.map(len).nunique() > 1:
            raise ValueError(f"column {name!r} holds lists of different lengths")
        return _fields(name, np.array([cell.tolist() for cell in series]))
    return [Field(name, np.where(series.isna(), "", series.astype(str).to_numpy(object)), isinstance(first, str))]


def sheet_as_csv(file: IO[bytes], choice: str | None, decimal: str, notes: list[str]) -> tuple[str, set[int]]:
    """A sheet is laid out as freely as text. Also gives the columns in which text such as 007 is no number."""
    with reading_as("an Excel workbook (save it as CSV instead)"), warnings.catch_warnings(action="ignore"):
        book = require_extra("openpyxl", "data").load_workbook(file, read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets if sheet.sheet_state == "visible"}
        if choice is not None and choice not in sheets:
            raise ValueError(f"its sheets are {listing(sheets)}; choose one with --array")
        sheet = sheets[choice] if choice else next(iter(sheets.values()))
        sheet.reset_dimensions()  # some programs write them wrongly
        rows, width = [], 0
        for row in sheet.values:
            rows.append(row)
            require_memory(64 * len(rows) * (width := max(width, len(row))), "the sheet")
    if len(sheets) > 1:
        notes.append(f"sheet {sheet.title!r} of {len(sheets)}")
    texts = ((j, cell) for row in rows for j, cell in enumerate(row) if isinstance(cell, str))
    padded = {j for j, cell in texts if re.fullmatch(r"0\d+", cell)}
    writer = csv.writer(text := io.StringIO())
    writer.writerows([_written(cell, decimal) for cell in row] + [""] * (width - len(row)) for row in rows)
    return text.getvalue(), padded


def _written(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).replace(".", decimal)
    return "" if cell is None else " ".join(str(cell).split())
