"""Usage: python -m setup_helpers {demo,test,quick,lint,docs,bench,arm} [arguments of the last command that it runs]"""

import shlex
import subprocess
import sys

from setup_helpers.environment import ROOT, install, program

_DEMO = "fastens simulate --policy ensemble --policy thompson --policy linucb --runs 100 --seed 0 --plot regret.png"
# Every page is read afresh, as Sphinx warns of a broken link only when it reads or writes its page.
_SITE = "sphinx-build --fail-on-warning --fresh-env --quiet --conf-dir docs --doctree-dir build/doctrees . build/site"
_TASKS = {
    "demo": ("plot", [_DEMO]),
    "test": ("dev", ["pytest -n 2 --dist loadfile"]),
    "quick": ("dev", ['pytest -n 2 --dist loadfile -m "not slow"']),
    "lint": ("dev", ["ruff check", "ruff format --check", "mypy", "lint-imports --no-logo"]),
    "docs": ("docs", [_SITE]),
    "bench": ("dev", ["python -m setup_helpers.asv_machine", "asv run"]),
}


def _run(task: str, arguments: list[str]) -> None:
    extra, lines = _TASKS[task]
    commands = [shlex.split(line) for line in lines]
    commands[-1] += arguments
    install(extra)
    for name, *rest in commands:
        subprocess.run([program(name), *rest], check=True, cwd=ROOT)


def main(arguments: list[str]) -> int:
    if sys.hexversion < 0x030B0000:
        sys.exit("fastens needs Python 3.11 or later")
    if not arguments or arguments[0] not in (*_TASKS, "arm"):
        sys.exit(__doc__)
    task, *rest = arguments
    try:
        if task == "arm":
            from setup_helpers import arm  # only now, as it needs Python 3.11 to import

            arm.run_tests(rest)
        else:
            _run(task, rest)
    except subprocess.CalledProcessError as error:
        return error.returncode
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
