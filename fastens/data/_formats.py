"""Which format a file has, told by its content; and its columns from the library that knows it."""

import contextlib
import io
import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fastens.data._bytes import Content
from fastens.data._delimited import Delimited
from fastens.data._typed import Field, arrow_fields, json_fields, numpy_fields, sheet_as_csv

_ARROW_FORMATS = {"Parquet": rb"(?s)PAR1.*[\0\x15]", "Feather": rb"ARROW1\0"}
_FOREIGN_BYTES = {
    rb"\x80[\x02-\x05]": "a pickle, which is not text and could run code; save it as Parquet or .npy",
    rb"\xd0\xcf\x11\xe0": "an .xls or encrypted workbook; save it as .xlsx or CSV",
    rb"(?s)PK.*opendocument": "an OpenDocument file; save it as .xlsx or CSV",
    rb"(?s).{257}ustar|\x28\xb5\x2f\xfd|7z\xbc\xaf": "a tar, Zstandard or 7z archive; unpack it",
}
_FOREIGN_TEXT = {
    r"%%MatrixMarket": "a Matrix Market file; read it with scipy.io.mmread, and save its rows as .npy",
    # A label and then index:value pairs, which are not all times of day.
    r"(#.*\n)*[-+\d.,e]*(?!([ \t]+\d\d?:[0-5]\d)+\s*$)([ \t]+(qid|\d+):[-+\d.eE]+)+[ \t]*(#.*)?$": (
        "a libsvm file; read it with sklearn.datasets.load_svmlight_file, and save its rows as .npy"
    ),
    r'\s*(\[\s*[{\[]|\{\s*\n\s*")': "a JSON document; save it as JSON Lines, with an object on each line",
}


class Fields(NamedTuple):
    fields: list[Field]
    text: Delimited | None = None  # where the fields came from, unless the format stores types
    is_array: bool = False


def read_fields(path: Path, notes: list[str], *, encoding: str | None, array: str | None, **layout: Any) -> Fields:
    content = Content(path, array)
    head = content.head()
    with content.open() as file:
        if head.startswith(b"\x93NUMPY") or content.is_npz():
            return Fields(numpy_fields(file, array), is_array=True)
        for kind, magic in _ARROW_FORMATS.items():
            if re.match(magic, head):
                return Fields(arrow_fields(file.read(), kind))
        if "xl/workbook.xml" in content.members:
            layout |= {"delimiter": ",", "decimal": layout["decimal"] or "."}
            sheet, padded = sheet_as_csv(file, array, layout["decimal"])
            return _from_text(Delimited(lambda: contextlib.closing(io.StringIO(sheet, None)), notes, **layout), padded)
    _refuse(_FOREIGN_BYTES, head)
    codec = encoding or content.encoding()
    if encoding is None and codec == "cp1252":
        notes.append("read as Windows-1252")
    with content.text(codec) as text:
        start = text.read(4096)
    if layout["delimiter"] is None:
        _refuse(_FOREIGN_TEXT, start)
        if re.match(r'((```|//|#).*\n)*\s*\{\s*"[^"]*"\s*:', start):
            with content.text(codec) as text:
                return Fields(json_fields(text))
    return _from_text(Delimited(partial(content.text, codec), notes, **layout), set())


def _refuse(formats: dict[Any, str], start: str | bytes) -> None:
    for pattern, advice in formats.items():
        if re.match(pattern, start, re.MULTILINE):
            raise ValueError(f"cannot read {advice}")


def _from_text(text: Delimited, stored_as_text: set[int]) -> Fields:
    text.read_as_text([j for j in stored_as_text if j < len(text.columns)])
    names = text.names or map(str, range(len(text.columns)))
    return Fields([Field(name, text.columns[j], j in stored_as_text) for j, name in enumerate(names)], text)
