"""Sphinx's settings for `python -m setup_helpers docs`.

The source folder is the whole clone, so the README and the changelog are pages, and a link that works in the
repository works on the site.
"""

import re
import shutil

from fastens import __version__

project = "fastens"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/figures/*.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3
smartquotes_action = "D"  # dashes only, as the quotes of "auto" must stay straight

default_role = "py:obj"  # a `name` in a docstring becomes a link if the reference has it
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_google_docstring = False
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"fastens {release}"
html_static_path = html_css_files = ["site.css"]
html_copy_source = html_show_copyright = False


def add_sidebar(app, name, source):
    """The README's table of pages is the sidebar: each row is a group. A page that it omits fails the build."""
    if name == root_doc:
        for group, links in re.findall(r"^\| (.+?) \| (\[.+) \|$", source[0].partition("## Manual")[2], re.M):
            pages = "\n".join(re.findall(r"\]\((.+?)\.md\)", links))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {group}\n\n{pages}\n```\n"
    elif name.startswith("docs/figures/"):  # a table that a command writes, with no title
        source[0] = f"---\norphan: true\n---\n# {name.rpartition('/')[2].capitalize()}\n\n{source[0]}"


def link_pages(app, kind, name, value, options, lines):
    """A docstring's mention of docs/PAGE.md becomes a link, which the build checks."""
    lines[:] = [re.sub(r"\b(docs/[\w-]+)\.md", r":doc:`/\1`", line) for line in lines]


def hide_private_constructors(app, kind, name, value, options, signature, annotation):
    """Users get these from fastens, and never build them."""
    if kind == "class" and value.__name__ in ("Statistics", "Coding", "Fit", "Observation"):
        return "", None


def add_index(app, error):
    if error is None:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", add_sidebar)
    app.connect("autodoc-process-docstring", link_pages)
    app.connect("autodoc-process-signature", hide_private_constructors)
    app.connect("build-finished", add_index)
