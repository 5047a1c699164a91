import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Python:
    """Runs code in new interpreters."""

    def start(self, code, *, cwd=ROOT, **variables):
        environment = os.environ | {"PYTHONPATH": str(cwd)} | {name: str(value) for name, value in variables.items()}
        command = [sys.executable, "-c", textwrap.dedent(code)]
        return subprocess.Popen(command, cwd=cwd, env=environment, text=True, stdout=-1, stderr=-1)

    def finish(self, process):
        out, err = process.communicate(timeout=600)
        assert process.returncode == 0, out + err
        return out.strip(), err

    def run(self, code, **options):
        return self.finish(self.start(code, **options))


@pytest.fixture
def python():
    return Python()
