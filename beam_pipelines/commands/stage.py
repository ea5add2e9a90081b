"""The shape of a single stage: a source, some steps, the sink."""

from dataclasses import replace
from functools import reduce
from operator import or_

import apache_beam as beam

from beam_pipelines.engines.engine import Engine
from beam_pipelines.flags.censai import StageFlags
from beam_pipelines.job import claimed, execute, summarise
from beam_pipelines.progress import scatter_meter, shard_meter
from lensmill.datasets.output import Destination, Output
from lensmill.datasets.plan import Plan
from transforms import ShuffleSplit
from transforms.write import WritePlanned


def write_stage(
    flags: StageFlags,
    engine: Engine,
    destination: Destination,
    *steps: beam.PTransform,
    plan: Plan | None = None,
) -> None:
    """Runs `steps` into a dataset. The plan is that of the first step, a source, unless one is given."""
    plan = plan or steps[0].plan
    plan = replace(plan, settings=flags.recorded(), compression_type=flags.compression_type)
    output = Output.at(destination, plan)
    total = steps[0].plan.counts[""]
    meters = [shard_meter("written", output, total)]
    if isinstance(steps[-1], ShuffleSplit):
        meters.insert(0, scatter_meter("read", output, total))

    def build(pipeline: beam.Pipeline) -> None:
        _ = reduce(or_, steps, pipeline) | WritePlanned(output)

    engine.check_paths(output.root, plan.inputs)
    with claimed(output, flags.overwrite, flags.repair):
        execute(engine, build, [output], meters)
    summarise(output, engine)
