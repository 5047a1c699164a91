"""The flag that brings in a user's own policies and environments."""

import argparse
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any


def add_import_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="FILE.py|MODULE",
        help="run this code first, so that its policies and environments can be named; repeat it for more",
    )


def own_kinds(sources: Sequence[str]) -> dict[str, Any]:
    """What these files and modules define, by name."""
    modules = [_run_file(Path(source)) if source.endswith(".py") else _import(source) for source in sources]
    return {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if not name.startswith("_") and not isinstance(value, ModuleType | str)
    }


def own_places(error: BaseException, sources: Sequence[str]) -> list[str]:
    """The last line of the user's code that an error passed, if any, as a message has no traceback."""
    files = {getattr(sys.modules.get(source), "__file__", str(Path(source).resolve())) for source in sources}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    if not frames and error.__context__ is not None:
        return own_places(error.__context__, sources)
    return [f"at {Path(frame.filename).name}, line {frame.lineno}" for frame in frames[-1:]]


def _import(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"--import {name}: give a file that ends in .py, or the name of a module")
    _search(Path.cwd())
    return importlib.import_module(name)


def _run_file(path: Path) -> ModuleType:
    """As for a script, the files beside it can be imported, and its code travels to Dask's workers."""
    source = path.read_bytes()
    _search(path.resolve().parent)
    name = path.stem.replace(".", "_")
    if name in sys.modules or ((found := importlib.util.find_spec(name)) and found.origin != str(path.resolve())):
        name = f"{name}_file"  # so that it hides no other module
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path.resolve())
    # Python's cache of bytecode would miss an edit of the same length within a second.
    exec(compile(source, module.__file__, "exec"), vars(module))
    if importlib.util.find_spec("cloudpickle"):
        importlib.import_module("cloudpickle").register_pickle_by_value(module)
    return module


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
