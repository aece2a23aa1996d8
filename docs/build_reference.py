"""Builds the API reference from the docstrings of the public names: `hatch run docs`."""

import importlib
import shutil

import pdoc

from integration.environments import ROOT
from integration.public_names import public_names

OUT = ROOT / "docs/reference"


def main():
    public = public_names()
    for path, names in public.items():
        module = importlib.import_module(path)
        # pdoc shows what `__all__` lists, and does not look for names that load on first use.
        vars(module).update({name: getattr(module, name) for name in names}, __all__=names)
    shutil.rmtree(OUT, ignore_errors=True)
    pdoc.render.configure(docformat="google")
    pdoc.pdoc(*public, output_directory=OUT)
    print(f"Wrote {OUT / 'index.html'}")


if __name__ == "__main__":
    main()
