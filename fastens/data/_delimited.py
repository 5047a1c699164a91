"""Delimited text to columns.

pandas converts the cells. It cannot tell a row's line or notice a short row, so it gets the text as it stands only
where that is seen to be regular. Other text is first split by the csv module, and checked row by row.
"""

import csv
import io
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import islice, tee
from typing import IO, Any

import numpy as np

from fastens._runtime import Array, require_extra, require_memory
from fastens.data import _layout
from fastens.data._cells import MISSING_NUMBER, find_decimal, is_word
from fastens.data._layout import SAMPLE, Row
from fastens.features import is_missing

_GAPS = sorted({spelling for mark in MISSING_NUMBER for spelling in (mark, mark.upper(), mark.title())} | {"NaN"})
_AT_ONCE = 2**20  # characters or cells between two looks at the memory
_TELLING_CELLS = 20  # text that these miss costs a second reading


class Delimited:
    """A table in text. `columns` holds numbers where pandas read them with the mark `decimal`, and else text."""

    def __init__(
        self,
        open_text: Callable[[], AbstractContextManager[IO[str]]],
        notes: list[str],
        *,
        delimiter: str | None,
        decimal: str | None,
        header: bool | None,
        skip_rows: int | None,
        skip_footer: int | None,
    ) -> None:
        self._open, self._start, self._stop = open_text, 0, sys.maxsize
        if hint := re.fullmatch('"?sep=([^"])"?\n', next(self._lines(), "")):
            delimiter = delimiter or hint[1]
        if skip_footer:
            self._stop = max((i for i, line in enumerate(self._lines(), 1) if line.strip()), default=0) - skip_footer
        self._start = max(skip_rows or 0, bool(hint))
        self.delimiter = delimiter or _layout.find_delimiter(self._rows, self._lines)
        self.names, sample, self._width = _layout.find_table(
            self._rows, self._lines, self.delimiter, header, titled=skip_rows is None, notes=notes
        )
        self._start = sample[0][0] - 1
        self.samples = [list(dict.fromkeys(column)) for column in zip(*(cells for _, cells in sample), strict=False)]
        self.decimal = decimal or find_decimal(self.samples, self.delimiter) or "."
        self._rewritten: bytes | None = None  # the checked rows, with tabs
        texts = [j for j, cells in enumerate(self.samples) if any(map(is_word, cells[:_TELLING_CELLS]))]
        is_worth_trying = not skip_footer and self.delimiter.isascii() and len(sample) > SAMPLE // 2
        self.columns = (is_worth_trying and self._read_regular(texts)) or self._read_checked(texts)
        self.read_as_text(
            [j for j, cells in enumerate(self.columns) if cells.dtype.kind not in "if" and j not in texts]
        )

    def line_of(self, row: int) -> int:
        return next(islice(self._rows(self.delimiter), row, None))[0]

    def read_as_text(self, positions: list[int]) -> None:
        positions = sorted(positions)
        for j, cells in zip(positions, self._read(positions, positions) if positions else (), strict=True):
            self.columns[j] = cells

    def _lines(self) -> Iterator[str]:
        """Lines outside the table are blank, so that line numbers stay those of the file."""
        with self._open() as text:
            for i, line in enumerate(text):
                inside = self._start <= i < self._stop and line[:3] != "```"
                yield line.replace("\0", "").lstrip("\ufeff").rstrip("\x1a\n") + "\n" if inside else "\n"

    def _rows(self, delimiter: str, strict: bool = True) -> Iterator[Row]:
        """The rows that are not blank."""
        lines, record = tee(self._lines())
        spaced = (line.replace("\t", " ").strip() + "\n" for line in lines) if delimiter == " " else lines
        reader, start = csv.reader(spaced, delimiter=delimiter, skipinitialspace=True), 0
        try:
            for cells in reader:
                text = "".join(islice(record, reader.line_num - start))
                if strict and '"' in text and "\n" in "".join(cells) and (delimiter != " " or text.count('"') % 2):
                    # An unclosed quote swallows later rows, which only the strict dialect notices.
                    closed = re.sub('" +', '"', text)
                    next(csv.reader([closed], delimiter=delimiter, skipinitialspace=True, strict=True))
                if any(cells := list(map(str.strip, cells))):
                    yield start + 1, cells
                start = reader.line_num
        except csv.Error as error:
            if strict:
                raise ValueError(f"line {start + 1} has an unclosed quote or a huge cell ({error})") from None

    def _read_regular(self, texts: list[int]) -> list[Array] | None:
        if (count := self._count_regular_rows()) is None:
            return None
        try:
            columns = self._read(range(self._width), texts)
        except require_extra("pandas", "data").errors.ParserError:
            return None
        blank = np.arange(len(columns[0]))
        for cells in columns:
            blank = blank[is_missing(cells[blank])]
        return columns if len(columns[0]) == count and not len(blank) else None

    def _read_checked(self, texts: list[int]) -> list[Array]:
        with io.TextIOWrapper(content := io.BytesIO(), "utf-8", newline="", write_through=True) as text:
            writer, step = csv.writer(text, delimiter="\t"), _AT_ONCE // self._width + 1
            for count, row in enumerate(self._rows(self.delimiter), 1):
                writer.writerow(_layout.checked(row, self._width, self.delimiter))
                if count % step == 0:
                    require_memory(content.tell() + 16 * self._width * count, "the table")
            self._rewritten = content.getvalue()
        return self._read(range(self._width), texts)

    @contextmanager
    def _body(self) -> Iterator[IO[str]]:
        with self._open() as text:
            for _ in range(self._start):
                text.readline()
            yield text

    def _read(self, positions: Sequence[int], texts: list[int]) -> list[Array]:
        pandas = require_extra("pandas", "data")
        older = np.lib.NumpyVersion(pandas.__version__) < "3.1.0"
        exact: dict[str, Any] = {"float_precision": "round_trip"} if older else {}
        source, delimiter = (io.BytesIO(self._rewritten), "\t") if self._rewritten else (self._body(), self.delimiter)
        with source as file, warnings.catch_warnings(action="ignore", category=pandas.errors.DtypeWarning):
            frame = pandas.read_csv(
                file,
                sep=delimiter,
                decimal=self.decimal,
                names=range(self._width),
                usecols=positions,
                dtype=dict.fromkeys(texts, object),
                na_values=dict.fromkeys(set(positions) - set(texts), _GAPS),
                keep_default_na=False,
                skipinitialspace=True,
                **exact,
            )
        return [series.to_numpy() for _, series in frame.items()]

    def _count_regular_rows(self) -> int | None:
        """None if there is a row of another width, or anything else unusual."""
        unusual = ["\0", "\x1a", "\ufeff", "`", *["\t", "  ", " \n", "\n "] * (self.delimiter == " ")]
        others = bytes(set(range(256)) - set(f'{self.delimiter}"\n'.encode()))
        full, count = self.delimiter.encode() * (self._width - 1), 0
        with self._body() as text:
            while block := text.read(_AT_ONCE) + text.readline():
                parts = block.encode().translate(None, others).split(b'"')
                shapes = b"".join(parts[::2]).removesuffix(b"\n").split(b"\n")
                quotes_closed = len(parts) % 2 and b"\n" not in b"".join(parts[1::2])
                if not quotes_closed or set(shapes) - {full, b""} or any(mark in block for mark in unusual):
                    return None
                count += shapes.count(full)
                require_memory(16 * self._width * count, "the table")
        return count
