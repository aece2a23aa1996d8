"""The rules between packages and layers that `.importlinter` cannot state."""

import ast
import importlib
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import numpy as np
import pytest

from lidar_models import create_model, save_model
from lidar_models_fixtures import QUICK, QUICK_RECIPE, random_scan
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


def test_no_module_imports_itself_by_way_of_others():
    """import-linter compares siblings, so it misses a cycle through their package's `__init__`."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)  # CycleError names a cycle


def modules_loaded_by(code):
    program = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_importing_a_loss_loads_no_data_set():
    loaded = modules_loaded_by("import lidar_models.models.losses")
    assert loaded & {"lidar_models.models.losses", "lidar_models.datasets"} == {"lidar_models.models.losses"}


def test_loading_a_model_and_predicting_import_no_lightning(tmp_path):
    save_model(create_model(QUICK_RECIPE, settings=QUICK), tmp_path / "model")
    np.save(tmp_path / "scan.npy", np.column_stack([random_scan(0), np.linspace(0, 1, 200)]).astype(np.float32))
    loaded = modules_loaded_by(f"""
import os, lidar_models, lidar_models.cli
os.chdir({str(tmp_path)!r})
lidar_models.load_model("model").predict(lidar_models.read_cloud("scan.npy"))
lidar_models.cli.app(["predict", "model", "scan.npy", "--out", "labelled"], standalone_mode=False)
""")
    assert (tmp_path / "labelled/scan.npy").exists()
    assert not loaded & {"lightning", "pytorch_lightning"}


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
