"""The one reader: any supported file to named columns of numbers or text."""

import gzip
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from fastens._runtime import require_extra
from fastens.data import _binary, _delimited
from fastens.data._cells import BOOLEAN, MISSING, MISSING_NUMBER, QUANTITY, is_number, number, tidy

File = str | os.PathLike[str]
Key = str | int
Keys = Key | Iterable[Key]
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@contextmanager
def naming(path: File) -> Iterator[None]:
    """Put the file's name before the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def listing(names: Iterable[object], limit: int = 8) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit} more" if len(shown) > limit else "")


def _several(keys: Any) -> list[Any]:
    return list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]


def _contents(path: File) -> bytes:
    data = Path(path).expanduser().read_bytes()
    try:
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"the gzip data is damaged: {error}") from None


class Table:
    """A file's columns. Each is parsed on request, so that one nobody uses cannot stop the reading."""

    def __init__(
        self,
        path: File,
        *,
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        header: bool | None = None,
        skip_rows: int | None = None,
        skip_footer: int | None = None,
        array: str | None = None,
        drop: Keys = (),
        categorical: Keys = (),
        missing_values: str | Iterable[str] = (),
    ) -> None:
        delimiter = _DELIMITERS.get(delimiter or "", delimiter)
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError(f"--delimiter must be one character, tab or space, not {delimiter!r}")
        if decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {decimal!r}")
        if not (header is None or isinstance(header, bool)):
            raise TypeError(f"header must be True, False or None, not {header!r}")
        if min(skip_rows or 0, skip_footer or 0) < 0:
            raise ValueError("--skip-rows and --skip-footer cannot be negative")
        self.notes: list[str] = []
        self.missing_values = {tidy(str(value)).lower() for value in _several(missing_values)}
        data = _contents(path)
        self.is_array = data.startswith((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06"))
        self.unit, lines = "row", None
        if self.is_array:
            columns = _binary.numpy_columns(data, array)
        elif data.startswith(b"PAR1") and b"\0" in data:
            columns = _binary.parquet_columns(data)
        else:
            text = _delimited.decode(data, encoding, self.notes)
            names, rows, delimiter = _delimited.split(
                text,
                self.notes,
                delimiter=delimiter,
                header=header,
                skip_rows=skip_rows,
                skip_footer=skip_footer,
            )
            self.unit, lines = "line", np.array([line for line, _ in rows])
            cells = np.array([cells for _, cells in rows], dtype=object).T
            columns = [(names[j] if names else str(j), column) for j, column in enumerate(cells)]
            while columns and not columns[0][0] and not any(columns[0][1]):  # a spreadsheet's margin
                del columns[0]
            if names is None:
                self.notes.append("no header")
        if not columns or not len(columns[0][1]):
            raise ValueError("there are no rows of data")
        self.lines = np.arange(len(columns[0][1])) if lines is None else lines
        self._columns = self._named(columns)
        self.dropped, self.categorical = self.find_all(drop), self.find_all(categorical)
        self.names = [name for name in self._columns if name not in self.dropped]
        if self.dropped:
            self.notes.append(f"dropped {listing(self.dropped)}")
        self._text = {name: self._distinct(name) for name in self.names if self._columns[name].dtype == object}
        self._decimal = decimal or self._find_decimal(delimiter)
        if lines is not None and skip_footer is None:
            self._refuse_totals()

    def _named(self, columns: _binary.Columns) -> dict[str, np.ndarray]:
        name, first = columns[0]
        unnamed = name in ("", "Unnamed: 0") and len(columns) > 1
        if unnamed and (len(set(first)) == len(first) or all(str(cell).isdigit() for cell in first)):
            self.notes.append("left out the unnamed index column")
            columns = columns[1:]
        names = [tidy(name) for name, _ in columns]
        while repeated := {name for name, count in Counter(names).items() if count > 1 or not name}:
            names = [f"{name}[{j}]" if name in repeated else name for j, name in enumerate(names)]
        return {name: column for name, (_, column) in zip(names, columns, strict=True)}

    def _distinct(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Each row's place among the column's distinct cells, and those cells."""
        codes, cells = require_extra("pandas", "data").factorize(self._columns[name])
        return codes, ["" if cell.lower() in self.missing_values else cell for cell in map(tidy, cells)]

    def _find_decimal(self, delimiter: str | None) -> str | None:
        """The mark that more cells need. None if cells such as 1,234 would be left in doubt."""
        votes, points_only = 0, delimiter != ";"
        for name, (_, cells) in self._text.items():
            sample = cells[:1000]
            if name not in self.categorical and 2 * sum(map(is_number, sample)) >= len(sample):
                votes += sum((number(cell, ",") is None) - (number(cell, ".") is None) for cell in sample)
                points_only &= not any("," in cell and is_number(cell) for cell in cells)
        if votes < 0:
            self.notes.append("decimal commas")
        return "," if votes < 0 else "." if votes or points_only else None

    def _refuse_totals(self) -> None:
        for name, column in self._columns.items():
            total = re.fullmatch(r"((grand )?totals?|sum|summe|gesamt):?", column[-1], re.IGNORECASE)
            if total and column[-1] not in column[:-1]:
                raise ValueError(
                    f"{self.where(-1, name)}: {column[-1]!r} looks like a row of totals; "
                    "pass --skip-footer 1 to leave it out, or --skip-footer 0 to keep it"
                )

    def where(self, row: Any, name: str) -> str:
        return f"{self.unit} {self.lines[row]}, column {name!r}"

    def find(self, key: Key) -> str:
        """The column with this name, in any letter case, or else at this position."""
        names = list(self._columns)
        if isinstance(key, bool) or not isinstance(key, str | int | np.integer):
            raise TypeError(f"a column is given by its name or its position, not by {key!r}")
        if isinstance(key, str):
            matches = [name for name in names if name.casefold() == tidy(key).casefold()]
            if key in matches or len(matches) == 1:
                return key if key in matches else matches[0]
        if re.fullmatch(r"-?\d{1,9}", str(key)) and -len(names) <= int(key) < len(names):
            return names[int(key)]
        hint = "; pass --header if the first line holds names" if "no header" in self.notes else ""
        raise ValueError(
            f"no single column is {key!r}; give a position from 0 to {len(names) - 1} "
            f"or one of {listing(names, 20)}{hint}"
        )

    def find_all(self, keys: Keys) -> list[str]:
        return list(dict.fromkeys(map(self.find, _several(keys))))

    def column(self, name: str) -> np.ndarray:
        """Numbers, with NaN where one is missing, or text as objects, with "" where it is missing."""
        if name in self.dropped:
            raise ValueError(f"column {name!r} is needed, but --drop names it")
        if name not in self._text:
            values = self._columns[name]
            marks = [mark for value in self.missing_values if (mark := number(value, ".")) is not None]
            values = np.where(np.isin(values, marks), np.nan, values) if marks else values
            if name in self.categorical:
                return np.where(np.isnan(values), "", values.astype(str)).astype(object)
            return values
        codes, cells = self._text[name]
        if name in self.categorical:
            return np.array(cells, dtype=object)[codes]
        return self._parse(name, codes, cells)[codes]

    def _parse(self, name: str, codes: np.ndarray, cells: list[str]) -> np.ndarray:
        if all(cell.lower() in BOOLEAN or cell.lower() in MISSING for cell in cells):
            return np.array([BOOLEAN.get(cell.lower(), np.nan) for cell in cells])
        if all(re.fullmatch(r"[+-]?\d{1,18}", cell) for cell in cells):
            return np.array([int(cell) for cell in cells])  # long ids do not survive float64
        if self._decimal == "." and re.fullmatch("[-+.0-9eE]*", "".join(cells)):
            with suppress(ValueError):  # the usual case, and much faster
                return np.array(cells, dtype=float)
        present = np.array([cell.lower() not in MISSING_NUMBER for cell in cells])
        numeric = np.array([is_number(cell) for cell in cells])
        mostly_words = 2 * numeric.sum() < present.sum() and 2 * numeric[codes].sum() < present[codes].sum()
        if mostly_words and sum(bool(QUANTITY.fullmatch(cell)) for cell in cells) < 0.8 * present.sum():
            return np.array(["" if cell.lower() in MISSING else cell for cell in cells], dtype=object)
        numbers = [number(cell, self._decimal or ".") for cell in cells]
        for i in np.flatnonzero(present):
            cell = cells[i]
            if self._decimal is None and numbers[i] != number(cell, ","):
                advice = "has two readings; pass --decimal . or --decimal ,"
            elif numbers[i] is not None:
                continue
            elif is_number(cell):
                advice = f"does not fit the decimal mark {self._decimal!r}; fix it, or pass --decimal"
            else:
                advice = (
                    "is not a plain number, in a column of numbers; fix it, or pass --missing-values with "
                    "this text, or --categorical or --drop with this column"
                )
            raise ValueError(f"{self.where(np.argmax(codes == i), name)}: {cell[:40]!r} {advice}")
        return np.array(numbers, dtype=float)


def read_table(
    path: File,
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    array: str | None = None,
    drop: Keys = (),
    categorical: Keys = (),
    missing_values: str | Iterable[str] = (),
) -> Any:
    """Read .npy, .npz, Parquet or delimited text, gzipped or not, into a pandas DataFrame.

    Options left at None are worked out from the file; where it is ambiguous, a ValueError says which
    one to give. `skip_rows` and `skip_footer` count lines, and `array` picks one array of an .npz file.
    `drop` and `categorical` take columns by name or 0-based position. `missing_values` are further
    cells that mean "missing". Missing values stay missing, and `attrs["notes"]` lists what was assumed.
    """
    pandas = require_extra("pandas", "data")
    with naming(path):
        table = Table(
            path,
            delimiter=delimiter,
            decimal=decimal,
            encoding=encoding,
            header=header,
            skip_rows=skip_rows,
            skip_footer=skip_footer,
            array=array,
            drop=drop,
            categorical=categorical,
            missing_values=missing_values,
        )
        columns = {name: table.column(name) for name in table.names}
    for values in columns.values():
        if values.dtype == object:
            values[values == ""] = None
    frame = pandas.DataFrame(columns)
    frame.attrs["notes"] = table.notes
    return frame
