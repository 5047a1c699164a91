"""The disk cache of compiled code."""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import shutil
import sys
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import serialize, types
from numba.core.compiler import CompileResult

from fastens._runtime._files import write_atomically

_PACKAGE = Path(__file__).parents[2]
IS_USABLE = hasattr(CompileResult, "_rebuild") and hasattr(CompileResult, "_reduce")


class DiskCache:
    """One checksummed file for each signature, under a stamp of all compiled source.

    Numba's own cache misses edits to callees, can cross entries when processes race, breaks on a truncated
    file or a user's type, and stops the import when nothing is writable.
    """

    cache_path = None

    def __init__(self, name: str) -> None:
        self._name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        name = self._file_name(signature, context.codegen())
        if name is None:
            return None
        for folder in cache_folders():
            with contextlib.suppress(OSError):
                content = (folder / name).read_bytes()
                if hashlib.sha256(content[32:]).digest() == content[:32]:
                    return CompileResult._rebuild(context, *pickle.loads(content[32:]))
        _announce_compilation()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        name = self._file_name(signature, result.codegen)
        if name is None or result.library.has_dynamic_globals:
            return
        payload = serialize.dumps(result._reduce())
        for folder in cache_folders():
            with contextlib.suppress(OSError):
                _create(folder)
                with write_atomically(folder / name, durable=False) as file:
                    file.write(hashlib.sha256(payload).digest() + payload)
                return

    def flush(self) -> None:
        """Entries never go stale, as their folder is named after the source."""

    def _file_name(self, signature: Any, codegen: Any) -> str | None:
        if not all(_is_cacheable(argument) for argument in signature):
            return None
        settings = (numba.config.BOUNDSCHECK, str(numba.config.OPT), codegen.magic_tuple())
        versions = (sys.version, numba.__version__, llvmlite.__version__)
        key = repr(([str(argument) for argument in signature], settings, versions))
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"


def _is_cacheable(argument: Any) -> bool:
    """A user's class may be edited, or absent, in the next process."""
    if isinstance(argument, types.Array):
        return type(argument) is types.Array and _is_cacheable(argument.dtype)
    return isinstance(argument, types.Number | types.Boolean) or getattr(argument, "cacheable", False)


@functools.cache
def cache_folders() -> tuple[Path, ...]:
    """Where compiled code is looked for; it is written to the first that allows it."""
    stamp = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        source = path.read_bytes()
        if b"fastens._runtime" in source or b"numba" in source:
            stamp.update(source)
    if numba.config.CACHE_DIR:
        roots = [Path(numba.config.CACHE_DIR)]
    else:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        roots = [_PACKAGE / "__pycache__", Path(home)]
    return tuple(root / "fastens" / stamp.hexdigest()[:16] for root in roots)


def _create(folder: Path) -> None:
    if not folder.exists() and _PACKAGE in folder.parents:
        # No other installation reads this folder, so code of other stamps is dead.
        for stale in set(folder.parent.glob("*")) - {folder}:
            shutil.rmtree(stale, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)


@functools.cache
def _announce_compilation() -> None:
    logging.getLogger("fastens").warning("fastens: compiling for this machine; later runs load it from disk")
