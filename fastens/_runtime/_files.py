"""Writing a file so that readers see the old content or the new, never a part."""

import contextlib
import errno
import io
import os
import re
import stat
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/[^/]+)/fd/\d+")
_NO_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)
# Windows cannot replace a file while a reader or a virus scanner has it open.
_PAUSES_BEFORE_RETRY = (0.01, 0.05, 0.25, 1.0) if os.name == "nt" else ()


@contextlib.contextmanager
def write_atomically(path: PathLike, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` once it is whole. `durable` also survives a power cut.

    A path that is not a regular file, such as a pipe or /dev/stdout, gets the whole content written through it.
    """
    try:
        with _writing_through(path) if _is_stream(path) else _replacing(path, durable) as file:
            yield file
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def _is_stream(path: PathLike) -> bool:
    try:
        # A descriptor may lead to a regular file, which others go on writing to.
        return not stat.S_ISREG(os.stat(path).st_mode) or bool(_DESCRIPTOR.fullmatch(os.path.abspath(path)))
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _writing_through(path: PathLike) -> Iterator[BinaryIO]:
    buffer = io.BytesIO()  # writers may seek, and a failure must send nothing
    yield buffer
    with open(path, "ab") as file:
        file.write(buffer.getvalue())


@contextlib.contextmanager
def _replacing(path: PathLike, durable: bool) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
            if durable:
                _sync(file)
        with contextlib.suppress(OSError):  # a new file, or a file system without permissions
            temporary.chmod(target.stat().st_mode & 0o777)
        for pause in _PAUSES_BEFORE_RETRY:
            with contextlib.suppress(PermissionError):
                temporary.replace(target)
                return
            time.sleep(pause)
        temporary.replace(target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _sync(file: BinaryIO) -> None:
    file.flush()
    try:
        os.fsync(file.fileno())
    except OSError as error:
        if error.errno not in _NO_SYNC:  # some network file systems lack it
            raise
