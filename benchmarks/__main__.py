"""Runs the benchmarks on an otherwise idle machine, and prints each figure beside its target."""

import argparse
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

NAMES = (
    "forward",
    "job",
    "stages",
    "galaxies",
    "startup",
    "memory",
    "shuffle",
    "pool",
    "maps",
    "faults",
    "loaders",
    "converters",
    "survey",
    "presets",
    "fresh",
    "sky",
    "hosts",
    "particles",
    "substructure",
    "cluster",
    "bucket",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; all if none")
    parser.add_argument("--rounds", type=int, default=3, help="how often each contender runs")
    parser.add_argument("--scratch", help="a folder with 20 GB free")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"unknown benchmark {unknown.pop()}")
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

    from benchmarks.measure import DATA

    if not DATA.exists():
        sys.exit(f"The benchmarks need the test data, which is not in {DATA}; set LENSMILL_TEST_DATA.")
    for name in arguments.names or NAMES:
        benchmark = import_module(f"benchmarks.{name}")
        print(f"\n{name}: {benchmark.__doc__.splitlines()[0]}", flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
            benchmark.run(Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
