"""Virtual environments outside the checkout, made with no package index.

Each sees only the third-party distributions that it was asked for and those that they require, as links into the
environment that runs the tests. So a missing dependency fails, and none of our names can come from PyPI.
"""

import os
import re
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import tomllib
from numba.core.caching import UserProvidedCacheLocator
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
SMALL = "linkconv", "serialize-pc", "rangeview", "lasermix", "mmae3d"
PACKAGES = *SMALL, "lidar-models"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("packages/*/README.md"))]


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def project(package):
    return tomllib.loads((ROOT / "packages" / package / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def requirements(package, *extras):
    """What a package of ours needs from others."""
    optional = [line for extra in extras for line in project(package)["optional-dependencies"][extra]]
    return [line for line in project(package)["dependencies"] + optional if Requirement(line).name not in PACKAGES]


class Environment:
    def __init__(self, folder, wanted):
        venv.create(folder, symlinks=os.name != "nt")
        paths = sysconfig.get_paths("venv", {"base": str(folder), "platbase": str(folder)})
        self.folder, self.scripts, self.links = folder, Path(paths["scripts"]), folder / "links"
        self.site, self.kernels, self.linked = Path(paths["purelib"]), folder / "kernels", set()
        self.links.mkdir()
        (self.site / "links.pth").write_text(str(self.links))
        self.link(wanted)
        self._share_kernels()

    def link(self, wanted, extras=()):
        for requirement in map(Requirement, wanted):
            marker, key = requirement.marker, (requirement.name.lower(), *sorted(requirement.extras))
            if key in self.linked or (marker and not any(marker.evaluate({"extra": one}) for one in ("", *extras))):
                continue
            self.linked.add(key)
            found = distribution(requirement.name)
            for name in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (self.links / name).exists():
                    (self.links / name).symlink_to(found.locate_file(name))
            self.link(found.requires or (), requirement.extras)

    def _share_kernels(self):
        """Link this environment's Numba cache to the checkout's. Entries are keyed on the sources that made them."""
        self.kernels.mkdir()
        for source in ROOT.glob("packages/*/src"):
            for file in source.rglob("__init__.py"):
                name = UserProvidedCacheLocator.get_suitable_cache_subpath(self.site / file.relative_to(source))
                file.with_name("__pycache__").mkdir(exist_ok=True)
                (self.kernels / name).symlink_to(file.with_name("__pycache__"), target_is_directory=True)

    def pip(self, *arguments):
        return self._run([sys.executable, "-m", "pip", "--python", self.folder, *arguments], self.folder)

    def install(self, *arguments):
        self.pip("install", "--no-index", "--no-compile", *arguments)

    def run(self, program, *arguments, cwd):
        return self._run([self.scripts / program, *arguments], cwd)

    def _run(self, command, cwd):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment["NUMBA_CACHE_DIR"] = str(self.kernels)
        done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
