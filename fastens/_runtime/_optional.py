"""Lazy imports of the packages that come with extras."""

import importlib
from typing import Any


def require_extra(module: str, extra: str) -> Any:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this feature needs {module.partition('.')[0]}, which comes with the extra fastens[{extra}]: "
            f'run pip install ".[{extra}]" in a clone of fastens ({error})'
        ) from error
