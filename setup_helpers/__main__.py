"""Usage: python -m setup_helpers {demo,test,lint,bench} [arguments of the last command that it runs]"""

import subprocess
import sys

from setup_helpers.environment import ROOT, install, program

_DEMO = "fastens simulate --policy ensemble --policy thompson --policy linucb --runs 100 --seed 0 --plot regret.png"
_TASKS = {
    "demo": ("plot", [_DEMO]),
    "test": ("dev", ["pytest -n 2 --dist loadfile"]),
    "lint": ("dev", ["ruff check", "ruff format --check", "mypy", "lint-imports --no-logo"]),
    "bench": ("dev", ["python -m setup_helpers.asv_machine", "asv run"]),
}


def main(arguments: list[str]) -> int:
    if sys.hexversion < 0x030B0000:
        sys.exit("fastens needs Python 3.11 or later")
    if not arguments or arguments[0] not in _TASKS:
        sys.exit(__doc__)
    extra, lines = _TASKS[arguments[0]]
    commands = [line.split() for line in lines]
    commands[-1] += arguments[1:]
    try:
        install(extra)
        for name, *rest in commands:
            subprocess.run([program(name), *rest], check=True, cwd=ROOT)
    except subprocess.CalledProcessError as error:
        return error.returncode
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
