"""Sphinx's settings for the manual. ``make docs`` builds it into docs/_build."""

import re
import sys
from collections import defaultdict

import linmeta as lm

sys.modules["linmeta.parts"] = lm.parts  # autodoc imports a module by the name that it is shown under

project = "linmeta"
release = lm.__version__

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx-mathjax-offline",  # copies MathJax into the site, which then needs no network
]
LIST_OF_NAMES = "_names.md"
autosummary_generate = [LIST_OF_NAMES]
# `Check` and `check` would be one file on macOS and Windows.
autosummary_filename_map = {f"linmeta.{name}": f"linmeta.{name}-class" for name in ("Check", "Claim")}
exclude_patterns = ["_build", LIST_OF_NAMES]
templates_path = ["_templates"]

html_theme = "furo"
html_title = f"linmeta {release}"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False

# The pages are written in GitHub's Markdown, so that they also read well in the repository.
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3
smartquotes = False  # the docstrings quote strings that a reader may copy

default_role = "py:obj"  # `Name` in a docstring links to that name
autodoc_typehints = "none"  # the docstrings give the types, in words
numpydoc_show_class_members = False  # autodoc lists the methods
toc_object_entries_show_parents = "hide"

# The sections of the API reference, in order, by the subpackage that defines a name.
SECTIONS = {
    "experiments": "Running experiments",
    "stats": "Verdicts from tables",
    "testing": "Property tests",
    "plotting": "Plots",
    "problems": "Problems",
    "metrics": "Metrics",
    "linear": "Linear estimators",
    "meta": "Meta-learners",
    "models": "Models",
    "theory": "Claims",
    "report": "Reports",
}
OTHER_SECTION = "Other types and errors"


def public_names_by_section():
    """Every public class and function, so that a new one appears in the reference by itself."""
    found = defaultdict(list)
    for prefix, module in (("", lm), ("models.", lm.models), ("parts.", lm.parts), ("testing.", lm.testing)):
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            if callable(value):
                subpackage = "models" if module is lm.models else value.__module__.split(".")[1]
                found[SECTIONS.get(subpackage, OTHER_SECTION)].append(prefix + name)
    return {title: found[title] for title in (*SECTIONS.values(), OTHER_SECTION)}


def write_list_of_names(app, config):
    """reference.md includes this list, and autosummary writes a page for each name in it."""
    lines = []
    for title, names in public_names_by_section().items():
        lines += [f"## {title}", "```{eval-rst}", ".. currentmodule:: linmeta", ""]
        lines += [".. autosummary::", "   :toctree: api", "   :signatures: none", ""]
        lines += [*(f"   {name}" for name in names), "```"]
    (app.srcdir / LIST_OF_NAMES).write_text("\n".join(lines), encoding="utf-8")


def translate_inline_math(app, page, source):
    """GitHub writes inline mathematics as $`x`$, and MyST as {math}`x`."""
    source[0] = re.sub(r"\$(`[^`]+`)\$", r"{math}\1", source[0])


def skip_foreign_member(app, what, name, member, skip, options):
    """Leaves out the methods that a class inherits from scikit-learn or from Python."""
    function = getattr(member, "fget", None) or getattr(member, "func", member)  # of a property, or a cached one
    defined_in = getattr(function, "__module__", None) or ""
    return skip or not defined_in.startswith("linmeta")


def setup(app):
    app.connect("config-inited", write_list_of_names)
    app.connect("source-read", translate_inline_math)
    app.connect("autodoc-skip-member", skip_foreign_member)
