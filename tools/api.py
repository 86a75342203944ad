"""Write the API reference, the snapshot of public names and signatures, and the top-level names for editors.

Run it as `make api`. It prints each change that would break a caller of the snapshot that it replaces.
"""

import ast
import inspect
import pkgutil
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import ndfuse as nf
from ndfuse._numpy import homes

ROOT = Path(__file__).parents[1]
REFERENCE, SNAPSHOT = ROOT / "docs" / "api.md", ROOT / "tests" / "api.txt"
STUB = ROOT / "src" / "ndfuse" / "_names.pyi"
FAMILIES_STUB = ROOT / "src" / "ndfuse" / "_numpy" / "__init__.pyi"
TOP_LEVEL = {"Device", "Error", "config", "devices", *nf._HOMES}
STUB_HEADER = """\
# `make api` writes this file. It tells editors and type checkers the names that are loaded on first use.
# ruff: noqa
# fmt: off
"""
INTRODUCTION = """\
# API reference

`make api` writes this page from the docstrings; `help()` gives their full text. A class lists the members that it adds
to its public bases. A default of `...` is one that has no short spelling. Types and constants without a description are
NumPy's or ml_dtypes'. NumPy's other names exist too, and run [on the host](interop.md#names-that-run-on-the-host).
"""


def public_modules() -> list[ModuleType]:
    package = Path(nf.__file__).parent
    paths = (path.relative_to(package.parent).with_suffix("") for path in package.rglob("*.py"))
    names = (".".join(path.parts).removesuffix(".__init__") for path in paths)
    return [import_module(name) for name in sorted(names) if "._" not in name and name != "ndfuse.cli"]


def exports(module: ModuleType) -> dict[str, Any]:
    """A module's own public names, without its submodules and what it looks up in NumPy."""
    names = TOP_LEVEL if module is nf else getattr(module, "__all__", ())
    values = {name: getattr(module, name) for name in sorted(names, key=lambda name: (name.lower(), name))}
    return {name: x for name, x in values.items() if not name.startswith("_") and not isinstance(x, ModuleType)}


def is_ours(value: Any) -> bool:
    module = getattr(value, "__module__", None)
    return isinstance(module, str) and module.partition(".")[0] == "ndfuse"


def members(value: Any, exported: set[int]) -> list[str]:
    """The public attributes of a class or a lone object, except those that come from another exported class."""
    cls = value if isinstance(value, type) else type(value)
    inherited = {
        base for parent in cls.__mro__ if parent is not value and id(parent) in exported for base in parent.__mro__
    }
    own = (base for base in cls.__mro__ if is_ours(base) and base not in inherited)
    names = {name for base in own for name in vars(base)}
    return sorted(name for name in names if not name.startswith("_") and hasattr(value, name))


def public_names() -> Iterator[tuple[str, str, Any]]:
    """Each name's module, its path in that module, and its value. Members follow their class."""
    modules = {module.__name__: exports(module) for module in public_modules()}
    exported = {id(value) for values in modules.values() for value in values.values()}
    for module, values in modules.items():
        for name, value in values.items():
            yield module, name, value
            if is_ours(value) and (not isinstance(value, type) or name == value.__name__):
                for member in members(value, exported):
                    yield module, f"{name}.{member}", getattr(value, member)


def _is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, float, str)


