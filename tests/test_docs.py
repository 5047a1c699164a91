"""Every Python example in the README and the docs runs, and the reference names everything public."""

import doctest
import importlib
import re
from pathlib import Path

import matplotlib
import pytest

import fastens as fe

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = sorted(path.relative_to(ROOT) for path in (ROOT / "fastens").rglob("*.py"))


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
@pytest.mark.slow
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


def names_in_the_reference():
    """Those that its directives ask for. The site's build fails if one of them cannot be documented."""
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    names = {f"fastens.{name}" for name in re.findall(r"auto(?:class|function|module):: (?:fastens\.)?(.+)", page)}
    for module, members in re.findall(r"automodule:: (.+)\n +:members: ([^`]+)", page):
        names |= {f"{module}.{name.strip()}" for name in members.split(",")}
    return names | set(re.findall(r"`(fastens\.__\w+)`", page))


@pytest.mark.parametrize("module", [fe, fe.kernels, fe.theory, fe.diagnostics, fe.data, fe.extend])
def test_the_reference_lists_every_public_name(module):
    assert {f"{module.__name__}.{name}" for name in module.__all__} - names_in_the_reference() == set()


PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (fe, fe.data)
    for name in module.__all__
    if callable(value := getattr(module, name))
}
RETURNED_RECORDS = {"fastens.Replay", "fastens.data.Catalogue", "fastens.data.Labelled", "fastens.data.Log"}


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - RETURNED_RECORDS))
def test_public_docstrings_have_an_example(name):
    assert ">>>" in PUBLIC[name].__doc__


@pytest.mark.slow
@pytest.mark.parametrize("path", [path for path in SOURCES if ">>>" in (ROOT / path).read_text("utf-8")], ids=str)
def test_examples_in_docstrings_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(".".join(path.with_suffix("").parts)))
    assert (failed, attempted > 0) == (0, True)
