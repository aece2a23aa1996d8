"""Every Python snippet in the docs runs against the built wheels. A page's snippets run in order, in one folder."""

import doctest
import importlib.util
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
import typer
from hatchling.builders.wheel import WheelBuilder

from lidar_models.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("packages/*/README.md")]


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The wheels, unpacked."""
    folder = tmp_path_factory.mktemp("site")
    for package in ROOT.glob("packages/*/pyproject.toml"):
        (wheel,) = WheelBuilder(str(package.parent)).build(directory=str(folder), versions=["standard"])
        assert wheel.endswith("-py3-none-any.whl")
        zipfile.ZipFile(wheel).extractall(folder)
    return folder


def test_wheels_carry_their_types_and_kernel_sources(site):
    assert all(
        (site / name).exists() for name in ("linkconv/py.typed", "lidar_models/py.typed", "linkconv/_cuda/link.cu")
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets(page, "python")], ids=lambda p: str(p.relative_to(ROOT))
)
def test_python_snippets(page, site, tmp_path):
    code = "\n".join(snippets(page, "python"))
    if "import spconv" in code and not importlib.util.find_spec("spconv"):
        pytest.skip("needs spconv")
    code += f"\nimport linkconv; assert linkconv.__file__.startswith({str(site)!r})"
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_commands_in_the_docs_parse():
    group = typer.main.get_command(app)
    lines = [line for page in PAGES for block in snippets(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("lidar-models ")]
    assert {name for name, *_ in commands} >= set(group.commands) - {"demo"}
    for name, *arguments in commands:
        group.commands[name].make_context(name, arguments)


@pytest.mark.parametrize(
    "module",
    [
        *(f"linkconv.{name}" for name in ("tensor", "voxels", "conv", "link", "blocks")),
        "serialize_pc.curves",
        "serialize_pc.nn.level",
    ],
)
def test_docstring_examples(module):
    results = doctest.testmod(importlib.import_module(module), extraglobs={"torch": torch})
    assert results.attempted > results.failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
