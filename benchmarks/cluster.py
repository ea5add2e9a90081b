"""Whether the Dask driver keeps up with 100,000 shards on 1,000 workers, by simulation.

The driver, the scheduler and the graph are real. The workers are threads of four processes, and sleep
for as long as a shard of 1,000 lenses takes.
"""

import resource
import time
from collections.abc import Iterator
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from distributed import Client, LocalCluster

from beam_pipelines.dask_runner import DaskRunner
from benchmarks.measure import report, require
from lensmill.datasets.plan import Plan, Task
from lensmill.datasets.shards import Piece, ShardId
from transforms.steps import AfterAll, FanOut

SHARDS, WORKERS, SHARD_SECONDS = 100_000, 1000, 2.4
_RECEIPT_BYTES = 700


def _pretend(task: Task) -> Iterator[tuple[str, Piece]]:
    time.sleep(SHARD_SECONDS)
    beam.metrics.Metrics.counter("lensmill", "shards_written").inc()
    yield str(task.shards[0]), Piece(ShardId("", task.shards[0], SHARDS), receipt=bytes(_RECEIPT_BYTES))


def run(folder: Path, rounds: int) -> None:
    sizes = {"n_workers": 4, "threads_per_worker": WORKERS // 4, "memory_limit": 0}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", **sizes) as cluster,
        Client(cluster) as client,
    ):
        pipeline = beam.Pipeline(DaskRunner(client), PipelineOptions([]))
        pieces = pipeline | FanOut(Plan({"": SHARDS * 1000}, 1000).tasks) | beam.FlatMap(_pretend)
        receipts = pieces | beam.GroupByKey() | beam.MapTuple(lambda _, own: own[0].receipt)
        _ = pipeline | AfterAll(lambda found: [(folder / "count").write_text(str(len(found)))], receipts)
        began, cpu = time.perf_counter(), time.process_time()
        (result := pipeline.run()).wait_until_finish()
        wall, cpu = time.perf_counter() - began, time.process_time() - cpu
    (counter,) = result.metrics().query()["counters"]
    require(counter.committed == int((folder / "count").read_text()) == SHARDS, "each shard is made once")
    report("time over that of workers that never wait", wall / (SHARDS * SHARD_SECONDS / WORKERS), "×")
    report("CPU of the driver and the scheduler for a shard", 1000 * cpu / SHARDS, " ms")
    report("their memory", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, " GB")
