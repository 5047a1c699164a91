"""What the text of one cell can mean."""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from fastens._runtime import Array
from fastens.features import MISSING

T = TypeVar("T")
_SAMPLE = 1000
# These are ordinary categories in a text column.
MISSING_NUMBER = MISSING | {"none", "-", "–", "—", ".", "-nan"}
_BOOLEAN = {"false": 0, "true": 1}

_NUMBER = {
    mark: re.compile(
        rf"[+\-−]?((\d+([{mark}]\d*)?|[{mark}]\d+)(e[+\-−]?\d+)?|inf|infinity"
        rf"|[1-9]\d{{0,2}}(?P<gap>[{thousands} '’])\d{{3}}((?P=gap)\d{{3}})*([{mark}]\d*)?)",
        re.IGNORECASE | re.ASCII,
    )
    for mark, thousands in (".,", ",.")
}
_PLAIN = {
    mark: str.maketrans({"−": "-", mark: "."} | dict.fromkeys(thousands + " '’", ""))
    for mark, thousands in (".,", ",.")
}
# A number with a currency, a unit or an accountant's sign.
_QUANTITY = re.compile(r"[-+(]?([$€£¥₹] ?|(USD|EUR|GBP|CHF) )?-?\d[\d,]*(\.[\d,]+)?( ?[^\d.,][^\d]{0,5})?")
DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([ T]\d\d?:.*)?|\d\d?:\d\d(:[\d.]+)?"
)


def number(cell: str, decimal: str) -> float | None:
    return float(cell.translate(_PLAIN[decimal])) if _NUMBER[decimal].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in MISSING_NUMBER


def spread(cells: Sequence[T]) -> Sequence[T]:
    """All the cells or, of many, enough from all over to tell their kind."""
    return cells[:: len(cells) // _SAMPLE + 1]


def find_decimal(columns: Sequence[Sequence[str]], delimiter: str | None) -> str | None:
    """The mark that more of the columns' distinct cells need. None if cells such as 1,234 would be left in doubt."""

    def numeric(cells: Sequence[str]) -> bool:
        return 2 * sum(map(is_number, cells[:_SAMPLE])) >= len(cells[:_SAMPLE])

    commas = (cells for cells in columns if any(is_number(cell) for cell in cells if "," in cell))
    if delimiter != ";" and not any(map(numeric, commas)):
        return "."
    sample = [cell for cells in filter(numeric, columns) for cell in cells[:_SAMPLE]]
    votes = sum((number(cell, ",") is None) - (number(cell, ".") is None) for cell in sample)
    return "," if votes < 0 else "." if votes else None


def without_marks(cells: Iterable[str], marks: Container[str] = MISSING) -> list[str]:
    return ["" if cell.lower() in marks else cell for cell in cells]


def _holds_text(cells: list[str], codes: Array) -> bool:
    """Whether most of the distinct cells are words, and most rows too; and no mere quantities."""
    present = {i: cells[i] for i in spread(range(len(cells))) if cells[i].lower() not in MISSING_NUMBER}
    numeric, counts = [i for i, cell in present.items() if is_number(cell)], np.bincount(codes)
    mostly_words = 2 * len(numeric) < len(present) and 2 * counts[numeric].sum() < counts[list(present)].sum()
    return mostly_words and sum(bool(_QUANTITY.fullmatch(cell)) for cell in present.values()) < 0.8 * len(present)


def parse(cells: list[str], codes: Array, decimal: str | None, where: Callable[[Any], str]) -> Array:
    """The values of a column's distinct cells. `codes` holds each row's place among them."""
    if all(cell.lower() in _BOOLEAN or cell.lower() in MISSING for cell in cells):
        return np.array([_BOOLEAN.get(cell.lower(), np.nan) for cell in cells])
    if all(re.fullmatch(r"[+-]?\d{1,18}", cell) for cell in cells):
        return np.array([int(cell) for cell in cells])  # long ids do not survive float64
    if _holds_text(cells, codes):
        return np.array(without_marks(cells), dtype=object)
    numbers = [number(cell, decimal or ".") for cell in cells]
    for i, cell in enumerate(cells):
        if decimal is None and numbers[i] != number(cell, ","):
            advice = "has two readings; pass --decimal . or --decimal ,"
        elif numbers[i] is not None or cell.lower() in MISSING_NUMBER:
            continue
        elif is_number(cell):
            advice = f"does not fit the decimal mark {decimal!r}; fix it, or pass --decimal"
        else:
            advice = (
                "is not a plain number, in a column of numbers; fix it, or pass --missing-values with "
                "this text, or --categorical or --drop with this column"
            )
        raise ValueError(f"{where(np.argmax(codes == i))}: {cell[:40]!r} {advice}")
    return np.array(numbers, dtype=float)
