"""What the text of one cell can mean."""

import re
import unicodedata

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
# These are ordinary categories in a text column.
MISSING_NUMBER = MISSING | {"none", "-", "–", "—", ".", "-nan"}
BOOLEAN = {"false": 0, "true": 1}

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
QUANTITY = re.compile(r"[-+(]?([$€£¥₹] ?|(USD|EUR|GBP|CHF) )?-?\d[\d,]*(\.[\d,]+)?( ?[^\d.,][^\d]{0,5})?")
DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([ T]\d\d?:.*)?|\d\d?:\d\d(:[\d.]+)?"
)


def tidy(cell: str) -> str:
    """One spelling for text that looks the same: spaces, padding and composed accents."""
    return " ".join(unicodedata.normalize("NFC", cell).replace("\0", "").replace("\ufeff", "").split())


def number(cell: str, decimal: str) -> float | None:
    return float(cell.translate(_PLAIN[decimal])) if _NUMBER[decimal].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in MISSING_NUMBER
