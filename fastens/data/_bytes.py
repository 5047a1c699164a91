"""A file's bytes, unpacked; and their text."""

import importlib
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from fastens._runtime import require_extra, require_memory
from fastens.data.wording import reading_as
from fastens.features import listing

_READ_AT_ONCE = 2**24
# A packed file may expand to the larger of this size and this multiple of its own.
_ANY_MAY_EXPAND_TO, _MAX_EXPANSION = 2**29, 100
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252")
_TELLING_BYTES = 2**24
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d1AY&SY", "lzma": rb"\xfd7zXZ\x00"}


class Content:
    """Bytes that can be read more than once. A plain file stays on disk. `members` lists a zip archive's files."""

    def __init__(self, path: Path, choice: str | None) -> None:
        self._path, self._limit = path, float("inf")
        self._held: bytes | None = None
        if not path.is_file():  # a pipe can be read only once
            with path.open("rb") as pipe:
                self._hold(pipe)
        self._limit = max(_ANY_MAY_EXPAND_TO, _MAX_EXPANSION * (len(self._held or b"") or path.stat().st_size))
        for module, magic in _COMPRESSIONS.items():
            if re.match(magic, self.head()):
                with reading_as(module), self.open() as file, importlib.import_module(module).open(file) as stream:
                    self._hold(stream)
        self.members = self._list()
        if self.members and not {"xl/workbook.xml", "mimetype"} & set(self.members) and not self.is_npz():
            if len(self.members) > 1 and choice not in self.members:
                raise ValueError(f"this zip archive holds {listing(self.members)}; choose one with --array")
            with reading_as("zip"), self.open() as file, zipfile.ZipFile(file) as archive:
                self._hold(archive.open(choice if choice in self.members else self.members[0]))
            self.members = self._list()

    def is_npz(self) -> bool:
        return bool(self.members) and all(name.endswith(".npy") for name in self.members)

    def _list(self) -> list[str]:
        if not self.head().startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return []
        with reading_as("zip"), self.open() as file:
            members = zipfile.ZipFile(file).infolist()
        self._admit(sum(member.file_size for member in members))
        return [m.filename for m in members if not re.search(r"/$|^__MACOSX/|\.DS_Store$", m.filename)]

    def _hold(self, stream: IO[bytes]) -> None:
        buffer = io.BytesIO()
        while buffer.write(stream.read(_READ_AT_ONCE)):
            self._admit(buffer.tell())
        self._held = buffer.getvalue()

    def _admit(self, size: int) -> None:
        if size > self._limit:
            raise ValueError(f"it unpacks to more than the limit of {self._limit / 1e6:,.0f} MB; unpack it first")
        require_memory(2 * size, "its content")

    def open(self) -> IO[bytes]:
        file = self._path.open("rb") if self._held is None else io.BytesIO(self._held)
        file.seek(0)  # on macOS, each opening of /dev/stdin shares one position
        return file

    def head(self, size: int = 512) -> bytes:
        with self.open() as file:
            return file.read(size)

    def encoding(self) -> str:
        found = require_extra("chardet", "data").detect(
            self.head(_TELLING_BYTES + 1),  # one more shows that the last character may be cut
            max_bytes=_TELLING_BYTES,
            include_encodings=_ENCODINGS,
            no_match_encoding="utf-8",
            compat_names=False,
        )
        if found["encoding"] is None:
            raise ValueError("this is not text, nor another format that can be read; if it is text, pass --encoding")
        return found["encoding"]

    @contextmanager
    def text(self, encoding: str) -> Iterator[IO[str]]:
        try:
            with self.open() as file, io.TextIOWrapper(file, encoding) as text:
                yield text
        except LookupError:
            raise ValueError(f"--encoding {encoding!r} is not a text encoding") from None
        except UnicodeDecodeError:
            with io.TextIOWrapper(self.open(), encoding, "replace") as lines:
                line = next(number for number, line in enumerate(lines, 1) if "\ufffd" in line)
            raise ValueError(f"line {line} is not {encoding} text; name the encoding with --encoding") from None
