"""Every Python example in the README and the docs runs, and the reference names everything public."""

import re
from pathlib import Path

import matplotlib
import pytest

import fastens as fe

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("module", [fe, fe.kernels, fe.theory, fe.diagnostics, fe.data, fe.extend])
def test_the_reference_lists_every_public_name(module):
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in module.__all__ if not re.search(rf"[`.]{name}\b", reference)] == []
