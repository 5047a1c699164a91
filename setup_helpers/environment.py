"""A virtual environment in the clone, with fastens and one of its extras installed."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_FOLDER = ROOT / ".venv"


def program(name: str) -> str:
    return str(_FOLDER / ("Scripts" if os.name == "nt" else "bin") / name)


def install(extra: str) -> None:
    """Does nothing if this extra was installed for the present pyproject.toml."""
    stamp = _FOLDER / f"installed-{extra}-{hashlib.sha256((ROOT / 'pyproject.toml').read_bytes()).hexdigest()[:12]}"
    if stamp.exists():
        return
    print(f"Installing fastens[{extra}] into {_FOLDER.name}", file=sys.stderr)
    venv.create(_FOLDER, with_pip=True, symlinks=os.name != "nt")
    subprocess.run([program("python"), "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}[{extra}]"], check=True)
    stamp.touch()