def signature(value: Any) -> str:
    """The parameters in brackets, or nothing for what is not ours to call. It reads the same with any NumPy."""
    if not callable(value) or not is_ours(value) or value is nf.ufunc:  # as in NumPy, users make no ufuncs
        return ""
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # the constructor is that of a builtin base
        return ""
    bare = [
        x.replace(annotation=x.empty, default=x.default if x.default is x.empty or _is_literal(x.default) else ...)
        for x in parameters
        if x.name != "self"
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=...")


def summary(value: Any) -> str:
    """The first sentence of our docstring."""
    # A property of the compiled core is a descriptor, which knows only its class.
    documented = value.fget if isinstance(value, property) else getattr(value, "__objclass__", value)
    paragraph = " ".join(((is_ours(documented) and value.__doc__) or "").strip().split("\n\n")[0].split())
    return re.split(r"(?<=\.) (?=[A-Z`])", paragraph)[0]


def reference() -> str:
    pages: dict[str, list[str]] = {}
    for module, name, value in public_names():
        owner, _, member = name.rpartition(".")
        if isinstance(value, nf.ufunc):
            line = f"- `{name}({'x' if value.nin == 1 else 'x1, x2'}, /, ...)`: a `ufunc`."
        else:
            line = f"{'  ' if owner else ''}- `{member}{signature(value)}`: {summary(value)}".removesuffix(": ")
        pages.setdefault(module, []).append(line)
    contents = ", ".join(f"[{module}](#{module.replace('.', '')})" for module in pages)
    sections = (f"## {module}\n\n" + "\n".join(lines) + "\n" for module, lines in pages.items())
    return "\n".join([INTRODUCTION, contents + "\n", *sections])


def snapshot() -> str:
    return "".join(f"{module}:{name}{signature(value)}\n" for module, name, value in public_names())


def _imports(names: dict[str, str]) -> list[str]:
    return sorted(f"from {module} import {name} as {name}\n" for name, module in names.items())


def stub_imports() -> str:
    """The names one by one, since some editors would take `import *` to bring a module's private ones too."""
    return "".join(_imports(nf._HOMES))


def stub() -> str:
    numpys = "".join(f"{name}: _Any\n" for name in sorted(set(dir(nf)).difference(TOP_LEVEL, nf._TOOLBOXES)))
    return "\n".join([f"{STUB_HEADER}from typing import Any as _Any\n", stub_imports(), numpys])


def families_stub() -> str:
    modules = {name: path.rpartition(".")[0] for name, path in homes.MODULES.items()}
    families = (f"from {family} import *\n" for family in sorted(set(homes.PUBLIC.values())))
    return "".join([STUB_HEADER, *_imports(homes.HELPERS | modules), *families])


def _parsed(parameters: str) -> tuple[ast.arguments, list[str], dict[str, str | None]]:
    """Also the names of the positional parameters, and the default of each named one."""
    arguments = ast.parse(f"def f{parameters}: ...").body[0].args
    positional = [x.arg for x in (*arguments.posonlyargs, *arguments.args)]
    names = [*positional, *(x.arg for x in arguments.kwonlyargs)]
    defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults, *arguments.kw_defaults]
    return arguments, positional, {name: x and ast.unparse(x) for name, x in zip(names, defaults, strict=True)}


def accepts_the_calls_of(new: str, old: str) -> bool:
    """Whether each call that fits the old signature means the same to the new."""
    if not (old and new):
        return not old
    (was, old_order, old_defaults), (now, new_order, new_defaults) = _parsed(old), _parsed(new)
    nameless = len(was.posonlyargs)
    if len(new_order) < len(old_order) or new_order[nameless : len(old_order)] != old_order[nameless:]:
        return False
    if (was.vararg and (not now.vararg or len(new_order) > len(old_order))) or (was.kwarg and not now.kwarg):
        return False
    if list(old_defaults)[nameless:] and len(now.posonlyargs) > nameless:
        return False
    renamed = dict(zip(old_order, new_order, strict=False))
    kept = {renamed.get(name, name): default for name, default in old_defaults.items()}
    are_kept = all(name in new_defaults and default in (None, new_defaults[name]) for name, default in kept.items())
    return are_kept and all(default is not None for name, default in new_defaults.items() if name not in kept)


def breaks(earlier: str) -> Iterator[str]:
    """What would stop working for the callers of an earlier snapshot."""
    for line in earlier.splitlines():
        name = line.partition("(")[0]
        try:
            now = signature(pkgutil.resolve_name(name))
        except (AttributeError, ModuleNotFoundError):
            yield f"{name} is gone"
        else:
            if not accepts_the_calls_of(now, line.removeprefix(name)):
                yield f"{line} has become {now or 'uncallable'}"


if __name__ == "__main__":
    for change in breaks(SNAPSHOT.read_text(encoding="utf-8")):
        print(change)
    SNAPSHOT.write_text(snapshot(), encoding="utf-8")
    REFERENCE.write_text(reference(), encoding="utf-8")
    STUB.write_text(stub(), encoding="utf-8")
    FAMILIES_STUB.write_text(families_stub(), encoding="utf-8")
