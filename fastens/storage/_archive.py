"""The file format of saved objects: a zip of one JSON header and .npy arrays. See docs/formats.md."""

import contextlib
import io
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from fastens._runtime import Array, PathLike, require_memory, write_atomically
from fastens._version import __version__
from fastens.storage._migrations import FORMAT_VERSION, require_known_version, upgrade

Destination = PathLike | BinaryIO
"""A path, or a binary file."""
_HEADER = "header.json"


def write_archive(path: Destination, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    stamp = {"format": "fastens", "version": FORMAT_VERSION, "written_by": __version__, "kind": kind}
    text = json.dumps(stamp | dict(header), indent=1, allow_nan=False)
    with _keeping_interrupts(), _opened(path, "write") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), version=(1, 0), allow_pickle=False)


@contextlib.contextmanager
def _keeping_interrupts() -> Iterator[None]:
    """If Ctrl-C leaves a member open, zipfile fails to close the archive, and its ValueError would hide the Ctrl-C."""
    try:
        yield
    except ValueError as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise


@contextlib.contextmanager
def read_archive(path: Destination) -> Iterator[tuple[dict[str, Any], dict[str, Array]]]:
    """Yields the header and the arrays, as of the present version. Any fault in them becomes a ValueError."""
    with _opened(path, "read") as file:
        try:
            source = file if file.seekable() else io.BytesIO(file.read())
            with zipfile.ZipFile(source) as archive:
                _require_proportion(archive, source.seek(0, io.SEEK_END))
                header = _read_header(archive)
                names = [name for name in archive.namelist() if name != _HEADER]
                arrays = {name.removesuffix(".npy"): _parse_array(archive.read(name)) for name in names}
            yield upgrade(header, arrays)
        except zipfile.BadZipFile as error:
            raise ValueError(f"cannot load {path}: it is truncated, damaged or not a fastens file ({error})") from None
        except Exception as error:
            reason = error if isinstance(error, ValueError) else f"its content is inconsistent ({error!r})"
            raise ValueError(f"cannot load {path}: {reason}") from error


def _opened(path: Any, action: str) -> contextlib.AbstractContextManager[BinaryIO]:
    if isinstance(path, str | bytes | os.PathLike):
        return write_atomically(os.fsdecode(path)) if action == "write" else open(path, "rb")
    if isinstance(path, io.TextIOBase) or not hasattr(path, action):
        raise TypeError(f"path must be a path, or a file opened to {action} bytes, not {type(path).__name__}")
    return contextlib.nullcontext(path)


def _require_proportion(archive: zipfile.ZipFile, length: int) -> None:
    """Members that are compressed, or that overlap, could make a short file take any amount of memory."""
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise zipfile.BadZipFile("its members are compressed, which fastens never does")
    if (size := sum(max(member.file_size, member.compress_size) for member in members)) > length:
        raise zipfile.BadZipFile("its members are longer than the whole")
    require_memory(2 * size, "the file")


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    header = json.loads(archive.read(_HEADER)) if _HEADER in archive.namelist() else None
    if not isinstance(header, dict) or header.get("format") != "fastens":
        raise ValueError("it is not a fastens file")
    require_known_version(header["version"])
    if header["version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"there is no format version {header['version']}")
    return header


def _parse_array(content: bytes) -> Array:
    """Unlike `numpy.load`, this allocates nothing on the word of the array's header."""
    buffer = io.BytesIO(content)
    np.lib.format.read_magic(buffer)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(buffer)
    if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != len(content) - buffer.tell():
        raise ValueError("an array is not numeric, or has the wrong length")
    return np.frombuffer(content, dtype, offset=buffer.tell()).reshape(shape, order="F" if fortran else "C")
