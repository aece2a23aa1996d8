"""The public names of all six packages. `python -m integration.public_names` counts those that are fully documented.

A name is public if an `__all__` outside the private modules lists it, or if the user pages show it or its module.
"""

import doctest
import importlib.util
import inspect
import pkgutil
import re
from collections import defaultdict

from integration.environments import PACKAGES, PAGES, ROOT

OURS = "|".join(package.replace("-", "_") for package in PACKAGES)


def public_names():
    """Each public module's name, and the public names in it."""
    names = defaultdict(set)
    for path in [*_modules_with_all(), *_paths_in_user_pages()]:
        if path.startswith("linkconv.spconv") and not importlib.util.find_spec("spconv"):
            continue  # spconv has no wheels for this platform
        found = pkgutil.resolve_name(path)
        if inspect.ismodule(found):
            names[path].update(getattr(found, "__all__", None) or _defined_in(found))
        else:
            module, _, name = path.rpartition(".")
            if inspect.ismodule(pkgutil.resolve_name(module)):
                names[module].add(name)
    return {module: sorted(names[module]) for module in sorted(names)}


def _modules_with_all():
    for source in ROOT.glob("packages/*/src"):
        for file in source.rglob("*.py"):
            module = ".".join(file.relative_to(source).with_suffix("").parts).removesuffix(".__init__")
            if "._" not in module and b"\n__all__ = " in file.read_bytes():
                yield module


def _paths_in_user_pages():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES if page.name != "development.md")
    yield from re.findall(rf"`((?:{OURS})(?:\.\w+)+)", text)
    for module, names in re.findall(rf"^from ((?:{OURS})[\w.]*) import (\w+(?:, \w+)*)", text, re.MULTILINE):
        yield from (f"{module}.{name}" for name in names.split(", "))


def _defined_in(module):
    own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    return [name for name in own if not name.startswith("_")]


def docstring_gaps():
    """What the docstring of each public function and class lacks. One with several names counts once."""
    paths = {}
    for module, names in public_names().items():
        for name in names:
            value = getattr(importlib.import_module(module), name)
            if inspect.isclass(value) or inspect.isroutine(value):
                paths.setdefault(value, f"{module}.{name}")
    return {path: _missing_sections(value) for value, path in paths.items()}


def _missing_sections(value):
    docstring = value.__doc__ or ""
    missing = []
    if _takes_arguments(value) and not re.search(r"^ *(Args|Attributes):$", docstring, re.MULTILINE):
        missing.append("Args")
    examples = doctest.DocTestParser().get_examples(docstring)
    if all(example.options.get(doctest.SKIP) for example in examples):
        missing.append("an example that runs")
    return missing


def _takes_arguments(value):
    # `(*args, **kwargs)` is what a class with no constructor inherits from nn.Module or Protocol.
    return list(inspect.signature(value).parameters) not in ([], ["args", "kwargs"])


if __name__ == "__main__":
    gaps = docstring_gaps()
    for path, missing in gaps.items():
        if missing:
            print(f"{path} lacks {' and '.join(missing)}")
    complete = sum(not missing for missing in gaps.values())
    print(f"{complete} of {len(gaps)} public functions and classes have Args and an example")
