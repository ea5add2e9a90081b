"""The built-in survey recipes as whole jobs, and where their time goes.

If LENSMILL_OTHER_CHECKOUT names another checkout of lensmill, its jobs take turns with this one's.
"""

import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from isal import isal_zlib
from numba.core.dispatcher import Dispatcher

from benchmarks.measure import LENSMILL, ROOT, measure, report, steady_rate
from lensmill import Simulator

SHARD_SIZES = {"cfhtls": 250, "euclid": 250, "jwst": 50}
SHARDS = 16


def run(folder: Path, rounds: int) -> None:
    checkouts = [ROOT, *filter(None, [os.environ.get("LENSMILL_OTHER_CHECKOUT")])]
    for name, size in SHARD_SIZES.items():
        rates = np.array([[_rate(name, size, each, folder) for each in checkouts] for _ in range(rounds)])
        report(f"{name}: images a second on 2 cores, once started", rates[:, 0])
        if len(checkouts) > 1:
            report("  against the other checkout", rates[:, 0] / rates[:, 1], "×")
        simulator, deflater = Simulator(name), isal_zlib.compressobj(1)
        records = [simulator[index].to_bytes() for index in range(size)]
        times = [
            (_seconds(simulator.example, range(size)), _seconds(deflater.compress, records)) for _ in range(5)
        ]
        report("  an image from a Simulator, on one core", 1e3 * np.array(times)[:, 0] / size, " ms")
        report("  the share of that in compiled kernels", 100 * kernel_share(simulator, size), "%")
        report("  compressing its record", 1e3 * np.array(times)[:, 1] / size, " ms")


def kernel_share(simulator: Simulator, count: int) -> float:
    """Of the time for the first examples, whose kernels must be compiled already."""
    inside = []

    def timed(kernel: Dispatcher) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began, result = time.perf_counter(), kernel(*arguments)
            inside.append(time.perf_counter() - began)
            return result

        return call

    with ExitStack() as stack:
        for module in [each for name, each in sys.modules.items() if name.startswith("lensmill.")]:
            for name, value in list(vars(module).items()):
                if isinstance(value, Dispatcher):
                    stack.enter_context(patch.object(module, name, timed(value)))
        whole = _seconds(simulator.example, 3 * list(range(count)))
    return sum(inside) / whole


def _rate(name: str, size: int, checkout: Path | str, folder: Path) -> float:
    shutil.rmtree(out := folder / "out", ignore_errors=True)
    flags = [f"--count={SHARDS * size * 10 // 9}", f"--examples_per_shard={size}", "--direct_num_workers=2"]
    measure("env", f"PYTHONPATH={checkout}", *LENSMILL, "run", name, *flags, "--output_dir", out)
    return steady_rate(out / "train", size, workers=2)


def _seconds(work: Callable[[Any], object], items: Any) -> float:
    began = time.perf_counter()
    for item in items:
        work(item)
    return time.perf_counter() - began
