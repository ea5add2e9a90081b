"""What the loaders can be asked."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from lensmill.settings import Count, Natural, Pixels, Seed, Settings

ALL = "all"
"""Stands for every column of the truth."""

ColumnNames = Annotated[list[str] | None, BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class LoaderOptions(Settings):
    """The options of every loader."""

    split: str | None = Field(
        None, description="A subfolder, a converter's fold, or a word in the files' names."
    )
    resolution: Pixels | None = Field(
        None, description="The side of a pyramid's level; the largest if unset."
    )
    features: list[str] | None = Field(None, description="The features to give; all if unset.")
    truth: ColumnNames = Field(
        None, description="Columns of `truth.parquet` to give beside the features, or `all`."
    )
    decode_images: bool = Field(True, description="Give image files as pixels, `image/encoded` as `image`.")
    take: Count | None = Field(
        None, description="Use only this many examples on each host, the same in every pass."
    )
    shuffle: Natural = Field(
        0, description="Shuffle the files, then the examples within a buffer of this many."
    )
    seed: Seed | None = Field(
        None, description="Fixes the order of each pass; a new order each time if unset."
    )
    num_hosts: Count = Field(1, description="Divide the examples among this many hosts.")
    host: Natural = Field(0, description="Which of them this is, from 0.")

    @model_validator(mode="after")
    def _check_host(self) -> Self:
        if self.host >= self.num_hosts:
            raise ValueError(f"host is counted from 0, so it must be below num_hosts, {self.num_hosts}")
        return self


class Batching(Settings):
    """The further options of `tf_dataset`."""

    scan: Count | None = Field(
        None, description="Without a manifest, find the features in only this many records of each file."
    )
    interleave: Count | None = Field(
        None, description="Files read at once; if unset 8 when shuffling, else 1."
    )
    repeat: Count | None = Field(1, description="How many passes; `None` for no end.")
    batch_size: Count | None = Field(None, description="Examples in a batch. Sides that vary are padded.")
    drop_remainder: bool = Field(False, description="Leave out a last batch that is not full.")


class TensorLoaderOptions(Batching, LoaderOptions):
    pass
