"""Formats that store types: NumPy, Parquet, Feather, JSON Lines and Excel."""

import csv
import io
import json
import re
import warnings
from collections.abc import Iterable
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
    arrow, dataset = require_extra("pyarrow", "data"), require_extra("pyarrow.dataset", "data")
    with reading_as(kind):
        reader = dataset.ParquetFileFormat() if kind == "Parquet" else dataset.IpcFileFormat()
        file = reader.make_fragment(arrow.py_buffer(content))
        require_memory(16 * file.count_rows() * len(file.physical_schema), "the table")
        frame = file.to_table(use_threads=False).to_pandas()
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    return [field for name, series in frame.items() for field in _series_fields(str(name), series)]


def json_fields(lines: Iterable[str]) -> list[Field]:
    records = []
    for number, line in enumerate(lines, 1):
        try:
            records += [{**json.loads(line)}] if line.strip() else []
        except (ValueError, TypeError, RecursionError) as error:
            raise ValueError(f"line {number} is not an object of JSON Lines: {getattr(error, 'msg', error)}") from None
    require_memory(16 * len(records) * len(set().union(*records)), "the table")
    frame = require_extra("pandas", "data").json_normalize(records)
    return [field for name, series in frame.items() for field in _series_fields(name, series)]


def _series_fields(name: str, series: Any) -> list[Field]:
    if series.dtype.kind in "biuf":
        return [Field(name, series.to_numpy(float, na_value=np.nan) if series.hasnans else series.to_numpy())]
    kinds = set(map(type, series.dropna().tolist()))
    if kinds and kinds <= {np.ndarray, list}:  # embeddings
        if series.hasnans or series.map(len).nunique() > 1:
            raise ValueError(f"column {name!r} holds lists of different lengths")
        return _fields(name, np.array([np.asarray(cell).tolist() for cell in series]))
    return [Field(name, np.where(series.isna(), "", series.astype(str).to_numpy(object)), kinds == {str})]


def sheet_as_csv(file: IO[bytes], choice: str | None, decimal: str) -> tuple[str, set[int]]:
    """A sheet is laid out as freely as text. Also gives the columns in which text such as 007 is no number."""
    with reading_as("one table from Excel (or save it as CSV)"), warnings.catch_warnings(action="ignore"):
        book = require_extra("openpyxl", "data").load_workbook(file, read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs write them wrongly
        used = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible" and any(sheet.values)]
        if choice not in book.sheetnames and (choice is not None or len(used) > 1):
            raise ValueError(f"its sheets are {listing(used)}; choose one with --array")
        rows, width = [], 0
        for row in book[choice or used[0]].values if choice or used else ():
            rows.append(row)
            if len(row) > width or len(rows) % 1024 == 0:  # one far cell makes a small file a huge table
                require_memory(64 * len(rows) * (width := max(width, len(row))), "the sheet")
    texts = ((j, cell) for row in rows for j, cell in enumerate(row) if isinstance(cell, str))
    padded = {j for j, cell in texts if re.fullmatch(r"0\d+", cell)}
    writer = csv.writer(text := io.StringIO())
    writer.writerows([_written(cell, decimal) for cell in row] + [""] * (width - len(row)) for row in rows)
    return text.getvalue(), padded


def _written(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).replace(".", decimal)
    return "" if cell is None else " ".join(str(cell).split())
