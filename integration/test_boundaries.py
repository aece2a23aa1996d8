"""The small packages stand alone, and lidar-models uses them as a stranger would."""

import ast
import importlib
from pathlib import Path

import pytest

from runtime import sync

PACKAGES = {path.name: path for path in (Path(__file__).parents[1] / "packages").glob("*/src/*") if path.is_dir()}
SMALL = sorted(set(PACKAGES) - {"lidar_models"})
NAMED_TUPLE = {"_asdict", "_fields", "_replace"}  # public, in spite of the underscore


def nodes(package):
    return [node for path in PACKAGES[package].rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]


def used_names(package):
    """Every imported module and name, and every `name.attribute`, in dotted form."""
    for node in nodes(package):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            yield f"{node.value.id}.{node.attr}"


@pytest.mark.parametrize("package", SMALL)
def test_a_small_package_imports_no_other(package):
    assert {name.partition(".")[0] for name in used_names(package)} & set(PACKAGES) == {package}


@pytest.mark.parametrize("package", SMALL)
def test_lidar_models_uses_only_public_names(package):
    used = {name.partition(".")[2] for name in used_names("lidar_models") if name.startswith(f"{package}.")}
    public = set(importlib.import_module(package).__all__)
    for part in {"serialize_pc": ["nn"], "lasermix": ["training"]}.get(package, []):  # those that need torch
        public |= {f"{part}.{name}" for name in importlib.import_module(f"{package}.{part}").__all__}
    assert used
    assert used <= public


def test_every_copy_of_the_kernel_runtime_equals_its_source():
    stale = [str(copy) for source, copy in sync.copies() if copy.read_bytes() != source.read_bytes()]
    assert not stale, "edit the files in runtime/, then run python runtime/sync.py"


def test_lidar_models_reads_no_private_attribute_of_another_package():
    def private_attributes(package):
        names = {node.attr for node in nodes(package) if isinstance(node, ast.Attribute)}
        return {name for name in names if name.startswith("_") and not name.endswith("__")} - NAMED_TUPLE

    assert not private_attributes("lidar_models") & set().union(*map(private_attributes, SMALL))
