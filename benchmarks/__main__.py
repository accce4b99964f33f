import argparse
import logging
import os
import platform
import re
import tempfile
import warnings
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path

import torch

from benchmarks.datasets import Files
from benchmarks.timing import Table

# Each is imported when it runs, so that `gpu` needs none of the peers.
SECTIONS = ("accuracy", "targets", "reading", "shapes", "scripts", "growth", "gpu")
PACKAGES = ("torch", "numba", "scikit-learn", "liblinear-official", "lightgbm", "flaml", "pandas", "polars", "triton")


def machine() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = f"{name[1] if name else platform.processor()} ({torch.backends.cpu.get_cpu_capability()})"
    installed = {package.name.lower().replace("_", "-"): package.version for package in distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return f"{processor}, {torch.get_num_threads()} threads, Python {platform.python_version()}, {versions}."


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time torch_hw and its peers in one run.")
    parser.add_argument(
        "folder", nargs="?", type=Path, help="holds a9a, a9a.t, badges/ and suite/ (default: generated data)"
    )
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="the sections to run")
    parser.add_argument("--match", default="", metavar="REGEX", help="run only the jobs whose name matches")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ["PYTHONWARNINGS"] = "ignore"  # for the peers' worker processes
    logging.getLogger("torch_hw").setLevel(logging.ERROR)
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        files = Files(args.folder, Path(scratch))
        for name in args.only:
            print(f"\n## {name}\n")
            import_module(f"benchmarks.{name}").run(files, Table(args.match))


if __name__ == "__main__":
    main()
