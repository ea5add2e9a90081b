"""`DaskRunner` with Beam's own transforms, on a cluster in this process."""

import threading

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.userstate import BagStateSpec
from distributed import Client, LocalCluster

from beam_pipelines.dask_runner import DaskRunner
from beam_pipelines.runners.dask import driver
from lensmill.errors import SettingsError
from tests.support import wait_for

calls, release = [], threading.Event()


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "processes": False}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as connected:
        yield connected


@pytest.fixture
def p(client):
    calls.clear(), release.clear()
    return beam.Pipeline(DaskRunner(client), PipelineOptions([]))


def by_parity(number):
    yield beam.pvalue.TaggedOutput("odd", number) if number % 2 else number


def test_tags_side_inputs_groups_and_several_leaves(p, tmp_path):
    with p:
        numbers = p | beam.Create(range(50))
        split = numbers | beam.FlatMap(by_parity).with_outputs("odd", main="even")
        total = beam.pvalue.AsSingleton(split.odd | beam.CombineGlobally(sum))
        shifted = split.even | beam.Map(lambda n, total: n + total, total)
        assert_that(shifted, equal_to([n + 625 for n in range(0, 50, 2)]))
        keyed = (split.odd, split.odd, split.even) | beam.Flatten() | beam.Map(lambda n: ((n % 2, "a"), 1))
        assert_that(keyed | beam.CombinePerKey(sum), equal_to([((0, "a"), 25), ((1, "a"), 50)]), label="keys")
        none = numbers | beam.Filter(lambda _: False) | beam.combiners.Count.Globally()
        assert_that(none, equal_to([0]), label="none")
        numbers | beam.io.WriteToText(str(tmp_path / "n"), num_shards=3)
    assert sorted(int(n) for each in tmp_path.glob("n-*") for n in each.read_text().split()) == list(
        range(50)
    )
    with pytest.raises(Exception, match="Failed assert"), beam.Pipeline(p.runner, p.options) as again:
        assert_that(again | beam.Create([1]), equal_to([2]))


def fail_at_first(number):
    beam.metrics.Metrics.counter("test", "seen").inc()
    calls.append(number)
    if calls.count(7) == 1 and number == 7:
        raise OSError("it passes")


def test_a_retried_bundle_is_counted_once(p):
    p | beam.Create(range(20)) | beam.Map(fail_at_first)
    (result := p.run()).wait_until_finish()
    assert len(calls) > 20 and [each.committed for each in result.metrics().query()["counters"]] == [20]


def mistaken(number):
    calls.append(number)
    raise SettingsError("a key is wrong")


def test_a_users_mistake_is_not_retried(p):
    with pytest.raises(SettingsError, match="a key is wrong"), p:
        p | beam.Create([1]) | beam.Map(mistaken)
    assert calls == [1]


def held(number):
    calls.append(number)
    release.wait(60)


def test_few_futures_wait_and_cancelling_drops_them(p, client):
    p | beam.Create(range(1000)) | beam.Map(held)
    result = p.run()
    wait_for(lambda: len(calls) == 2)
    assert len(client.cluster.scheduler.tasks) == 4
    assert result.cancel() == "CANCELLED"
    wait_for(lambda: not client.cluster.scheduler.tasks)
    release.set()
    client.submit(int).result()
    assert len(calls) <= 4


class Stateful(beam.DoFn):
    def process(self, element, state=beam.DoFn.StateParam(BagStateSpec("s", beam.coders.VarIntCoder()))):  # noqa: B008
        pass


@pytest.mark.parametrize(
    ("step", "message"),
    [(beam.WindowInto(beam.window.FixedWindows(1)), "is windowed"), (beam.ParDo(Stateful()), "has state")],
)
def test_what_it_cannot_run_is_refused_before_anything_runs(p, step, message):
    p | beam.Create([1]) | beam.Map(mistaken).with_output_types(tuple[int, int]) | "Odd" >> step
    with pytest.raises(SettingsError, match=f"cannot run the step Odd: .*{message}"):
        p.run()
    assert not calls


def test_a_large_grouping_is_refused_with_the_remedy(p, monkeypatch):
    monkeypatch.setattr(driver, "MAX_HELD_BYTES", 10_000)
    with pytest.raises(SettingsError, match="ShuffleSplit"), p:
        p | beam.Create(range(20)) | beam.Map(lambda n: (n, bytes(1000))) | beam.GroupByKey()
