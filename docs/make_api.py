"""Write docs/api.md from the docstrings: python docs/make_api.py"""

import inspect
import re
import textwrap
from pathlib import Path

import skhpo
from skhpo._keras.inline.models import OpenModel

PAGE = Path(__file__).parent / "api.md"


def public_objects():
    for name in skhpo.__all__:
        if not inspect.ismodule(member := getattr(skhpo, name)):
            yield f"skhpo.{name}", member
    for module in (skhpo.space, skhpo.stop, skhpo.choose, skhpo.plots):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)
    yield "skhpo.keras.searchable", skhpo.keras.searchable
    yield "Methods of a skhpo.keras model", OpenModel


def own_methods(cls):
    """Yield the documented public members that skhpo defines, not those that it inherits."""
    for name in sorted(name for name in dir(cls) if not name.startswith(("_", "set_"))):
        member = inspect.getattr_static(cls, name)
        member = getattr(member, "fget", None) or getattr(member, "fn", member)
        if inspect.isfunction(member) and member.__module__.startswith("skhpo") and member.__doc__:
            yield name, member, isinstance(inspect.getattr_static(cls, name), property)


def signature(member):
    found = inspect.signature(member)
    bare = [
        p.replace(annotation=p.empty)
        for p in found.parameters.values()
        if p.name not in ("self", "model")
    ]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def markdown(docstring):
    """Turn numpydoc's sections into lists, and its examples into code blocks."""
    summary, *rest = re.split(r"^(\w+)\n-{3,}\n", inspect.cleandoc(docstring), flags=re.MULTILINE)
    parts = [summary.strip()]
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body.strip()}\n```")
            continue
        entries, _, afterword = body.strip().partition("\n\n")
        items = [entry.partition("\n") for entry in re.split(r"\n(?=\S)", entries)]
        lines = (f"- `{head}` {' '.join(text.split())}".rstrip() for head, _, text in items)
        parts += [f"**{title}**", "\n".join(lines), afterword]
    return re.sub(r"(?<!`)``(?!`)", "`", "\n\n".join(filter(None, parts)))


def render():
    parts = ["# API reference", "Generated from the docstrings by `python docs/make_api.py`."]
    for name, member in public_objects():
        parts.append(f"## {name}")
        if inspect.isclass(member) and issubclass(member, Exception):
            parts.append(markdown(member.__doc__))
            continue
        if member is not OpenModel:
            call = textwrap.fill(
                name.rpartition(".")[2] + signature(member), 96, subsequent_indent="    "
            )
            parts += [f"```py\n{call}\n```", markdown(member.__doc__)]
        for method, function, is_property in own_methods(member) if inspect.isclass(member) else ():
            parts += [
                f"### `{method}{'' if is_property else signature(function)}`",
                markdown(function.__doc__),
            ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
