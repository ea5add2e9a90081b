"""Finishing a dataset of 100,000 shards, on a fake of S3 that answers each request after 40 ms.

Each shard is a copy of one with ten small lenses, so the truth to be joined is small.
"""

import time
from pathlib import Path

from benchmarks.measure import report, require
from lensmill import Simulator, storage
from lensmill.datasets.finish import finish
from lensmill.datasets.output import Output, Receipt
from lensmill.datasets.output_folder import prepare_output
from lensmill.datasets.plan import UNSPLIT, Plan
from lensmill.datasets.shards import ShardId, ShardWriter
from lensmill.storage.clients import PARALLEL_REQUESTS
from tests import fake_s3
from tests.support import TINY

SHARDS, SIZE = 100_000, 10


def run(folder: Path, rounds: int) -> None:
    with fake_s3.running() as (options, log):
        storage.use_options(options)
        output = Output.at("s3://bucket/lenses", Plan({UNSPLIT: SHARDS * SIZE}, SIZE))
        prepare_output(output)
        writer, simulator = ShardWriter(output, ShardId(UNSPLIT, 0, SHARDS)), Simulator(TINY, splits=None)
        for number in range(SIZE):
            writer.add(simulator[number], output.plan.slot(UNSPLIT, number, truth=simulator.truth(number)))
        first = Receipt.unpacked(writer.commit())
        written, copies = [], {}
        for number in range(SHARDS):
            shard = first.shard.model_copy(update={"name": output.plan.file_name(number, SHARDS)})
            written.append(first.model_copy(update={"number": number, "shard": shard}).packed())
            copies[output.shard_path(UNSPLIT, number, SHARDS)] = output.shard_path(UNSPLIT, 0, SHARDS)
            for path in (output.receipt_path, output.truth_path):
                copies[path(UNSPLIT, number)] = path(UNSPLIT, 0)
        log(delay=0.04, copies=copies)
        began = time.perf_counter()
        finish(output, written, is_gapless=True)
        seconds, requests = time.perf_counter() - began, sum(log()["requests"].values())
        require(output.manifests()[UNSPLIT].count == SHARDS * SIZE, "the manifest lists every shard")
        require(not storage.list_folder(output.receipt_folder), "the receipts are gone")
    report("requests for a shard", requests / SHARDS)
    report("their delay alone, a few dozen at a time", requests * 0.04 / PARALLEL_REQUESTS / 60, " minutes")
    report("time to finish", seconds / 60, " minutes", most=5)
