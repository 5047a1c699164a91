"""The wording of a reader's errors: each is written once, with flags, and raised with keywords."""

import contextlib
import os
import re
from collections.abc import Iterator

from fastens._runtime import PathLike

_FLAG_OR_QUOTED = re.compile(r"""'.*?'|".*?"|--([a-z][a-z-]+)(?: (\d+|drop|mean|[.,](?= |$)))?""")
_NOTE = "On the command line: "


@contextlib.contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Put the file's name before the message of any ValueError, and name keywords in place of flags."""
    try:
        yield
    except ValueError as error:
        reworded = ValueError(f"{os.fspath(path)}: {_FLAG_OR_QUOTED.sub(_as_keyword, str(error))}")
        if str(reworded) != (with_flags := f"{os.fspath(path)}: {error}"):
            reworded.add_note(_NOTE + with_flags)
        raise reworded from None


def _as_keyword(match: re.Match[str]) -> str:
    flag, value = match.groups("")
    if not flag:
        return match[0]
    if flag.endswith("header"):
        return f"header={flag == 'header'}"
    return f"{flag.replace('-', '_')}={value if not value or value.isdigit() else repr(value)}"


def flag_wording(error: BaseException) -> str | None:
    """A reader's error as the command line words it."""
    return next((note.removeprefix(_NOTE) for note in getattr(error, "__notes__", ()) if note.startswith(_NOTE)), None)


@contextlib.contextmanager
def reading_as(kind: str) -> Iterator[None]:
    """A damaged file raises whatever the parser of its format does."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:
        raise ValueError(f"cannot read it as {kind}: {str(error) or type(error).__name__}") from None
