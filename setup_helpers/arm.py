"""Run tests on an emulated 64-bit ARM: python -m setup_helpers arm [pytest's arguments]

It needs apt and the sources of Debian 12 or later. The emulator, Debian's arm64 Python and the aarch64 wheels are
unpacked into .arm in the clone, and nothing is installed on the system. Emulation shows results, never speed.
"""

import os
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

from setup_helpers.environment import ROOT

_FOLDER = ROOT / ".arm"
_EMULATOR, _SYSTEM, _WHEELS = _FOLDER / "emulator", _FOLDER / "system", _FOLDER / "wheels"
_PYTHON = _SYSTEM / "usr/bin/python3"
_TESTS = ["tests/kernels", "tests/actions"]
_TEST_TOOLS = ["pytest", "pytest-timeout", "hypothesis", "pandas", "polars", "pyarrow"]
_CPU = "neoverse-n1"  # a common server core; qemu's default has every extension, and is slow to emulate


def _unpack_debian(architecture: str, packages: list[str], into: Path) -> None:
    """apt keeps its lists and downloads in our folder, and believes that nothing is installed yet."""
    state = _FOLDER / "apt" / architecture
    for part in ("lists/partial", "archives/partial"):
        (state / part).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True)
    for archive in (state / "archives").glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", archive, into], check=True)


def _fetch() -> None:
    native = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    _unpack_debian(native, ["qemu-user-static"], _EMULATOR)
    _unpack_debian("arm64", ["python3", "libstdc++6", "libgomp1"], _SYSTEM)
    if not (_SYSTEM / "lib").exists():  # from Debian 13, all libraries are under usr
        (_SYSTEM / "lib").symlink_to("usr/lib")
    venv.create(_FOLDER / "pip", with_pip=True)
    version = _PYTHON.resolve().name.removeprefix("python")
    target = [f"--python-version={version}", "--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64"]
    core = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    install: list[str | Path] = [
        _FOLDER / "pip/bin/pip",
        "install",
        "--quiet",
        "--upgrade",
        "--only-binary=:all:",
        "--target",
        _WHEELS,
    ]
    subprocess.run([*install, *target, *core, *_TEST_TOOLS], check=True)


def run_tests(arguments: list[str]) -> None:
    if not shutil.which("apt-get"):
        sys.exit(__doc__)
    if not (stamp := _FOLDER / "fetched").exists():
        print(f"Fetching an emulator, Python and wheels into {_FOLDER.name}", file=sys.stderr)
        _fetch()
        stamp.touch()
    emulate: list[str | Path] = [_EMULATOR / "usr/bin/qemu-aarch64-static", "-cpu", _CPU, "-L", _SYSTEM]
    variables = {"PYTHONPATH": str(_WHEELS), "NUMBA_CACHE_DIR": str(_FOLDER / "cache"), "OPENBLAS_NUM_THREADS": "1"}
    pytest: list[str | Path] = [_PYTHON, "-s", "-m", "pytest", "--timeout=0", *(arguments or _TESTS)]
    subprocess.run([*emulate, *pytest], check=True, cwd=ROOT, env=os.environ | variables)
