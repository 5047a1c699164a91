"""Text that must stay text in spreadsheets and in plots."""


def csv_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text


def plot_text(text: object) -> str:
    """Keep Matplotlib from reading dollar signs as mathematics, or hiding a label that starts with _."""
    escaped = str(text).replace("$", r"\$")
    return " " + escaped if escaped.startswith("_") else escaped
