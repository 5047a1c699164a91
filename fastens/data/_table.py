"""The one reader: any supported file to named columns of numbers or text."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import numpy as np

from fastens._runtime import Array, PathLike, require_extra
from fastens.data._cells import find_decimal, number, parse, without_marks
from fastens.data._formats import read_fields
from fastens.data.wording import naming
from fastens.features import is_missing, listing, tidy

if TYPE_CHECKING:
    import pandas

Key = str | int
Keys = Key | Iterable[Key]
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_COLUMN_OPTIONS = ("drop", "categorical", "missing_values")
_TOTAL = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt):?\s*", re.IGNORECASE)


class TableOptions(TypedDict, total=False):
    delimiter: str | None
    decimal: Literal[".", ","] | None
    encoding: str | None
    header: bool | None
    skip_rows: int | None
    skip_footer: int | None
    array: str | None
    drop: Keys
    categorical: Keys
    missing_values: str | Iterable[str]


def _several(keys: Any) -> list[Any]:
    return list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]


class Table:
    """A file's columns. Each is parsed on request, so that one nobody uses cannot stop the reading."""

    def __init__(self, path: PathLike, known_marks: Iterable[str], /, **options: Unpack[TableOptions]) -> None:
        if unknown := set(options) - set(TableOptions.__annotations__):
            raise TypeError(f"got an unexpected keyword argument {listing(sorted(unknown))}")
        given: dict[str, Any] = dict.fromkeys(TableOptions.__annotations__) | dict(options)
        drop, categorical, marks = (() if (v := given.pop(k)) is None else v for k in _COLUMN_OPTIONS)
        delimiter = given["delimiter"] = _DELIMITERS.get(given["delimiter"], given["delimiter"])
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError(f"--delimiter must be one character, tab or space, not {delimiter!r}")
        if given["decimal"] not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {given['decimal']!r}")
        if not isinstance(given["header"], bool | None):
            raise TypeError(f"header must be True, False or None, not {given['header']!r}")
        if min(given["skip_rows"] or 0, given["skip_footer"] or 0) < 0:
            raise ValueError("--skip-rows and --skip-footer cannot be negative")
        self.notes: list[str] = []
        self.missing_values = {tidy(str(value)).lower() for value in [*_several(marks), *known_marks]}
        self._fields, self._source, self.is_array = read_fields(Path(path).expanduser(), self.notes, **given)
        if not self._fields or not len(self._fields[0].cells):
            raise ValueError("there are no rows of data")
        if self._source and self._source.names is None:
            self.notes.append("no header")
        self.rows = np.arange(len(self._fields[0].cells))  # those still in use
        self._positions = self._name_columns()
        self.dropped, self.categorical = self.find_all(drop), self.find_all(categorical)
        self.names = [name for name in self._positions if name not in self.dropped]
        if self.dropped:
            self.notes.append(f"dropped {listing(self.dropped)}")
        self._distinct: dict[str, tuple[Array, list[str]]] = {}
        self._read_as_text([*self.categorical, *(name for name in self.names if self._cells(name).dtype == object)])
        self._decimal = given["decimal"] or self._find_decimal()
        if self._source and given["skip_footer"] is None:
            self._refuse_totals()

    def _name_columns(self) -> dict[str, int]:
        """Each column's place in the file, but for a spreadsheet's empty margin and an unnamed index."""
        fields = self._fields
        start = next((j for j, (name, cells, _) in enumerate(fields) if name or not is_missing(cells).all()), 0)
        if fields[start].name in ("", "Unnamed: 0") and len(fields) > start + 1:
            index = fields[start].cells.tolist()
            if len(set(index)) == len(index) or all(str(cell).isdigit() for cell in index):
                self.notes.append("left out the unnamed index column")
                start += 1
        names = [tidy(field.name) for field in fields[start:]]
        while repeated := {name for name, count in Counter(names).items() if count > 1 or not name}:
            names = [f"{name}[{j}]" if name in repeated else name for j, name in enumerate(names)]
        return {name: j for j, name in enumerate(names, start)}

    def _cells(self, name: str) -> Array:
        j = self._positions[name]
        return self._source.columns[j] if self._source else self._fields[j].cells

    def _read_as_text(self, names: list[str]) -> None:
        """Keep the distinct cells of these columns, and each row's place among them. Stored numbers have no text."""
        if self._source:
            self._source.read_as_text([self._positions[name] for name in names if self._cells(name).dtype != object])
        for name in names:
            if name not in self._distinct and self._cells(name).dtype == object:
                codes, cells = require_extra("pandas", "data").factorize(self._cells(name))
                self._distinct[name] = codes, without_marks(map(tidy, cells), self.missing_values)

    def _find_decimal(self) -> str | None:
        source, names = self._source, [name for name in self.names if name not in self.categorical]
        texts = [self._distinct[name][1] for name in names if name in self._distinct]
        numeric = [name for name in names if name not in self._distinct]
        samples = [source.samples[self._positions[name]] for name in numeric] if source else []
        decimal = find_decimal(texts + samples, source.delimiter if source else None)
        fractions = [name for name in numeric if self._cells(name).dtype.kind == "f"]
        if source and fractions and decimal != source.decimal:  # the first rows were no guide
            self._read_as_text(fractions)
            return self._find_decimal()
        if decimal == ",":
            self.notes.append("decimal commas")
        return decimal

    def _refuse_totals(self) -> None:
        for name in self._positions:
            cells = self._cells(name)
            if _TOTAL.fullmatch(str(cells[-1])) and cells[-1] not in cells[:-1]:
                raise ValueError(
                    f"{self.where(-1, name)}: {cells[-1]!r} looks like a row of totals; "
                    "pass --skip-footer 1 to leave it out, or --skip-footer 0 to keep it"
                )

    def where(self, row: Any, name: str) -> str:
        place = f"line {self._source.line_of(self.rows[row])}" if self._source else f"row {self.rows[row]}"
        return f"{place}, column {name!r}"

    def named(self, key: str) -> str | None:
        """The column with this name, in any letter case."""
        if key in self._positions:
            return key
        matches = [name for name in self._positions if name.casefold() == tidy(key).casefold()]
        return matches[0] if len(matches) == 1 else None

    def find(self, key: Key) -> str:
        """The column with this name, or else at this position."""
        names = list(self._positions)
        if isinstance(key, bool) or not isinstance(key, str | int | np.integer):
            raise TypeError(f"a column is given by its name or its position, not by {key!r}")
        if isinstance(key, str) and (name := self.named(key)):
            return name
        if re.fullmatch(r"-?\d{1,9}", str(key)) and -len(names) <= int(key) < len(names):
            return names[int(key)]
        hint = "; pass --header if the first line holds names" if "no header" in self.notes else ""
        raise ValueError(
            f"no single column is {key!r}; give a position from 0 to {len(names) - 1} "
            f"or one of {listing(names, 20)}{hint}"
        )

    def find_all(self, keys: Keys) -> list[str]:
        return list(dict.fromkeys(map(self.find, _several(keys))))

    def column(self, name: str) -> Array:
        """Numbers, with NaN where one is missing, or text as objects, with "" where it is missing."""
        if name in self.categorical:
            values = self.text(name, verbatim=True)
            return values if name in self._distinct else values.astype(str).astype(object)
        if self._fields[self._positions[name]].stored_as_text:
            return self.text(name, verbatim=False)
        return self._parsed(name)

    def numbers(self, name: str) -> Array:
        values = self._parsed(name)
        if values.dtype == object:
            row = np.argmax(values != "")
            raise ValueError(f"{self.where(row, name)}: this column must hold numbers, not text like {values[row]!r}")
        return values

    def text(self, name: str, verbatim: bool) -> Array:
        """The cells as categories. Stored numbers stay numbers, among objects."""
        self._read_as_text([self._needed(name)])
        if name not in self._distinct:
            values = self._parsed(name)
            return np.where(np.isnan(values), "", values.astype(object))
        codes, cells = self._distinct[name]
        return np.array(cells if verbatim else without_marks(cells), dtype=object)[codes]

    def _needed(self, name: str) -> str:
        if name in self.dropped:
            raise ValueError(f"column {name!r} is needed, but --drop names it")
        return name

    def _parsed(self, name: str) -> Array:
        if self._needed(name) in self._distinct:
            codes, cells = self._distinct[name]
            values = parse(cells, codes, self._decimal, lambda row: self.where(row, name))[codes]
        else:
            values = self._cells(name)
        marks = [number(mark, self._decimal or ".") for mark in self.missing_values] if values.dtype != object else []
        marked = np.isin(values, [mark for mark in marks if mark is not None]) if marks else np.False_
        return np.where(marked, np.nan, values) if marked.any() else values


