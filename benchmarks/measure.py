"""Timing commands, and printing figures with their spread."""

import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from numpy.typing import ArrayLike

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("LENSMILL_TEST_DATA", ROOT.parent / "shared" / "data"))
REAL_RECIPE = DATA.parent / "recipes" / "real.yaml"
LENSMILL = (sys.executable, "-P", "-m", "beam_pipelines")


class Usage(NamedTuple):
    """Of a command and all its processes."""

    wall: float
    cpu: float
    gigabytes: float
    """The peak of the sum of resident memory, sampled twice a second; shared pages count in each process."""
    machine: float
    """The CPU time of the whole machine meanwhile, which has the kernel's own writing too."""


def start(*command: object) -> subprocess.Popen[str]:
    """Starts a command from the project's root, capturing what it prints."""
    words = list(map(str, command))
    return subprocess.Popen(words, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def measure(*command: object) -> Usage:
    """Runs a command, which must succeed."""
    began, cpu, peak = time.perf_counter(), _children_cpu(), 0
    busy = _machine_cpu()
    process = start(*command)
    while True:
        try:
            printed = process.communicate(timeout=0.5)[0]
            break
        except subprocess.TimeoutExpired:
            with contextlib.suppress(psutil.NoSuchProcess):
                parent = psutil.Process(process.pid)
                peak = max(peak, sum(each.memory_info().rss for each in (parent, *parent.children(True))))
    if process.returncode:
        raise RuntimeError(printed)
    return Usage(time.perf_counter() - began, _children_cpu() - cpu, peak / 1e9, _machine_cpu() - busy)


def _machine_cpu() -> float:
    times = psutil.cpu_times()
    return sum(getattr(times, name, 0) for name in ("user", "nice", "system", "irq", "softirq"))


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def steady_rate(folder: Path, shard_size: int, workers: int) -> float:
    """Records a second once started: from when the first round of shards appears until the last does."""
    times = sorted(path.stat().st_mtime for path in folder.glob("**/*.tfrecords"))
    began, ended = np.mean(times[:workers]), np.mean(times[-workers:])
    return float((len(times) - workers) * shard_size / (ended - began))


def rendering_rate(recipe: dict[str, Any], folder: Path) -> tuple[Usage, float]:
    """Runs a recipe on two workers, into `out`. Gives the run's usage, and its steady rate."""
    shutil.rmtree(out := folder / "out", ignore_errors=True)
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    usage = measure(*LENSMILL, "run", folder / "recipe.yaml", "--direct_num_workers=2", "--output_dir", out)
    return usage, steady_rate(out, recipe["examples_per_shard"], workers=2)


def report(
    label: str, values: ArrayLike, unit: str = "", least: float | None = None, most: float | None = None
) -> None:
    """Prints the median of the rounds, their range, and whether the median meets its target."""
    rounds: Sequence[float] = np.ravel(values).tolist()
    middle = float(np.median(rounds))
    spread = f" ({_number(min(rounds))} to {_number(max(rounds))})" if len(rounds) > 1 else ""
    verdict = ""
    if least is not None:
        verdict = f"   target at least {least:g}: {'met' if middle >= least else 'MISSED'}"
    if most is not None:
        verdict = f"   target at most {most:g}: {'met' if middle <= most else 'MISSED'}"
    print(f"  {label:58}{_number(middle)}{unit}{spread}{verdict}", flush=True)


def require(condition: object, what: str) -> None:
    """Stops the benchmarks if contenders disagree or a result is wrong."""
    if not condition:
        sys.exit(f"FAILED: {what}")


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
