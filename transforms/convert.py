"""The converters. Each is a root transform that reads, converts and writes, and gives the finished folder."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import apache_beam as beam

from lensmill import RawRecord, storage
from lensmill.converters import settings as declared
from lensmill.converters.base import Converter
from lensmill.converters.conversion import Conversion, StoredTask
from lensmill.converters.dataset import DatasetConverter
from lensmill.converters.detection import DetectionConverter
from lensmill.converters.hdf5 import Hdf5Converter
from lensmill.converters.imagenet import ImagenetConverter
from lensmill.converters.npz import NpzConverter
from lensmill.converters.pyramid import PyramidConverter
from lensmill.datasets.mending import is_whole
from lensmill.datasets.output_folder import check, prepare_output
from lensmill.storage.paths import PathLike
from transforms.base import AfterAll, Configured, FanOut, PipelineFiles, Sink, count
from transforms.shuffle import GatherShards, ScatterRuns

Paths = PathLike | Sequence[PathLike]
_CARRIED_BYTES = 2**16


class Convert(Configured[Any]):
    """Wires a converter. Making it lists the inputs, and applying it checks the folder."""

    def __init__(self, converter: Converter[Any]) -> None:
        super().__init__(converter.settings)
        self._conversion = Conversion(converter)
        self._items = converter.items

    def expand(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        conversion, files, sink = self._conversion, PipelineFiles.of(start.pipeline), self._sink()
        ready, written = [], []
        if files.take_folder:
            files.take_folder(sink)
        else:
            files.declare(sink.output.plan.inputs, check(sink.output, overwrite=sink.overwrite))
            take_folder = partial(prepare_output, sink.output, overwrite=sink.overwrite, repair=sink.repair)
            ready.append(start | "Prepare" >> AfterAll(take_folder))
        if (ready and (sink.overwrite or sink.repair)) or not is_whole(sink.output):
            written.append(self._write(start.pipeline, ready))
        folders = start | "Finish" >> AfterAll(lambda *_: conversion.finish(), *ready, *written)
        folders.element_type = str
        return folders

    def _sink(self) -> Sink:
        conversion, settings = self._conversion, self.settings
        paths = conversion.converter.paths_for_workers()
        return Sink(conversion.output, settings.overwrite, settings.repair, paths, conversion.slots)

    def _write(self, pipeline: beam.Pipeline, ready: list[beam.PCollection]) -> beam.PCollection:
        """Converts once the steps `ready` have taken the folder. If there are none, the driver has."""
        conversion = self._conversion

        def convert(task: StoredTask) -> None:
            count("items_converted", conversion.convert(task))

        tasks = pipeline | "Tasks" >> FanOut(self._task_maker(may_write=not ready), *ready)
        converted = tasks | "Convert" >> beam.Map(convert)
        if not (joins := conversion.joins()):
            return converted
        return pipeline | "Files" >> FanOut(lambda _: joins, converted) | "Join" >> beam.Map(conversion.join)

    def _task_maker(self, may_write: bool) -> Callable[..., list[StoredTask]]:
        """Many items stay out of the graph, where they cost seconds a megabyte and may exceed a limit."""
        conversion = self._conversion
        if may_write:
            stored = conversion.store_tasks(conversion.packed_tasks(self._items))
            return lambda: stored
        few: list[bytes] = []
        for task in conversion.packed_tasks(self._items):
            few.append(task)
            if sum(map(len, few)) > _CARRIED_BYTES:
                return lambda _: conversion.store_tasks(conversion.packed_tasks(conversion.listed_again()))
        return lambda _: conversion.store_tasks(few)


class ConvertPyramid(Convert):
    """Writes slices as StyleGAN's multi-resolution files.

    Example:
        pipeline | ConvertPyramid(lens_dataset, key="source", output_dir=output)
    """

    def __init__(self, inputs: Paths, **settings: Any) -> None:
        super().__init__(PyramidConverter(declared.PyramidSettings.parse({"inputs": inputs, **settings})))


class ConvertDetection(Convert):
    """Writes images and a CSV of boxes as the Object Detection API's records.

    Example:
        pipeline | ConvertDetection(boxes_csv, image_dir=image_folder, num_shards=2, output_dir=output)
    """

    def __init__(self, csv: PathLike, **settings: Any) -> None:
        super().__init__(DetectionConverter(declared.DetectionSettings.parse({"csv": csv, **settings})))


class ConvertImagenet(Convert):
    """Writes class folders as Inception's shards.

    Example:
        pipeline | ConvertImagenet(class_folders, train_shards=2, output_dir=output)
    """

    def __init__(self, folder: PathLike, **settings: Any) -> None:
        super().__init__(ImagenetConverter(declared.ImagenetSettings.parse({"folder": folder, **settings})))


class ConvertHdf5(Convert):
    """Writes a record for each row of some HDF5 datasets.

    Example:
        pipeline | ConvertHdf5(hdf5_file, feature=["image=rgb:bytes", "y=targets:float"], output_dir=output)
    """

    def __init__(self, inputs: Paths, **settings: Any) -> None:
        super().__init__(Hdf5Converter(declared.Hdf5Settings.parse({"inputs": inputs, **settings})))


class ConvertNpz(Convert):
    """Shuffles the rows of `.npz` files jointly, and writes them in whole batches as KataGo's shuffler does.

    Example:
        pipeline | ConvertNpz(npz_file, batch_size=4, output_dir=output)
    """

    def __init__(self, inputs: Paths, **settings: Any) -> None:
        super().__init__(NpzConverter(declared.NpzSettings.parse({"inputs": inputs, **settings})))

    def _sink(self) -> Sink:
        return super()._sink()._replace(is_shuffled=True, rows=sum(each.kept for each in self._items))

    def _write(self, pipeline: beam.Pipeline, ready: list[beam.PCollection]) -> beam.PCollection:
        converter, output, stretches = self._conversion.converter, self._conversion.output, self._items
        assert isinstance(converter, NpzConverter)
        shuffle = converter.shuffle(storage.join(output.scratch, f"lensmill-shuffle-{uuid4().hex}"))
        read = beam.FlatMap(converter.kept_rows).with_output_types(RawRecord)
        write = GatherShards(shuffle, output, consume=lambda file, rows: converter.write(output, file, rows))
        return pipeline | FanOut(lambda *_: stretches, *ready) | "Read" >> read | ScatterRuns(shuffle) | write


class ConvertDataset(Convert):
    """Writes the folds of a dataset class. The module is run when the transform is made.

    Example:
        pipeline | ConvertDataset(dataset_module, output_dir=output)
    """

    def __init__(self, module: PathLike, **settings: Any) -> None:
        super().__init__(DatasetConverter(declared.DatasetSettings.parse({"module": module, **settings})))
