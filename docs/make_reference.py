"""Writes docs/reference.md from the docstrings: ``make docs``."""

import inspect
import re
import textwrap
from pathlib import Path

import linmeta as lm


def markdown(docstring):
    """A numpydoc docstring, with its sections as lists and its mathematics for GitHub."""
    text = re.sub(r":math:`([^`]+)`", lambda found: f"$`{' '.join(found[1].split())}`$", docstring or "")
    text = re.sub(
        r"\.\. math::\n((?:\n? +.*\n?)+)", lambda found: f"```math\n{textwrap.dedent(found[1]).strip()}\n```\n", text
    )
    summary, *sections = re.split(r"\n+([A-Z][\w ]+)\n-{4,}\n", text)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        entries = (entry.partition("\n") for entry in re.split(r"\n(?=\S)", body.strip()))
        items = "\n".join(f"- `{head}` {' '.join(rest.split())}".rstrip() for head, _, rest in entries)
        summary += f"\n\n{title}:\n\n" + (f"```pycon\n{body}\n```" if title == "Examples" else items)
    return summary


def call(name, value):
    parameters = [own.replace(annotation=own.empty) for own in inspect.signature(value).parameters.values()]
    shown = inspect.Signature([own for own in parameters if own.name != "self"])
    return re.sub(r"<function (\w+) at \w+>", r"\1", f"`{name}{shown}`")


def describe(name, value, seen):
    is_error = isinstance(value, type) and issubclass(value, Exception)
    if not callable(value):
        return
    yield f"## {name}\n\n{'' if is_error else call(name, value)}\n\n{markdown(inspect.getdoc(value))}"
    for method_name, method in inspect.getmembers(value, inspect.isroutine) if isinstance(value, type) else ():
        function = getattr(method, "__func__", method)
        is_ours = inspect.isfunction(function) and function.__module__.startswith("linmeta")
        if is_ours and not method_name.startswith("_") and function.__doc__:
            first = seen.setdefault(function, name)
            about = markdown(inspect.getdoc(function)) if first == name else f"As in `{first}`."
            yield f"**Method** {call(method_name, method)}: {about}"


def reference():
    parts, seen = ["# API reference\n\n`make docs` writes this page from the docstrings."], {}
    for prefix, module in (("", lm), ("models.", lm.models), ("parts.", lm.parts), ("testing.", lm.testing)):
        for name in module.__all__:
            parts += describe(prefix + name, getattr(module, name), seen)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
