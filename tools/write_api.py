"""Write docs/api.md from the package: `python tools/write_api.py`.

That page is the record of what is public. A test fails if the package differs from it.
"""

import ast
import inspect
import itertools
import pkgutil
import re
import sys
from pathlib import Path
from typing import NamedTuple

import typer

import lanewise as lw
from lanewise._tools.cli import app

PAGE = Path(__file__).parents[1] / "docs/api.md"
HEADER = """\
# The API

Every public name, with the start of its docstring; `help(name)` has the rest.
These stay from release to release, and all else is private. `python tools/write_api.py` writes
this page.
"""
# Other classes come only from functions, so their constructors are private.
CONSTRUCTED = {"Access", "Layout", "Swizzle", "SwizzledLayout", "XorMap"}
# Public functions return these, so their members are public though their names are not.
RETURNED = ["lanewise._jit.checks:Check", "lanewise._jit.compiled:MemoryAccess"]


class Entry(NamedTuple):
    usage: str
    doc: str | None


def modules(module=lw):
    yield module
    for name in module.__all__:
        if inspect.ismodule(member := getattr(module, name)):
            yield from modules(member)


def parameters(function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    shown = inspect.Signature([p for p in bare if p.name not in ("self", "cls")])
    return str(shown).replace("'", '"')


def documented_assignments(body):
    """Each public name that `body` assigns, with the string that follows it."""
    for node, following in itertools.pairwise([*body, None]):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            name = ast.unparse(target).removeprefix("self.")
            doc = getattr(getattr(following, "value", None), "value", None)
            if re.fullmatch(r"[^\W_]\w*", name):
                yield name, doc if isinstance(following, ast.Expr) else None


def source_of(name, value):
    """The top-level statements of each of our modules that holds `value` as `name`."""
    for module in [*sys.modules.values()]:
        if getattr(module, "__name__", "").startswith("lanewise.") and (
            vars(module).get(name) is value
        ):
            yield ast.parse(inspect.getsource(module)).body


def fields(cls):
    statements = itertools.chain.from_iterable(source_of(cls.__name__, cls))
    for node in statements:
        if isinstance(node, ast.ClassDef) and node.name == cls.__name__:
            yield from documented_assignments(node.body)
            for method in node.body:
                if isinstance(method, ast.FunctionDef):
                    own = [x for x in method.body if re.match(r"self\.|['\"]", ast.unparse(x))]
                    yield from documented_assignments(own)


def members(cls):
    """Its fields and its methods and properties, by name. Only a field may lack a docstring."""
    held, computed = {}, {}
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("lanewise"):
            continue
        held |= {name: Entry(f".{name}", doc) for name, doc in fields(base)}
        for name, member in vars(base).items():
            if name in held or not is_offered(name, member):
                continue
            if inspect.isfunction(getattr(member, "__func__", member)):
                method = getattr(base, name)
                computed[name] = Entry(f".{name}{parameters(method)}", inspect.getdoc(method))
            else:  # a property of some kind
                computed[name] = Entry(f".{name}", member.__doc__)
    return held, computed


def class_entries(cls):
    held, computed = members(cls)
    name, doc = cls.__name__, summary(cls.__doc__)
    if plain := [f"`{field.usage}`" for field in held.values() if not field.doc]:
        doc = doc and f"{doc} Has {', '.join(plain)}."
    yield Entry(name + (parameters(cls) if name in CONSTRUCTED else ""), doc)
    listed = [*(field for field in held.values() if field.doc), *computed.values()]
    yield from sorted(Entry(name + usage, doc) for usage, doc in listed)


def summary(doc):
    return " ".join((doc or "").split("\n\n")[0].split())


def is_offered(name, member):
    protocols = ("__array__", "__call__", "__dlpack__", "__getitem__", "__len__")
    return name[0] != "_" or (name in protocols and bool(member.__doc__))


def entries(module):
    if dtypes := [name for name in module.__all__ if isinstance(getattr(module, name), lw.DType)]:
        yield Entry("`, `".join(dtypes), "Each is a `DType`.")
    for name in sorted(module.__all__, key=str.lower):
        value = getattr(module, name)
        if inspect.ismodule(value) or isinstance(value, lw.DType):
            continue
        if module is lw and value.__module__.startswith("lanewise.layout"):
            yield Entry(name, f"`lanewise.layout.{name}`.")
        elif inspect.isclass(value):
            yield from class_entries(value)
        elif callable(value):
            yield Entry(name + parameters(value), value.__doc__)
        else:
            assigned = (documented_assignments(body) for body in source_of(name, value))
            docs = (doc for found, doc in itertools.chain(*assigned) if found == name)
            yield Entry(name, next(docs, None))


def commands(command, path):
    words = [path]
    for parameter in command.params:
        is_option = parameter.param_type_name == "option"
        flags = "/".join([*parameter.opts, *parameter.secondary_opts])
        word = flags if is_option else parameter.name.upper()
        words.append(word if parameter.required else f"[{word}]")
    yield Entry(" ".join(words), command.help)
    for name, child in sorted(getattr(command, "commands", {}).items()):
        yield from commands(child, f"{path} {name}")


def sections():
    found = {f"`{module.__name__}`": [*entries(module)] for module in modules()}
    found["Results"] = [x for name in RETURNED for x in class_entries(pkgutil.resolve_name(name))]
    found["The command"] = [*commands(typer.main.get_command(app), "lanewise")]
    return found


def page():
    lines = [HEADER]
    for title, listed in sections().items():
        lines += [f"## {title}\n", "| Name | Meaning |", "|---|---|"]
        for usage, doc in listed:
            if (
                "_tiled(" in usage
            ):  # it shares the row of the full-width form, which sorts before it
                lines[-1] = lines[-1].replace("` |", f"`<br>`{usage}` |", 1)
            else:
                lines.append("| `{}` | {} |".format(usage, summary(doc).replace("|", r"\|")))
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
