"""How soon something happens."""

import os
import sys
import time
from pathlib import Path
from unittest.mock import patch

from benchmarks.measure import LENSMILL, measure, report


def run(folder: Path, rounds: int) -> None:
    report("python -c pass", [measure(sys.executable, "-c", "pass").wall for _ in range(5)], " s")
    for words in (["--help"], ["run", "--help"], ["simulate", "--help"]):
        report(
            f"lensmill {' '.join(words)}", [measure(*LENSMILL, *words).wall for _ in range(5)], " s", most=0.3
        )
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(folder / "kernels")):
        first, *later = (_first_shard(folder / f"demo_{n}") for n in range(rounds + 1))
    beam = [measure(sys.executable, "-c", "import apache_beam, os; os._exit(0)").wall for _ in later]
    report("the demo's first shard", later, " s")
    report(
        "  against importing Beam", [ours / its for ours, its in zip(later, beam, strict=True)], "×", most=4
    )
    report("  the first time, when the kernels are compiled", first, " s")


def _first_shard(folder: Path) -> float:
    began = time.time()
    measure(*LENSMILL, "run", "demo", "--output_dir", folder)
    return min(path.stat().st_mtime for path in folder.glob("*/*.tfrecords")) - began
