"""The packages as users install them."""

import importlib.util
import json
import re
import shutil
import subprocess
import zipfile

import pytest
from packaging.requirements import Requirement

from integration.environments import PACKAGES, ROOT, SMALL, Environment, project, requirements, snippets

WITH_TORCH = {"serialize-pc": "nn", "lasermix": "training"}  # the extra that adds it


@pytest.mark.parametrize("package", PACKAGES)
def test_a_wheel_is_pure_and_carries_its_types_and_kernel_sources(wheels, package):
    names, source = set(zipfile.ZipFile(wheels[package]).namelist()), ROOT / "packages" / package / "src"
    sources = {path.relative_to(source).as_posix() for kind in ("*.py", "*.cu") for path in source.rglob(kind)}
    assert wheels[package].endswith("-py3-none-any.whl")
    assert {name for name in names if ".dist-info" not in name} == sources | {f"{package.replace('-', '_')}/py.typed"}
    assert any(name.endswith("LICENSE") for name in names)


@pytest.mark.parametrize("package", SMALL)
def test_a_small_package_runs_its_readme_alone(wheels, package, tmp_path):
    environment = Environment(tmp_path / "venv", requirements(package))
    environment.install(wheels[package])
    blocks = snippets(ROOT / "packages" / package / "README.md", "python")
    if package in WITH_TORCH:
        environment.run(
            "python", "-c", f"{blocks[0]}\nimport importlib.util as u; assert not u.find_spec('torch')", cwd=tmp_path
        )
        environment.link(requirements(package, WITH_TORCH[package]))
    if package == "linkconv" and importlib.util.find_spec("spconv"):
        environment.link(["spconv"])
    else:
        blocks = [block for block in blocks if "import spconv" not in block]
    environment.run("python", "-c", "\n".join(blocks), cwd=tmp_path)


def test_linkconv_leaves_torch_numpy_and_spconv_as_they_are(wheels, tmp_path):
    pytest.importorskip("spconv")
    environment = Environment(tmp_path / "venv", ["torch", "numpy", "spconv", "numba"])
    before = set(environment.pip("freeze").splitlines())
    environment.install(wheels["linkconv"])
    assert [line.split()[0] for line in before ^ set(environment.pip("freeze").splitlines())] == ["linkconv"]
    # With no upper bound, no later release is replaced either.
    assert {bound.operator for line in requirements("linkconv") for bound in Requirement(line).specifier} == {">="}


@pytest.fixture
def from_git(tmp_path):
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "packages", repository / "packages", ignore=shutil.ignore_patterns("__pycache__", "tests"))
    for words in ["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m."]:
        subprocess.run(["git", *words], cwd=repository, check=True, capture_output=True)
    environment = Environment(tmp_path / "venv", [*requirements("lidar-models"), "hatchling"])
    urls = [f"git+{repository.as_uri()}#subdirectory=packages/{name}" for name in PACKAGES]
    environment.install("--no-build-isolation", *urls)
    return environment


@pytest.mark.parametrize("source", ["from_wheels", "from_git"])
def test_the_main_job(source, request, tmp_path):
    def command(line):
        return request.getfixturevalue(source).run("lidar-models", *line.split(), cwd=tmp_path)

    command("simulate data --train-scenes 1 --val-scenes 1 --frames 1 --sensor vlp16")
    command("train link-semantickitti-small --data data --out run --set steps=2")
    command("predict run data --out labels")
    assert json.loads(command("score semantickitti data labels --json"))["accuracy"] >= 0
    assert len(list(tmp_path.glob("labels/sequences/*/predictions/*.label"))) == 2


def test_all_is_every_cpu_feature():
    extras = project("lidar-models")["optional-dependencies"]
    on_cpu = {line for name, lines in extras.items() for line in lines if not name.startswith(("cuda", "all"))}
    assert set(extras["all"]) == on_cpu


def test_no_documented_command_asks_an_index_for_our_names():
    """lidar-models alone would make pip look for the other five, so it always comes with them."""
    texts = [
        path.read_text(encoding="utf-8") for kind in ("*.md", "*/*.md", "packages/*/*.md") for path in ROOT.glob(kind)
    ]
    commands = [command for text in texts for command in re.findall(r"pip install ([^`#\n]*(?:#sub[^`\n]*)?)", text)]
    assert len(commands) > 10
    for command in commands:
        assert not [word for word in command.split() if word.strip("\"'").startswith(PACKAGES)], command
        assert "lidar-models" not in command or "packages/*" in command or all(name in command for name in SMALL)
