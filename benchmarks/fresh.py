"""Fresh Euclid images as PyTorch's batches on 2 cores, against caustics on the same scenes."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.forward import PEERS, peers_python
from benchmarks.measure import ROOT, report
from benchmarks.survey import plain_scenes, require_agreement


def run(folder: Path, rounds: int) -> None:
    recipe, rows, records = plain_scenes("euclid", folder := folder / "euclid")
    (folder / "fresh.json").write_text(json.dumps(recipe))
    np.savez(
        folder / "scenes.npz",
        source=[each.source[..., 0] for each in records],
        **{name: [row[name] for row in rows] for name in rows[0] if isinstance(rows[0][name], float)},
    )
    pythons = {"caustics": peers_python(), "lensmill": sys.executable}
    packages = next(PEERS.glob("lib/*/site-packages"))
    with contextlib.ExitStack() as stack:
        contenders = [
            stack.enter_context(
                subprocess.Popen(
                    [python, "-m", "benchmarks.contenders.torch_batches", name, folder, packages],
                    cwd=ROOT,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for name, python in pythons.items()
        ]
        theirs, ours, stored, built_in = np.transpose(
            [[rate for each in contenders for rate in _rates(each)] for _ in range(2 * rounds + 1)]
        )
    require_agreement(records, np.load(folder / "caustics.npy")[..., None])
    report("caustics at its best batch size: images a second", theirs)
    report("a Simulator through torch_dataset and 2 workers", ours)
    report("  against caustics", ours / theirs, "×", least=8)
    report("the same examples from GZIP files", stored)
    report("the built-in recipe, with its sky and its cuts", built_in)


def _rates(contender: subprocess.Popen[str]) -> list[float]:
    assert contender.stdout
    print(file=contender.stdin, flush=True)
    return list(map(float, contender.stdout.readline().split()))