def read_table(path: PathLike, **options: Unpack[TableOptions]) -> "pandas.DataFrame":
    """Read delimited text, Excel, JSON Lines, Parquet, Feather, .npy or .npz, packed or not, into a pandas DataFrame.

    The layout is worked out from the file; where it is ambiguous, a ValueError says which option to give.
    Missing values stay missing, and `attrs["notes"]` lists what was assumed.

    Parameters
    ----------
    path : path
    delimiter, decimal, encoding : str, optional
        One character, "tab" or "space"; "." or ","; any Python codec.
    header : bool, optional
        Whether the first row names the columns.
    skip_rows, skip_footer : int, optional
        Lines to skip above and below the table.
    array : str, optional
        The array of an .npz file, the sheet of a workbook, or the file of a zip archive.
    drop, categorical : names or 0-based positions
        Columns to leave out; columns to take as text, exactly as written.
    missing_values : texts
        Further cells that mean a missing value.

    Examples
    --------
    >>> import pathlib, tempfile, fastens
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "shop.csv")).write_text("kind;price\\ntea;1,5\\nrye;2\\n")
    ...     fastens.data.read_table(path).to_dict("list")
    {'kind': ['tea', 'rye'], 'price': [1.5, 2.0]}
    """
    with naming(path):
        table = Table(path, (), **options)
        columns = {name: table.column(name) for name in table.names}
    for values in columns.values():
        if values.dtype == object:
            values[values == ""] = None
    frame = require_extra("pandas", "data").DataFrame(columns)
    frame.attrs["notes"] = table.notes
    return frame
