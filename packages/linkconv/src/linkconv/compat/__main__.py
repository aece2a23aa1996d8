"""`python -m linkconv.compat SCRIPT [ARGS]` runs a program written for spconv, as `python SCRIPT [ARGS]` would."""

import argparse
import runpy
import sys
from pathlib import Path

from linkconv.compat import install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m linkconv.compat",
        usage="%(prog)s [-m] PROGRAM [ARGS ...]",
        description="Run a program written for spconv on linkconv, with every process that it starts.",
    )
    parser.add_argument("-m", action="store_true", help="PROGRAM is a module, such as torch.distributed.run")
    parser.add_argument("program", metavar="PROGRAM", help="a Python script; all that follows it is its own")
    ours = 3 if sys.argv[1:2] == ["-m"] else 2
    options = parser.parse_args(sys.argv[1:ours])
    sys.argv = [options.program, *sys.argv[ours:]]
    if options.m:
        install()
        runpy.run_module(options.program, run_name="__main__", alter_sys=True)
        return
    if not Path(options.program).exists():
        parser.error(f"there is no script {options.program}")
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = str(Path(options.program).resolve().parent)  # in place of the working folder, which -m put there
    install()
    runpy.run_path(options.program, run_name="__main__")


if __name__ == "__main__":
    main()
